//! The messages that wait for a delayed retry.
//!
//! They stay in their lanes, set aside, and return to their old places when they are due. A side log has a record for
//! each stretch that outlives a restart: its level, then its due time, start, end and weight as little-endian `u64`s.
//! Records whose time has passed mean nothing, and go when the log is written anew.

use std::collections::BTreeMap;
use std::ops::Range;

use wardmq_message_store::{Aside, Error, Log, RunBuilder, Store, Txn};

use super::lanes::Lanes;
use super::retry_rule::RetryRule;
use super::{Followup, Locked};
use crate::side_log::{Role, SideLog};

/// With so many separate stretches waiting, a queue delivers no more until some are due.
const MAX_STRETCHES: usize = 250_000;
const BROUGHT_BACK_AT_ONCE: usize = 4096;
/// The log may have this many records, and twice as many as there are stretches.
const SPARE_RECORDS: u64 = 1024;
const READ_AT_ONCE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    due: u64,
    level: u8,
    seq: u64,
}

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    weight: u64,
    is_kept: bool,
}

#[derive(Default)]
pub(crate) struct Retries {
    waiting: BTreeMap<End, Stretch>,
    count: u64,
    weight: u64,
    log: Option<Log>,
}

fn write(records: &mut RunBuilder, End { due, level, seq }: End, Stretch { start, weight, .. }: Stretch) {
    records.push(0, |out| {
        out.push(level);
        out.extend([due, start, seq, weight].map(u64::to_le_bytes).as_flattened());
    });
}

fn read(record: &[u8]) -> Option<(End, Stretch)> {
    let (&level, numbers) = record.split_first()?;
    let [due, start, seq, weight] = <[[u8; 8]; 4]>::try_from(numbers.as_chunks().0).ok()?.map(u64::from_le_bytes);
    Some((End { due, level, seq }, Stretch { start, weight, is_kept: true }))
}

impl Retries {
    /// After a start. If the log cannot be read to its end, the messages that it has not named are due at once.
    pub(crate) fn restore(log: Log, lanes: &Lanes, now: u64) -> (Self, Result<(), Error>) {
        let (mut retries, mut next) = (Self::default(), 0);
        let mut read_all = || {
            while let Some(found) = log.browse(next..u64::MAX, u32::MAX, READ_AT_ONCE)? {
                next = found.first + u64::from(found.run.count());
                for (end, stretch) in found.run.records().filter_map(read).filter(|(end, _)| end.due > now) {
                    if lanes.at(end.level).keep_aside(stretch.start..end.seq, stretch.weight) {
                        retries.insert(end, stretch);
                    }
                }
            }
            Ok(())
        };
        let outcome = read_all();
        (Self { log: Some(log), ..retries }, outcome)
    }

    /// How many messages wait, and the size of their bodies.
    pub(super) fn held(&self) -> (u64, u64) {
        (self.count, self.weight)
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.waiting.len() >= MAX_STRETCHES
    }

    pub(super) fn into_log(self) -> Option<Log> {
        self.log
    }

    fn insert(&mut self, end: End, mut stretch: Stretch) {
        self.count += end.seq - stretch.start;
        self.weight += stretch.weight;
        let before = End { seq: stretch.start, ..end };
        if let Some(earlier) = self.waiting.get(&before).copied().filter(|it| it.is_kept == stretch.is_kept) {
            self.waiting.remove(&before);
            stretch = Stretch { weight: earlier.weight + stretch.weight, ..earlier };
        }
        self.waiting.insert(end, stretch);
    }

    /// One that is due, or that is due after `horizon` by a rule that no longer holds.
    fn pop(&mut self, now: u64, horizon: u64) -> Option<(End, Stretch)> {
        let (end, stretch) = match self.waiting.first_entry().filter(|first| first.key().due <= now) {
            Some(first) => first.remove_entry(),
            None => self.waiting.last_entry().filter(|last| last.key().due > horizon)?.remove_entry(),
        };
        self.count -= end.seq - stretch.start;
        self.weight -= stretch.weight;
        Some((end, stretch))
    }

    fn rewrite_log(&self, txn: &mut Txn, store: &Store) {
        let Some(log) = &self.log else { return };
        let mut records = RunBuilder::default();
        self.waiting.iter().filter(|(_, it)| it.is_kept).for_each(|(end, it)| write(&mut records, *end, *it));
        txn.purge(log);
        txn.append(log, &records.finish(store), true);
    }
}

impl Locked<'_> {
    /// For delivered messages that come back. One that is over the delivery limit does not wait to be dead-lettered.
    pub(super) fn delay(&mut self, txn: &mut Txn, rule: &RetryRule, level: u8, seqs: Range<u64>) {
        let mut records = RunBuilder::default();
        for Aside { seqs, weight, returns, is_kept, .. } in txn.set_aside(self.queue.lane(level), seqs) {
            if self.is_over_delivery_limit(returns) {
                self.bring_back(level, seqs, weight);
                continue;
            }
            let end = End { due: rule.due_at(self.now, returns), level, seq: seqs.end };
            let stretch = Stretch { start: seqs.start, weight, is_kept };
            self.state.retries.get_or_insert_default().insert(end, stretch);
            if is_kept {
                write(&mut records, end, stretch);
            }
        }
        if !records.is_empty() {
            let log = &mut self.state.retries.get_or_insert_default().log;
            let log = log.get_or_insert_with(|| SideLog { of: self.queue.id, role: Role::Retries }.create(txn, true));
            txn.append(log, &records.finish(self.store), true);
        }
    }

    fn bring_back(&mut self, level: u8, seqs: Range<u64>, weight: u64) {
        self.queue.lane(level).bring_back(seqs.clone(), weight);
        self.note_ready_again(level, seqs);
    }

    /// Makes ready what is due, and sets the timer for the rest.
    pub(super) fn bring_back_due(&mut self, followup: &mut Followup) {
        let Some(mut retries) = self.state.retries.take() else { return };
        let horizon = self.config.retry.as_ref().map_or(0, |rule| rule.horizon(self.now));
        let (now, mut count, mut some_are_early) = (self.now, 0, false);
        while count < BROUGHT_BACK_AT_ONCE
            && let Some((end, stretch)) = retries.pop(now, horizon)
        {
            (count, some_are_early) = (count + 1, some_are_early || end.due > now);
            self.bring_back(end.level, stretch.start..end.seq, stretch.weight);
        }
        let records = retries.log.as_ref().map_or(0, Log::ready);
        let is_finished = count < BROUGHT_BACK_AT_ONCE;
        if is_finished && (some_are_early || records > SPARE_RECORDS + 2 * retries.waiting.len() as u64) {
            retries.rewrite_log(&mut self.store.begin(), self.store);
        }
        if let Some((first, _)) = retries.waiting.first_key_value() {
            self.wake_at(if is_finished { first.due } else { now }, followup);
        }
        self.state.retries = Some(retries);
    }

    /// Before a purge, which removes only what is ready.
    pub(super) fn bring_back_all(&mut self, txn: &mut Txn) {
        let Some(retries) = &mut self.state.retries else { return };
        while let Some((end, stretch)) = retries.pop(u64::MAX, 0) {
            self.queue.lane(end.level).bring_back(stretch.start..end.seq, stretch.weight);
        }
        retries.rewrite_log(txn, self.store);
    }
}
