//! What can go wrong.

use std::fmt::Display;
use std::io;

/// Why a node cannot go on, or why the cluster refuses a change.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// No member has that name.
    #[error("the cluster has no member {0:?}")]
    NoSuchMember(String),
    /// It cannot be done in the cluster's present state.
    #[error("{0}")]
    Conflict(String),
    /// This node has stopped leading, so the outcome is unknown.
    #[error("the leader has changed; look whether the change was made, and try again if not")]
    NotLeading,
    /// The node's files are damaged, or do not fit together.
    #[error("{0}; empty the data folder and start this node again, and it copies all data from the others")]
    Damaged(String),
    /// The node must stop.
    #[error("{0}")]
    Fatal(String),
}

impl Error {
    pub(crate) fn fatal(cause: impl Display) -> Self {
        Self::Fatal(cause.to_string())
    }
}

impl From<wardmq_message_store::Error> for Error {
    fn from(error: wardmq_message_store::Error) -> Self {
        use wardmq_message_store::Error::{BeyondRepair, Damaged};
        match error {
            // The store's own advice is for a node that stands alone.
            Damaged(damage) | BeyondRepair(damage) => Self::Damaged(damage.to_string()),
            _ => Self::fatal(error),
        }
    }
}

/// The first reason for the node to stop. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Failure(tokio::sync::watch::Sender<Option<Error>>);

impl Failure {
    /// Also returns the error in the form that openraft takes, which loses its kind.
    pub(crate) fn raise(&self, error: impl Into<Error>) -> io::Error {
        let error = error.into();
        let text = error.to_string();
        self.0.send_modify(|first| _ = first.get_or_insert(error));
        io::Error::other(text)
    }

    pub(crate) async fn raised(&self) -> Error {
        let first = self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.expect("the sender is in `self`")
    }
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::fatal)?
}
