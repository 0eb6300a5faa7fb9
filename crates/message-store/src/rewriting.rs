//! Rewriting a log's spans: those that are mostly settled, to free the disk, and many small ones as one, to free memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::Engine;
use crate::log::State;
use crate::ranges::RangeSet;
use crate::segment::Extent;
use crate::shared::Shared;
use crate::storage::Span;
use crate::{Error, Log, Run};

/// The work of one turn, so that checkpoints do not wait long. Looking at a span costs one.
const TURN_COST: u64 = 1 << 17;
/// Reading one costs this, and one more for so many bytes.
const READ_COST: u64 = 32;
const BYTES_PER_COST: u64 = 256;

#[derive(Default)]
pub(crate) struct Rewriter {
    due: VecDeque<Log>,
    /// Logs with little left of an extent that others hold too. Copying that out pays only when they have let go.
    sharing: Vec<Log>,
}

/// What [`plan`] finds in a log.
#[derive(Default)]
struct Plan {
    /// Each becomes one span.
    groups: Vec<Range<usize>>,
    waits_for_others: bool,
}

impl Rewriter {
    pub(crate) fn is_busy(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn look_at(&mut self, log: &Log, state: &mut State) {
        if !std::mem::replace(&mut state.activity.due_for_rewriting, true) {
            self.due.push_back(log.clone());
        }
    }

    pub(crate) fn look_at_sharing(&mut self) {
        for log in std::mem::take(&mut self.sharing) {
            let state = &mut *log.lock();
            state.activity.sharing = false;
            self.look_at(&log, state);
        }
    }

    /// Does one turn. The extents that it replaces are added to `superseded`.
    pub(crate) fn rewrite(&mut self, engine: &Engine, superseded: &mut Vec<Arc<Extent>>) -> Result<(), Error> {
        let mut cost = 0;
        while cost < TURN_COST
            && let Some(log) = self.due.pop_front()
        {
            let mut state = log.lock();
            let Plan { groups, waits_for_others } = plan(&engine.shared, &mut state);
            cost += 1 + state.storage.spans.len() as u64;
            state.activity.due_for_rewriting = false;
            if waits_for_others && !std::mem::replace(&mut state.activity.sharing, true) {
                self.sharing.push(log.clone());
            }
            drop(state);
            // From the back, so that the indices hold. Only this thread removes spans.
            for group in groups.into_iter().rev() {
                let outcome = (cost < TURN_COST).then(|| replace(engine, &log, group, &mut cost, superseded));
                match outcome {
                    Some(Ok(())) => {}
                    Some(Err(error)) if error.is_damage() => {
                        tracing::error!(%error, "a segment cannot be compacted");
                        engine.shared.signals.note_read_error(&error);
                    }
                    _ => {
                        self.look_at(&log, &mut log.lock());
                        return outcome.unwrap_or(Ok(()));
                    }
                }
            }
        }
        Ok(())
    }
}

fn plan(shared: &Shared, state: &mut State) -> Plan {
    let (tuning, State { ledger, storage, activity, .. }) = (&shared.options.tuning, state);
    let (mut plan, mut small_from) = (Plan::default(), 0);
    for index in 0..storage.spans.len() {
        let span = &mut storage.spans[index];
        let (live, holders) = (ledger.live.count_within(span.seqs.clone()), Arc::strong_count(&span.extent) as u64);
        let is_stalled = std::mem::replace(&mut span.last_live, live as u32) == live as u32 || !activity.active;
        let Extent { size, records, weight, .. } = *span.extent;
        let is_sparse = |holders: u64| {
            size >= tuning.smallest_compaction
                && (1..records).contains(&live)
                && (shared.is_worth_copying(live * holders, records) || ledger.live_weight * holders < weight / 2)
        };
        // Others' spans in an extent are either the same records, or small ones that were packed with these.
        let is_small = span.size() < if holders > 1 { tuning.smallest_shared } else { tuning.block } as u64;
        plan.waits_for_others |= holders > 1 && is_sparse(1);
        if span.extent.is_in_damaged_segment() {
            small_from = index + 1;
        } else if is_sparse(holders) && is_stalled {
            plan.groups.push(index..index + 1);
            small_from = index + 1;
        } else if !is_small {
            small_from = index + 1;
        } else if let Some(start) = (index + 1).checked_sub(tuning.merged_spans).filter(|&start| start >= small_from) {
            // Each merge at least doubles the largest, so a record is copied only a few times.
            let sizes = storage.spans[start..=index].iter().map(Span::size);
            if 2 * sizes.clone().max().unwrap_or(0) <= sizes.sum() {
                plan.groups.push(start..index + 1);
                small_from = index + 1;
            }
        }
    }
    plan
}

fn replace(
    engine: &Engine,
    log: &Log,
    group: Range<usize>,
    cost: &mut u64,
    superseded: &mut Vec<Arc<Extent>>,
) -> Result<(), Error> {
    let state = log.lock();
    let old = state.storage.spans[group.clone()].to_vec();
    let seqs = old[0].seqs.start..old[old.len() - 1].seqs.end;
    let live: RangeSet = state.ledger.live.ranges_within(seqs.clone()).collect();
    drop(state);
    let mut runs = Vec::new();
    for span in &old {
        *cost += READ_COST + span.extent.size / BYTES_PER_COST;
        let mark = |error: &Error| span.extent.image().0.usage().damaged |= error.is_damage();
        read_live(&engine.shared, span, &live, &mut runs).inspect_err(mark)?;
    }
    if runs.is_empty() {
        return Ok(());
    }
    let extent = engine.spiller.writer.lock().append_records(&engine.shared, None, runs.iter(), &live)?;
    log.lock().storage.spans.splice(group, [Span::new(seqs.clone(), seqs.start, extent)]);
    if log.is_durable() {
        engine.journal.pending.lock().note_change(&engine.shared, log, &mut log.lock());
        superseded.extend(old.into_iter().filter(|span| span.listed).map(|span| span.extent));
    }
    Ok(())
}

fn read_live(shared: &Shared, span: &Span, live: &RangeSet, runs: &mut Vec<(u64, Run)>) -> Result<(), Error> {
    let (open, span) = (span.extent.open()?, span.image());
    let (mut offset, mut found, mut next) = (0, 0, span.seqs.start);
    while let Some(block) = open.blocks.block_at(offset)? {
        let seqs = span.seqs_for(&block.seqs);
        if seqs.start >= next && live.overlaps(&seqs) {
            (found, next) = (found + live.count_within(seqs.clone()), seqs.end);
            runs.push(span.part_of(&block.seqs, &Run::read(&open.blocks, &block, &shared.meter)?));
        }
        offset = block.end();
    }
    match found == live.count_within(span.seqs) {
        true => Ok(()),
        false => Err(open.blocks.damaged(offset, "a record is missing")),
    }
}
