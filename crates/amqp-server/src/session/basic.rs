//! The methods of class `basic` that are not on the hot path: consuming, getting, prefetch and recovery.

use std::sync::Arc;

use wardmq_broker::{
    DIRECT_REPLY_TO, Event, Outcome, Settlement, Subscription, consumer_priority, random_name, refuse,
};
use wardmq_protocol::methods::AMQPClass;
use wardmq_protocol::methods::basic::{self, AMQPMethod};
use wardmq_protocol::write::{self, Content};
use wardmq_protocol::{ChannelId, Refusal, Table, short};

use super::channel::ReplyConsumer;
use super::declare::count;
use super::{Session, unexpected_method};

fn reply(method: AMQPMethod) -> Option<AMQPClass> {
    Some(AMQPClass::Basic(method))
}

impl Session {
    pub(super) fn call_basic(&mut self, id: ChannelId, method: AMQPMethod) -> Result<Option<AMQPClass>, Refusal> {
        match method {
            AMQPMethod::Qos(basic::Qos { prefetch_count, global }) => {
                let channel = self.channels.get(id)?;
                if global {
                    channel.window.set_prefetch(prefetch_count, self.client.mailbox());
                } else {
                    channel.prefetch = prefetch_count;
                    if self.capabilities.live_prefetch {
                        for consumer in channel.consumers.values().filter(|consumer| !consumer.no_ack) {
                            self.client.set_prefetch(consumer, prefetch_count);
                        }
                    }
                }
                Ok(reply(AMQPMethod::QosOk(basic::QosOk {})))
            }
            AMQPMethod::Consume(consume) => {
                let tag = self.new_consumer_tag(id, consume.consumer_tag.as_str())?;
                match consume.queue.as_str() {
                    DIRECT_REPLY_TO => self.consume_replies(id, &consume, &tag)?,
                    _ => self.consume(id, &consume, &tag)?,
                }
                Ok(reply(AMQPMethod::ConsumeOk(basic::ConsumeOk { consumer_tag: short(&tag) }))
                    .filter(|_| !consume.nowait))
            }
            AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait }) => {
                self.cancel(id, consumer_tag.as_str())?;
                Ok(reply(AMQPMethod::CancelOk(basic::CancelOk { consumer_tag })).filter(|_| !nowait))
            }
            // Some clients answer the broker's own basic.cancel.
            AMQPMethod::CancelOk(_) => Ok(None),
            AMQPMethod::Get(get) => {
                let found = self.get(id, &get)?;
                Ok(reply(AMQPMethod::GetEmpty(basic::GetEmpty {})).filter(|_| !found))
            }
            AMQPMethod::Recover(recover) => {
                self.recover(id, recover.requeue)?;
                Ok(reply(AMQPMethod::RecoverOk(basic::RecoverOk {})))
            }
            AMQPMethod::RecoverAsync(recover) => self.recover(id, recover.requeue).map(|()| None),
            _ => Err(unexpected_method()),
        }
    }

    fn new_consumer_tag(&mut self, id: ChannelId, asked: &str) -> Result<Arc<str>, Refusal> {
        let limit = self.shared.broker.settings().max_consumers;
        if self.channels.consumer_count >= limit {
            return Err(refuse::not_allowed(format_args!("consumer limit ({limit}) of this connection is reached")));
        }
        if asked.is_empty() {
            return random_name("amq.ctag-").map(Arc::from);
        }
        let channel = self.channels.get(id)?;
        if channel.consumers.contains_key(asked)
            || channel.reply_consumer.as_ref().is_some_and(|other| *other.tag == *asked)
        {
            return Err(refuse::not_allowed(format_args!("attempt to reuse consumer tag '{asked}'")));
        }
        Ok(asked.into())
    }

    fn consume(&mut self, id: ChannelId, consume: &basic::Consume, tag: &Arc<str>) -> Result<(), Refusal> {
        let name = self.queue_name(id, consume.queue.as_str())?;
        let permit = self.client.queue(&name)?;
        let arguments = Table::from_fields(&consume.arguments);
        let priority = consumer_priority(&arguments, permit.target())?;
        let channel = self.channels.get(id)?;
        let (window, no_ack, exclusive) = (Arc::clone(&channel.window), consume.no_ack, consume.exclusive);
        let subscription = Subscription { tag: Arc::clone(tag), window, no_ack, exclusive, priority };
        channel
            .consumers
            .insert(Arc::clone(tag), self.client.subscribe(&permit, subscription, channel.prefetch, &arguments)?);
        self.channels.consumer_count += 1;
        Ok(())
    }

    fn consume_replies(&mut self, id: ChannelId, consume: &basic::Consume, tag: &Arc<str>) -> Result<(), Refusal> {
        if self.channels.get(id)?.reply_consumer.is_some() {
            return Err(refuse::precondition("reply consumer already set"));
        }
        if !consume.no_ack {
            return Err(refuse::precondition("reply consumer cannot acknowledge"));
        }
        let consumer = ReplyConsumer { tag: Arc::clone(tag), address: self.client.open_reply_address(id)? };
        self.channels.get(id)?.reply_consumer = Some(Box::new(consumer));
        Ok(())
    }

    fn cancel(&mut self, id: ChannelId, tag: &str) -> Result<(), Refusal> {
        let channel = self.channels.get(id)?;
        channel.reply_consumer.take_if(|consumer| *consumer.tag == *tag);
        if let Some(consumer) = channel.consumers.remove(tag) {
            self.cancel_consumer(consumer);
        }
        Ok(())
    }

    /// Returns whether there was a message.
    fn get(&mut self, id: ChannelId, get: &basic::Get) -> Result<bool, Refusal> {
        let (name, frame_max) = (self.queue_name(id, get.queue.as_str())?, self.capabilities.frame_max);
        let (channel, limit) = (self.channels.get(id)?, self.shared.broker.settings().max_unacked);
        if !get.no_ack && channel.held_count() >= limit.into() {
            return Err(refuse::precondition(format_args!(
                "this channel holds {limit} unacknowledged messages, which is the limit"
            )));
        }
        let tag = channel.last_tag + 1;
        let write = |content: &Content, redelivered, remaining| {
            write::get_ok(self.out.bytes(), id, frame_max, tag, redelivered, count(remaining), content);
        };
        let Some(handed_out) = self.client.get(&self.client.queue(&name)?, get.no_ack, write)? else {
            self.client.count(Event::FetchedNothing, 1);
            return Ok(false);
        };
        channel.last_tag = tag;
        self.out.stream(handed_out.body.as_ref(), id, frame_max);
        self.await_ack(id, tag, handed_out).map(|()| true)
    }

    fn recover(&mut self, id: ChannelId, requeue: bool) -> Result<(), Refusal> {
        if !requeue {
            return Err(refuse::not_implemented("requeue=false"));
        }
        let spans = self.channels.get(id)?.unacked.take_all();
        self.channels.settlements.extend(spans.map(|span| Settlement { held: span.held, outcome: Outcome::Requeued }));
        self.apply_settlements();
        Ok(())
    }
}
