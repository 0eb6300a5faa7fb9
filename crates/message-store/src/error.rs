//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A failure of the store.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed. It may succeed later.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// A sync failed. The kernel may have dropped the data, so the store stops instead of trying again.
    #[error("cannot sync {}: {cause}; check the disk, then start the broker again", path.display())]
    #[non_exhaustive]
    Sync {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// Stored data is not what was written.
    #[error("{0}; stop the broker and run `wardmq repair` to set the damage aside and save the rest")]
    Damaged(Damage),
    /// The snapshot is lost, and without it nothing can be saved.
    #[error("{0}; this cannot be repaired, so restore a backup")]
    BeyondRepair(Damage),
    /// A file comes from a later version. Nothing was changed.
    #[error("{} has format version {found}, which is newer than this program; upgrade WardMQ", path.display())]
    #[non_exhaustive]
    NewerVersion {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u32,
    },
    /// The store has an earlier format, and the disk has no room for upgrading it. Nothing was changed.
    #[error("upgrading {} to the present format needs {needed} bytes free on its disk; make room and try again", path.display())]
    #[non_exhaustive]
    NoRoomToUpgrade {
        /// The store's folder.
        path: PathBuf,
        /// Enough for it.
        needed: u64,
    },
    /// The store is that of a cluster's member, and cannot be used alone. Nothing was changed.
    #[error(
        "{} belongs to a member of a cluster; if it is damaged, empty the data folder and start the node, which then \
         copies all from the others; if the others are lost for good, see `wardmq cluster recover`",
        path.display()
    )]
    #[non_exhaustive]
    InCluster {
        /// The store's folder.
        path: PathBuf,
    },
    /// A thread panicked in the middle of a change, so the store stopped before the change could reach the disk.
    #[error("the message store stopped after a panic")]
    Panicked,
    /// The store has been closed.
    #[error("the message store is closed")]
    Closed,
}

/// Where stored data fails its checks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at offset {offset}: {problem}", path.display())]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// The start of the damaged part, in bytes.
    pub offset: u64,
    /// What is wrong there.
    pub problem: &'static str,
}

impl Damage {
    pub(crate) fn new(path: &Path, offset: u64, problem: &'static str) -> Self {
        Self { path: path.to_owned(), offset, problem }
    }
}

impl Error {
    /// Whether stored data cannot be read, so that trying again is of no use.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::BeyondRepair(_) | Self::NewerVersion { .. })
    }

    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn damaged(path: &Path, offset: u64, problem: &'static str) -> Self {
        Self::Damaged(Damage::new(path, offset, problem))
    }

    /// For a step that can be neither undone nor tried again, like a sync.
    pub(crate) fn into_fatal(self) -> Self {
        match self {
            Self::Io { path, cause, .. } => Self::Sync { path, cause },
            other => other,
        }
    }

    fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }

    /// Whether it may succeed once the disk has room.
    pub fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }
}
