//! The order in which the messages of a delayed-message exchange leave it.
//!
//! They lie in a log by arrival, and leave by due time. Reading them in that order would load a block of the log for
//! each. So the overdue ones are gathered into a *slice*, which is copied to memory in one pass over the log and then
//! handed out. Each of the three stages can take many turns.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wardmq_message_store::{Body, Error, Log};
use wardmq_protocol::Properties;

use crate::message::{Envelope, requested_delay};
use crate::sorted_runs::SortedRuns;
use crate::turn::Turn;

/// For the slices of all exchanges. A new slice may take half of what is left.
const ALL_SLICES_BYTES: usize = 64 << 20;
/// It may always take this much.
const SMALLEST_SLICE_BYTES: usize = 16 << 10;
const NOTED_AT_ONCE: u32 = 1024;
const NOTED_BYTES_AT_ONCE: usize = 256 << 10;
/// For finding a message's place in an order.
const STEPS_PER_SORT: usize = 12;

pub(crate) struct SliceBudget(Arc<Semaphore>);

impl Default for SliceBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ALL_SLICES_BYTES)))
    }
}

/// All that stays in memory of a waiting message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    due: u64,
    /// Its sequence number, and in the lowest byte the power of two that its record's size stays within.
    seq_and_size: u64,
}

impl Waiting {
    fn new(due: u64, seq: u64, bytes: usize) -> Self {
        Self { due, seq_and_size: seq << 8 | u64::from(bytes.next_power_of_two().ilog2()) }
    }

    fn seq(self) -> u64 {
        self.seq_and_size >> 8
    }

    fn most_bytes(self) -> usize {
        1 << (self.seq_and_size & 0xff)
    }
}

struct Entry {
    waiting: Waiting,
    /// Empty until it is read.
    record: Range<usize>,
    body: Option<Body>,
}

#[derive(Default)]
struct Slice {
    /// By due time.
    entries: Vec<Entry>,
    /// The sequence number and index of each entry that is still to be read; the next one last, once all are gathered.
    unread: Vec<(u64, usize)>,
    records: Vec<u8>,
    is_gathered: bool,
    bytes: usize,
    last_read: u64,
    handed_out: usize,
    share: Option<OwnedSemaphorePermit>,
}

/// A message whose time has come.
pub(crate) struct Due<'a> {
    pub(crate) seq: u64,
    pub(crate) record: &'a [u8],
    pub(crate) body: Option<&'a Body>,
}

#[derive(Default)]
pub(crate) struct Delayed {
    waiting: SortedRuns<Waiting>,
    /// When the last message that was looked at arrived. All that follow it are due later.
    noted_until: u64,
    slice: Option<Box<Slice>>,
    /// Overdue, but their routing takes too many steps.
    parked: Vec<Waiting>,
}

impl Delayed {
    /// Learns when the messages that have arrived are due.
    pub(crate) fn note_arrivals(&mut self, log: &Log, turn: &mut Turn) -> Result<(), Error> {
        while !turn.is_over()
            && let Some(taken) = log.take(NOTED_AT_ONCE, NOTED_BYTES_AT_ONCE)?
        {
            for (record, seq) in taken.run.records().zip(taken.first..) {
                let message = Envelope::decode(record).unwrap_or_default();
                let delay = Properties::parse(message.properties).ok().and_then(|it| requested_delay(&it));
                let due = message.time + delay.map_or(0, i64::unsigned_abs);
                self.waiting.push(Waiting::new(due, seq, record.len()));
                self.noted_until = message.time;
                turn.spend(2 * STEPS_PER_SORT);
            }
            turn.spend_on_bytes(taken.run.bytes());
        }
        Ok(())
    }

    /// When there is next something to hand out, as far as arrivals have been noted.
    pub(crate) fn next_due(&self) -> Option<u64> {
        if self.slice.is_some() { Some(0) } else { self.waiting.least().map(|next| next.due) }
    }

    /// Works towards a slice that can be handed out.
    pub(crate) fn prepare(&mut self, log: &Log, budget: &SliceBudget, now: u64, turn: &mut Turn) -> Result<(), Error> {
        let until = if log.ready() > 0 { self.noted_until.min(now) } else { now };
        if self.next_due().is_none_or(|due| due > until) {
            return Ok(());
        }
        let mut slice = self.slice.take().unwrap_or_else(|| Box::new(Slice::new(budget)));
        slice.gather(&mut self.waiting, until, turn);
        let read = slice.read(log, &mut self.waiting, turn);
        self.slice = Some(slice).filter(|slice| !slice.entries.is_empty());
        // What is due before an unreadable message goes out first. The next slice meets the error again.
        if self.slice.is_some() { Ok(()) } else { read }
    }

    /// The next message to hand out, if it is ready.
    pub(crate) fn peek(&self) -> Option<Due<'_>> {
        let slice = self.slice.as_ref().filter(|slice| slice.is_gathered && slice.unread.is_empty())?;
        let Entry { waiting, record, body } = slice.entries.get(slice.handed_out)?;
        Some(Due { seq: waiting.seq(), record: &slice.records[record.clone()], body: body.as_ref() })
    }

    /// Goes on to the message after [that one](Self::peek), which is kept if it is to be `parked`.
    pub(crate) fn pass(&mut self, parked: bool) {
        let Some(slice) = &mut self.slice else { return };
        let entry = &mut slice.entries[slice.handed_out];
        entry.body = None;
        self.parked.extend(parked.then_some(entry.waiting));
        slice.handed_out += 1;
        if slice.handed_out == slice.entries.len() {
            self.slice = None;
        }
    }

    /// Returns whether any were parked.
    pub(crate) fn retry_parked(&mut self) -> bool {
        let has_parked = !self.parked.is_empty();
        std::mem::take(&mut self.parked).into_iter().for_each(|parked| self.waiting.push(parked));
        has_parked
    }
}

impl Slice {
    fn new(SliceBudget(budget): &SliceBudget) -> Self {
        let half = (budget.available_permits() / 2) as u32;
        Self { share: Arc::clone(budget).try_acquire_many_owned(half).ok(), ..Self::default() }
    }

    fn gather(&mut self, waiting: &mut SortedRuns<Waiting>, until: u64, turn: &mut Turn) {
        let share = self.share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        while !self.is_gathered && !turn.is_over() {
            let has_room = self.bytes < share.max(SMALLEST_SLICE_BYTES);
            if let Some(next) = waiting.least().filter(|next| has_room && next.due <= until) {
                waiting.remove_least();
                self.unread.push((next.seq(), self.entries.len()));
                self.entries.push(Entry { waiting: next, record: 0..0, body: None });
                self.bytes += next.most_bytes() + size_of::<Entry>() + size_of::<(u64, usize)>();
                turn.spend(STEPS_PER_SORT);
            } else {
                self.is_gathered = true;
                self.unread.sort_unstable_by_key(|unread| Reverse(unread.0));
                self.records.reserve_exact(self.bytes);
                drop(self.share.as_mut().and_then(|permit| permit.split(share.saturating_sub(self.bytes))));
            }
        }
    }

    /// An unreadable message goes back to `waiting`, with all that are due after it.
    fn read(&mut self, log: &Log, waiting: &mut SortedRuns<Waiting>, turn: &mut Turn) -> Result<(), Error> {
        while self.is_gathered
            && !turn.is_over()
            && let Some((seq, index)) = self.unread.pop()
        {
            let taken = log.read(seq).inspect_err(|_| {
                self.entries.drain(index..).for_each(|entry| waiting.push(entry.waiting));
                self.unread.retain(|unread| unread.1 < index);
            })?;
            let start = self.records.len();
            if let Some(taken) = taken {
                taken.run.records().for_each(|record| self.records.extend_from_slice(record));
                self.entries[index].body = taken.run.body().cloned();
            }
            self.entries[index].record = start..self.records.len();
            turn.spend_on_read(self.records.len() - start, seq.abs_diff(std::mem::replace(&mut self.last_read, seq)));
        }
        Ok(())
    }
}
