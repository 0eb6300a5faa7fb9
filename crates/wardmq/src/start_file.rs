//! The `apply` file that is given at start. It is applied when it has changed, and only then: a restart or a failover
//! must not undo what an administrator has done since, such as a revocation.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use wardmq_access::Actor;
use wardmq_admin::{ApplyOptions, START_RECEIPT, Secrets};
use wardmq_audit::Event;
use wardmq_message_store::Store;
use zeroize::Zeroizing;

use crate::config::Config;
use crate::engine::Engine;
use crate::user_files::{MAX_MANIFEST_BYTES, read_file, read_secrets};

/// In place of the [`Receipt`], after a repair that may have lost it.
const IN_DOUBT: &str = "repaired";

pub(crate) struct StartFile {
    path: PathBuf,
    text: Zeroizing<String>,
    secrets: Secrets,
    read_ms: u64,
}

/// What is remembered of the file that was applied last. As a global parameter it is replicated and backed up.
#[derive(Serialize, Deserialize)]
struct Receipt {
    salt: String,
    fingerprint: String,
    read_ms: u64,
}

impl StartFile {
    /// Reads it with its secrets, and checks all that needs no store.
    pub(crate) fn read(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(path) = config.start.apply_file.clone() else { return Ok(None) };
        let failed = format!("{} cannot be applied", path.display());
        let text = read_file(&path, MAX_MANIFEST_BYTES).context(failed.clone())?;
        let secrets = read_secrets(&text, &path).context(failed.clone())?;
        wardmq_admin::check_manifest(&text, &secrets).map_err(with_hint).context(failed)?;
        Ok(Some(Self { path, text, secrets, read_ms: now_ms() }))
    }

    pub(crate) async fn apply(&self, engine: &Engine, is_member: bool) -> anyhow::Result<()> {
        let (root, file) = (Actor::root(), &self.path);
        let last = engine.admin.global_parameters(&root).remove(START_RECEIPT);
        if last.as_ref().is_some_and(|last| last == IN_DOUBT) {
            let advice = "check it, and run `wardmq apply`";
            tracing::warn!(?file, "after a repair the file could undo a revocation, so it is not applied; {advice}");
            return self.remember(engine).await;
        }
        if let Some(last) = last.and_then(|last| serde_json::from_value::<Receipt>(last).ok()) {
            if self.fingerprint(&last.salt).await? == last.fingerprint {
                tracing::info!(?file, "the file has been applied before, and has not changed");
                return Ok(());
            }
            // Halfway through a rolling restart, a member that has not had its turn still holds the old file.
            if is_member && (self.read_ms..now_ms()).contains(&last.read_ms) {
                tracing::info!(?file, "the file is not applied, since another member has applied a newer one");
                return Ok(());
            }
        }

        let options = ApplyOptions { prune: false, delete_messages: false, dry_run: false, keep_old: None };
        let event =
            |action, details| Event::change(&root, action).on("file", &file.to_string_lossy()).with_details(details);
        let applied = match engine.admin.apply(&root, self.text.to_string(), &self.secrets, options).await {
            Ok(applied) => applied,
            Err(error) => {
                _ = engine.audit.commit(event("start.refused", json!({ "reason": error.reason }))).await;
                return Err(with_hint(error).context(format!("{} was not applied", file.display())));
            }
        };
        let changes = applied.change_count();
        applied.notes().iter().for_each(|note| tracing::warn!(?file, note, "the file may have a mistake"));
        engine.audit.commit(event("start.apply", json!({ "changes": changes }))).await?;
        // Last, so that a crash before it has the file applied again.
        self.remember(engine).await?;
        tracing::info!(?file, changes, "applied the file");
        Ok(())
    }

    async fn remember(&self, engine: &Engine) -> anyhow::Result<()> {
        let mut salt = [0; 16];
        getrandom::fill(&mut salt).map_err(|error| anyhow!("cannot draw a salt: {error}"))?;
        let salt = hex::encode(salt);
        let receipt = Receipt { fingerprint: self.fingerprint(&salt).await?, salt, read_ms: self.read_ms };
        engine.admin.set_global_parameter(&Actor::root(), START_RECEIPT, Some(&json!(receipt))).await?;
        Ok(())
    }

    /// It covers passwords, so it must be as slow to guess at as their own hashes.
    async fn fingerprint(&self, salt: &str) -> anyhow::Result<String> {
        let texts = [&self.text].into_iter().chain(self.secrets.values());
        let digests = Zeroizing::new(texts.flat_map(|text| Sha256::digest(text.trim())).collect::<Vec<_>>());
        let (salt, mut fingerprint) = (Sha256::digest(salt), [0; 32]);
        let hash = move || {
            argon2::Argon2::default()
                .hash_password_into(&digests, &salt, &mut fingerprint)
                .map(|()| hex::encode(fingerprint))
        };
        tokio::task::spawn_blocking(hash).await?.map_err(|error| anyhow!("cannot hash the file: {error}"))
    }
}

/// Has the next start take the file as applied.
pub(crate) fn doubt_receipt(store: &Store) {
    wardmq_broker::put_global_parameter(store, START_RECEIPT, &json!(IN_DOUBT).to_string());
}

fn with_hint(error: wardmq_admin::Error) -> anyhow::Error {
    match &error.hint {
        Some(hint) => anyhow!("{error}; {hint}"),
        None => error.into(),
    }
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
