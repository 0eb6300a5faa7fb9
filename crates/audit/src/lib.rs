//! The audit log: logins, refusals and changes, as JSON Lines chained by hash.
//!
//! [`Audit`] writes it from a thread of its own, so recording never waits for the disk. A change can be awaited
//! until it is synced; all else is summed up when it floods. [`Reader`] searches and verifies it, and [`suggest()`]
//! turns what audit mode saw into commands. Old files are deleted, but the changes in them are kept.

mod attempts;
mod chain;
mod copy;
mod error;
mod event;
mod files;
mod flood;
mod kept_changes;
mod log;
mod queue;
mod reader;
mod retention;
mod settings;
mod sharing;
mod suggest;
mod verify;
mod writer;

pub use attempts::{Attempt, Repeats};
pub use error::Error;
pub use event::{Event, Record, names};
pub use log::Audit;
pub use reader::{Filter, Reader};
pub use retention::Changes;
pub use settings::Settings;
pub use sharing::{Outbox, Parcel};
pub use suggest::{Suggestions, suggest};
pub use verify::{Problem, Verification};
