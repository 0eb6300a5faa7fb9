//! A queue's dead letters, between their death and their target.
//!
//! A letter is *pending* while it waits for its turn or for room on the disk. It then stays taken in its lane, and the
//! outbox needs only its number. A letter that its route does not take is *parked* in a log of its own.

use std::collections::VecDeque;
use std::ops::Range;

use wardmq_message_store::{Error, Log, Mark, Run, Store, Txn};

use super::lanes::Lanes;
use super::letter::{Letter, Reason};

/// So much of the pending letters stays in memory. The others are read back.
const KEPT_BYTES: usize = 1 << 20;
/// With so many separate stretches pending, a queue delivers no more until some have left.
const MAX_STRETCHES: usize = 100_000;
/// More than this of the letters that never entered the queue is parked.
pub(crate) const TURNED_AWAY_BYTES: usize = 256 << 10;
const BUNDLE_COUNT: u64 = 1024;
const BUNDLE_BYTES: usize = 256 << 10;

/// Neighbouring messages that died in a lane for one reason.
pub(super) struct Dead {
    pub(super) reason: Reason,
    pub(super) level: u8,
    pub(super) seqs: Range<u64>,
    /// The messages, unless they have to be read back.
    pub(super) run: Option<Run>,
}

impl Dead {
    fn bytes(&self) -> usize {
        self.run.as_ref().map_or(0, Run::bytes)
    }
}

/// Letters that are in hand.
pub(crate) struct Bundle {
    pub(crate) run: Run,
    origin: Origin,
    /// Where they are to be settled, from which number on.
    pub(crate) source: Option<(Log, u64)>,
}

#[derive(Clone, Copy)]
enum Origin {
    Lane(u8, Reason),
    Parked,
    TurnedAway,
}

impl Bundle {
    /// `None` for a record that is no letter.
    pub(crate) fn letters(&self) -> impl Iterator<Item = Option<Letter<'_>>> {
        let body = self.run.body();
        self.run.records().map(move |record| match self.origin {
            Origin::Lane(_, reason) => Some(Letter { reason, was_refused: false, record, body }),
            Origin::TurnedAway => Some(Letter { reason: Reason::MaxLength, was_refused: false, record, body }),
            Origin::Parked => Letter::unpark(record, body),
        })
    }

    fn turned_away(run: Run) -> Self {
        Self { run, origin: Origin::TurnedAway, source: None }
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// Few queues ever have a dead letter.
    pending: Option<Box<Pending>>,
    parked: Option<Log>,
    /// How many parked letters are still to be offered to the route. Those refused again go to the back.
    to_retry: u64,
    /// One task at a time sends letters on, which keeps their order.
    pub(crate) in_hand: bool,
    /// The timer comes once there is room. Until then nobody need try.
    pub(super) awaits_room: bool,
    /// Since the last bundle was taken.
    was_purged: bool,
}

#[derive(Default)]
struct Pending {
    dead: VecDeque<Dead>,
    count: u64,
    kept_bytes: usize,
    /// These never entered the queue, so they are in memory alone.
    turned_away: VecDeque<Run>,
    turned_away_bytes: usize,
}

impl Pending {
    fn note(&mut self, dead: &Dead) {
        self.count += dead.seqs.end - dead.seqs.start;
        self.kept_bytes += dead.bytes();
    }

    fn next_dead(&mut self, lanes: &Lanes) -> Result<Option<Bundle>, Error> {
        while let Some(front) = self.dead.front_mut() {
            let (lane, first) = (lanes.at(front.level), front.seqs.start);
            let origin = Origin::Lane(front.level, front.reason);
            self.kept_bytes -= front.bytes();
            let run = match front.run.take() {
                Some(run) => Some(run),
                None => lane.read(first)?.map(|taken| taken.run),
            };
            let count = run.as_ref().map_or(1, |run| run.count().into());
            front.seqs.start += count;
            self.count -= count;
            self.dead.pop_front_if(|front| front.seqs.is_empty());
            if let Some(run) = run {
                return Ok(Some(Bundle { run, origin, source: Some((lane.clone(), first)) }));
            }
        }
        Ok(None)
    }

    fn next_turned_away(&mut self) -> Option<Bundle> {
        self.turned_away.pop_front().inspect(|run| self.turned_away_bytes -= run.size()).map(Bundle::turned_away)
    }
}

impl Outbox {
    pub(crate) fn new(parked: Option<Log>) -> Self {
        let mut outbox = Self { parked, ..Self::default() };
        outbox.retry_parked();
        outbox
    }

    pub(super) fn push(&mut self, mut dead: Dead) {
        let pending = self.pending.get_or_insert_default();
        if self.awaits_room || pending.kept_bytes >= KEPT_BYTES {
            dead.run = None;
        }
        pending.note(&dead);
        match pending.dead.back_mut() {
            Some(last)
                if (last.reason, last.level, last.seqs.end) == (dead.reason, dead.level, dead.seqs.start)
                    && last.run.is_none()
                    && dead.run.is_none() =>
            {
                last.seqs.end = dead.seqs.end;
            }
            _ => pending.dead.push_back(dead),
        }
    }

    pub(super) fn push_turned_away(&mut self, run: Run) {
        let pending = self.pending.get_or_insert_default();
        pending.turned_away_bytes += run.size();
        pending.turned_away.push_back(run);
    }

    /// The next letters to send on, those that are parked first.
    pub(crate) fn next(&mut self, lanes: &Lanes) -> Result<Option<Bundle>, Error> {
        self.was_purged = false;
        if let Some(parked) = self.next_parked()? {
            return Ok(Some(parked));
        }
        let Some(pending) = &mut self.pending else { return Ok(None) };
        let next = pending.next_dead(lanes)?.or_else(|| pending.next_turned_away());
        self.pending.take_if(|pending| pending.dead.is_empty() && pending.turned_away.is_empty());
        Ok(next)
    }

    fn next_parked(&mut self) -> Result<Option<Bundle>, Error> {
        let Some(log) = self.parked.as_ref().filter(|_| self.to_retry > 0) else { return Ok(None) };
        // If the log cannot be read, this pass ends, so that new letters do not wait behind it.
        let to_retry = std::mem::take(&mut self.to_retry);
        let Some(taken) = log.take(to_retry.min(BUNDLE_COUNT) as u32, BUNDLE_BYTES)? else { return Ok(None) };
        self.to_retry = to_retry - u64::from(taken.run.count());
        Ok(Some(Bundle { origin: Origin::Parked, source: Some((log.clone(), taken.first)), run: taken.run }))
    }

    /// Takes back all but the first `sent` letters of the last bundle.
    pub(crate) fn put_back(&mut self, store: &Store, Bundle { run, origin, source }: Bundle, sent: u32) {
        let rest = run.slice(run.advance(Mark::default(), sent, usize::MAX), run.end()).with_body(run.body().cloned());
        let Some((log, first)) = source else {
            if !self.was_purged {
                let pending = self.pending.get_or_insert_default();
                pending.turned_away_bytes += rest.size();
                pending.turned_away.push_front(rest);
            }
            return;
        };
        let seqs = first + u64::from(sent)..first + u64::from(run.count());
        match origin {
            _ if self.was_purged => store.begin().settle(&log, seqs),
            Origin::Lane(level, reason) => {
                let (pending, dead) =
                    (self.pending.get_or_insert_default(), Dead { reason, level, seqs, run: Some(rest) });
                pending.note(&dead);
                pending.dead.push_front(dead);
            }
            Origin::Parked | Origin::TurnedAway => {
                self.to_retry += u64::from(rest.count());
                store.begin().release(&log, seqs, false);
            }
        }
    }

    /// Lets go of all that can be read back. The store counts it, and might otherwise never catch up.
    pub(crate) fn await_room(&mut self) {
        self.awaits_room = true;
        if let Some(pending) = self.pending.as_mut().filter(|pending| pending.kept_bytes > 0) {
            pending.dead.iter_mut().for_each(|dead| dead.run = None);
            pending.kept_bytes = 0;
        }
    }

    #[inline]
    pub(crate) fn turned_away_bytes(&self) -> usize {
        self.pending.as_ref().map_or(0, |pending| pending.turned_away_bytes)
    }

    pub(crate) fn take_turned_away(&mut self) -> Vec<Bundle> {
        let all = std::iter::from_fn(|| self.pending.as_mut()?.next_turned_away()).collect();
        self.pending.take_if(|pending| pending.dead.is_empty());
        all
    }

    /// Removes all that waits.
    pub(super) fn purge(&mut self, txn: &mut Txn, lanes: &Lanes) {
        for Dead { level, seqs, .. } in self.pending.take().unwrap_or_default().dead {
            txn.settle(lanes.at(level), seqs);
        }
        self.parked.iter().for_each(|log| _ = txn.purge(log));
        (self.to_retry, self.was_purged) = (0, true);
    }

    pub(super) fn pending_count(&self) -> u64 {
        self.pending.as_ref().map_or(0, |pending| pending.count + pending.turned_away.len() as u64)
    }

    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.dead.len() >= MAX_STRETCHES)
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        (self.to_retry > 0 || self.pending.is_some()) && !self.in_hand && !self.awaits_room
    }

    /// How many letters are pending or parked.
    pub(crate) fn waiting(&self) -> u64 {
        self.pending_count() + self.parked.as_ref().map_or(0, Log::ready)
    }

    /// The size of the parked letters' bodies.
    pub(super) fn parked_bytes(&self) -> u64 {
        self.parked.as_ref().map_or(0, Log::ready_weight)
    }

    pub(crate) fn retry_parked(&mut self) {
        self.to_retry = self.parked.as_ref().map_or(0, Log::ready);
    }

    pub(crate) fn parked(&self) -> Option<&Log> {
        self.parked.as_ref()
    }

    pub(crate) fn parked_or(&mut self, create: impl FnOnce() -> Log) -> Log {
        self.parked.get_or_insert_with(create).clone()
    }

    pub(crate) fn into_parked(self) -> Option<Log> {
        self.parked
    }
}
