//! Filling an empty data folder from a backup.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use wardmq_user_store::Snapshot;

use super::check::{Findings, verify_backup};
use super::label::USERS;
use super::markers::{RESTORE_UNFINISHED, refuse_unfinished_restore};
use crate::config::Config;
use crate::data_dir::{AUDIT, DataDir, LOCK, MESSAGES};
use crate::files::{copy_folder, names_in, sync_folder, write_new};
use crate::registry::Registry;
use crate::user_backend;

/// The users go into the backend that `config` names, whichever they came from.
pub(crate) fn restore(backup: &Path, config: &Config, registry: &Registry) -> anyhow::Result<Findings> {
    let folder = DataDir::lock(&config.data_dir)?;
    refuse_unfinished_restore(&folder)?;
    let (path, is_empty) = (folder.path().display(), names_in(folder.path())?.iter().all(|name| name == LOCK));
    ensure!(is_empty, "the data folder {path} is not empty; move it away, or choose another with --data-dir");
    let findings = verify_backup(backup)?;
    if let Some(fault) = findings.data_fault() {
        bail!("the backup is damaged, so nothing was restored: {fault}");
    }

    write_new(&folder.join(RESTORE_UNFINISHED), io::empty())?;
    sync_folder(folder.path())?;
    Snapshot::read(&backup.join(USERS))?.restore(&mut *user_backend::open(config, registry, folder.path())?)?;
    [MESSAGES, AUDIT].into_iter().try_for_each(|name| copy_folder(&backup.join(name), &folder.join(name)))?;
    sync_folder(folder.path())?;
    fs::remove_file(folder.join(RESTORE_UNFINISHED)).context("cannot finish the restore")?;
    sync_folder(folder.path())?;
    Ok(findings)
}
