//! Which queues and exchanges have changed lately, so that the history need not look at the idle ones.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

/// The slots of one namespace's queues, or of its exchanges, that have changed since they were last taken.
#[derive(Default)]
pub(crate) struct Stirred(Mutex<BTreeSet<u32>>);

impl Stirred {
    #[cold]
    pub(crate) fn add(&self, slot: u32) {
        self.0.lock().insert(slot);
    }

    pub(crate) fn take(&self) -> BTreeSet<u32> {
        std::mem::take(&mut self.0.lock())
    }
}

/// Whether a queue or an exchange is on its list. It is written twice for each sample, however many messages pass.
#[derive(Default)]
pub(crate) struct Listed(AtomicBool);

impl Listed {
    #[inline]
    pub(crate) fn ensure(&self, list: &Stirred, slot: u32) {
        if !self.0.load(Relaxed) {
            self.0.store(true, Relaxed);
            list.add(slot);
        }
    }

    pub(crate) fn clear(&self) {
        self.0.store(false, Relaxed);
    }
}
