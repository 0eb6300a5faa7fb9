//! `backup.json`, which marks a backup as finished.

use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use wardmq_sasl::text_file;

const FORMAT: u32 = 1;
pub(super) const LABEL: &str = "backup.json";
pub(super) const USERS: &str = "users.snapshot";

#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    format: u32,
    /// When the backup was made, in RFC 3339.
    #[serde(default)]
    pub(super) created: String,
    /// The version that made it.
    #[serde(default)]
    wardmq: String,
}

impl Label {
    pub(super) fn now() -> Self {
        let created = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        Self { format: FORMAT, created, wardmq: env!("CARGO_PKG_VERSION").into() }
    }

    pub(super) fn read(backup: &Path) -> anyhow::Result<Self> {
        let path = backup.join(LABEL);
        let unusable = || format!("{} is not a finished backup: cannot read {LABEL}", backup.display());
        let label: Self =
            serde_json::from_str(&text_file::read(&path).with_context(unusable)?).with_context(unusable)?;
        let (path, found) = (path.display(), label.format);
        ensure!(found <= FORMAT, "{path} has format {found}, which is newer than this program; upgrade WardMQ");
        Ok(label)
    }
}
