//! Filling an empty data folder from a backup.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use wardmq_user_store::Snapshot;

use super::archive::unpack;
use super::check::{Findings, verify_backup};
use super::label::{LABEL, USERS};
use super::markers::{RESTORE_UNFINISHED, refuse_unfinished_restore};
use crate::config::Config;
use crate::data_dir::{AUDIT, DataDir, LOCK, MESSAGES};
use crate::files::{copy_folder, names_in, sync_folder, write_new};
use crate::registry::Registry;
use crate::user_backend;

/// The users go into the backend that `config` names, whichever they came from.
pub(crate) fn restore(backup: &Path, config: &Config, registry: &Registry) -> anyhow::Result<Findings> {
    let folder = lock_empty(config)?;
    let findings = require_sound(verify_backup(backup)?)?;
    begin(&folder)?;
    Snapshot::read(&backup.join(USERS))?.restore(&mut *user_backend::open(config, registry, folder.path())?)?;
    [MESSAGES, AUDIT].into_iter().try_for_each(|name| copy_folder(&backup.join(name), &folder.join(name)))?;
    finish(&folder).map(|()| findings)
}

/// An archive is known to be whole only at its end, so it is unpacked in place, and removed again after any failure.
pub(crate) fn restore_archive(input: impl Read, config: &Config, registry: &Registry) -> anyhow::Result<Findings> {
    let is_new = !config.data_dir.exists();
    let folder = lock_empty(config)?;
    let fill = || {
        begin(&folder)?;
        let findings = unpack(input, folder.path()).context("cannot use the archive, so nothing was restored")?;
        let (findings, users) = (require_sound(findings)?, Snapshot::read(&folder.join(USERS))?);
        [USERS, LABEL].into_iter().try_for_each(|name| fs::remove_file(folder.join(name)))?;
        users.restore(&mut *user_backend::open(config, registry, folder.path())?)?;
        finish(&folder).map(|()| findings)
    };
    // What cannot be removed keeps its mark, so no broker starts on it.
    fill().inspect_err(|_| _ = clear(&folder, is_new))
}

fn lock_empty(config: &Config) -> anyhow::Result<DataDir> {
    let folder = DataDir::lock(&config.data_dir)?;
    refuse_unfinished_restore(&folder)?;
    let (path, is_empty) = (folder.path().display(), names_in(folder.path())?.iter().all(|name| name == LOCK));
    ensure!(is_empty, "the data folder {path} is not empty; move it away, or choose another with --data-dir");
    Ok(folder)
}

fn require_sound(findings: Findings) -> anyhow::Result<Findings> {
    if let Some(fault) = findings.data_fault() {
        bail!("the backup is damaged, so nothing was restored: {fault}");
    }
    Ok(findings)
}

fn begin(folder: &DataDir) -> anyhow::Result<()> {
    write_new(&folder.join(RESTORE_UNFINISHED), io::empty())?;
    sync_folder(folder.path())
}

fn finish(folder: &DataDir) -> anyhow::Result<()> {
    sync_folder(folder.path())?;
    fs::remove_file(folder.join(RESTORE_UNFINISHED)).context("cannot finish the restore")?;
    sync_folder(folder.path())
}

fn clear(folder: &DataDir, is_new: bool) -> anyhow::Result<()> {
    for name in names_in(folder.path())?.into_iter().filter(|name| name != RESTORE_UNFINISHED && name != LOCK) {
        let path = folder.path().join(name);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    finish(folder)?;
    fs::remove_file(folder.join(LOCK))?;
    if is_new {
        fs::remove_dir(folder.path())?;
    }
    Ok(())
}
