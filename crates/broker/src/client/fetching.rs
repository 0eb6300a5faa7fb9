//! Taking messages from a queue without a consumer.

use std::sync::Arc;
use std::task::Poll;

use wardmq_access::{Permit, op};
use wardmq_protocol::Refusal;
use wardmq_protocol::write::Content;

use super::consuming::HandedOut;
use super::settling::{Settlement, Via};
use super::{Client, QueueRef};
use crate::queue::{Followup, Outcome, StreamOffset};
use crate::refuse::{self, describe};

pub(super) const MAX_FETCHED_BYTES: usize = 64 << 20;
pub(super) const READ_AT_ONCE: usize = 256 << 10;

/// A message from [`Client::fetch`].
#[derive(Clone, derive_more::Debug)]
#[debug("Message({} bytes)", body.len())]
#[non_exhaustive]
pub struct Message {
    /// Where it was published.
    pub exchange: Vec<u8>,
    /// Its routing key.
    pub routing_key: Vec<u8>,
    /// As on the wire.
    pub properties: Vec<u8>,
    /// Its body.
    pub body: Vec<u8>,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// How many were ready behind it.
    pub remaining: u64,
}

impl Message {
    /// Adds the memory that it takes to `bytes`. A large body has yet to be read.
    pub(super) fn of(content: &Content, redelivered: bool, remaining: u64, bytes: &mut usize) -> Self {
        let Content { exchange, routing_key, properties, body, more } = *content;
        *bytes += size_of::<Self>() + properties.len() + body.len() + more as usize;
        let [exchange, routing_key, properties, body] = [exchange, routing_key, properties, body].map(<[u8]>::to_vec);
        Self { exchange, routing_key, properties, body, redelivered, remaining }
    }
}

impl Client {
    /// Reads up to `count` messages of a stream, and no more once they pass 64 MiB. No reader's place moves.
    pub fn read_stream(
        &self,
        permit: &Permit<op::Consume, QueueRef>,
        from: StreamOffset,
        count: usize,
    ) -> Result<Vec<Message>, Refusal> {
        let queue = self.redeem(permit)?;
        if !queue.declared.is_stream() {
            return Err(refuse::precondition(format_args!("{} is no stream, and has no offsets", describe(queue))));
        }
        let (log, unreadable) = (queue.lane(0), |error| queue.unreadable(&error));
        let (end, start) =
            self.with_queue(queue, |locked| (locked.move_end(), from.find(log, self.services.clock.read())));
        let (mut next, mut messages, mut bytes) = (start.map_err(unreadable)?, Vec::new(), 0);
        while messages.len() < count && bytes < MAX_FETCHED_BYTES {
            let wanted = u32::try_from(count - messages.len()).unwrap_or(u32::MAX);
            let Some(read) =
                self.with_queue(queue, |_| log.browse(next..end, wanted, READ_AT_ONCE)).map_err(unreadable)?
            else {
                break;
            };
            self.redeem(permit)?;
            next = read.first;
            let keep = |content: &Content| {
                next += 1;
                messages.push(Message::of(content, false, end - next, &mut bytes));
            };
            self.show(queue, &read, keep).ok_or_else(refuse::garbled_message)?;
            if let Some((body, message)) = read.run.body().zip(messages.last_mut()) {
                message.body = body.to_vec().map_err(unreadable)?;
            }
        }
        Ok(messages)
    }

    /// Takes the next message, if there is one. `write` is also told whether it is redelivered, and how many remain.
    pub fn get(
        &self,
        permit: &Permit<op::Consume, QueueRef>,
        no_ack: bool,
        mut write: impl FnMut(&Content, bool, u64),
    ) -> Result<Option<HandedOut>, Refusal> {
        let queue = self.redeem(permit)?;
        let mut followup = Followup::default();
        let next = loop {
            let next = queue.lock(&self.services.store, self.services.clock.now()).get(no_ack, &mut followup);
            match next {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(next)) => break Ok(next),
                Err(refusal) => break Err(refusal),
            }
        };
        let remaining = queue.ready();
        self.follow_up(followup);
        let Some(dealt) = next? else { return Ok(None) };
        // The message may have arrived after a revocation that came between the permit and the queue's lock.
        self.redeem(permit).inspect_err(|_| self.with_queue(queue, |locked| locked.take_back(None, &dealt)))?;
        let write = |content: &Content| write(content, dealt.is_redelivered(), remaining);
        Ok(Some(self.hand_out_from(Via::Get(Arc::clone(queue)), &dealt, no_ack, write)))
    }

    /// Takes up to `count` messages, and no more once they pass 64 MiB, and settles them.
    pub fn fetch(
        &mut self,
        permit: &Permit<op::Consume, QueueRef>,
        count: usize,
        outcome: Outcome,
    ) -> Result<Vec<Message>, Refusal> {
        if outcome == Outcome::Peeked && self.redeem(permit)?.declared.is_stream() {
            return self.read_stream(permit, StreamOffset::First, count);
        }
        let (mut messages, mut settlements, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut take_all = || {
            while messages.len() < count && bytes < MAX_FETCHED_BYTES {
                let keep = |content: &Content, redelivered, remaining| {
                    messages.push(Message::of(content, redelivered, remaining, &mut bytes));
                };
                let Some(HandedOut { held, body, written }) = self.get(permit, false, keep)? else { break };
                settlements.extend(held.map(|held| Settlement { held, outcome }));
                written?;
                if let Some((body, message)) = body.zip(messages.last_mut()) {
                    let queue = self.redeem(permit)?;
                    message.body = body.to_vec().map_err(|error| queue.unreadable(&error))?;
                }
            }
            Ok(())
        };
        // After a refusal the caller sees none of them, so none may be lost.
        let taken = take_all().inspect_err(|_| settlements.iter_mut().for_each(|each| each.outcome = Outcome::Peeked));
        self.settle(&mut settlements);
        let latest = self.services.store.latest();
        taken.map(|()| self.wait_for((messages, latest)))
    }
}
