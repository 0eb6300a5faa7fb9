//! Operations on the process itself: backups and the log's levels.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Rule};
use wardmq_audit::{Audit, Event};

use crate::error::{Error, Problem, Result};
use crate::host::Host;
use crate::service::{Admin, Phase};

const MAX_LEVELS_BYTES: usize = 1024;

/// The process, for a caller whose right has been checked. A member of a cluster has one also while it has no engine.
pub struct Process {
    pub host: Arc<dyn Host>,
    pub audit: Audit,
}

impl Process {
    /// Calls `release` once the moment that the backup shows is fixed.
    pub async fn back_up(&self, who: &Actor, to: PathBuf, mut release: impl FnMut() + Send + 'static) -> Result<Value> {
        if !to.is_absolute() {
            return Err(Error::invalid("the folder of a backup must be an absolute path"));
        }
        // First, so that no copy of every secret is made without a record.
        record(&self.audit, Event::change(who, "backup").on("folder", &to.to_string_lossy())).await?;
        let host = self.host.clone();
        let work = move || host.back_up(&to, &mut release).map_err(|reason| Error::new(Problem::Conflict, reason));
        tokio::task::spawn_blocking(work).await.map_err(|failure| Error::internal("the backup failed", failure))?
    }

    pub fn log_levels(&self) -> Result<String> {
        self.host.log_levels().ok_or_else(not_serving)
    }

    /// Returns the levels that are then in force.
    pub async fn set_log_levels(&self, who: &Actor, rule: Rule, levels: &str) -> Result<String> {
        if levels.len() > MAX_LEVELS_BYTES {
            return Err(Error::invalid(format_args!("log levels take at most {MAX_LEVELS_BYTES} bytes")));
        }
        let before = self.log_levels()?;
        self.host.set_log_levels(levels).map_err(Error::invalid)?;
        let after = self.log_levels()?;
        if before != after {
            let details = json!({ "before": before, "after": after });
            record(&self.audit, Event::change(who, "log-level.set").with_rule(rule).with_details(details)).await?;
        }
        Ok(after)
    }
}

impl Admin {
    /// Connects the service to its process. Only the first call counts.
    pub fn attach(&self, host: Arc<dyn Host>) {
        _ = self.0.host.set(host);
    }

    pub(crate) fn process(&self) -> Result<Process> {
        Ok(Process { host: self.0.host.get().ok_or_else(not_serving)?.clone(), audit: self.audit().clone() })
    }

    /// Writes a backup on the broker's machine. The caller must have shown that it owns the data folder.
    pub async fn back_up(&self, who: &Actor, to: PathBuf) -> Result<Value> {
        self.process()?.back_up(who, to, self.pause_changes().await?).await
    }

    /// No administrative change is made until the result is called or dropped.
    pub(crate) async fn pause_changes(&self) -> Result<impl FnMut() + Send + use<>> {
        let mut turn = Some(self.0.turn.clone().lock_owned().await).filter(|phase| **phase == Phase::Open);
        turn.as_ref().ok_or_else(not_serving)?;
        Ok(move || drop(turn.take()))
    }

    pub fn log_levels(&self, who: &Actor) -> Result<String> {
        self.access().authority(who).may(Kind::Loggers, Action::Get, ALL_NAMESPACES, "")?;
        self.process()?.log_levels()
    }

    pub async fn set_log_levels(&self, who: &Actor, levels: &str) -> Result<String> {
        let rule = self.access().authority(who).may(Kind::Loggers, Action::Update, ALL_NAMESPACES, "")?;
        self.process()?.set_log_levels(who, rule, levels).await
    }

    pub(crate) async fn record(&self, event: Event) -> Result<()> {
        record(self.audit(), event).await
    }
}

pub(crate) async fn record(audit: &Audit, event: Event) -> Result<()> {
    audit.commit(event).await.map_err(|error| Error::internal("the audit log cannot be written", error))
}

fn not_serving() -> Error {
    Error::new(Problem::Unavailable, "no broker is running on this data folder").hint("start one with `wardmq serve`")
}
