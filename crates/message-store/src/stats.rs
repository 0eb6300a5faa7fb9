//! Figures for monitoring.

use std::time::Duration;

/// The bounds of [`Stats::syncs_within`], in microseconds.
const SYNC_BOUNDS: [u64; 10] = [250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 100_000, 500_000, 2_500_000];

/// Figures for monitoring. Counts are since the store was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes of records in memory.
    pub memory_bytes: u64,
    /// The bytes of WAL that a restart would replay.
    pub wal_bytes: u64,
    /// The bytes free on the disk, when last measured.
    pub free_disk_bytes: u64,
    /// With fewer bytes free than this, publishers are held back.
    pub min_free_disk_bytes: u64,
    /// The group commits, each of one write and one sync.
    pub syncs: u64,
    /// The time that they took in all.
    pub sync_time: Duration,
    /// Rising bounds, each with the number of group commits that took no longer.
    pub syncs_within: Vec<(Duration, u64)>,
}

impl Stats {
    pub(crate) fn new() -> Self {
        let syncs_within = SYNC_BOUNDS.iter().map(|&micros| (Duration::from_micros(micros), 0)).collect();
        Self {
            memory_bytes: 0,
            wal_bytes: 0,
            free_disk_bytes: 0,
            min_free_disk_bytes: 0,
            syncs: 0,
            sync_time: Duration::ZERO,
            syncs_within,
        }
    }

    pub(crate) fn count_sync(&mut self, time: Duration) {
        self.syncs += 1;
        self.sync_time += time;
        self.syncs_within.iter_mut().filter(|(bound, _)| time <= *bound).for_each(|(_, count)| *count += 1);
    }
}
