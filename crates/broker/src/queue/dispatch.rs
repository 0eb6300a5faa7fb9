//! Handing messages to consumers, a run at a time and without copying.

use std::sync::Arc;
use std::task::Poll;

use wardmq_message_store::{Run, Taken};
use wardmq_protocol::Refusal;

use super::consumers::{Consumer, Wait};
use super::head::{Budget, STRETCH_BYTES, Stop};
use super::mailbox::Parcel;
use super::{Followup, Locked, seqs_of};
use crate::refuse;

/// Up to this many waiting messages are dealt out one by one, as from RabbitMQ. More go in equal shares.
const DEALT_SINGLY: u64 = 32;
/// A share is at most this many times less than what each consumer has had of late.
const UNEVENNESS: u64 = 8;
/// More would not fit into a mailbox, and asking for more would fill a channel's window for nothing.
const LONGEST_RUN: u64 = 16_384;
/// How many consumers with a full socket one go takes out of the line before it leaves the rest to the timer. They may
/// all share one socket, which has room again in a moment, and each would then have to be put back.
const MOST_PASSED_OVER: usize = 1024;

/// Messages that have left the front of a queue together, and that no client has seen yet.
pub struct Dealt {
    pub(crate) level: u8,
    pub(crate) taken: Taken,
}

impl Dealt {
    /// The messages as they are stored.
    #[inline]
    pub fn run(&self) -> &Run {
        &self.taken.run
    }

    /// Whether they may have been delivered before.
    #[inline]
    pub fn is_redelivered(&self) -> bool {
        self.taken.redelivered
    }
}

impl Locked<'_> {
    /// The next message, for `basic.get`. `Pending` means that so much was discarded first that the caller has to
    /// let go of the lock, and ask again.
    pub(crate) fn get(&mut self, no_ack: bool, followup: &mut Followup) -> Result<Poll<Option<Dealt>>, Refusal> {
        if self.state.deleted {
            return Err(refuse::not_found(self.queue));
        }
        if self.config.is_stream() {
            return Err(refuse::not_for_streams("basic.get", self.queue));
        }
        self.bring_back_due(followup);
        if self.is_crowded() {
            return Err(refuse::precondition(format_args!(
                "too many dead letters or delayed retries of {} wait",
                refuse::describe(self.queue)
            )));
        }
        self.touch();
        let next = self.take_next(1, 1, no_ack, &mut Budget::default());
        self.advance(followup);
        match next {
            Ok(next) => Ok(Poll::Ready(next)),
            Err(Stop::OutOfBudget | Stop::LettersFirst) => Ok(Poll::Pending),
            Err(Stop::Unreadable(error)) => Err(self.queue.unreadable(&error)),
        }
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        self.state.outbox.is_crowded() || self.state.retries.as_ref().is_some_and(|retries| retries.is_crowded())
    }

    pub(super) fn dispatch(&mut self, budget: &mut Budget) -> Result<(), Stop> {
        let (mut fair_share, mut passed_over) = (None, 0);
        while let Some((seat, in_line)) =
            self.state.consumers.next().filter(|_| !self.state.is_stalled && !self.is_crowded())
        {
            let (consumer, credit) = (Arc::clone(&seat.consumer), seat.credit());
            let ready = match self.state.groups {
                None => self.queue.ready(),
                Some(_) => self.next_in_order(budget)?.map_or(0, |_| 1),
            };
            if ready == 0 {
                break;
            }
            let share = match in_line {
                1 => ready,
                _ => *fair_share.get_or_insert_with(|| self.fair_share(ready, in_line as u64)),
            };
            let Some((reserved, room)) = self.make_room(&consumer, share.min(credit.into()), &mut passed_over)? else {
                continue;
            };
            let next = self.take_next(reserved, room, consumer.no_ack, budget);
            let count = next.as_ref().map_or(0, |next| next.as_ref().map_or(0, |dealt| dealt.run().count()));
            if count < reserved {
                consumer.refund_window(reserved - count);
            }
            let Some(dealt) = next? else { break };
            self.state.consumers.end_turn(count, Wait::Empty);
            self.state.consumers.recent.add(count, self.now);
            Arc::clone(&consumer.mailbox).post(Parcel::Delivery(consumer, dealt));
        }
        Ok(())
    }

    /// Each share has a cost of its own, so in a queue that flows fast they are longer than an equal part of what is
    /// ready. They stay a small part of what each consumer has just had, so a burst of jobs is spread evenly.
    fn fair_share(&self, ready: u64, in_line: u64) -> u64 {
        let recent_each = self.state.consumers.recent.at(self.now) / self.consumer_count() as u64;
        if ready <= DEALT_SINGLY { 1 } else { ready.div_ceil(in_line).max(recent_each / UNEVENNESS) }
    }

    /// Returns how many of `wanted` messages, and how many bytes, the consumer whose turn it is can take. If none, its
    /// turn ends.
    #[inline]
    pub(super) fn make_room(
        &mut self,
        consumer: &Arc<Consumer>,
        wanted: u64,
        passed_over: &mut usize,
    ) -> Result<Option<(u32, usize)>, Stop> {
        let Some(room) = consumer.mailbox.room_for(consumer) else {
            self.state.consumers.end_turn(0, Wait::SocketFull);
            *passed_over += 1;
            return if *passed_over == MOST_PASSED_OVER { Err(Stop::OutOfBudget) } else { Ok(None) };
        };
        let reserved = consumer.reserve_window(wanted.min(LONGEST_RUN) as u32);
        if reserved == 0 {
            self.state.consumers.end_turn(0, Wait::PrefetchFull);
        }
        Ok((reserved > 0).then_some((reserved, room)))
    }

    /// The next messages that are fit to deliver, from the highest priority that has any.
    fn take_next(
        &mut self,
        count: u32,
        bytes: usize,
        no_ack: bool,
        budget: &mut Budget,
    ) -> Result<Option<Dealt>, Stop> {
        if self.state.groups.is_some() {
            let next = self.take_in_order(budget)?;
            next.iter().filter(|_| no_ack).for_each(|dealt| self.note_gone(dealt.level, seqs_of(&dealt.taken)));
            return Ok(next);
        }
        self.take_front(count, bytes, budget)
    }

    /// For moving messages, which does not wait for any key's turn. `Pending` is as for [`Self::get`].
    pub(crate) fn take_to_move(&mut self, count: u32) -> Result<Poll<Option<Dealt>>, Refusal> {
        match self.take_front(count, STRETCH_BYTES, &mut Budget::default()) {
            Ok(next) => Ok(Poll::Ready(next)),
            Err(Stop::OutOfBudget | Stop::LettersFirst) => Ok(Poll::Pending),
            Err(Stop::Unreadable(error)) => Err(self.queue.unreadable(&error)),
        }
    }

    #[inline]
    fn take_front(&mut self, count: u32, bytes: usize, budget: &mut Budget) -> Result<Option<Dealt>, Stop> {
        for (level, lane) in self.queue.lanes.levels() {
            // A message that expires this very millisecond still goes to a consumer: that is what a TTL of 0 means.
            let fit = match self.needs_vetting() {
                true => self.clear_front(level, self.now, count, budget)?.map_or(0, |front| front.fit),
                false => count,
            };
            if fit > 0
                && let Some(taken) = lane.take(fit, bytes)?
            {
                self.state.next_expiry = None;
                return Ok(Some(Dealt { level, taken }));
            }
        }
        Ok(None)
    }
}
