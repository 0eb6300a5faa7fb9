//! A store on a disk in memory, with no threads: the caller does each step of the background work.
//!
//! It is for tests. Turn on the `simulation` feature under `[dev-dependencies]` only, which keeps it out of a release.

mod disk;

use std::path::Path;
use std::sync::Arc;

pub use self::disk::{DiskState, SimDisk};
use crate::folder::Folder;
use crate::options::Tuning;
use crate::signals::Flag;
use crate::{Error, Options, Recovered, Store};

/// SplitMix64, so that a seed means the same run everywhere.
#[derive(Clone, Debug)]
pub struct Rng(pub u64);

impl Rng {
    /// A number less than `bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }

    /// True once in so many times.
    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    /// One of the items, if there is any.
    pub fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len() as u64) as usize))
    }
}

pub(crate) const ROOT: &str = "/data/messages";

/// Sizes at which a few records reach every path.
pub(crate) fn tiny_options() -> Options {
    let tuning = Tuning {
        block: 64,
        extent: 700,
        segment: 400,
        smallest_compaction: 60,
        smallest_shared: 40,
        smallest_hollowed: 10,
        merged_spans: 3,
        unread_memory: 600,
        read_memory: 2000,
        tail_memory: 2048,
        spill_lag: 600,
        writer_lag: 4000,
        checkpoint: 800,
        op_size: 2,
        idle_checkpoint: 200,
        checkpoint_grace: 2,
        idle: 3,
        reserve: 2000,
    };
    Options { memory_budget: 3000, min_free_disk: 4000, tuning }
}

pub(crate) fn folder(disk: &SimDisk) -> Folder {
    Folder::new(Arc::new(disk.clone()), Path::new(ROOT))
}

/// Opens the store on `disk`, or makes one. It commits nothing until [`flush`] or [`maintain`] is called.
pub fn open(disk: &SimDisk) -> Result<(Store, Recovered), Error> {
    Store::open_without_threads(folder(disk), tiny_options())
}

/// Ends the process without closing the store. What it wrote stays in the kernel's cache.
pub fn kill(store: &Store) {
    store.engine().shared.signals.set(Flag::Closed, true);
}

/// One turn of the writer, which commits every transaction so far.
pub fn flush(store: &Store) -> Result<(), Error> {
    store.engine().journal.flush().map(drop)
}

/// Whether the writer takes a turn after each transaction, so that a power cut can fall between any two.
#[cfg(feature = "simulation")]
pub fn flush_each_txn(store: &Store, on: bool) {
    store.engine().journal.flushes_each_txn.store(on, std::sync::atomic::Ordering::SeqCst);
}

/// One turn of the spiller.
pub fn spill_excess(store: &Store) {
    store.engine().spiller.spill_excess(&store.engine().lists);
}

/// One round of maintenance.
pub fn maintain(store: &Store) {
    store.maintenance().lock().tick(store.engine());
}
