//! Looking at the messages that wait in a queue. Nothing is taken, counted or kept from a consumer.

use std::fmt;
use std::str::FromStr;

use wardmq_access::{Permit, op};
use wardmq_message_store::{Log, Taken};
use wardmq_protocol::{Properties, Refusal, Value};

use super::consuming::DELIVERY_COUNT;
use super::fetching::{MAX_FETCHED_BYTES, Message, READ_AT_ONCE};
use super::{Client, QueueRef};
use crate::message::Envelope;
use crate::queue::{Letter, Queue, StreamOffset, seqs_of};
use crate::refuse::{self, describe};

/// Where a message lies in its queue, for as long as the broker runs. In a stream it is `0.OFFSET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    level: u8,
    seq: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.level, self.seq)
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('.').and_then(|(level, seq)| level.parse().ok().zip(seq.parse().ok()));
        parts.map(|(level, seq)| Self { level, seq }).ok_or("it must be a `position` or `next` of an earlier answer")
    }
}

/// Where to begin.
#[derive(Clone, Copy, Debug)]
pub enum BrowseFrom {
    /// With the message that would be delivered next.
    Front,
    /// With this message, or the one after it if it has gone.
    Position(Position),
    /// In a stream.
    Offset(StreamOffset),
}

/// Some messages of a queue, in the order of their delivery.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Browsed {
    /// Each with its position.
    pub messages: Vec<(Position, Message)>,
    /// Where the following ones begin, if there are any.
    pub next: Option<Position>,
    /// How many there are in all.
    pub total: u64,
    /// Whether they are a stream's.
    pub is_stream: bool,
}

impl Client {
    /// The first `count` messages of a queue or a stream, as a consumer would get them, with their reply rights.
    pub fn peek(&self, permit: &Permit<op::Consume, QueueRef>, count: usize) -> Result<Vec<Message>, Refusal> {
        if self.redeem(permit)?.declared.is_stream() {
            return self.read_stream(permit, StreamOffset::First, count);
        }
        let page =
            self.read_page(permit, (BrowseFrom::Front, count), false, |message| self.accept_invitation(message))?;
        Ok(page.messages.into_iter().map(|(_, message)| message).collect())
    }

    /// Reads up to `count` ready messages, or dead letters that wait, and no more once they pass 64 MiB.
    pub fn browse(
        &self,
        permit: &Permit<op::Consume, QueueRef>,
        wanted: (BrowseFrom, usize),
        dead_letters: bool,
    ) -> Result<Browsed, Refusal> {
        self.read_page(permit, wanted, dead_letters, |_| {})
    }

    fn read_page(
        &self,
        permit: &Permit<op::Consume, QueueRef>,
        (from, count): (BrowseFrom, usize),
        dead_letters: bool,
        receive: impl Fn(&Envelope),
    ) -> Result<Browsed, Refusal> {
        let queue = self.redeem(permit)?;
        let (is_stream, unreadable) = (queue.declared.is_stream(), |error| queue.unreadable(&error));
        // This also clears the front of what has expired.
        let end = self.with_queue(queue, |locked| if is_stream { locked.move_end() } else { u64::MAX });
        let logs: Vec<(u8, Log)> = match dead_letters {
            true => queue.parked().map(|log| (0, log)).into_iter().collect(),
            false => queue.lanes.levels().map(|(level, log)| (level, log.clone())).collect(),
        };
        let start = match from {
            BrowseFrom::Front => Position { level: u8::MAX, seq: 0 },
            BrowseFrom::Position(position) => position,
            BrowseFrom::Offset(offset) if is_stream => {
                let found = self.with_queue(queue, |_| offset.find(queue.lane(0), self.services.clock.read()));
                Position { level: 0, seq: found.map_err(unreadable)? }
            }
            BrowseFrom::Offset(_) => {
                return Err(refuse::precondition(format_args!("{} is no stream, and has no offsets", describe(queue))));
            }
        };
        let mut page =
            Browsed { total: logs.iter().map(|(_, log)| log.ready()).sum(), is_stream, ..Browsed::default() };
        let mut bytes = 0;
        for (level, log) in logs.into_iter().filter(|(level, _)| *level <= start.level) {
            let mut seq = if level == start.level { start.seq } else { 0 };
            loop {
                let room = if bytes < MAX_FETCHED_BYTES { count - page.messages.len() } else { 0 };
                let wanted = u32::try_from(room).unwrap_or(u32::MAX);
                let read = self.with_queue(queue, |_| match is_stream {
                    true => log.browse(seq..end, wanted, READ_AT_ONCE),
                    false => log.peek_from(seq, wanted, READ_AT_ONCE),
                });
                let Some(read) = read.map_err(unreadable)? else { break };
                self.redeem(permit)?;
                if room == 0 {
                    return Ok(Browsed { next: Some(Position { level, seq: read.first }), ..page });
                }
                for (seq, record) in seqs_of(&read).zip(read.run.records()) {
                    let record =
                        if dead_letters { Letter::unpark(record, None).map(|it| it.record) } else { Some(record) };
                    let behind = page.total.saturating_sub(page.messages.len() as u64 + 1);
                    let message = record.and_then(Envelope::decode).inspect(&receive);
                    let message = message.and_then(|message| copy_of(queue, &read, &message, behind, &mut bytes));
                    page.messages.push((Position { level, seq }, message.ok_or_else(refuse::garbled_message)?));
                }
                if let Some((body, (_, message))) = read.run.body().zip(page.messages.last_mut()) {
                    message.body = body.to_vec().map_err(unreadable)?;
                }
                seq = seqs_of(&read).end;
            }
        }
        Ok(page)
    }
}

/// As a consumer would get it.
fn copy_of(queue: &Queue, read: &Taken, envelope: &Envelope, behind: u64, bytes: &mut usize) -> Option<Message> {
    let mut message = Message::of(&envelope.content(&read.run), read.redelivered, behind, bytes);
    if read.returns > 0 && queue.config.load().counts_deliveries() {
        message.properties.clear();
        let returns = Value::I64(read.returns.into());
        Properties::parse(envelope.properties).ok()?.encode_with_header(
            DELIVERY_COUNT,
            returns,
            &mut message.properties,
        );
    }
    Some(message)
}
