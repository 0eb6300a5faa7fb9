//! Writing segments: spilling records from memory, and compacting what is mostly settled.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::disk::Mode;
use crate::engine::Shared;
use crate::ranges::RangeSet;
use crate::segment::{Encoder, Extent, SegmentReader};
use crate::shelf::{Segment, seqs_of};
use crate::signals::Flag;
use crate::{Error, Log};

/// One write carries about this many blocks.
const BLOCKS_PER_WRITE: usize = 4;

pub(crate) struct Spiller {
    /// The buffer for writing. Whoever holds it may add to, replace or remove the segments of any log.
    pub files: Mutex<Vec<u8>>,
    pub next_segment: AtomicU64,
    failing: AtomicBool,
}

impl Spiller {
    pub(crate) fn new(next_segment: u64) -> Self {
        Self { files: Mutex::default(), next_segment: AtomicU64::new(next_segment), failing: AtomicBool::new(false) }
    }

    /// One turn of the spiller's thread.
    pub(crate) fn relieve(&self, shared: &Shared) {
        let outcome = self.spill_overfull(shared).and_then(|()| self.spill_largest(shared));
        shared.report(&outcome, Flag::SpillerFull, &self.failing);
        shared.check_space();
        match outcome {
            // Even if memory is still short: the rest is in runs that no log holds, which waiting would not free.
            Ok(()) => drop(shared.signals.set(Flag::SpillerBehind, false)),
            Err(_) => shared.spiller_bell.nudge(),
        }
    }

    fn spill_overfull(&self, shared: &Shared) -> Result<(), Error> {
        let mut logs = std::mem::take(&mut *shared.overfull.lock());
        while let Some(log) = logs.last() {
            if let Err(error) = self.spill(shared, log, u64::MAX) {
                shared.overfull.lock().append(&mut logs);
                return Err(error);
            }
            log.lock().activity.overfull = false;
            logs.pop();
        }
        Ok(())
    }

    fn spill_largest(&self, shared: &Shared) -> Result<(), Error> {
        let budget = shared.options.memory_budget;
        if shared.meter.used() <= budget {
            return Ok(());
        }
        let mut logs = shared.watched.lock().clone();
        logs.sort_by_cached_key(|log| log.lock().shelf.memory_cost());
        for log in logs.iter().rev().take_while(|_| shared.meter.used() > budget / 2) {
            self.spill(shared, log, u64::MAX)?;
            log.lock().shelf.drop_cache();
        }
        Ok(())
    }

    /// Moves the live records before `end` from memory to segments. It does not sync.
    pub(crate) fn spill(&self, shared: &Shared, log: &Log, end: u64) -> Result<(), Error> {
        let end = end.min(log.lock().ledger.next);
        while self.spill_some(shared, log, end)? {}
        Ok(())
    }

    fn spill_some(&self, shared: &Shared, log: &Log, end: u64) -> Result<bool, Error> {
        let tuning = &shared.options.tuning;
        let mut buffer = self.files.lock();
        let state = log.lock();
        let (mut runs, mut size) = (Vec::new(), 0);
        for (first, run) in state.shelf.runs().take_while(|&(first, _)| first < end) {
            runs.push((first, run.clone()));
            size += run.cost();
            if size >= BLOCKS_PER_WRITE * tuning.block {
                break;
            }
        }
        let (Some((start, _)), Some((last, last_run))) = (runs.first(), runs.last()) else { return Ok(false) };
        let span = *start..seqs_of(*last, last_run).end;
        let live: RangeSet = state.ledger.live.ranges_within(span.clone()).collect();
        let open = state.shelf.segments.last().filter(|last| !last.sealed && last.extent.size < tuning.segment);
        let before = open.map_or_else(|| self.new_extent(), |segment| segment.extent.clone());
        drop(state);
        shared.require_room(size as u64)?;

        let (path, is_new) = (shared.folder.segment(log.id(), before.number), before.size == 0);
        let mut encoder = Encoder::new(log.id(), before.clone(), tuning.block, &mut buffer);
        runs.iter().for_each(|(first, run)| encoder.push(*first, run, &live));
        let mode = if is_new { Mode::Create } else { Mode::Write };
        let written = shared.folder.open(&path, mode).and_then(|file| encoder.write(&file));
        buffer.clear();
        buffer.shrink_to(4 * BLOCKS_PER_WRITE * tuning.block);
        if written.is_err() && is_new {
            shared.folder.remove(&path)?;
        }

        let state = &mut *log.lock();
        match (state.shelf.segment_mut(&before), &written) {
            (Some(segment), Ok(extent)) => segment.extent = extent.clone(),
            (Some(segment), Err(_)) => segment.sealed = true,
            (None, Ok(extent)) => state.shelf.segments.push(Segment::new(extent.clone())),
            (None, Err(_)) => {}
        }
        written?;
        state.shelf.drop_spilled(span.end);
        state.activity.unswept = true;
        Ok(true)
    }

    /// Copies the records of a sealed segment that are in `live` to a new file, which is not synced.
    pub(crate) fn rewrite(&self, shared: &Shared, log: u64, old: &Extent, live: &RangeSet) -> Result<Extent, Error> {
        shared.require_room(old.size)?;
        let reader = SegmentReader::open(&shared.folder, log, old)?;
        let mut extent = self.new_extent();
        let file = shared.folder.open(&shared.folder.segment(log, extent.number), Mode::Create)?;
        let mut copy = || {
            let (mut offset, mut buffer) = (SegmentReader::START, Vec::new());
            while let Some(block) = reader.block_at(offset)? {
                offset = block.end();
                if live.overlaps(&block.seqs) {
                    let mut encoder = Encoder::new(log, extent.clone(), shared.options.tuning.block, &mut buffer);
                    encoder.push(block.seqs.start, &reader.records(&block, &shared.meter)?, live);
                    extent = encoder.write(&file)?;
                }
            }
            if extent.records != live.count() {
                return Err(Error::damaged(reader.file.path(), offset, "a record is missing"));
            }
            Ok(())
        };
        match copy() {
            Ok(()) => Ok(extent),
            Err(error) => shared.folder.remove(file.path()).and(Err(error)),
        }
    }

    fn new_extent(&self) -> Extent {
        Extent { number: self.next_segment.fetch_add(1, SeqCst), ..Extent::default() }
    }
}
