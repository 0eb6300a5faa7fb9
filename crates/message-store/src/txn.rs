//! Changes to the store, applied at once and made durable as one.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::MutexGuard;

use crate::engine::Engine;
use crate::journal::Pending;
use crate::ledger::{Aside, Ledger};
use crate::log::State;
use crate::op::Op;
use crate::{Error, Log, Lsn, Run};

/// A group of changes, of which a crash keeps all or none.
///
/// Each step takes effect at once, cannot fail and does no I/O. There is no rolling back: dropping a `Txn` commits it.
/// From its first durable step it holds a store-wide lock, so keep it short, never wait for a commit or for another
/// lock while it lives, and never have two on one thread.
#[derive(derive_more::Debug)]
#[debug("Txn(durable: {})", pending.is_some())]
pub struct Txn<'a> {
    engine: &'a Engine,
    pending: Option<MutexGuard<'a, Pending>>,
    /// The size of the pending batch before this transaction.
    start: usize,
    /// The run that was last written to the WAL.
    last_logged: Option<Run>,
    /// The identity of the run that was last appended.
    last_appended: Option<(usize, usize)>,
    has_recorded: bool,
}

impl<'a> Txn<'a> {
    pub(crate) fn new(engine: &'a Engine) -> Self {
        Self { engine, pending: None, start: 0, last_logged: None, last_appended: None, has_recorded: false }
    }

    /// Sets an entry of the catalog.
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.set_entry(&Op::Put { key, value }, key, Some(value));
    }

    /// Removes an entry of the catalog, if it is there.
    pub fn delete(&mut self, key: &[u8]) {
        self.set_entry(&Op::Delete { key }, key, None);
    }

    fn set_entry(&mut self, op: &Op, key: &[u8], value: Option<&[u8]>) {
        let (shared, pending) = (&self.engine.shared, self.pending());
        pending.batch.push(op);
        pending.note_entry(shared, key, value);
    }

    /// Makes an empty log, which has no file until it spills. Only a durable one outlives a restart.
    pub fn create_log(&mut self, durable: bool) -> Log {
        let Engine { shared, lists, next_log, .. } = self.engine;
        let log = Log::new(next_log.fetch_add(1, SeqCst), durable, shared, lists, State::default());
        if durable {
            let pending = self.pending();
            pending.batch.push(&Op::CreateLog { log: log.id() });
            pending.note_change(shared, &log, &mut log.lock());
            pending.logs.insert(log.id(), log.clone());
        }
        log
    }

    /// Deletes a log with all its records. Any later use of it does nothing.
    pub fn drop_log(&mut self, log: &Log) {
        if log.is_durable() && self.pending().logs.remove(&log.id()).is_some() {
            self.record(&Op::DropLog { log: log.id() });
        }
        let state = &mut *log.lock();
        state.drop_all(&self.engine.shared.meter);
        self.note_removal(log, state);
    }

    /// Adds ready records, and returns the sequence number of the first. They outlive a restart if they are
    /// `persistent` and the log is durable. A run that goes to several logs in a row is stored once.
    pub fn append(&mut self, log: &Log, run: &Run, persistent: bool) -> u64 {
        let kept = persistent && log.is_durable();
        let state = &mut *self.lock(log, |_| kept);
        let first = state.ledger.next;
        if state.dropped || run.count() == 0 {
            return first;
        }
        if self.last_appended.replace(run.identity()) == Some(run.identity()) {
            run.mark_shared();
        }
        if kept {
            self.record_append(log.id(), first, run);
        }
        state.append(run, kept, &self.engine.shared.meter);
        self.note_change(log, state);
        log.touch(state);
        log.check_memory(state);
        first
    }

    fn record_append(&mut self, log: u64, first: u64, run: &Run) {
        if self.last_logged.as_ref().is_some_and(|last| last.identity() == run.identity()) {
            self.record(&Op::AppendAgain { log, first });
        } else {
            self.record(&Op::Append { log, first, records: run.as_bytes() });
            self.last_logged = Some(run.clone());
        }
        if let Some(body) = run.body() {
            if !body.is_kept() {
                self.pending().batch.push_body(body);
            }
            self.record(&Op::Attach { log, seq: first, body: body.image() });
        }
    }

    /// Removes the taken records among `seqs` for good.
    pub fn settle(&mut self, log: &Log, seqs: Range<u64>) {
        let state = &mut *self.lock(log, |ledger| ledger.kept.overlaps(&seqs));
        state.ledger.settle(&seqs, |seqs, weight| self.record(&Op::Remove { log: log.id(), seqs, weight }));
        state.storage.drop_dead(&seqs, &state.ledger.live, &self.engine.shared.meter);
        self.note_removal(log, state);
    }

    /// Makes the taken records among `seqs` ready again, in their old place. If they were `delivered`, they become
    /// redelivered and their return count grows by one; see [`Log::count_returns`].
    pub fn release(&mut self, log: &Log, seqs: Range<u64>, delivered: bool) {
        let state = &mut *self.lock(log, |ledger| delivered && ledger.counts_returns && ledger.kept.overlaps(&seqs));
        state.ledger.release(&seqs, delivered, |seqs| self.record(&Op::Return { log: log.id(), seqs }));
        self.note_change(log, state);
        log.touch(state);
    }

    /// Counts a return as [`release`](Self::release) does, but the records are not ready until they are
    /// [brought back](Log::bring_back), or until a restart. Meanwhile they need no memory of their own.
    pub fn set_aside(&mut self, log: &Log, seqs: Range<u64>) -> Vec<Aside> {
        let state = &mut *self.lock(log, |ledger| ledger.counts_returns && ledger.kept.overlaps(&seqs));
        let all = state.ledger.set_aside(&seqs);
        for aside in all.iter().filter(|aside| aside.is_kept && state.ledger.counts_returns) {
            self.record(&Op::Return { log: log.id(), seqs: aside.seqs.clone() });
        }
        self.note_change(log, state);
        log.touch(state);
        all
    }

    /// Removes the lowest `count` ready records without reading them. `weight` is theirs; unless that is 0, either all
    /// of them outlive a restart or none does.
    pub fn remove_front(&mut self, log: &Log, count: u64, weight: u64) {
        let state = &mut *self.lock(log, |ledger| !ledger.kept.is_empty());
        state.ledger.remove_front(count, weight, |seqs, weight| {
            self.record(&Op::Remove { log: log.id(), seqs, weight });
        });
        let end = state.ledger.ready.first().map_or(u64::MAX, |ready| ready.start);
        state.storage.drop_dead(&(0..end), &state.ledger.live, &self.engine.shared.meter);
        self.note_removal(log, state);
    }

    /// Removes all ready records without reading them, and returns how many there were. None may be set aside.
    pub fn purge(&mut self, log: &Log) -> u64 {
        let state = &mut *self.lock(log, |ledger| !ledger.kept.is_empty());
        let count = state.ledger.purge(|seqs, weight| self.record(&Op::Remove { log: log.id(), seqs, weight }));
        state.storage.drop_dead(&(0..u64::MAX), &state.ledger.live, &self.engine.shared.meter);
        self.note_removal(log, state);
        count
    }

    /// Tells the cluster of the numbers that transient records have used, so that no later leader gives them out again.
    pub(crate) fn skip_transient(&mut self, log: &Log) {
        let is_ahead = |ledger: &Ledger| ledger.next > ledger.logged_next;
        let state = &mut *self.lock(log, is_ahead);
        if is_ahead(&state.ledger) {
            state.ledger.logged_next = state.ledger.next;
            self.record(&Op::Skip { log: log.id(), next: state.ledger.next });
            self.note_change(log, state);
        }
    }

    /// Ends the transaction. It is durable once the result is [committed](crate::Store::committed), which happens
    /// within moments even if nobody waits. Without a durable step the result is the default.
    pub fn commit(mut self) -> Lsn {
        self.finish()
    }

    fn finish(&mut self) -> Lsn {
        let lsn = self.pending.take().map(|mut pending| self.engine.journal.commit(&mut pending, self.start));
        if self.last_appended.take().is_some() {
            self.engine.shared.check_debt();
        }
        let Some(lsn) = lsn else { return Lsn::default() };
        #[cfg(feature = "simulation")]
        if self.engine.journal.flushes_each_txn.load(SeqCst) {
            _ = self.engine.journal.flush();
        }
        lsn
    }

    fn pending(&mut self) -> &mut Pending {
        self.pending.get_or_insert_with(|| {
            let pending = self.engine.journal.pending.lock();
            self.start = pending.batch.size();
            pending
        })
    }

    /// Locks a log, and before it the journal if the step `is_durable`.
    fn lock<'l>(&mut self, log: &'l Log, is_durable: impl FnOnce(&Ledger) -> bool) -> MutexGuard<'l, State> {
        let mut state = log.lock();
        if self.pending.is_none() && is_durable(&state.ledger) {
            MutexGuard::unlocked(&mut state, || {
                self.pending();
            });
        }
        state
    }

    fn record(&mut self, op: &Op) {
        debug_assert!(self.pending.is_some(), "the journal is locked before the log");
        self.pending().batch.push(op);
        self.has_recorded = true;
    }

    /// Follows each step. If it has recorded an op, the next checkpoint has to capture the log.
    #[inline]
    fn note_change(&mut self, log: &Log, state: &mut State) {
        if std::mem::take(&mut self.has_recorded) {
            let shared = &self.engine.shared;
            self.pending().note_change(shared, log, state);
        }
    }

    fn note_removal(&mut self, log: &Log, state: &mut State) {
        self.note_change(log, state);
        state.activity.unswept = true;
        log.touch(state);
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        // Half a transaction must not reach the disk, and memory can no longer be made to match it.
        if self.pending.is_some() && std::thread::panicking() {
            self.engine.shared.signals.fail(Error::Panicked);
        }
        self.finish();
    }
}
