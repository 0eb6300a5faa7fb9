//! Moving records and bodies from memory to segments.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::block::BlockWriter;
use crate::body::Home;
use crate::image::ExtentImage;
use crate::log::WorkLists;
use crate::packing::Pack;
use crate::ranges::{RangeSet, Seqs};
use crate::segment::Extent;
use crate::segment_writer::SegmentWriter;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::storage::{Span, seqs_of};
use crate::{Body, Error, Log, Run};

/// So many larger logs wait while small ones fill a pack.
const MOST_PUT_OFF: usize = 8;

pub(crate) struct Spiller {
    shared: Arc<Shared>,
    /// Whoever holds it may add spans to any log.
    pub writer: Mutex<SegmentWriter>,
    failing: AtomicBool,
}

/// Neighbouring runs of a log, and the span that another log has written for them, if it is worth sharing.
type Stretch<'a> = (&'a [(u64, Run)], Option<Span>);

impl Spiller {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, writer: Mutex::default(), failing: AtomicBool::new(false) }
    }

    /// One turn of the spiller's thread.
    pub(crate) fn spill_excess(&self, lists: &WorkLists) {
        let shared = &*self.shared;
        let outcome = self.free_memory(lists);
        shared.report(&outcome, Flag::SpillerFull, &self.failing);
        shared.check_space();
        match outcome {
            // Even if memory is still short: the rest is in runs that no log holds, which waiting would not free.
            Ok(()) => drop(shared.signals.set(Flag::SpillerBehind, false)),
            Err(_) => shared.spiller_wakeup.wake_soon(),
        }
    }

    pub(crate) fn free_memory(&self, lists: &WorkLists) -> Result<(), Error> {
        self.spill_overfull(lists).and_then(|()| self.spill_largest(lists))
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

    /// What memory owes the disk is a guess on the high side, so spilling also helps when that seems not to fit.
    fn spill_largest(&self, lists: &WorkLists) -> Result<(), Error> {
        let (shared, budget) = (&*self.shared, self.shared.options.memory_budget);
        let is_over = |limit| shared.meter.used() > limit || shared.is_overdrawn(0);
        if !is_over(budget) {
            return Ok(());
        }
        let bodies: Vec<_> = lists.bodies.lock().iter().map(|(body, _)| body.clone()).collect();
        for body in bodies.iter().take_while(|_| is_over(budget / 2)).filter_map(|body| body.upgrade()) {
            self.spill_body(&body)?;
        }
        if !is_over(budget / 2) {
            return Ok(());
        }
        let mut logs = lists.active.lock().clone();
        logs.sort_by_cached_key(|log| log.lock().storage.memory_cost());
        let largest =
            logs.iter().rev().take_while(|_| is_over(budget / 2)).inspect(|log| log.lock().storage.drop_cache());
        self.spill_each(largest.map(|log| (log, u64::MAX)))
    }

    /// Moves the live records of each log that come before its given end from memory to extents. It does not sync.
    pub(crate) fn spill_each<'a>(&self, logs: impl Iterator<Item = (&'a Log, u64)>) -> Result<(), Error> {
        let (shared, mut logs) = (&*self.shared, logs.peekable());
        while logs.peek().is_some() {
            let (mut writer, mut pack, mut larger) = (self.writer.lock(), Pack::default(), Vec::new());
            while larger.len() < MOST_PUT_OFF
                && !pack.is_full(shared)
                && let Some((log, end)) = logs.next()
            {
                larger.extend((!pack.add(shared, log, end)).then_some((log, end)));
            }
            pack.write(shared, &mut writer)?;
            drop(writer);
            larger.into_iter().try_for_each(|(log, end)| self.spill(log, end))?;
        }
        Ok(())
    }

    /// Returns the body's extent, unless it is missing. It does not sync.
    pub(crate) fn spill_body(&self, body: &Body) -> Result<Option<Arc<Extent>>, Error> {
        let mut writer = self.writer.lock();
        let (buffer, piece_size) = match body.home() {
            Home::Memory(buffer, piece_size) => (buffer, piece_size),
            Home::Disk(extent) => return Ok(Some(extent)),
            Home::Missing(_) => return Ok(None),
        };
        let fill = |blocks: &mut BlockWriter| {
            (0..)
                .zip(buffer.bytes().chunks(piece_size))
                .try_for_each(|(at, piece)| blocks.put_block(&(at..at + 1), piece))
        };
        self.shared.require_room(body.size())?;
        let (segment, location) = writer.append(&self.shared, None, body.size(), fill)?;
        let extent = Extent::new(body.image().id, &segment, &ExtentImage { location, ..ExtentImage::default() });
        body.move_to(Home::Disk(Arc::clone(&extent)));
        Ok(Some(extent))
    }

    fn spill(&self, log: &Log, end: u64) -> Result<(), Error> {
        let state = log.lock();
        let (end, held) = (end.min(state.ledger.next), state.storage.memory_cost());
        drop(state);
        let is_deep = held >= self.shared.options.tuning.extent / 2;
        while held > 0 && self.spill_some(log, end, is_deep)? {}
        Ok(())
    }

    fn spill_some(&self, log: &Log, end: u64, is_deep: bool) -> Result<bool, Error> {
        let shared = &*self.shared;
        let mut writer = self.writer.lock();
        let state = log.lock();
        let (mut runs, mut size) = (Vec::new(), 0);
        // Equal parts, so that no small rest needs an extent of its own.
        let held = state.storage.memory_cost();
        let part = held / (held / shared.options.tuning.extent).max(1);
        for (first, run) in state.storage.runs().take_while(|&(first, _)| first < end) {
            runs.push((first, run.clone()));
            size += run.cost();
            if size >= part {
                break;
            }
        }
        let Some(all) = seqs_of_all(&runs) else { return Ok(false) };
        let mut wanted: RangeSet = state.ledger.live.ranges_within(all.clone()).collect();
        let mut own_segment = state.storage.own_segment.clone();
        drop(state);

        let stretches = self.find_shared(&runs);
        let unwritten = || stretches.iter().filter(|(_, span)| span.is_none()).flat_map(|(runs, _)| runs.iter());
        // Another log may still want the records that this one has settled.
        let to_share = || unwritten().filter(|(_, run)| run.is_shared());
        to_share().for_each(|(first, run)| wanted.insert(seqs_of(*first, run)));
        let own = is_deep.then_some((log.id(), &mut own_segment));
        let extent =
            unwritten().next().map(|_| writer.append_records(shared, own, unwritten(), &wanted)).transpose()?;
        extent.iter().for_each(|extent| to_share().for_each(|(first, run)| run.note_written(extent, *first)));

        let state = &mut *log.lock();
        state.storage.spans.extend(stretches.into_iter().filter_map(|(runs, span)| {
            span.or_else(|| {
                seqs_of_all(runs).zip(extent.clone()).map(|(seqs, it)| Span::new(seqs.clone(), seqs.start, it))
            })
        }));
        state.storage.own_segment = own_segment;
        state.storage.drop_spilled(all.end, &shared.meter);
        state.activity.unswept = true;
        Ok(true)
    }

    fn find_shared<'a>(&self, runs: &'a [(u64, Run)]) -> Vec<Stretch<'a>> {
        type Written = (Seqs, Option<(Arc<Extent>, u64)>);
        let copies: Vec<Written> = runs.iter().map(|(first, run)| (seqs_of(*first, run), run.written_to())).collect();
        // With no gap, where the extent may hold records that this log never had.
        let follows = |(seqs, copy): &Written, (next, other): &Written| match (copy, other) {
            (Some((extent, there)), Some((other, next_there))) => {
                Arc::ptr_eq(extent, other) && next.start == seqs.end && *next_there == there + (seqs.end - seqs.start)
            }
            _ => false,
        };
        let (mut stretches, mut unwritten_from, mut at) = (Vec::new(), 0, 0);
        for together in copies.chunk_by(follows) {
            let (start, stretch) = (at, &runs[at..at + together.len()]);
            at += together.len();
            if let (Some((extent, there)), Some(seqs)) = (together[0].1.clone(), seqs_of_all(stretch))
                && stretch.iter().map(|(_, run)| run.bytes()).sum::<usize>()
                    >= self.shared.options.tuning.smallest_shared
            {
                stretches.push((&runs[unwritten_from..start], None));
                stretches.push((stretch, Some(Span::new(seqs, there, extent))));
                unwritten_from = at;
            }
        }
        stretches.push((&runs[unwritten_from..], None));
        stretches
    }
}

fn seqs_of_all(runs: &[(u64, Run)]) -> Option<Seqs> {
    runs.first().zip(runs.last()).map(|((start, _), (last, run))| *start..seqs_of(*last, run).end)
}
