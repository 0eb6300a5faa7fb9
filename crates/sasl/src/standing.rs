//! How far an attempt's source has earned to wait, when checks are scarce.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

tokio::task_local! {
    /// It travels with the task, so that it also reaches the directory through a module that knows nothing of it.
    static CURRENT: Standing;
}

/// The lower goes first. The name counts last, since anyone can fail under another's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    /// The recent failures from its address.
    pub failures: u32,
    /// The attempts from its address that were being checked when it began.
    pub ahead: usize,
    /// The recent failures under its name.
    pub name_failures: u32,
}

impl Standing {
    /// That of the attempt that this task is checking, or else the best.
    pub fn current() -> Self {
        CURRENT.try_with(|standing| *standing).unwrap_or_default()
    }

    /// Runs the check of an attempt with this standing.
    pub async fn during<T>(self, check: impl Future<Output = T>) -> T {
        CURRENT.scope(self, check).await
    }
}

/// How many attempts of each address are being checked.
#[derive(Clone, Default)]
pub(crate) struct InProgress(Arc<Mutex<HashMap<u64, usize>>>);

/// Counts one attempt until it is dropped.
pub(crate) struct Counted(InProgress, u64);

impl InProgress {
    /// Also returns how many there were before it.
    pub(crate) fn add(&self, address: u64) -> (usize, Counted) {
        let mut counts = self.0.lock();
        let count = counts.entry(address).or_default();
        *count += 1;
        (*count - 1, Counted(self.clone(), address))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        if let Some(count @ 2..) = counts.remove(&self.1) {
            counts.insert(self.1, count - 1);
        }
    }
}
