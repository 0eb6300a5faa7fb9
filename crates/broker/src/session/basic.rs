//! The methods of class `basic` that are not on the hot path: consuming, getting, prefetch and recovery.

use std::sync::Arc;

use wardmq_access::op;
use wardmq_protocol::methods::AMQPClass;
use wardmq_protocol::methods::basic::{self, AMQPMethod};
use wardmq_protocol::write::{self, Content};
use wardmq_protocol::{ChannelId, Refusal, Table, short};

use super::Session;
use super::channel::ReplyConsumer;
use super::declare::count;
use super::deliver::Handover;
use super::input::Reply;
use super::settle::Settlement;
use super::unacked::Via;
use crate::arguments::Arguments;
use crate::core::random_name;
use crate::queue::{Consumer, Got, Outcome};
use crate::refuse;
use crate::reply::{self, Recipient};

fn reply(method: AMQPMethod) -> Reply {
    Reply::with(AMQPClass::Basic(method))
}

impl Session {
    pub(super) fn call_basic(&mut self, id: ChannelId, method: AMQPMethod) -> Result<Reply, Refusal> {
        match method {
            AMQPMethod::Qos(basic::Qos { prefetch_count, global }) => {
                let channel = self.channels.get_mut(&id).ok_or_else(super::channel::not_open)?;
                if global {
                    channel.window.set_prefetch(prefetch_count, &self.mailbox);
                } else {
                    channel.prefetch = prefetch_count;
                    if self.wishes.live_prefetch {
                        for consumer in channel.consumers.values().filter(|consumer| !consumer.no_ack) {
                            consumer.set_prefetch(prefetch_count, &self.core, self.now, &mut self.followup);
                        }
                    }
                }
                Ok(reply(AMQPMethod::QosOk(basic::QosOk {})))
            }
            AMQPMethod::Consume(consume) => {
                let tag = self.new_consumer_tag(id, consume.consumer_tag.as_str())?;
                match consume.queue.as_str() {
                    reply::DIRECT => self.consume_replies(id, &consume, &tag)?,
                    _ => self.consume(id, &consume, &tag)?,
                }
                Ok(reply(AMQPMethod::ConsumeOk(basic::ConsumeOk { consumer_tag: short(&tag) })).unless(consume.nowait))
            }
            AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait }) => {
                self.cancel(id, consumer_tag.as_str())?;
                Ok(reply(AMQPMethod::CancelOk(basic::CancelOk { consumer_tag })).unless(nowait))
            }
            // Some clients answer the broker's own basic.cancel.
            AMQPMethod::CancelOk(_) => Ok(Reply::default()),
            AMQPMethod::Get(get) => {
                let (name, frame_max) = (self.queue_name(id, get.queue.as_str())?, self.wishes.frame_max);
                let limit = self.core.settings.max_unacked;
                if !get.no_ack && self.channel(id)?.held_count() >= limit.into() {
                    return Err(refuse::precondition(format_args!(
                        "this channel holds {limit} unacknowledged messages, which is the limit"
                    )));
                }
                let found = self.get(id, &name, get.no_ack, |out, tag, redelivered, remaining, content| {
                    write::get_ok(out, id, frame_max, tag, redelivered, count(remaining), content);
                })?;
                Ok(reply(AMQPMethod::GetEmpty(basic::GetEmpty {})).unless(found))
            }
            AMQPMethod::Recover(recover) => {
                self.recover(id, recover.requeue)?;
                Ok(reply(AMQPMethod::RecoverOk(basic::RecoverOk {})))
            }
            AMQPMethod::RecoverAsync(recover) => self.recover(id, recover.requeue).map(|()| Reply::default()),
            _ => Err(refuse::unexpected_method()),
        }
    }

    fn new_consumer_tag(&mut self, id: ChannelId, asked: &str) -> Result<Arc<str>, Refusal> {
        let limit = self.core.settings.max_consumers;
        if self.consumer_count >= limit {
            return Err(refuse::not_allowed(format_args!("consumer limit ({limit}) of this connection is reached")));
        }
        if asked.is_empty() {
            return random_name("amq.ctag-").map(Arc::from);
        }
        let channel = self.channel(id)?;
        if channel.consumers.contains_key(asked)
            || channel.reply_consumer.as_ref().is_some_and(|other| *other.tag == *asked)
        {
            return Err(refuse::not_allowed(format_args!("attempt to reuse consumer tag '{asked}'")));
        }
        Ok(asked.into())
    }

    fn consume(&mut self, id: ChannelId, consume: &basic::Consume, tag: &Arc<str>) -> Result<(), Refusal> {
        let name = self.queue_name(id, consume.queue.as_str())?;
        let permit = self.queue_permit::<op::Consume>(&self.namespace.read(), &name)?;
        let arguments = Arguments { table: &Table::from_fields(&consume.arguments), of: permit.target() };
        let priority = arguments.integer("x-priority", i64::MIN..=i64::MAX)?.unwrap_or(0);
        let channel = self.channels.get_mut(&id).ok_or_else(super::channel::not_open)?;
        let consumer = Arc::new(Consumer {
            id: self.core.next_id(),
            tag: Arc::clone(tag),
            connection: self.id,
            channel: id,
            permit,
            no_ack: consume.no_ack,
            exclusive: consume.exclusive,
            priority,
            prefetch: channel.prefetch.into(),
            window: Arc::clone(&channel.window),
            mailbox: Arc::clone(&self.mailbox),
        });
        let mut locked = consumer.queue().lock(&self.core, self.now);
        locked.add_consumer(&consumer)?;
        channel.consumers.insert(Arc::clone(tag), Arc::clone(&consumer));
        self.consumer_count += 1;
        locked.advance(&mut self.followup);
        Ok(())
    }

    fn consume_replies(&mut self, id: ChannelId, consume: &basic::Consume, tag: &Arc<str>) -> Result<(), Refusal> {
        if self.channel(id)?.reply_consumer.is_some() {
            return Err(refuse::precondition("reply consumer already set"));
        }
        if !consume.no_ack {
            return Err(refuse::precondition("reply consumer cannot acknowledge"));
        }
        let consumer = ReplyConsumer {
            id: self.core.next_id(),
            tag: Arc::clone(tag),
            address: random_name(reply::DIRECT_PREFIX)?,
        };
        let recipient = Recipient { id: consumer.id, channel: id, mailbox: Arc::clone(&self.mailbox) };
        self.namespace.reply_addresses.insert(&consumer.address, recipient);
        self.channel(id)?.reply_consumer = Some(Box::new(consumer));
        Ok(())
    }

    fn cancel(&mut self, id: ChannelId, tag: &str) -> Result<(), Refusal> {
        let channel = self.channel(id)?;
        if let Some(consumer) = channel.reply_consumer.take_if(|consumer| *consumer.tag == *tag) {
            self.namespace.reply_addresses.remove(&consumer.address);
        } else if let Some(consumer) = channel.consumers.remove(tag) {
            self.cancel_consumer(consumer);
        }
        Ok(())
    }

    /// Returns whether there was a message. `write` is given its tag, whether it is redelivered, and how many remain.
    pub(super) fn get(
        &mut self,
        id: ChannelId,
        name: &str,
        no_ack: bool,
        mut write: impl FnMut(&mut Vec<u8>, u64, bool, u64, &Content),
    ) -> Result<bool, Refusal> {
        let permit = self.queue_permit::<op::Consume>(&self.namespace.read(), name)?;
        let Some(got) = Got::from_queue(&self.core, &permit, self.now, &mut self.followup)? else { return Ok(false) };
        let queue = permit.into_target();
        // The message may have arrived after a revocation that came between the permit and the queue's lock.
        if self.namespace.revision() != self.revision
            && let Err(refusal) = self.check_standing().and_then(|_| self.permit::<op::Consume, _>(&queue))
        {
            got.put_back(&mut queue.lock(&self.core, self.now), &mut self.followup);
            return Err(refusal);
        }
        let Got { priority, taken, remaining } = got;
        let handover = Handover { channel: id, via: Via::Get(queue), no_ack, priority, taken: &taken };
        self.hand_over(handover, |out, tag, content| write(out.bytes(), tag, taken.redelivered, remaining, content))?;
        Ok(true)
    }

    fn recover(&mut self, id: ChannelId, requeue: bool) -> Result<(), Refusal> {
        if !requeue {
            return Err(refuse::not_implemented("requeue=false"));
        }
        let spans = self.channel(id)?.unacked.take_all();
        self.settlements.extend(spans.map(|span| Settlement { span, outcome: Outcome::Requeued, is_stored: false }));
        self.apply_settlements();
        Ok(())
    }
}
