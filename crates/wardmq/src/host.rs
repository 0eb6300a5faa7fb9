//! What the administration service may ask of this process.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use wardmq_admin::Host;

use crate::logging::Logging;
use crate::storage::Stores;

pub(crate) struct AdminHost {
    pub(crate) stores: Stores,
    pub(crate) audit: wardmq_audit::Audit,
    /// Set by `serve`. An offline command has no log.
    pub(crate) logging: Arc<OnceLock<Logging>>,
}

impl Host for AdminHost {
    fn back_up(&self, to: &Path, release: &mut dyn FnMut()) -> Result<Value, String> {
        self.stores
            .back_up(&self.audit, to, release)
            .map(|findings| json!(findings))
            .map_err(|error| format!("{error:#}"))
    }

    fn log_levels(&self) -> Option<String> {
        Some(self.logging.get()?.levels()?.to_string())
    }

    fn set_log_levels(&self, levels: &str) -> Result<(), String> {
        let levels = levels.parse()?;
        self.logging.get().inspect(|logging| logging.set_levels(&levels));
        Ok(())
    }
}
