//! Writing segments: spilling records from memory, and compacting what is mostly settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::disk::Mode;
use crate::log::WorkLists;
use crate::ranges::RangeSet;
use crate::segment::{Encoder, Extent, SegmentReader};
use crate::shared::Shared;
use crate::signals::Flag;
use crate::storage::{Segment, seqs_of};
use crate::{Error, Log};

/// One write carries about this many blocks.
const BLOCKS_PER_WRITE: usize = 4;

pub(crate) struct Spiller {
    shared: Arc<Shared>,
    /// The buffer for writing. Whoever holds it may add to, replace or remove the segments of any log.
    pub files: Mutex<Vec<u8>>,
    pub next_segment: AtomicU64,
    failing: AtomicBool,
}

impl Spiller {
    pub(crate) fn new(shared: Arc<Shared>, next_segment: u64) -> Self {
        Self {
            shared,
            files: Mutex::default(),
            next_segment: AtomicU64::new(next_segment),
            failing: AtomicBool::new(false),
        }
    }

    /// One turn of the spiller's thread.
    pub(crate) fn spill_excess(&self, lists: &WorkLists) {
        let shared = &*self.shared;
        let outcome = self.spill_overfull(lists).and_then(|()| self.spill_largest(lists));
        shared.report(&outcome, Flag::SpillerFull, &self.failing);
        shared.check_space();
        match outcome {
            // Even if memory is still short: the rest is in runs that no log holds, which waiting would not free.
            Ok(()) => drop(shared.signals.set(Flag::SpillerBehind, false)),
            Err(_) => shared.spiller_wakeup.wake_soon(),
        }
    }

    fn spill_overfull(&self, lists: &WorkLists) -> Result<(), Error> {
        let mut logs = std::mem::take(&mut *lists.overfull.lock());
        while let Some(log) = logs.last() {
            if let Err(error) = self.spill(log, u64::MAX) {
                lists.overfull.lock().append(&mut logs);
                return Err(error);
            }
            log.lock().activity.overfull = false;
            logs.pop();
        }
        Ok(())
    }

    fn spill_largest(&self, lists: &WorkLists) -> Result<(), Error> {
        let (shared, budget) = (&*self.shared, self.shared.options.memory_budget);
        if shared.meter.used() <= budget {
            return Ok(());
        }
        let mut logs = lists.active.lock().clone();
        logs.sort_by_cached_key(|log| log.lock().storage.memory_cost());
        for log in logs.iter().rev().take_while(|_| shared.meter.used() > budget / 2) {
            self.spill(log, u64::MAX)?;
            log.lock().storage.drop_cache();
        }
        Ok(())
    }

    /// Moves the live records before `end` from memory to segments. It does not sync.
    pub(crate) fn spill(&self, log: &Log, end: u64) -> Result<(), Error> {
        let end = end.min(log.lock().ledger.next);
        while self.spill_some(log, end)? {}
        Ok(())
    }

    fn spill_some(&self, log: &Log, end: u64) -> Result<bool, Error> {
        let (shared, tuning) = (&*self.shared, &self.shared.options.tuning);
        let mut buffer = self.files.lock();
        let state = log.lock();
        let (mut runs, mut size) = (Vec::new(), 0);
        for (first, run) in state.storage.runs().take_while(|&(first, _)| first < end) {
            runs.push((first, run.clone()));
            size += run.cost();
            if size >= BLOCKS_PER_WRITE * tuning.block {
                break;
            }
        }
        let (Some((start, _)), Some((last, last_run))) = (runs.first(), runs.last()) else { return Ok(false) };
        let span = *start..seqs_of(*last, last_run).end;
        let live: RangeSet = state.ledger.live.ranges_within(span.clone()).collect();
        let open = state.storage.segments.last().filter(|last| !last.sealed && last.extent.size < tuning.segment);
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
        match (state.storage.segment_mut(&before), &written) {
            (Some(segment), Ok(extent)) => segment.extent = extent.clone(),
            (Some(segment), Err(_)) => segment.sealed = true,
            (None, Ok(extent)) => state.storage.segments.push(Segment::new(extent.clone())),
            (None, Err(_)) => {}
        }
        written?;
        state.storage.drop_spilled(span.end);
        state.activity.unswept = true;
        Ok(true)
    }

    /// Copies the records of a sealed segment that are in `live` to a new file, which is not synced.
    pub(crate) fn rewrite(&self, log: u64, old: &Extent, live: &RangeSet) -> Result<Extent, Error> {
        let shared = &*self.shared;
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
