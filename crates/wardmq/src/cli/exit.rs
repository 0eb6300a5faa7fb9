//! Errors that choose the exit status.

/// A mistake in how the command was called that clap cannot see. Ends with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(String);

impl Usage {
    pub(crate) fn new(advice: impl Into<String>) -> Self {
        Self(advice.into())
    }
}

/// The command has printed its answer, and the answer is no. Ends with status 1 and no error message.
#[derive(Debug, thiserror::Error)]
#[error("the answer is no")]
pub(crate) struct AnsweredNo;
