//! From the mailbox to the socket's buffer.

use std::sync::Arc;

use wardmq_broker::{Consumer, Dealt, Event, Parcel, refuse};
use wardmq_message_store::Run;
use wardmq_protocol::methods::{AMQPClass, basic};
use wardmq_protocol::write::{Deliveries, Recipient};
use wardmq_protocol::{ChannelId, Connection as Wire, MethodId, Refusal, short};

use super::channel::Channel;
use super::{Pause, Phase, Session};
use crate::outgoing::Room;

impl Session {
    pub(super) fn deliver(&mut self, wire: &mut Wire) {
        while self.phase == Phase::Open && self.out.room() == Room::Plenty {
            self.client.collect(&mut self.parcels);
            if self.parcels.is_empty() && !self.recheck_if_rights_changed(wire) {
                return;
            }
            // Closing a channel has to wait until every delivery in hand is on the books.
            let mut faults = Vec::new();
            while let Some(parcel) = self.parcels.pop_front() {
                faults.extend(self.unpack(parcel).err());
            }
            self.out.end_deliveries();
            faults.into_iter().for_each(|(channel, refusal)| self.refuse(wire, channel, MethodId::NONE, &refusal));
        }
    }

    fn unpack(&mut self, parcel: Parcel) -> Result<(), (ChannelId, Refusal)> {
        match parcel {
            Parcel::Delivery(consumer, dealt) => {
                let channel = consumer.window.channel();
                self.write_deliveries(channel, consumer, &dealt).map_err(|refusal| (channel, refusal))?;
            }
            Parcel::Replies(channel, consumer_id, run) => self.write_replies(channel, consumer_id, &run),
            // The reply that waits may be the `delete-ok` for this very queue, which clients expect first.
            Parcel::Cancelled(consumer) if matches!(self.pause, Some(Pause::Sync(..))) => self.cancelled.push(consumer),
            Parcel::Cancelled(consumer) => self.report_cancelled(consumer),
            Parcel::Unreadable(consumer) => {
                return Err((consumer.window.channel(), refuse::unreadable(consumer.queue())));
            }
            Parcel::WindowOpened(channel) => self.share_out_window(channel),
        }
        Ok(())
    }

    #[inline(never)]
    fn write_deliveries(&mut self, id: ChannelId, consumer: Arc<Consumer>, dealt: &Dealt) -> Result<(), Refusal> {
        let (last_tag, frame_max) = (&mut self.channels.get(id)?.last_tag, self.capabilities.frame_max);
        let (first_tag, consumer_tag, redelivered) = (*last_tag + 1, Arc::clone(&consumer.tag), dealt.is_redelivered());
        *last_tag += u64::from(dealt.run().count());
        let to = Recipient { channel: id, frame_max, consumer_tag: consumer_tag.as_bytes(), redelivered };
        let out = &mut self.out.borrowing_from(dealt.run());
        let mut deliveries = Deliveries::new(out, to, first_tag);
        let handed_out = self.client.hand_out(consumer, dealt, |content| deliveries.write(content));
        self.out.stream(handed_out.body.as_ref(), id, frame_max);
        self.await_ack(id, first_tag, handed_out)
    }

    fn write_replies(&mut self, id: ChannelId, address: u64, run: &Run) {
        let Some(Channel { reply_consumer: Some(consumer), last_tag, .. }) = self.channels.open.get_mut(&id) else {
            return;
        };
        if consumer.address.id() == address {
            let (frame_max, consumer_tag) = (self.capabilities.frame_max, consumer.tag.as_bytes());
            let to = Recipient { channel: id, frame_max, consumer_tag, redelivered: false };
            let mut deliveries = Deliveries::new(self.out.bytes(), to, *last_tag + 1);
            self.client.hand_out_replies(run, |content| {
                *last_tag += 1;
                deliveries.write(content);
            });
            self.client.count(Event::DeliveredAutoAck, run.count().into());
            self.out.stream(run.body(), id, frame_max);
        }
    }

    pub(super) fn report_cancelled(&mut self, consumer: Arc<Consumer>) {
        let channel = self.channels.open.get_mut(&consumer.window.channel());
        if channel.and_then(|channel| channel.consumers.remove(&consumer.tag)).is_none() {
            return;
        }
        if self.capabilities.cancel_notify {
            let cancel = basic::Cancel { consumer_tag: short(&consumer.tag), nowait: true };
            self.send(consumer.window.channel(), AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)));
        }
        self.cancel_consumer(consumer);
    }
}
