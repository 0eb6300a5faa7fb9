//! The parts of an open store that transactions, maintenance and backups work on.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::RwLock;

use crate::journal::Journal;
use crate::log::WorkLists;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::spill::Spiller;

pub(crate) struct Engine {
    pub shared: Arc<Shared>,
    pub lists: Arc<WorkLists>,
    pub next_log: AtomicU64,
    pub journal: Journal,
    pub spiller: Spiller,
    /// A backup holds this for reading, and meanwhile no file that a snapshot needs is deleted.
    pub deletions: RwLock<()>,
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.signals.set(Flag::Closed, true);
        self.lists.clear();
    }
}
