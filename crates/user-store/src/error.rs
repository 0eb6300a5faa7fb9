//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

/// An error of the user store. None of them holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What the change names does not exist.
    #[error("there is no {what} {name:?}")]
    NotFound {
        /// `user`, `group`, `namespace`, `token` or `reservation`.
        what: &'static str,
        /// The name or id that was looked for.
        name: String,
    },
    /// The name is taken.
    #[error("the {what} {name:?} exists already")]
    Exists {
        /// `user`, `group`, `namespace` or `token`.
        what: &'static str,
        /// The name.
        name: String,
    },
    /// A value is not acceptable.
    #[error("{0}")]
    Invalid(String),
    /// Too many passwords are waiting to be hashed.
    #[error("too many passwords are waiting to be checked; try again")]
    Busy,
    /// What is stored cannot be read. It has been left as it is.
    #[error("{}{}: {message}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Damaged {
        /// The file or folder.
        path: PathBuf,
        /// The line, counted from 1, if it is a text file.
        line: Option<usize>,
        /// What is wrong.
        message: String,
    },
    /// The user file holds an edit that the change would overwrite.
    #[error("{} has changed since it was loaded; send the broker SIGHUP to load it, then try again", path.display())]
    Edited {
        /// The file.
        path: PathBuf,
    },
    /// Reading or writing failed.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A failure of a backend that no other variant describes.
    #[error("the user store failed: {0}")]
    Backend(String),
}

impl Error {
    pub(crate) fn not_found(what: &'static str, name: impl ToString) -> Self {
        Self::NotFound { what, name: name.to_string() }
    }

    pub(crate) fn damaged(path: &Path, line: Option<usize>, message: impl ToString) -> Self {
        Self::Damaged { path: path.into(), line, message: message.to_string() }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }

    pub(crate) fn newer(path: &Path, found: impl std::fmt::Display, known: u32) -> Self {
        let message =
            format!("it has format {found}, and this version of WardMQ reads format {known}; run a newer one");
        Self::damaged(path, None, message)
    }
}
