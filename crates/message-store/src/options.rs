//! Settings, and the sizes that shape the files.

use std::path::Path;

use crate::disk::SystemDisk;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The settings of a [`Store`](crate::Store).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The bytes of records to hold in memory over all logs. Past it, the largest logs spill to disk. Default: 64 MiB.
    pub memory_budget: usize,
    /// With fewer bytes free on the disk, the store reports [`Pressure::Disk`](crate::Pressure). Default: 128 MiB.
    pub min_free_disk: u64,
    pub(crate) tuning: Tuning,
}

impl Default for Options {
    fn default() -> Self {
        Self { memory_budget: 64 * MIB, min_free_disk: 128 << 20, tuning: Tuning::default() }
    }
}

impl Options {
    /// On a very small disk the reserve is smaller, and so is what has to fit into it.
    pub(crate) fn fitted_to(mut self, dir: &Path) -> Self {
        let tuning = &mut self.tuning;
        tuning.reserve = tuning.reserve.min(SystemDisk::size(dir).unwrap_or(u64::MAX) / 4);
        tuning.segment = tuning.segment.min(tuning.reserve / 4);
        tuning.extent = tuning.extent.min(tuning.segment as usize);
        self
    }
}

/// Sizes in bytes, and times in ticks of maintenance. Tests shrink them to reach every path with little data.
#[derive(Clone, Debug)]
pub(crate) struct Tuning {
    /// A block, the unit of reading and checking, is closed at this size.
    pub block: usize,
    /// An extent, the unit of freeing, has up to twice this size. A log that spills half as much has its own segments.
    pub extent: usize,
    /// A segment, the unit of deleting, takes no extent that would bring it past this size.
    pub segment: u64,
    /// A smaller segment or extent is not worth compacting.
    pub smallest_compaction: u64,
    /// Fewer bytes of records are written again for each log: sharing them would cost too much memory.
    pub smallest_shared: usize,
    /// Leaving fewer bytes of settled records out of a batch saves the disk nothing.
    pub smallest_hollowed: usize,
    /// So many neighbouring spans that are smaller than a block become one.
    pub merged_spans: usize,
    /// A log that nobody reads, or whose reader is far behind, spills at this size.
    pub unread_memory: usize,
    /// A log whose reader keeps up spills at this size.
    pub read_memory: usize,
    /// So much of what has spilled stays in memory for those who follow a log's end.
    pub tail_memory: usize,
    /// Publishers pause when a log is this far past the size at which it spills.
    pub spill_lag: usize,
    /// Publishers pause when this much waits for the writer.
    pub writer_lag: usize,
    /// This much WAL starts a checkpoint. Publishers pause at four times as much, which bounds a restart.
    pub checkpoint: u64,
    /// Small ops start one as if each had this size, since replaying them takes as long.
    pub op_size: u64,
    /// This much WAL starts a checkpoint once the store is idle.
    pub idle_checkpoint: u64,
    /// The time that consumers get to settle records before a checkpoint writes them a second time.
    pub checkpoint_grace: u32,
    /// A log or the WAL is idle after this long without use.
    pub idle: u32,
    /// Space that is given up when the disk fills, so that the pending batch and then acknowledgements can still be
    /// written, and a segment compacted, to free more. A file of a member's entries has this size too.
    pub reserve: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            block: 64 * KIB,
            extent: MIB,
            segment: 4 << 20,
            smallest_compaction: 8 << 10,
            smallest_shared: 4 * KIB,
            smallest_hollowed: 4 * KIB,
            merged_spans: 16,
            unread_memory: MIB,
            read_memory: 32 * MIB,
            tail_memory: 8 * MIB,
            spill_lag: 2 * MIB,
            writer_lag: 4 * MIB,
            checkpoint: 64 << 20,
            op_size: 512,
            idle_checkpoint: 256 << 10,
            checkpoint_grace: 2,
            idle: 10,
            reserve: 16 << 20,
        }
    }
}
