//! One ordered log of records, and the reading side of it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::{Mutex, MutexGuard};

use crate::body::WeakBody;
use crate::buffer::Meter;
use crate::gauge::{Gauge, Share};
use crate::image::LogImage;
use crate::ledger::Ledger;
use crate::ranges::Seqs;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::storage::Storage;
use crate::{Body, Error, Mark, Run};

/// A guess at a record's size beyond its weight, to judge how far behind a reader is.
const TYPICAL_OVERHEAD: u64 = 64;

/// An ordered log. A record is *ready* when appended, then *taken*, then settled or released through a
/// [`Txn`](crate::Txn). Sequence numbers count up from 0. Clones refer to the same log.
#[derive(Clone, derive_more::Debug)]
#[debug("Log({}, durable: {})", self.id(), self.is_durable())]
pub struct Log(Arc<Inner>);

struct Inner {
    id: u64,
    durable: bool,
    shared: Arc<Shared>,
    lists: Arc<WorkLists>,
    state: Mutex<State>,
    /// Copies of the ledger's figures, to be read without the lock.
    ready: AtomicU64,
    ready_weight: AtomicU64,
}

/// The logs that the background threads have to look at. A log puts itself on them.
#[derive(Default)]
pub(crate) struct WorkLists {
    /// The logs in recent use, for maintenance.
    pub active: Mutex<Vec<Log>>,
    /// The logs that hold more in memory than one log may, for the spiller.
    pub overfull: Mutex<Vec<Log>>,
    /// The bodies in memory, oldest first, each with its age in ticks.
    pub bodies: Mutex<Vec<(WeakBody, u32)>>,
}

impl WorkLists {
    pub(crate) fn is_empty(&self) -> bool {
        let has_no_log = self.active.lock().is_empty();
        has_no_log && self.bodies.lock().is_empty()
    }

    pub(crate) fn shrink(&self) {
        self.active.lock().shrink_to_fit();
        self.bodies.lock().shrink_to_fit();
    }

    /// Logs refer to the lists that hold them, so both would stay alive.
    pub(crate) fn clear(&self) {
        self.active.lock().clear();
        self.overfull.lock().clear();
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub ledger: Ledger,
    pub storage: Storage,
    pub dropped: bool,
    /// The next checkpoint is to capture it. This changes only under the journal's lock.
    pub is_changed: bool,
    /// A checkpoint has captured the bodies of the records before this one.
    pub bodies_listed: u64,
    pub activity: Activity,
    pub share: Share,
    /// The number after that of the record whose stamp was last read, and that stamp.
    pub stamped: (u64, u64),
}

impl State {
    #[inline]
    pub(crate) fn append(&mut self, run: &Run, kept: bool, meter: &Meter) {
        self.storage.push(self.ledger.next, run.slice(Mark::default(), run.end()), meter);
        self.ledger.append(run, kept);
        self.share.note_append(run);
    }

    pub(crate) fn drop_all(&mut self, meter: &Meter) {
        (self.dropped, self.ledger) = (true, Ledger::default());
        self.storage.drop_spilled(u64::MAX, meter);
        self.storage.drop_cache();
    }
}

/// What the background threads know of a log's recent use.
#[derive(Default)]
pub(crate) struct Activity {
    /// It is on the active list. A log that is not holds no records in memory and costs no time.
    pub active: bool,
    /// It is on the overfull list.
    pub overfull: bool,
    /// A span may have lost its last live record.
    pub unswept: bool,
    /// It is on one of the rewriter's two lists.
    pub due_for_rewriting: bool,
    pub sharing: bool,
    /// Ticks since any use.
    pub quiet: u32,
    /// Ticks left until it counts as unread.
    pub read_credit: u32,
}

/// Consecutive records from a log, all with the same history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Taken {
    /// The sequence number of the first record.
    pub first: u64,
    /// The records.
    pub run: Run,
    /// Whether they may have been delivered before.
    pub redelivered: bool,
    /// How often they have been released after a delivery.
    pub returns: u32,
}

impl Log {
    pub(crate) fn new(id: u64, durable: bool, shared: &Arc<Shared>, lists: &Arc<WorkLists>, state: State) -> Self {
        let (ready, ready_weight) = (state.ledger.ready.count().into(), state.ledger.ready_weight.into());
        let (shared, lists) = (Arc::clone(shared), Arc::clone(lists));
        Self(Arc::new(Inner { id, durable, shared, lists, state: Mutex::new(state), ready, ready_weight }))
    }

    /// Names this log. The id of a durable log is never used again.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Whether the log outlives a restart.
    pub fn is_durable(&self) -> bool {
        self.0.durable
    }

    /// The number of ready records.
    #[inline]
    pub fn ready(&self) -> u64 {
        self.0.ready.load(Acquire)
    }

    /// The weight of the ready records.
    #[inline]
    pub fn ready_weight(&self) -> u64 {
        self.0.ready_weight.load(Acquire)
    }

    /// The weight of the records that are ready or taken.
    pub fn live_weight(&self) -> u64 {
        self.lock().ledger.live_weight
    }

    /// Counts its ready and taken records in these gauges, in place of any earlier ones.
    pub fn count_in(&self, gauges: [Gauge; 2]) {
        let state = &mut *self.lock();
        state.share.update(state.ledger.live.count(), state.ledger.live_weight);
        state.share.move_to(gauges);
    }

    /// Counts its records in the gauges that `other` counts in.
    pub fn count_with(&self, other: &Log) {
        let gauges = other.lock().share.gauges();
        gauges.into_iter().for_each(|gauges| self.count_in(gauges));
    }

    /// What its records count as in a [`Gauge`].
    pub fn counted_bytes(&self) -> u64 {
        self.lock().share.bytes()
    }

    /// From its oldest record to the number that the next will get.
    pub fn bounds(&self) -> Range<u64> {
        let ledger = &self.lock().ledger;
        ledger.live.first().map_or(ledger.next, |live| live.start)..ledger.next
    }

    /// What `stamp_of` makes of its oldest record, in any state. That is remembered while the record is the oldest, so
    /// `stamp_of` must always be the same. Asking is no use of the log: one that is at rest stays so.
    pub fn oldest_stamp(&self, stamp_of: impl FnOnce(&[u8]) -> u64) -> Result<Option<u64>, Error> {
        let (state, shared) = (&mut *self.lock(), &*self.0.shared);
        let Some(seq) = state.ledger.live.first().map(|live| live.start) else { return Ok(None) };
        if state.stamped.0 != seq + 1 {
            if shared.signals.is_raised(Flag::Closed) {
                return Err(Error::Closed);
            }
            let run = state.storage.slice(seq..seq + 1, 0, shared);
            if !state.activity.active {
                state.storage.shrink();
            }
            state.stamped = (seq + 1, stamp_of(run?.records().next().unwrap_or_default()));
        }
        Ok(Some(state.stamped.1))
    }

    /// Whether the record is there, in any state.
    pub fn holds(&self, seq: u64) -> bool {
        self.lock().ledger.live.contains(seq)
    }

    /// Whether it holds no record, in any state.
    pub fn is_empty(&self) -> bool {
        self.lock().ledger.live.is_empty()
    }

    /// Makes return counts durable from now on. Call it again after each restart.
    pub fn count_returns(&self) {
        self.lock().ledger.counts_returns = true;
    }

    /// Takes the lowest ready records: one stretch of at most `count` records and about `bytes` bytes, and always at
    /// least one record. There may be more even if it returns fewer. It may read the disk; on an error nothing is taken.
    pub fn take(&self, count: u32, bytes: usize) -> Result<Option<Taken>, Error> {
        let mut state = self.lock();
        let taken = self.head(&mut state, count, bytes)?;
        Ok(taken.inspect(|taken| self.note_taken(&mut state, taken)))
    }

    /// Takes one record, if it is ready.
    pub fn take_at(&self, seq: u64) -> Result<Option<Taken>, Error> {
        let mut state = self.lock();
        let taken = state.ledger.ready.contains(seq).then(|| self.fetch(&mut state, seq..seq + 1, 0)).transpose()?;
        Ok(taken.inspect(|taken| self.note_taken(&mut state, taken)))
    }

    fn note_taken(&self, state: &mut State, taken: &Taken) {
        state.ledger.take(taken.first, &taken.run);
        state.activity.read_credit = self.0.shared.options.tuning.idle;
        self.touch(state);
    }

    /// Makes records ready that were [set aside](crate::Txn::set_aside). `weight` is theirs.
    pub fn bring_back(&self, seqs: Range<u64>, weight: u64) {
        let state = &mut *self.lock();
        if !state.dropped {
            state.ledger.ready.insert(seqs);
            state.ledger.ready_weight += weight;
            self.touch(state);
        }
    }

    /// After a restart: sets records aside again, if all are ready, and returns whether it did. `weight` is theirs.
    pub fn keep_aside(&self, seqs: Range<u64>, weight: u64) -> bool {
        let state = &mut *self.lock();
        let are_ready = !seqs.is_empty() && state.ledger.ready.count_within(seqs.clone()) == seqs.end - seqs.start;
        let fits = are_ready && weight <= (seqs.end - seqs.start).saturating_mul(u32::MAX.into());
        if fits {
            state.ledger.ready.remove(seqs);
            state.ledger.ready_weight = state.ledger.ready_weight.saturating_sub(weight);
            self.touch(state);
        }
        fits
    }

    /// Reads the first stretch in `within` that is not taken, of at most `count` records and about `bytes` bytes. It
    /// changes nothing, and tells nothing of their history.
    pub fn browse(&self, within: Range<u64>, count: u32, bytes: usize) -> Result<Option<Taken>, Error> {
        let state = &mut *self.lock();
        let Some(seqs) = state.ledger.untaken_from(within.start).filter(|seqs| seqs.start < within.end) else {
            return Ok(None);
        };
        state.storage.expect_jumps();
        let end = seqs.end.min(within.end).min(seqs.start + u64::from(count.max(1)));
        Ok(Some(Taken { redelivered: false, returns: 0, ..self.fetch(state, seqs.start..end, bytes)? }))
    }

    /// The same for the first taken stretch from `from` on.
    pub fn browse_taken(&self, from: u64, count: u32, bytes: usize) -> Result<Option<Taken>, Error> {
        let state = &mut *self.lock();
        let Some(seqs) = state.ledger.taken.first_ending_after(from).cloned() else { return Ok(None) };
        let start = seqs.start.max(from);
        self.fetch(state, start..seqs.end.min(start + u64::from(count.max(1))), bytes).map(Some)
    }

    /// Reads the first ready stretch from `from` on, with its history. It changes nothing.
    pub fn peek_from(&self, from: u64, count: u32, bytes: usize) -> Result<Option<Taken>, Error> {
        let state = &mut *self.lock();
        let Some(seqs) = state.ledger.ready.ranges_within(from..u64::MAX).next() else { return Ok(None) };
        self.fetch(state, seqs.start..seqs.end.min(seqs.start + u64::from(count.max(1))), bytes).map(Some)
    }

    /// The number of the first record that `is_before` denies. It has to deny all that follow that one too.
    pub fn seek(&self, mut is_before: impl FnMut(&[u8]) -> bool) -> Result<u64, Error> {
        let Range { start: mut low, end: mut high } = self.bounds();
        while low < high {
            let middle = low + (high - low) / 2;
            // The first block of an extent is found without a walk.
            let probe = self.lock().storage.start_of_span(middle).filter(|&start| start > low).unwrap_or(middle);
            match self.browse(probe..high, 1, 0)? {
                Some(found) if found.run.records().all(&mut is_before) => low = found.first + 1,
                _ => high = probe,
            }
        }
        Ok(low)
    }

    /// For a while, the newest records from `from` on stay in memory although they have spilled.
    pub fn keep_tail(&self, from: u64) {
        let tuning = &self.0.shared.options.tuning;
        self.lock().storage.tail.keep(from, tuning.tail_memory, tuning.idle);
    }

    /// Returns what [`take`](Self::take) would, and leaves it ready.
    pub fn peek(&self, count: u32, bytes: usize) -> Result<Option<Taken>, Error> {
        self.head(&mut self.lock(), count, bytes)
    }

    /// Reads one taken record again. `None` if it is not taken.
    pub fn read(&self, seq: u64) -> Result<Option<Taken>, Error> {
        let mut state = self.lock();
        if !state.ledger.taken.contains(seq) {
            return Ok(None);
        }
        self.fetch(&mut state, seq..seq + 1, 0).map(Some)
    }

    fn head(&self, state: &mut State, count: u32, bytes: usize) -> Result<Option<Taken>, Error> {
        let Some(ready) = state.ledger.ready.first() else { return Ok(None) };
        self.fetch(state, ready.start..ready.end.min(ready.start + u64::from(count.max(1))), bytes).map(Some)
    }

    fn fetch(&self, state: &mut State, seqs: Seqs, bytes: usize) -> Result<Taken, Error> {
        let shared = &*self.0.shared;
        // Closing has recorded what was delivered, so nothing more may be.
        if shared.signals.is_raised(Flag::Closed) {
            return Err(Error::Closed);
        }
        self.touch(state);
        let (mut seqs, returns) = state.ledger.returns.leading(seqs);
        let mut body = None;
        if let Some((&seq, attachment)) = state.ledger.bodies.range(seqs.clone()).next() {
            body = (seq == seqs.start).then(|| attachment.body.clone());
            seqs.end = seq.max(seqs.start + 1);
        }
        let run = body.iter().try_for_each(Body::check).and_then(|()| state.storage.slice(seqs.clone(), bytes, shared));
        let run = run.inspect_err(|error| shared.signals.note_read_error(error))?.with_body(body);
        Ok(Taken { first: seqs.start, run, redelivered: returns.is_some(), returns: returns.unwrap_or(0) })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// For a checkpoint: its state, and the bodies that are new since the last. `None` if it has been dropped.
    pub(crate) fn capture(&self) -> Option<(LogImage, Vec<WeakBody>)> {
        let state = &mut *self.lock();
        state.is_changed = false;
        let (mut image, mut bodies) = (state.ledger.image(), Vec::new());
        let listed = std::mem::replace(&mut state.bodies_listed, state.ledger.next);
        for (&seq, attachment) in state.ledger.bodies.range(listed..).filter(|(_, attachment)| attachment.is_kept) {
            image.bodies.insert(seq, attachment.body.image());
            bodies.push(attachment.body.downgrade());
        }
        (!state.dropped).then_some((image, bodies))
    }

    /// Follows every use: shows the new figures, and puts the log on the active list.
    pub(crate) fn touch(&self, state: &mut State) {
        self.0.ready.store(state.ledger.ready.count(), Release);
        self.0.ready_weight.store(state.ledger.ready_weight, Release);
        state.share.update(state.ledger.live.count(), state.ledger.live_weight);
        state.activity.quiet = 0;
        if !std::mem::replace(&mut state.activity.active, true) {
            self.list_as_active();
        }
    }

    fn list_as_active(&self) {
        let mut active = self.0.lists.active.lock();
        if !self.0.shared.signals.is_raised(Flag::Closed) {
            active.push(self.clone());
            self.0.shared.maintenance_wakeup.wake_soon();
        }
    }

    /// Calls the spiller if this log or the store holds too much in memory, and pauses publishers if far too much.
    pub(crate) fn check_memory(&self, state: &mut State) {
        let shared = &*self.0.shared;
        let tuning = &shared.options.tuning;
        let backlog = state.ledger.ready_weight + state.ledger.ready.count() * TYPICAL_OVERHEAD;
        let keeps_up = state.activity.read_credit > 0 && backlog <= tuning.read_memory as u64;
        // A reader that is far behind will find these records on disk anyway.
        let limit = if keeps_up { tuning.read_memory } else { tuning.unread_memory };
        shared.check_memory();
        let held = state.storage.memory_cost();
        if held <= limit {
            return;
        }
        if !std::mem::replace(&mut state.activity.overfull, true) {
            self.0.lists.overfull.lock().push(self.clone());
        }
        if held > limit + tuning.spill_lag {
            shared.signals.set(Flag::SpillerBehind, true);
        }
        shared.spiller_wakeup.wake_now();
    }
}
