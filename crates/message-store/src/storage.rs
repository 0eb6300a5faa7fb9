//! Where the records of a log are: the older ones in segments, the newer ones in memory.

use std::collections::BTreeMap;

use crate::buffer::Meter;
use crate::folder::Folder;
use crate::ranges::{RangeSet, Seqs};
use crate::segment::{Extent, SegmentReader};
use crate::{Error, Mark, Run};

/// The entries of a segment's index are at least this many bytes apart.
const INDEX_GAP: u64 = 16 << 10;

/// One block for the head of the log, and one for records that are read again.
const CACHED_BLOCKS: usize = 2;

pub(crate) struct Segment {
    pub extent: Extent,
    /// How much of the file is known to be on the disk.
    pub synced: u64,
    /// A snapshot may name this file, so recovery may need it.
    pub listed: bool,
    /// Nothing more is appended.
    pub sealed: bool,
    /// Compaction found damage, and will not try again.
    pub damaged: bool,
    /// The live records when compaction last looked. A segment that is being drained is not compacted.
    pub last_live: u64,
    /// The first records and offsets of some blocks, noted while reading and dropped when the log is idle.
    sparse_index: Vec<(u64, u64)>,
}

impl Segment {
    pub(crate) fn new(extent: Extent) -> Self {
        Self { extent, synced: 0, listed: false, sealed: false, damaged: false, last_live: 0, sparse_index: Vec::new() }
    }

    pub(crate) fn recovered(extent: Extent) -> Self {
        Self { synced: extent.size, listed: true, sealed: true, ..Self::new(extent) }
    }
}

struct CachedBlock {
    first: u64,
    run: Run,
    segment: u64,
    /// The offset of the block after this one.
    next: u64,
}

#[derive(Default)]
pub(crate) struct Storage {
    /// Runs by their first record. All come after the records in segments.
    memory: BTreeMap<u64, Run>,
    memory_cost: usize,
    pub segments: Vec<Segment>,
    /// The most recently used first.
    cache: Vec<CachedBlock>,
    /// Where the last slice began and ended, in the run that starts at the given record. They spare small takes a walk
    /// through a long run, and hold for a block too if it starts there, since it has the same bytes.
    cursors: (u64, [Mark; 2]),
}

pub(crate) fn seqs_of(first: u64, run: &Run) -> Seqs {
    first..first + u64::from(run.count())
}

impl Storage {
    pub(crate) fn memory_cost(&self) -> usize {
        self.memory_cost
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = (u64, &Run)> {
        self.memory.iter().map(|(&first, run)| (first, run))
    }

    pub(crate) fn push(&mut self, first: u64, run: Run) {
        self.memory_cost += run.cost();
        self.memory.insert(first, run);
    }

    /// Drops the runs that overlap `seqs` and have no live record left.
    pub(crate) fn drop_dead(&mut self, seqs: &Seqs, live: &RangeSet) {
        let mut upper = seqs.end;
        while upper > seqs.start
            && let Some((&first, run)) = self.memory.range(..upper).next_back()
        {
            if !live.overlaps(&seqs_of(first, run)) {
                self.memory_cost -= run.cost();
                self.memory.remove(&first);
            }
            upper = first;
        }
    }

    /// Drops the runs that start before `end`, which a segment now holds.
    pub(crate) fn drop_spilled(&mut self, end: u64) {
        while let Some(entry) = self.memory.first_entry()
            && *entry.key() < end
        {
            self.memory_cost -= entry.remove().cost();
        }
    }

    pub(crate) fn segment_mut(&mut self, extent: &Extent) -> Option<&mut Segment> {
        let index = self.segments.partition_point(|segment| segment.extent.seqs.end <= extent.seqs.start);
        self.segments.get_mut(index).filter(|segment| segment.extent.number == extent.number)
    }

    pub(crate) fn drop_cache(&mut self) {
        self.cache = Vec::new();
    }

    /// Frees all that an idle log can do without.
    pub(crate) fn shrink(&mut self) {
        self.drop_cache();
        self.segments.iter_mut().for_each(|segment| segment.sparse_index = Vec::new());
        self.segments.shrink_to_fit();
        if self.memory.is_empty() {
            self.memory = BTreeMap::new();
        }
    }

    /// A start of `seqs`, which must be live: at least one record, and about `bytes` at most.
    pub(crate) fn slice(&mut self, seqs: Seqs, bytes: usize, source: Source) -> Result<Run, Error> {
        let (first, run) = match self.memory.range(..=seqs.start).next_back() {
            Some((&first, run)) if seqs_of(first, run).contains(&seqs.start) => (first, run),
            _ => {
                self.load(seqs.start, source)?;
                (self.cache[0].first, &self.cache[0].run)
            }
        };
        let skip = (seqs.start - first) as u32;
        let known = self.cursors.1.into_iter().rfind(|mark| self.cursors.0 == first && mark.count() <= skip);
        let known = known.unwrap_or_default();
        let from = run.advance(known, skip - known.count(), usize::MAX);
        let count = u32::try_from(seqs.end - seqs.start).unwrap_or(u32::MAX);
        let all_fit = count >= run.count() - skip && bytes >= run.bytes() - from.offset();
        let to = if all_fit { run.end() } else { run.advance(from, count, bytes) };
        self.cursors = (first, [from, to]);
        Ok(run.slice(from, to))
    }

    /// Brings the block that holds `seq` to the front of the cache.
    fn load(&mut self, seq: u64, source: Source) -> Result<(), Error> {
        if let Some(index) = self.cache.iter().position(|block| seqs_of(block.first, &block.run).contains(&seq)) {
            self.cache.swap(0, index);
            return Ok(());
        }
        let index = self.segments.partition_point(|segment| segment.extent.seqs.end <= seq);
        let Some(segment) = self.segments.get_mut(index) else {
            return Err(Error::damaged(&source.folder.snapshot(), 0, "a record is in no segment"));
        };
        let reader = SegmentReader::open(source.folder, source.log, &segment.extent)?;
        if segment.sparse_index.is_empty() {
            reader.check_header()?;
            segment.sparse_index.push((0, SegmentReader::START));
        }
        let nearest = segment.sparse_index[segment.sparse_index.partition_point(|&(first, _)| first <= seq) - 1];
        let passed = self.cache.iter().filter(|block| block.segment == segment.extent.number && block.first < seq);
        let mut offset = passed.map(|block| block.next).fold(nearest.1, u64::max);
        while let Some(block) = reader.block_at(offset)?
            && block.seqs.start <= seq
        {
            if segment.sparse_index.last().is_some_and(|&(_, last)| offset >= last + INDEX_GAP) {
                segment.sparse_index.push((block.seqs.start, offset));
            }
            offset = block.end();
            if seq < block.seqs.end {
                let run = reader.records(&block, source.meter)?;
                self.cache.truncate(CACHED_BLOCKS - 1);
                self.cache.insert(
                    0,
                    CachedBlock { first: block.seqs.start, run, segment: segment.extent.number, next: offset },
                );
                return Ok(());
            }
        }
        Err(Error::damaged(reader.file.path(), offset, "a record is missing"))
    }
}

/// What it takes to read a log's segments.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub folder: &'a Folder,
    pub meter: &'a Meter,
    pub log: u64,
}
