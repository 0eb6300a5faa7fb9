//! What can go wrong with the log.

use std::path::{Path, PathBuf};
use std::{io, sync::Arc};

/// The audit log could not be opened, written or read.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or the folder failed.
    #[error("audit log {path:?}: {cause}")]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// A later version wrote this file. Nothing was changed.
    #[error("audit log {0:?} was written by a newer WardMQ; upgrade, or move its folder away")]
    Newer(PathBuf),
    /// A setting is out of range.
    #[error("{0}")]
    Setting(String),
    /// Too many records wait for the disk.
    #[error("the audit log is not keeping up; check its disk")]
    Behind,
    /// The leader changed before the other members had the record.
    #[error("the cluster's leader has changed")]
    NotShared,
    /// The log has been closed.
    #[error("the audit log is closed")]
    Closed,
}

pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.into(), cause: Arc::new(cause) }
}
