//! The round of maintenance: idle logs give up their memory, and settled records give up their disk space.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use crate::checkpoint::Checkpointer;
use crate::engine::Engine;
use crate::ledger::Ledger;
use crate::ranges::RangeSet;
use crate::segment::Extent;
use crate::signals::Flag;
use crate::storage::Segment;
use crate::{Error, Log};

pub(crate) struct Maintenance {
    pub checkpointer: Checkpointer,
    /// Listed segments without a live record. They may go once the removals are committed.
    emptied: Vec<PathBuf>,
    /// Files that no recovery needs, though a backup in progress may.
    obsolete: Vec<PathBuf>,
    ticks: u32,
    failing: AtomicBool,
}

impl Maintenance {
    pub(crate) fn new(checkpointer: Checkpointer) -> Self {
        Self { checkpointer, emptied: Vec::new(), obsolete: Vec::new(), ticks: 0, failing: AtomicBool::new(false) }
    }

    /// Does one round, and asks for another unless the store has come to rest.
    pub(crate) fn tick(&mut self, engine: &Engine) {
        let shared = &*engine.shared;
        self.ticks = self.ticks.wrapping_add(1);
        // Each part runs even if another fails: on a full disk, deleting is what lets writing go on.
        let outcomes =
            [self.visit_logs(engine), self.checkpointer.tick(engine, &mut self.obsolete), self.delete(engine)];
        let worst =
            outcomes.into_iter().filter_map(Result::err).max_by_key(|error| matches!(error, Error::Sync { .. }));
        let outcome = worst.map_or(Ok(()), Err);
        shared.report(&outcome, Flag::MaintenanceFull, &self.failing);
        shared.check_space();
        let writer_waits = shared.signals.is_raised(Flag::WriterFull);
        if writer_waits {
            engine.journal.wakeup.wake_soon();
        }
        let files_wait = !self.emptied.is_empty() || !self.obsolete.is_empty();
        if outcome.is_err()
            || writer_waits
            || files_wait
            || self.checkpointer.is_busy()
            || !engine.lists.active.lock().is_empty()
        {
            shared.maintenance_wakeup.wake_soon();
        } else {
            engine.journal.go_idle();
            *engine.spiller.files.lock() = Vec::new();
            shared.meter.drop_spares();
        }
    }

    fn visit_logs(&mut self, engine: &Engine) -> Result<(), Error> {
        let logs = engine.lists.active.lock().clone();
        let (mut outcome, mut resting) = (Ok(()), Vec::new());
        for (index, log) in logs.iter().enumerate().take_while(|_| !engine.shared.signals.is_raised(Flag::Closed)) {
            match self.visit(engine, log) {
                Ok(true) => resting.push(index),
                Ok(false) => {}
                Err(error) => outcome = Err(error),
            }
        }
        // Others only push, so the indices hold. A log that was used again meanwhile has been pushed anew.
        let mut active = engine.lists.active.lock();
        resting.into_iter().rev().for_each(|index| drop(active.swap_remove(index)));
        outcome
    }

    /// Returns whether the log has come to rest and leaves the active list.
    fn visit(&mut self, engine: &Engine, log: &Log) -> Result<bool, Error> {
        let idle_after = engine.shared.options.tuning.idle;
        let (idle, has_segments) = {
            let state = &mut *log.lock();
            state.activity.quiet = state.activity.quiet.saturating_add(1);
            state.activity.read_credit = state.activity.read_credit.saturating_sub(1);
            (state.activity.quiet > idle_after, !state.storage.segments.is_empty())
        };
        if has_segments {
            self.sweep(engine, log);
        }
        if has_segments && (idle || self.ticks.is_multiple_of(idle_after)) {
            self.compact(engine, log, idle)?;
        }
        if !idle {
            return Ok(false);
        }
        engine.spiller.spill(log, u64::MAX)?;
        self.sweep(engine, log);
        let state = &mut *log.lock();
        if state.activity.quiet > idle_after {
            state.activity.active = false;
            state.ledger.shrink();
            state.storage.shrink();
        }
        Ok(!state.activity.active)
    }

    /// Retires the segments that have no live record.
    fn sweep(&mut self, engine: &Engine, log: &Log) {
        let is_dead = |ledger: &Ledger, segment: &Segment| !ledger.live.overlaps(&segment.extent.seqs);
        {
            let state = &mut *log.lock();
            let unswept = std::mem::take(&mut state.activity.unswept);
            if !unswept || !state.storage.segments.iter().any(|segment| is_dead(&state.ledger, segment)) {
                return;
            }
        }
        let _files = engine.spiller.files.lock();
        let state = &mut *log.lock();
        for segment in state.storage.segments.extract_if(.., |segment| is_dead(&state.ledger, segment)) {
            let list = if segment.listed { &mut self.emptied } else { &mut self.obsolete };
            list.push(engine.shared.folder.segment(log.id(), segment.extent.number));
        }
    }

    /// Rewrites the segments that are mostly settled, unless a consumer is still working through them.
    fn compact(&mut self, engine: &Engine, log: &Log, idle: bool) -> Result<(), Error> {
        let shared = &*engine.shared;
        let mut sparse: Vec<(Extent, RangeSet)> = Vec::new();
        {
            let _files = engine.spiller.files.lock();
            let state = &mut *log.lock();
            for segment in &mut state.storage.segments {
                let extent = &segment.extent;
                let live = state.ledger.live.count_within(extent.seqs.clone());
                let stalled = std::mem::replace(&mut segment.last_live, live) == live || idle;
                let mostly_dead = live <= extent.records / 2 || state.ledger.live_weight < extent.weight / 2;
                let worthwhile = extent.size >= shared.options.tuning.smallest_compaction && !segment.damaged;
                if stalled && mostly_dead && worthwhile && (1..extent.records).contains(&live) {
                    segment.sealed = true;
                    sparse.push((extent.clone(), state.ledger.live.ranges_within(extent.seqs.clone()).collect()));
                }
            }
        }
        for (old, live) in sparse {
            let rewritten = engine.spiller.rewrite(log.id(), &old, &live);
            let _files = engine.spiller.files.lock();
            let state = &mut *log.lock();
            let segment = state.storage.segment_mut(&old).expect("only maintenance removes segments");
            match rewritten {
                Ok(extent) => {
                    let replaced = std::mem::replace(segment, Segment::new(extent));
                    segment.sealed = true;
                    let list = if replaced.listed { &mut self.checkpointer.superseded } else { &mut self.obsolete };
                    list.push(shared.folder.segment(log.id(), old.number));
                }
                Err(error @ Error::Io { .. }) => return Err(error),
                Err(error) => {
                    tracing::error!(%error, "a segment cannot be compacted");
                    segment.damaged = true;
                }
            }
        }
        Ok(())
    }

    fn delete(&mut self, engine: &Engine) -> Result<(), Error> {
        let mut outcome = Ok(());
        if !self.emptied.is_empty() {
            outcome = engine.journal.flush().map(|_| self.obsolete.append(&mut self.emptied));
        }
        let Some(_no_backup) = engine.deletions.try_write() else { return outcome };
        while let Some(path) = self.obsolete.last() {
            engine.shared.folder.remove(path)?;
            self.obsolete.pop();
        }
        outcome
    }
}
