//! A stream: one log that keeps its messages until retention removes them. A message's offset is its number in the log.
//!
//! Each reader has a position of its own, and sees only what is committed, so an offset never names two messages.

mod offset;
mod places;
mod reader;
mod retention;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use wardmq_message_store::{Lsn, Mark, Taken};

pub use self::offset::StreamOffset;
pub(crate) use self::offset::parse_interval;
pub(crate) use self::places::Places;
pub(crate) use self::reader::{Reader, Reading};
use super::consumers::Wait;
use super::head::{Budget, STRETCH_BYTES, STRETCH_COUNT, Stop};
use super::mailbox::Parcel;
use super::{Consumer, Dealt, Due, Followup, Locked, seqs_of};

pub(crate) const OFFSET_HEADER: &str = "x-stream-offset";

#[derive(Default)]
pub(crate) struct Stream {
    /// The messages before this offset are committed.
    end: u64,
    /// Where the end moves with each of these commits.
    uncommitted: VecDeque<(Lsn, u64)>,
    /// The timer comes with the first of them.
    awaits_commit: bool,
    /// The readers that have been given all there is. They stand in no line until the end moves.
    caught_up: BTreeSet<u64>,
    is_trimming: bool,
    pub(super) places: Places,
}

impl Stream {
    /// All that a store has when it opens is committed.
    pub(crate) fn new(end: u64, mut places: Places) -> Self {
        places.keep_within(end);
        Self { end, places, ..Self::default() }
    }

    pub(super) fn timer_fired(&mut self) {
        self.awaits_commit = false;
    }
}

impl Locked<'_> {
    pub(super) fn advance_stream(&mut self, followup: &mut Followup) {
        let (end, mut budget) = (self.move_end(), Budget::default());
        let served = self.serve_readers(end, &mut budget);
        self.state.is_stalled |= served.is_err();
        if let Err(stop) = served {
            self.retry_after(&stop, followup);
        }
        self.retain(end, followup);
        let readers = self.state.consumers.len();
        let Some(stream) = self.state.stream.as_mut().filter(|_| readers > 0) else { return };
        self.queue.lane(0).keep_tail(if stream.caught_up.len() == readers { end } else { 0 });
        if let Some(&(lsn, _)) = stream.uncommitted.front().filter(|_| !stream.caught_up.is_empty())
            && !std::mem::replace(&mut stream.awaits_commit, true)
        {
            followup.timers.push((Arc::clone(self.queue), Due::Committed(lsn)));
        }
    }

    /// Returns how far readers may go.
    pub(crate) fn move_end(&mut self) -> u64 {
        let state = &mut *self.state;
        let Some(stream) = &mut state.stream else { return 0 };
        let appended = self.queue.lane(0).bounds().end;
        if appended > stream.uncommitted.back().map_or(stream.end, |&(_, end)| end) {
            stream.uncommitted.push_back((self.store.latest(), appended));
        }
        let committed = self.store.committed();
        while let Some((_, end)) = stream.uncommitted.pop_front_if(|(lsn, _)| *lsn <= committed) {
            stream.end = end;
            std::mem::take(&mut stream.caught_up).into_iter().for_each(|id| state.consumers.join_line(id));
        }
        stream.end
    }

    fn serve_readers(&mut self, end: u64, budget: &mut Budget) -> Result<(), Stop> {
        let mut passed_over = 0;
        while let Some((seat, _)) = self.state.consumers.next().filter(|_| !self.state.is_stalled) {
            let (consumer, credit) = (Arc::clone(&seat.consumer), seat.credit());
            let Some(mut reader) = consumer.reader.as_ref().map(|reader| reader.lock()) else { break };
            if reader.next >= end {
                self.state.consumers.end_turn(0, Wait::Standby);
                self.state.stream.iter_mut().for_each(|stream| _ = stream.caught_up.insert(consumer.id));
                continue;
            }
            budget.check()?;
            let wanted = (end - reader.next).min(credit.into());
            let Some((reserved, room)) = self.make_room(&consumer, wanted, &mut passed_over)? else { continue };
            let dealt = self.deal(&consumer, &mut reader, (end, reserved, room), budget);
            let count = dealt.as_ref().copied().unwrap_or(0);
            if count < reserved {
                consumer.refund_window(reserved - count);
            }
            match dealt {
                Ok(_) => self.state.consumers.end_turn(count, Wait::Empty),
                // Damage ends only the readers that meet it.
                Err(error) if error.is_damage() => {
                    self.queue.log_unreadable(&error);
                    self.state.consumers.end_turn(0, Wait::Standby);
                    consumer.mailbox.post(Parcel::Unreadable(Arc::clone(&consumer)));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Reads one stretch for a reader, and returns how many of its messages were for it.
    fn deal(
        &mut self,
        consumer: &Arc<Consumer>,
        reader: &mut Reader,
        (end, most, room): (u64, u32, usize),
        budget: &mut Budget,
    ) -> Result<u32, wardmq_message_store::Error> {
        let (count, bytes) =
            if reader.filter.is_some() { (STRETCH_COUNT, STRETCH_BYTES.min(room)) } else { (most, room) };
        let Some(read) = self.queue.lane(0).browse(reader.next..end, count, bytes)? else {
            reader.next = end;
            return Ok(0);
        };
        let (parts, stop) = match &reader.filter {
            None => (vec![(Mark::default(), read.run.end())], read.run.end()),
            Some(filter) => filter.parts_of(&read.run, most),
        };
        budget.spend_on(if reader.filter.is_some() { stop.offset() } else { 0 });
        reader.next = read.first + u64::from(stop.count());
        let mut dealt = 0;
        for (from, to) in parts {
            let taken: Taken = read.part(from, to, self.store);
            dealt += taken.run.count();
            reader.note_dealt(seqs_of(&taken));
            consumer.mailbox.post(Parcel::Delivery(Arc::clone(consumer), Dealt { level: 0, taken }));
        }
        if reader.has_skipped_far() {
            self.store_place(&mut self.store.begin(), consumer.id, reader);
        }
        Ok(dealt)
    }

    /// For one that is removed. What it holds may still be acknowledged.
    pub(super) fn part_with_reader(&mut self, consumer: &Consumer) {
        let Some((stream, reader)) = self.state.stream.as_mut().zip(consumer.reader.as_ref()) else { return };
        stream.caught_up.remove(&consumer.id);
        self.store_place(&mut self.store.begin(), consumer.id, &mut reader.lock());
    }
}
