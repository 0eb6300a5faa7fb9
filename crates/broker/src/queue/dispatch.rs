//! Handing messages to consumers, a run at a time and without copying.

use std::sync::Arc;

use wardmq_access::{Permit, op};
use wardmq_message_store::Taken;
use wardmq_protocol::Refusal;

use super::consumers::Wait;
use super::head::{Budget, Stop};
use super::{Locked, Queue};
use crate::core::Core;
use crate::dead_letter::Followup;
use crate::mailbox::{Delivery, Parcel};
use crate::refuse;

/// Up to this many waiting messages are dealt out one by one, as from RabbitMQ. More go in equal shares.
const DEALT_SINGLY: u64 = 32;
/// More would not fit into a mailbox, and asking for more would fill a channel's window for nothing.
const LONGEST_RUN: u64 = 16_384;
/// How many consumers with a full socket one go takes out of the line before it leaves the rest to the timer. They may
/// all share one socket, which has room again in a moment, and each would then have to be put back.
const MOST_PASSED_OVER: usize = 1024;

/// The answer to `basic.get`.
pub(crate) struct Got {
    pub(crate) priority: u8,
    pub(crate) taken: Taken,
    pub(crate) remaining: u64,
}

impl Got {
    /// Undoes the get, as if the message had never left.
    pub(crate) fn put_back(self, queue: &mut Locked, followup: &mut Followup) {
        queue.take_back(self.priority, &self.taken);
        queue.advance(followup);
    }

    pub(crate) fn from_queue(
        core: &Core,
        permit: &Permit<op::Consume, Arc<Queue>>,
        now: u64,
        followup: &mut Followup,
    ) -> Result<Option<Self>, Refusal> {
        let queue = permit.target();
        loop {
            let mut locked = queue.lock(core, now);
            if locked.state.deleted {
                return Err(refuse::not_found(queue));
            }
            locked.touch();
            let next = locked.take_next(1, 1, &mut Budget::default());
            locked.advance(followup);
            drop(locked);
            match next {
                Ok(next) => {
                    return Ok(next.map(|(priority, taken)| Self { priority, taken, remaining: queue.ready() }));
                }
                Err(Stop::OutOfBudget) => followup.run(core, now),
                Err(Stop::Unreadable(error)) => {
                    queue.log_unreadable(&error);
                    return Err(refuse::unreadable(queue));
                }
            }
        }
    }
}

impl Locked<'_> {
    pub(super) fn dispatch(&mut self, budget: &mut Budget) -> Result<(), Stop> {
        let (mut fair_share, mut passed_over) = (None, 0);
        while let Some((seat, in_line)) = self.state.consumers.next().filter(|_| !self.state.is_stalled) {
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
            let count = next.as_ref().map_or(0, |next| next.as_ref().map_or(0, |(_, taken)| taken.run.count()));
            if count < reserved {
                consumer.refund_window(reserved - count);
            }
            let Some((priority, taken)) = next? else { break };
            self.state.consumers.end_turn(count, Wait::Empty);
            Arc::clone(&consumer.mailbox).post(Parcel::Delivery(Delivery { consumer, priority, taken }));
        }
        Ok(())
    }

    /// The next messages that are fit to deliver, from the highest priority that has any.
    fn take_next(&mut self, count: u32, bytes: usize, budget: &mut Budget) -> Result<Option<(u8, Taken)>, Stop> {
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
                return Ok(Some((priority, taken)));
            }
        }
        Ok(None)
    }
}
