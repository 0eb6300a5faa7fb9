//! The round of maintenance: idle logs give up their memory, and settled records give up their disk space.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use crate::body::Home;
use crate::checkpoint::Checkpointer;
use crate::compaction::Compactor;
use crate::engine::Engine;
use crate::log::State;
use crate::rewriting::Rewriter;
use crate::signals::Flag;
use crate::{Error, Log};

type Part = fn(&mut Maintenance, &Engine) -> Result<(), Error>;

const PARTS: [Part; 8] = [
    Maintenance::visit_logs,
    |_, engine| visit_bodies(engine),
    Maintenance::delete,
    Maintenance::compact,
    |it, engine| it.checkpointer.tick(engine, &mut it.obsolete),
    Maintenance::rewrite,
    Maintenance::delete,
    |it, engine| it.checkpointer.fold(engine),
];

pub(crate) struct Maintenance {
    checkpointer: Checkpointer,
    compactor: Compactor,
    rewriter: Rewriter,
    /// A log has let go of a span since those that share extents were last looked at.
    has_swept: bool,
    /// Listed segments that nothing holds. They may go once the removals are committed.
    emptied: Vec<PathBuf>,
    /// Files that no recovery needs, though a backup in progress may.
    obsolete: Vec<PathBuf>,
    ticks: u32,
    failing: AtomicBool,
}

impl Maintenance {
    pub(crate) fn new(checkpointer: Checkpointer) -> Self {
        let (compactor, rewriter, has_swept, emptied, obsolete, ticks, failing) = Default::default();
        Self { checkpointer, compactor, rewriter, has_swept, emptied, obsolete, ticks, failing }
    }

    /// Does one round, and asks for another unless the store has come to rest.
    pub(crate) fn tick(&mut self, engine: &Engine) {
        let shared = &*engine.shared;
        self.ticks = self.ticks.wrapping_add(1);
        // Each part runs even if another fails: on a full disk, deleting is what lets writing go on.
        let mut outcome = Ok(());
        for part in PARTS.iter().take_while(|_| shared.signals.check().is_ok()) {
            match part(self, engine) {
                Err(error @ Error::Sync { .. }) => shared.signals.fail(error),
                result => outcome = outcome.and(result),
            }
        }
        shared.report(&outcome, Flag::MaintenanceFull, &self.failing);
        shared.check_space();
        let writer_waits = shared.signals.is_raised(Flag::WriterFull);
        if writer_waits {
            engine.journal.wakeup.wake_soon();
        }
        if outcome.is_err() || writer_waits || self.is_busy(engine) {
            shared.maintenance_wakeup.wake_soon();
        } else {
            engine.journal.go_idle();
            engine.spiller.writer.lock().shrink();
            engine.lists.shrink();
            shared.meter.drop_spares();
        }
    }

    pub(crate) fn checkpoint(&mut self, engine: &Engine) -> Result<(), Error> {
        self.checkpointer.run(engine)
    }

    fn is_busy(&self, engine: &Engine) -> bool {
        let files_wait = !self.emptied.is_empty() || !self.obsolete.is_empty();
        let is_copying = self.has_swept || self.rewriter.is_busy() || self.compactor.is_busy(engine);
        files_wait || is_copying || self.checkpointer.is_busy() || !engine.lists.is_empty()
    }

    /// Whether this tick is one of those that look for what has stopped changing.
    fn surveys(&self, engine: &Engine) -> bool {
        self.ticks.is_multiple_of(engine.shared.options.tuning.idle)
    }

    fn visit_logs(&mut self, engine: &Engine) -> Result<(), Error> {
        let logs = engine.lists.active.lock().clone();
        let (mut resting, mut to_spill) = (Vec::new(), Vec::new());
        for (index, log) in logs.iter().enumerate().take_while(|_| !engine.shared.signals.is_raised(Flag::Closed)) {
            let state = &mut *log.lock();
            let is_idle = self.visit(engine, log, state);
            match state.activity.active {
                false => resting.push(index),
                true => to_spill.extend(is_idle.then_some((log, u64::MAX))),
            }
        }
        // Others only push, so the indices hold. A log that was used again meanwhile has been pushed anew.
        let mut active = engine.lists.active.lock();
        resting.into_iter().rev().for_each(|index| drop(active.swap_remove(index)));
        drop(active);
        engine.spiller.spill_each(to_spill.into_iter())
    }

    /// Returns whether the log is idle. With nothing in memory it then comes to rest, and leaves the active list.
    fn visit(&mut self, engine: &Engine, log: &Log, state: &mut State) -> bool {
        let idle_after = engine.shared.options.tuning.idle;
        state.activity.quiet = state.activity.quiet.saturating_add(1);
        state.activity.read_credit = state.activity.read_credit.saturating_sub(1);
        state.storage.tail.tick();
        if std::mem::take(&mut state.activity.unswept) {
            self.has_swept |= !state.storage.take_dead_spans(&state.ledger.live).is_empty();
        }
        if state.activity.quiet > idle_after && state.storage.memory_cost() == 0 {
            state.activity.active = false;
            state.ledger.shrink();
            state.storage.shrink();
        }
        if !state.storage.spans.is_empty() && (!state.activity.active || self.surveys(engine)) {
            self.rewriter.look_at(log, state);
        }
        state.activity.quiet > idle_after
    }

    fn compact(&mut self, engine: &Engine) -> Result<(), Error> {
        if self.surveys(engine) {
            self.compactor.survey(engine);
        }
        self.compactor.compact(engine, &mut self.checkpointer.snapshot)
    }

    fn rewrite(&mut self, engine: &Engine) -> Result<(), Error> {
        if self.surveys(engine) && std::mem::take(&mut self.has_swept) {
            self.rewriter.look_at_sharing();
        }
        let before = self.checkpointer.superseded.len();
        let outcome = self.rewriter.rewrite(engine, &mut self.checkpointer.superseded);
        self.has_swept |= self.checkpointer.superseded.len() > before;
        outcome
    }

    fn delete(&mut self, engine: &Engine) -> Result<(), Error> {
        let folder = &engine.shared.folder;
        for (id, listed) in std::mem::take(&mut *engine.shared.segments.unused.lock()) {
            if listed { &mut self.emptied } else { &mut self.obsolete }.push(folder.segment(id));
        }
        let mut outcome = Ok(());
        if !self.emptied.is_empty() {
            outcome = engine.journal.flush_for_good().map(|()| self.obsolete.append(&mut self.emptied));
        }
        let Some(_no_backup) = engine.deletions.try_write() else { return outcome };
        engine.journal.member.iter().for_each(|member| member.log.keep_from(member.first_entry()));
        while let Some(path) = self.obsolete.last() {
            folder.remove(path)?;
            self.obsolete.pop();
        }
        outcome
    }
}

/// Spills the bodies that have been in memory for an idle time.
fn visit_bodies(engine: &Engine) -> Result<(), Error> {
    let mut idle = Vec::new();
    engine.lists.bodies.lock().retain_mut(|(body, ticks)| {
        *ticks = ticks.saturating_add(1);
        let body = body.upgrade().filter(|body| matches!(body.home(), Home::Memory(..)));
        let stays = body.is_some();
        idle.extend(body.filter(|_| *ticks > engine.shared.options.tuning.idle));
        stays
    });
    idle.iter().try_for_each(|body| engine.spiller.spill_body(body).map(drop))
}
