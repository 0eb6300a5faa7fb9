//! Where the records of a log are: the older ones in extents, the newer ones in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::buffer::Meter;
use crate::image::SpanImage;
use crate::ranges::{RangeSet, Seqs};
use crate::segment::{Extent, Segment};
use crate::shared::Shared;
use crate::tail::Tail;
use crate::{Error, Mark, Run};

/// The entries of the index are at least this many bytes apart.
const INDEX_GAP: u64 = 16 << 10;

/// One block for the head of the log, and one for records that are read again.
const CACHED_BLOCKS: usize = 2;
/// For a log that is read in many places.
const CACHED_BLOCKS_WITH_JUMPS: usize = 8;
/// Reading a log that keeps its records would otherwise index all of it.
const MOST_INDEXED: usize = 8192;

/// Records of a log that lie in one extent; see [`SpanImage`].
#[derive(Clone)]
pub(crate) struct Span {
    pub seqs: Seqs,
    pub first: u64,
    pub extent: Arc<Extent>,
    /// A checkpoint has put it into the snapshot.
    pub listed: bool,
    /// The live records when it was last looked at. A span that is being drained is not rewritten.
    pub last_live: u32,
}

impl Span {
    pub(crate) fn new(seqs: Seqs, first: u64, extent: Arc<Extent>) -> Self {
        Self { seqs, first, extent, listed: false, last_live: 0 }
    }

    /// About how many bytes of its extent it covers.
    pub(crate) fn size(&self) -> u64 {
        let Extent { size, records, .. } = *self.extent;
        (size / records.max(1)).saturating_mul(self.seqs.end - self.seqs.start).min(size)
    }

    pub(crate) fn image(&self) -> SpanImage {
        SpanImage { seqs: self.seqs.clone(), extent: self.extent.id, first: self.first }
    }
}

impl SpanImage {
    /// The log's numbers for those of the extent's records `there` that belong to this span.
    pub(crate) fn seqs_for(&self, there: &Seqs) -> Seqs {
        let here = |seq: u64| self.seqs.start + seq.saturating_sub(self.first).min(self.seqs.end - self.seqs.start);
        here(there.start)..here(there.end)
    }

    /// The records of the block `there` that belong to this span, with the log's number for the first.
    pub(crate) fn part_of(&self, there: &Seqs, block: &Run) -> (u64, Run) {
        let seqs = self.seqs_for(there);
        let skipped = self.first.saturating_sub(there.start).min(u32::MAX.into()) as u32;
        let from = block.advance(Mark::default(), skipped, usize::MAX);
        let count = (seqs.end - seqs.start) as u32;
        let to =
            if from.count() + count == block.count() { block.end() } else { block.advance(from, count, usize::MAX) };
        (seqs.start, block.slice(from, to))
    }
}

struct CachedBlock {
    first: u64,
    run: Run,
    extent: u64,
    /// The offset of the block after this one.
    next: u64,
}

#[derive(Default)]
pub(crate) struct Storage {
    /// Runs by their first record. All come after the records in spans.
    memory: BTreeMap<u64, Run>,
    memory_cost: usize,
    pub spans: Vec<Span>,
    /// The file that a deep log has to itself.
    pub own_segment: Weak<Segment>,
    /// The most recently used first.
    cache: Vec<CachedBlock>,
    has_jumps: bool,
    pub tail: Tail,
    /// The extent and offset of some blocks by their first record, noted while reading and dropped when the log is idle.
    index: BTreeMap<u64, (u64, u64)>,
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

    pub(crate) fn push(&mut self, first: u64, run: Run, meter: &Meter) {
        self.memory_cost += run.cost();
        meter.hold(run.bytes());
        self.memory.insert(first, run);
    }

    /// Drops the runs that overlap `seqs` and have no live record left.
    pub(crate) fn drop_dead(&mut self, seqs: &Seqs, live: &RangeSet, meter: &Meter) {
        let mut upper = seqs.end;
        while upper > seqs.start
            && let Some((&first, run)) = self.memory.range(..upper).next_back()
        {
            if !live.overlaps(&seqs_of(first, run)) {
                self.forget(first, meter);
            }
            upper = first;
        }
    }

    /// Drops the runs that start before `end`, which spans now hold.
    pub(crate) fn drop_spilled(&mut self, end: u64, meter: &Meter) {
        while let Some((&first, _)) = self.memory.first_key_value().filter(|(first, _)| **first < end) {
            self.forget(first, meter).into_iter().for_each(|run| self.tail.offer(first, run));
        }
    }

    fn forget(&mut self, first: u64, meter: &Meter) -> Option<Run> {
        let run = self.memory.remove(&first)?;
        self.memory_cost -= run.cost();
        meter.let_go(run.bytes());
        Some(run)
    }

    /// The first record of the last span that starts at `seq` or before it.
    pub(crate) fn start_of_span(&self, seq: u64) -> Option<u64> {
        Some(self.spans[self.spans.partition_point(|span| span.seqs.start <= seq).checked_sub(1)?].seqs.start)
    }

    pub(crate) fn expect_jumps(&mut self) {
        self.has_jumps = true;
        if self.index.len() > MOST_INDEXED {
            self.index.clear();
        }
    }

    /// Takes out the spans that have no live record.
    pub(crate) fn take_dead_spans(&mut self, live: &RangeSet) -> Vec<Span> {
        let dead: Vec<_> = self.spans.extract_if(.., |span| !live.overlaps(&span.seqs)).collect();
        dead.iter().for_each(|span| self.index.extract_if(span.seqs.clone(), |_, _| true).for_each(drop));
        dead
    }

    pub(crate) fn drop_cache(&mut self) {
        (self.cache, self.tail) = Default::default();
    }

    /// Frees all that an idle log can do without.
    pub(crate) fn shrink(&mut self) {
        self.drop_cache();
        self.index = BTreeMap::new();
        self.spans.shrink_to_fit();
        if self.memory.is_empty() {
            self.memory = BTreeMap::new();
        }
    }

    /// A start of `seqs`, which must be live: at least one record, and about `bytes` at most.
    pub(crate) fn slice(&mut self, seqs: Seqs, bytes: usize, shared: &Shared) -> Result<Run, Error> {
        let in_memory = self.memory.range(..=seqs.start).next_back().map(|(&first, run)| (first, run));
        let (first, run) = match in_memory.or_else(|| self.tail.run_before(seqs.start)) {
            Some((first, run)) if seqs_of(first, run).contains(&seqs.start) => (first, run),
            _ => {
                self.load(seqs.start, shared)?;
                (self.cache[0].first, &self.cache[0].run)
            }
        };
        let skip = (seqs.start - first) as u32;
        let known = self.cursors.1.into_iter().rfind(|mark| self.cursors.0 == first && mark.count() <= skip);
        let known = known.unwrap_or_default();
        let from = run.advance(known, skip - known.count(), usize::MAX);
        let count = u32::try_from(seqs.end - seqs.start).unwrap_or(u32::MAX);
        let all_fit = count >= run.count() - skip && bytes >= run.bytes() - from.offset();
        if !all_fit {
            run.preload(from, count, bytes);
        }
        let to = if all_fit { run.end() } else { run.advance(from, count, bytes) };
        self.cursors = (first, [from, to]);
        Ok(run.slice(from, to))
    }

    /// Brings the block that holds `seq` to the front of the cache.
    fn load(&mut self, seq: u64, shared: &Shared) -> Result<(), Error> {
        if let Some(index) = self.cache.iter().position(|block| seqs_of(block.first, &block.run).contains(&seq)) {
            self.cache[..=index].rotate_right(1);
            return Ok(());
        }
        let span = self.spans.get(self.spans.partition_point(|span| span.seqs.end <= seq));
        let Some(span) = span.filter(|span| span.seqs.contains(&seq)) else {
            return Err(Error::damaged(&shared.folder.snapshot(), 0, "a record is in no segment"));
        };
        let (open, span) = (span.extent.open()?, span.image());
        let nearest = self.index.range(span.seqs.start..=seq).next_back().filter(|(_, entry)| entry.0 == span.extent);
        let mut indexed = nearest.map_or(0, |(_, &(_, offset))| offset);
        let passed =
            self.cache.iter().filter(|it| it.extent == span.extent && (span.seqs.start..seq).contains(&it.first));
        let mut offset = passed.map(|block| block.next).fold(indexed, u64::max);
        while let Some(block) = open.blocks.block_at(offset)?
            && let seqs = span.seqs_for(&block.seqs)
            && seqs.start <= seq
        {
            if offset >= indexed + INDEX_GAP && !seqs.is_empty() {
                self.index.insert(seqs.start, (span.extent, offset));
                indexed = offset;
            }
            offset = block.end();
            if seq < seqs.end {
                let (first, run) = span.part_of(&block.seqs, &Run::read(&open.blocks, &block, &shared.meter)?);
                self.cache.truncate(if self.has_jumps { CACHED_BLOCKS_WITH_JUMPS } else { CACHED_BLOCKS } - 1);
                self.cache.insert(0, CachedBlock { first, run, extent: span.extent, next: offset });
                return Ok(());
            }
        }
        Err(open.blocks.damaged(offset, "a record is missing"))
    }
}
