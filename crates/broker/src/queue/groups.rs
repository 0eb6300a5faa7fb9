//! Order by key: of the messages with one value in a header, only the oldest may be delivered.
//!
//! The messages stay where they are. This is an index over the oldest of them, made by reading ahead, so a restart
//! simply makes it anew.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use wardmq_message_store::Taken;
use wardmq_protocol::Properties;

use super::head::{Budget, STRETCH_BYTES, Stop};
use super::lanes::Lanes;
use super::letter::Reason;
use super::{Dealt, Locked, seqs_of};
use crate::message::{Envelope, with_header_key};

/// The most messages in the index, be they waiting, unacknowledged or delayed.
const LOOK_AHEAD: usize = 100_000;
const READ_AT_ONCE: usize = 256;

/// A message's level and number, in the order of delivery.
type Place = (Reverse<u8>, u64);

/// The hash of a key, and a number that orders its messages. Two keys with one hash would only wait for each other.
type Ticket = (u64, u64);

fn first_in_line(lines: &BTreeMap<Ticket, Place>, key: u64) -> Option<Place> {
    lines.range((key, 0)..=(key, u64::MAX)).next().map(|(_, place)| *place)
}

fn places(level: u8, seqs: Range<u64>) -> Range<Place> {
    (Reverse(level), seqs.start)..(Reverse(level), seqs.end)
}

pub(super) struct Groups {
    pub(super) header: Arc<str>,
    /// How far those have been read that were out when a policy turned this on. `None` once all have.
    out_read_until: Option<BTreeMap<u8, u64>>,
    /// How far each level has been read.
    read_until: BTreeMap<u8, u64>,
    /// Each with its ticket, if it has a key.
    members: BTreeMap<Place, Option<Ticket>>,
    lines: BTreeMap<Ticket, Place>,
    admitted: u64,
    hasher: RandomState,
    /// Those that wait for no other, unless they were found not to be ready.
    free: BTreeSet<Place>,
}

impl Groups {
    pub(super) fn by(header: Arc<str>, some_may_be_out: bool) -> Self {
        let (read_until, members, lines, admitted, hasher, free) = Default::default();
        Self {
            header,
            out_read_until: some_may_be_out.then(BTreeMap::new),
            read_until,
            members,
            lines,
            admitted,
            hasher,
            free,
        }
    }

    /// No dead letter may be on its way meanwhile, since it looks the same and would hold its key for ever.
    fn admit_those_out(&mut self, lanes: &Lanes, budget: &mut Budget) -> Result<(), Stop> {
        for (level, lane) in lanes.levels() {
            while self.members.len() + READ_AT_ONCE < LOOK_AHEAD
                && let Some(from) = self.out_read_until.as_mut().map(|until| until.entry(level).or_default())
                && let Some(read) = lane.browse_taken(*from, READ_AT_ONCE as u32, STRETCH_BYTES)?
            {
                *from = seqs_of(&read).end;
                self.admit(level, &read);
                budget.spend_on(read.run.bytes());
                budget.check()?;
            }
        }
        self.out_read_until = None;
        Ok(())
    }

    /// The next message to deliver, for which it may have to read ahead.
    fn next(&mut self, lanes: &Lanes, budget: &mut Budget) -> Result<Option<(u8, u64)>, Stop> {
        for (level, lane) in lanes.levels() {
            loop {
                if let Some(&(Reverse(level), seq)) = self.free.first().filter(|(Reverse(its), _)| *its >= level) {
                    return Ok(Some((level, seq)));
                }
                let from = self.read_until.get(&level).copied().unwrap_or(0);
                let count = (LOOK_AHEAD - self.members.len()).min(READ_AT_ONCE) as u32;
                if count == 0 {
                    break;
                }
                budget.check()?;
                let Some(read) = lane.browse(from..u64::MAX, count, STRETCH_BYTES)? else { break };
                budget.spend_on(read.run.bytes());
                self.read_until.insert(level, seqs_of(&read).end);
                self.admit(level, &read);
            }
        }
        Ok(None)
    }

    fn admit(&mut self, level: u8, read: &Taken) {
        for (seq, record) in seqs_of(read).zip(read.run.records()) {
            let properties = Envelope::decode(record).and_then(|message| Properties::parse(message.properties).ok());
            let key = properties.and_then(|it| with_header_key(&it, &self.header, |key| self.hasher.hash_one(key)));
            let place = (Reverse(level), seq);
            let Entry::Vacant(member) = self.members.entry(place) else { continue };
            self.admitted += 1;
            if key.is_none_or(|key| first_in_line(&self.lines, key).is_none()) {
                self.free.insert(place);
            }
            self.lines.extend(member.insert(key.map(|key| (key, self.admitted))).map(|ticket| (ticket, place)));
        }
    }

    /// Each keeps its turn. One that was out when the index was made may not have been read yet.
    pub(super) fn note_ready_again(&mut self, level: u8, seqs: Range<u64>) {
        let mut unknown = seqs.end - seqs.start;
        for (place, ticket) in self.members.range(places(level, seqs.clone())) {
            unknown -= 1;
            if ticket.is_none_or(|(key, _)| first_in_line(&self.lines, key) == Some(*place)) {
                self.free.insert(*place);
            }
        }
        if let Some(read_until) = self.read_until.get_mut(&level).filter(|_| unknown > 0) {
            *read_until = seqs.start.min(*read_until);
        }
    }

    pub(super) fn note_gone(&mut self, level: u8, seqs: Range<u64>) {
        self.forget(places(level, seqs), |_| true);
    }

    pub(super) fn note_purge(&mut self, lanes: &Lanes) {
        self.forget((Reverse(u8::MAX), 0)..(Reverse(0), u64::MAX), |&(Reverse(level), seq)| {
            !lanes.at(level).holds(seq)
        });
    }

    fn forget(&mut self, among: Range<Place>, is_gone: impl Fn(&Place) -> bool) {
        for (place, ticket) in self.members.extract_if(among, |place, _| is_gone(place)) {
            self.free.remove(&place);
            let Some(ticket @ (key, _)) = ticket else { continue };
            let was_first = first_in_line(&self.lines, key) == Some(place);
            self.lines.remove(&ticket);
            self.free.extend(first_in_line(&self.lines, key).filter(|_| was_first));
        }
    }
}

impl Locked<'_> {
    /// The level and number of the next message that waits for no other.
    pub(super) fn next_in_order(&mut self, budget: &mut Budget) -> Result<Option<(u8, u64)>, Stop> {
        let (lanes, state) = (&self.queue.lanes, &mut *self.state);
        let Some(groups) = &mut state.groups else { return Ok(None) };
        if groups.out_read_until.is_some() {
            if state.outbox.in_hand || state.outbox.pending_count() > 0 {
                return Ok(None);
            }
            groups.admit_those_out(lanes, budget)?;
        }
        groups.next(lanes, budget)
    }

    /// The next such message that is fit to deliver.
    pub(super) fn take_in_order(&mut self, budget: &mut Budget) -> Result<Option<Dealt>, Stop> {
        let queue = self.queue;
        while let Some((level, seq)) = self.next_in_order(budget)?
            && let Some(groups) = &mut self.state.groups
        {
            budget.check()?;
            let taken = queue.lane(level).take_at(seq)?;
            groups.free.remove(&(Reverse(level), seq));
            let Some(taken) = taken else { continue };
            self.state.next_expiry = None;
            let expiry = taken.run.records().next().map(|record| self.expiry_of(record));
            let reason = match expiry {
                _ if self.is_over_delivery_limit(taken.returns) => Reason::DeliveryLimit,
                Some(expiry) if expiry < self.now => Reason::Expired,
                _ => return Ok(Some(Dealt { level, taken })),
            };
            self.discard_taken(level, taken, reason, budget);
        }
        Ok(None)
    }
}
