//! Checking a stopped data folder or a backup.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;
use wardmq_audit::Reader;
use wardmq_message_store::{self as message_store, Report};
use wardmq_user_store::Snapshot;

use super::label::{Label, USERS};
use super::markers::{refuse_unfinished_repair, refuse_unfinished_restore};
use crate::config::Config;
use crate::data_dir::{AUDIT, DataDir, MESSAGES};
use crate::registry::Registry;
use crate::user_backend;

/// What the storage commands report. It is their `--json` output.
#[derive(Default, Serialize)]
pub(crate) struct Findings {
    /// When a backup was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    created: Option<String>,
    /// The persistent messages that are whole.
    pub(crate) messages: u64,
    pub(crate) lost_messages: u64,
    /// Whether changes of any kind may be lost, on top of `lost_messages`.
    pub(crate) lost_changes: bool,
    audit_records: u64,
    /// Whether the next start will cut off a write that a crash interrupted.
    pub(crate) torn_tail: bool,
    pub(crate) problems: Vec<Problem>,
    #[serde(skip)]
    pub(crate) is_of_member: bool,
    /// Where a repair put the damaged files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) set_aside: Option<PathBuf>,
    /// What a repair changed in the topology, to make up for lost changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) mended: Vec<String>,
    /// The list of the rights that a repair withheld.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) withheld: Option<PathBuf>,
}

#[derive(Serialize)]
pub(crate) struct Problem {
    pub(crate) store: StoreKind,
    pub(crate) problem: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StoreKind {
    Messages,
    Users,
    Audit,
}

impl Findings {
    pub(super) fn of(report: Report) -> Self {
        let (messages, lost_messages) = wardmq_broker::count_messages(&report);
        let problems = report.damage.into_iter().map(|damage| Problem {
            store: StoreKind::Messages,
            problem: damage.to_string(),
            file: Some(damage.path),
            offset: Some(damage.offset),
        });
        Self {
            messages,
            lost_messages,
            lost_changes: report.lost_transactions,
            torn_tail: report.torn_tail.is_some(),
            problems: problems.collect(),
            ..Self::default()
        }
    }

    /// The first problem that is not the audit log's. A broken chain is evidence, and is copied as it is.
    pub(super) fn data_fault(&self) -> Option<&str> {
        self.problems.iter().find(|problem| problem.store != StoreKind::Audit).map(|problem| problem.problem.as_str())
    }

    pub(crate) fn is_repairable(&self) -> bool {
        self.problems.iter().any(|problem| problem.store == StoreKind::Messages)
    }

    fn note(&mut self, store: StoreKind, problem: String) {
        self.problems.push(Problem { store, problem, file: None, offset: None });
    }
}

fn check(folder: &Path, users: anyhow::Result<()>) -> anyhow::Result<Findings> {
    let mut findings = Findings::of(message_store::verify(&folder.join(MESSAGES))?);
    if let Err(error) = users {
        findings.note(StoreKind::Users, format!("{error:#}"));
    }
    match Reader::new(&folder.join(AUDIT)).verify() {
        Ok(audit) => {
            findings.audit_records = audit.records;
            for found in audit.problems {
                let file = folder.join(AUDIT).join(found.file);
                findings.note(StoreKind::Audit, format!("{}, line {}: {}", file.display(), found.line, found.problem));
            }
        }
        Err(error) => findings.note(StoreKind::Audit, format!("{:#}", anyhow::Error::from(error))),
    }
    Ok(findings)
}

pub(super) fn check_backup(backup: &Path, label: &Label) -> anyhow::Result<Findings> {
    let mut findings = check(backup, Snapshot::read(&backup.join(USERS)).map(drop).map_err(Into::into))?;
    // No crash ever interrupts a finished backup.
    if std::mem::take(&mut findings.torn_tail) {
        findings.lost_changes = true;
        findings.note(
            StoreKind::Messages,
            format!("the last file in {} is cut short", backup.join(MESSAGES).join("wal").display()),
        );
    }
    Ok(Findings { created: Some(label.created.clone()), ..findings })
}

pub(crate) fn verify_backup(backup: &Path) -> anyhow::Result<Findings> {
    check_backup(backup, &Label::read(backup)?)
}

/// A mistyped path must not pass for an empty broker.
pub(crate) fn require_data(config: &Config) -> anyhow::Result<()> {
    let path = &config.data_dir;
    let exists = path.join(MESSAGES).try_exists().with_context(|| format!("cannot look into {}", path.display()))?;
    ensure!(exists, "{} is not a WardMQ data folder; check --config and --data-dir", path.display());
    Ok(())
}

pub(super) fn lock_stopped(config: &Config) -> anyhow::Result<DataDir> {
    require_data(config)?;
    let folder = DataDir::lock(&config.data_dir)?;
    refuse_unfinished_restore(&folder)?;
    Ok(folder)
}

pub(crate) fn verify_data(config: &Config, registry: &Registry) -> anyhow::Result<Findings> {
    let folder = lock_stopped(config)?;
    refuse_unfinished_repair(&folder)?;
    // A member's users are in its message store.
    let is_member = wardmq_cluster::is_member(&folder.join(MESSAGES)).unwrap_or(true);
    let load = || Ok(Snapshot::of(&mut *user_backend::open(config, registry, folder.path())?).map(drop)?);
    let users = if is_member { Ok(()) } else { load() };
    Ok(Findings { is_of_member: is_member, ..check(folder.path(), users)? })
}
