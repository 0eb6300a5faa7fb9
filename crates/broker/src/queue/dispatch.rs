//! Handing messages to consumers, a run at a time and without copying.

use std::sync::Arc;
use std::task::Poll;

use wardmq_message_store::{Run, Taken};
use wardmq_protocol::Refusal;

use super::consumers::Wait;
use super::head::{Budget, Stop};
use super::mailbox::Parcel;
use super::{Followup, Locked};
use crate::refuse;

/// Up to this many waiting messages are dealt out one by one, as from RabbitMQ. More go in equal shares.
const DEALT_SINGLY: u64 = 32;
/// More would not fit into a mailbox, and asking for more would fill a channel's window for nothing.
const LONGEST_RUN: u64 = 16_384;
/// How many consumers with a full socket one go takes out of the line before it leaves the rest to the timer. They may
/// all share one socket, which has room again in a moment, and each would then have to be put back.
const MOST_PASSED_OVER: usize = 1024;

/// Messages that have left the front of a queue together, and that no client has seen yet.
pub struct Dealt {
    pub(crate) priority: u8,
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
    pub(crate) fn get(&mut self, followup: &mut Followup) -> Result<Poll<Option<Dealt>>, Refusal> {
        if self.state.deleted {
            return Err(refuse::not_found(self.queue));
        }
        if self.state.outbox.is_crowded() {
            return Err(refuse::precondition(format_args!(
                "too many dead letters of {} wait",
                refuse::describe(self.queue)
            )));
        }
        self.touch();
        let next = self.take_next(1, 1, &mut Budget::default());
        self.advance(followup);
        match next {
            Ok(next) => Ok(Poll::Ready(next)),
            Err(Stop::OutOfBudget | Stop::LettersFirst) => Ok(Poll::Pending),
            Err(Stop::Unreadable(error)) => {
                self.queue.log_unreadable(&error);
                Err(refuse::unreadable(self.queue))
            }
        }
    }

    pub(super) fn dispatch(&mut self, budget: &mut Budget) -> Result<(), Stop> {
        let (mut fair_share, mut passed_over) = (None, 0);
        while let Some((seat, in_line)) =
            self.state.consumers.next().filter(|_| !self.state.is_stalled && !self.state.outbox.is_crowded())
        {
            let ready = self.queue.ready();
            if ready == 0 {
                break;
            }
            let share = match in_line {
                1 => ready,
                _ => *fair_share.get_or_insert(if ready <= DEALT_SINGLY { 1 } else { ready.div_ceil(in_line as u64) }),
            };
            let consumer = Arc::clone(&seat.consumer);
            let wanted = share.min(seat.credit().into()).min(LONGEST_RUN) as u32;
            let Some(room) = consumer.mailbox.room_for(&consumer) else {
                self.state.consumers.end_turn(0, Wait::SocketFull);
                passed_over += 1;
                if passed_over == MOST_PASSED_OVER {
                    return Err(Stop::OutOfBudget);
                }
                continue;
            };
            let reserved = consumer.reserve_window(wanted);
            if reserved == 0 {
                self.state.consumers.end_turn(0, Wait::PrefetchFull);
                continue;
            }
            let next = self.take_next(reserved, room, budget);
            let count = next.as_ref().map_or(0, |next| next.as_ref().map_or(0, |dealt| dealt.run().count()));
            if count < reserved {
                consumer.refund_window(reserved - count);
            }
            let Some(dealt) = next? else { break };
            self.state.consumers.end_turn(count, Wait::Empty);
            Arc::clone(&consumer.mailbox).post(Parcel::Delivery(consumer, dealt));
        }
        Ok(())
    }

    /// The next messages that are fit to deliver, from the highest priority that has any.
    fn take_next(&mut self, count: u32, bytes: usize, budget: &mut Budget) -> Result<Option<Dealt>, Stop> {
        for priority in (0..=self.config.max_priority).rev() {
            // A message that expires this very millisecond still goes to a consumer: that is what a TTL of 0 means.
            let fit = match self.needs_vetting() {
                true => self.clear_front(priority, self.now, count, budget)?.map_or(0, |front| front.fit),
                false => count,
            };
            if fit > 0
                && let Some(taken) = self.queue.lane(priority).take(fit, bytes)?
            {
                self.state.next_expiry = None;
                return Ok(Some(Dealt { priority, taken }));
            }
        }
        Ok(None)
    }
}
