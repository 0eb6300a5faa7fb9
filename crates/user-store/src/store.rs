//! The trait of backends.

use crate::{Error, Record};

/// Where records are kept. A backend needs to understand nothing of them: it can keep each one's JSON under its key.
///
/// Calls come one at a time and off the I/O threads, so they may block.
pub trait UserStore: Send + 'static {
    /// Every record, in any order. A new store has none.
    fn load(&mut self) -> Result<Vec<Record>, Error>;

    /// Makes all of the changes or none, and returns once they would survive a power cut. No key occurs twice.
    fn apply(&mut self, changes: &[Change]) -> Result<(), Error>;

    /// Fails if [`apply`](Self::apply) is sure to. It is called before a change that cannot be taken back once begun.
    fn check_writable(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// For a backend that others write to: every record, if they have changed. It is called on SIGHUP.
    fn read_edits(&mut self) -> Result<Option<Vec<Record>>, Error> {
        Ok(None)
    }

    /// What [`read_edits`](Self::read_edits) last returned is about to be put in force. An error prevents that.
    fn accept_edits(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// One step of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The record's [key](Record::key).
    pub key: String,
    /// What to keep under the key, or `None` to remove it.
    pub record: Option<Record>,
}
