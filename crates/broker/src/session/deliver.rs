//! From the mailbox to the socket's buffer.

use std::ops::Range;
use std::sync::Arc;

use wardmq_message_store::{Run, Taken};
use wardmq_protocol::methods::{AMQPClass, basic};
use wardmq_protocol::write::{self, Content};
use wardmq_protocol::{ChannelId, Connection as Wire, MethodId, Properties, Refusal, Value, short};

use super::unacked::{Span, Via};
use super::{Outgoing, Phase, Room, Session};
use crate::inspect::Step;
use crate::mailbox::{Delivery, Parcel};
use crate::message::{Envelope, headers_except, with_headers};
use crate::queue::{Consumer, seqs_of};
use crate::{refuse, reply};

const DELIVERY_COUNT: &str = "x-delivery-count";

/// Messages that leave a queue together.
pub(super) struct Handover<'a> {
    pub(super) channel: ChannelId,
    pub(super) via: Via,
    pub(super) no_ack: bool,
    pub(super) priority: u8,
    pub(super) taken: &'a Taken,
}

impl Session {
    pub(super) fn deliver(&mut self, wire: &mut Wire) {
        while self.phase == Phase::Open && self.out.room() == Room::Plenty {
            while let Some(consumer) = self.mailbox.next_starved() {
                consumer.wake(&self.core, self.now, &mut self.followup);
            }
            self.followup.run(&self.core, self.now);
            self.mailbox.collect(&mut self.parcels, || self.namespace.revision() == self.revision);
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
        self.followup.run(&self.core, self.now);
    }

    fn unpack(&mut self, parcel: Parcel) -> Result<(), (ChannelId, Refusal)> {
        match parcel {
            Parcel::Delivery(Delivery { consumer, priority, taken }) => {
                let (channel, frame_max, tag) = (consumer.channel, self.wishes.frame_max, consumer.tag.as_bytes());
                let via = Via::Consumer(Arc::clone(&consumer));
                let handover = Handover { channel, via, no_ack: consumer.no_ack, priority, taken: &taken };
                let write = |out: &mut Outgoing, delivery_tag, content: &Content| {
                    let out = &mut out.borrowing_from(&taken.run);
                    write::deliver(out, channel, frame_max, tag, delivery_tag, taken.redelivered, content);
                };
                self.hand_over(handover, write).map_err(|refusal| (channel, refusal))?;
            }
            Parcel::Replies(channel, consumer_id, run) => self.write_replies(channel, consumer_id, &run),
            Parcel::Cancelled(consumer) => self.report_cancelled(consumer),
            Parcel::Unreadable(consumer) => return Err((consumer.channel, refuse::unreadable(consumer.queue()))),
            Parcel::WindowOpened(channel) => self.share_out_window(channel),
        }
        Ok(())
    }

    /// Numbers and writes the messages, and either settles them or awaits their acks.
    #[inline]
    pub(super) fn hand_over(
        &mut self,
        Handover { channel, via, no_ack, priority, taken }: Handover,
        mut write: impl FnMut(&mut Outgoing, u64, &Content),
    ) -> Result<(), Refusal> {
        let count = u64::from(taken.run.count());
        let tags = self.next_tags(channel, count)?;
        let queue = via.queue();
        let returns = Some(taken.returns).filter(|&returns| returns > 0 && queue.config.load().counts_deliveries());
        queue.count(if matches!(via, Via::Get(_)) { Step::Fetched } else { Step::Delivered }, count, self.now);
        if taken.redelivered {
            queue.count(Step::Redelivered, count, self.now);
        }
        let written = taken.run.records().zip(tags.clone()).try_for_each(|(record, tag)| {
            let message = Envelope::decode(record)?;
            if !message.reply_owner.is_empty() {
                reply::entitle(&self.core, &self.namespace, &message, &self.actor);
            }
            match returns {
                None => write(&mut self.out, tag, &message.content()),
                Some(returns) => {
                    write(
                        &mut self.out,
                        tag,
                        &Content { properties: &counted(&message, returns)?, ..message.content() },
                    );
                }
            }
            Some(())
        });
        let seqs = seqs_of(taken);
        if no_ack && written.is_some() {
            let mut txn = self.core.store.begin();
            txn.settle(queue.lane(priority), seqs);
            txn.commit();
        } else {
            self.await_ack(channel, Span { first_tag: tags.start, seqs, priority, via, times_out_at: None });
        }
        written.ok_or_else(refuse::garbled_message)
    }

    fn next_tags(&mut self, channel: ChannelId, count: u64) -> Result<Range<u64>, Refusal> {
        let last_tag = &mut self.channel(channel)?.last_tag;
        *last_tag += count;
        Ok(*last_tag + 1 - count..*last_tag + 1)
    }

    fn write_replies(&mut self, id: ChannelId, consumer_id: u64, run: &Run) {
        let Some(channel) = self.channels.get_mut(&id) else { return };
        let Some(consumer) = channel.reply_consumer.as_ref().filter(|consumer| consumer.id == consumer_id) else {
            return;
        };
        for message in run.records().filter_map(Envelope::decode) {
            if !message.reply_owner.is_empty() {
                reply::entitle(&self.core, &self.namespace, &message, &self.actor);
            }
            channel.last_tag += 1;
            let (out, tag) = (self.out.bytes(), consumer.tag.as_bytes());
            write::deliver(out, id, self.wishes.frame_max, tag, channel.last_tag, false, &message.content());
        }
    }

    fn report_cancelled(&mut self, consumer: Arc<Consumer>) {
        if self
            .channels
            .get_mut(&consumer.channel)
            .and_then(|channel| channel.consumers.remove(&consumer.tag))
            .is_none()
        {
            return;
        }
        if self.wishes.cancel_notify {
            let cancel = basic::Cancel { consumer_tag: short(&consumer.tag), nowait: true };
            self.send(consumer.channel, AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)));
        }
        self.cancel_consumer(consumer);
    }
}

/// The message's properties, with how often it came back.
fn counted(message: &Envelope, returns: u32) -> Option<Vec<u8>> {
    let properties = Properties::parse(message.properties).ok()?;
    let mut headers = headers_except(&properties, |name| name == DELIVERY_COUNT.as_bytes());
    headers.push(DELIVERY_COUNT, Value::I64(returns.into()));
    let mut encoded = Vec::new();
    with_headers(&properties, &headers).encode(&mut encoded);
    Some(encoded)
}
