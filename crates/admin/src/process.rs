//! The running process: its health, backups, and the levels of its log.

use std::path::PathBuf;

use serde_json::{Value, json};
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind};
use wardmq_audit::Event;

use crate::error::{Error, Problem, Result};
use crate::host::Host;
use crate::service::{Admin, Phase};

impl Admin {
    /// Gives the service its host. Only the first call counts.
    pub fn attach(&self, host: impl Host) {
        self.0.host.get_or_init(|| Box::new(host));
    }

    fn host(&self) -> Result<&dyn Host> {
        self.0.host.get().map(Box::as_ref).ok_or_else(not_serving)
    }

    /// The caller sees to it that `who` came through the control socket.
    pub async fn back_up(&self, who: &Actor, to: PathBuf) -> Result<Value> {
        if !to.is_absolute() {
            return Err(Error::invalid("the folder of a backup must be an absolute path"));
        }
        // First, so that no copy of every secret is made without a record.
        self.record(Event::change(who, "backup").on("folder", &to.to_string_lossy())).await?;
        let admin = self.clone();
        let work = move || {
            let mut turn = Some(admin.0.turn.blocking_lock()).filter(|phase| **phase == Phase::Open);
            if turn.is_none() {
                return Err(not_serving());
            }
            let backup = admin.host()?.back_up(&to, &mut || turn = None);
            backup.map_err(|reason| Error::new(Problem::Conflict, reason))
        };
        tokio::task::spawn_blocking(work).await.map_err(|failure| Error::internal("the backup failed", failure))?
    }

    pub fn log_levels(&self, who: &Actor) -> Result<String> {
        self.access().authority(who).may(Kind::Loggers, Action::Get, ALL_NAMESPACES, "")?;
        self.host()?.log_levels().ok_or_else(not_serving)
    }

    pub async fn set_log_levels(&self, who: &Actor, levels: &str) -> Result<String> {
        /// Longer levels are refused.
        const MAX_BYTES: usize = 1024;
        let rule = self.access().authority(who).may(Kind::Loggers, Action::Update, ALL_NAMESPACES, "")?;
        if levels.len() > MAX_BYTES {
            return Err(Error::invalid(format_args!("log levels take at most {MAX_BYTES} bytes")));
        }
        let host = self.host()?;
        let before = host.log_levels().ok_or_else(not_serving)?;
        host.set_log_levels(levels).map_err(Error::invalid)?;
        let after = host.log_levels().ok_or_else(not_serving)?;
        if before != after {
            let details = json!({ "before": before, "after": after });
            self.record(Event::change(who, "log-level.set").with_rule(rule).with_details(details)).await?;
        }
        Ok(after)
    }

    async fn record(&self, event: Event) -> Result<()> {
        self.audit().commit(event).await.map_err(|error| Error::internal("the audit log cannot be written", error))
    }
}

fn not_serving() -> Error {
    Error::new(Problem::Unavailable, "no broker is running on this data folder").hint("start one with `wardmq serve`")
}
