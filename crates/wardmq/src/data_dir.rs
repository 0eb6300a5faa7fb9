//! The data folder and its lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub(crate) const LOCK: &str = "lock";
pub(crate) const USER_DATABASE: &str = "users";
pub(crate) const USER_FILE: &str = "users.toml";
pub(crate) const MESSAGES: &str = "messages";
pub(crate) const AUDIT: &str = "audit";
/// With a time after it, the name of a folder in which a repair keeps damaged files.
pub(crate) const DAMAGED: &str = "damaged";
/// Where the founder of a cluster keeps the user store that it had.
pub(crate) const BEFORE_CLUSTER: &str = "before-cluster";
pub(crate) const FIRST_PASSWORD: &str = "admin-password";

/// A data folder that this process has to itself until this is dropped.
#[derive(Debug)]
pub(crate) struct DataDir {
    path: PathBuf,
    _lock: File,
}

/// Another process has the data folder.
#[derive(Debug, thiserror::Error)]
#[error(
    "the data folder {path} is locked: it is in use by another wardmq{}; stop that one, or choose another folder with --data-dir",
    holder.map(|holder| format!(" (process {holder})")).unwrap_or_default()
)]
pub(crate) struct Locked {
    path: PathBuf,
    holder: Option<u32>,
}

impl DataDir {
    /// Creates the folder if there is none, and takes its lock. If that is held, the error is a [`Locked`].
    pub(crate) fn lock(path: &Path) -> anyhow::Result<Self> {
        create(path).with_context(|| format!("cannot create the data folder {}", path.display()))?;
        let unusable = || format!("cannot use the data folder {}", path.display());
        let found = fs::metadata(path).with_context(unusable)?;
        refuse_to_leave_files_of_root(path)?;

        let mut options = File::options();
        let lock = options.write(true).create(true).truncate(false).mode(0o600).open(path.join(LOCK));
        let mut lock = lock.with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(path.join(LOCK)).ok().and_then(|text| text.trim().parse().ok());
                return Err(Locked { path: path.into(), holder }.into());
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        // The process id only improves a message, and a full disk must not keep the broker from starting.
        let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));

        if found.mode() & 0o077 != 0 {
            close_to_others(path, &found);
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

/// Each new folder is synced into its parent, or a power cut could take it away with all that was confirmed in it.
pub(crate) fn create(path: &Path) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// `sudo wardmq ...` on a stopped broker would leave files that the broker's own user cannot open.
fn refuse_to_leave_files_of_root(path: &Path) -> anyhow::Result<()> {
    if let Ok(found) = fs::metadata(path.join(LOCK)).or_else(|_| fs::metadata(path))
        && rustix::process::geteuid().is_root()
        && found.uid() != 0
    {
        bail!("the data folder {} belongs to system user {}; run this as that user", path.display(), found.uid());
    }
    Ok(())
}

/// A folder that also holds other things, such as a home folder, keeps its mode.
fn close_to_others(path: &Path, found: &fs::Metadata) {
    let ours = [LOCK, USER_DATABASE, USER_FILE, MESSAGES, AUDIT, DAMAGED, FIRST_PASSWORD, "control.sock", "lost+found"];
    let ours = [&ours[..], &[BEFORE_CLUSTER, wardmq_cluster::LOG_FOLDER, "repair-", "restore-"]].concat();
    let is_ours = |entry: fs::DirEntry| ours.iter().any(|name| entry.file_name().to_string_lossy().starts_with(name));
    let is_dedicated = fs::read_dir(path).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_ours)));
    let close = || fs::set_permissions(path, fs::Permissions::from_mode(0o700)).is_ok();
    let is_closed = is_dedicated && close();
    if !is_closed && !is_group_volume(found) {
        tracing::warn!(?path, "other system users can enter the data folder; run `chmod 700` on it");
    }
}

/// What Kubernetes' `fsGroup` makes of a volume: root keeps it, and the broker writes through the group, so `chmod 700`
/// would lock it out. Others may at most list its entries, each of which is closed to them.
fn is_group_volume(found: &fs::Metadata) -> bool {
    const SETGID_AND_GROUP: u32 = 0o2070;
    found.uid() == 0
        && !rustix::process::geteuid().is_root()
        && found.mode() & (SETGID_AND_GROUP | 0o002) == SETGID_AND_GROUP
}
