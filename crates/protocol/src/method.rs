//! Decoding the payloads of method and content header frames.

use crate::limits::{MAX_ARGUMENT_BYTES, MAX_ARGUMENT_VALUES};
use crate::methods::{AMQPClass, parse_class};
use crate::reader::Reader;
use crate::{ChannelId, Event, Properties, Publish, Refusal, ReplyCode, table};

pub(crate) const CONNECTION_CLASS: u16 = 10;
pub(crate) const BASIC_CLASS: u16 = 60;

/// Names a method, such as the one that a close blames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{class}.{method}")]
pub struct MethodId {
    /// The class id.
    pub class: u16,
    /// The method id within the class.
    pub method: u16,
}

#[expect(missing_docs, reason = "the names are those of the specification")]
impl MethodId {
    /// No method is to blame.
    pub const NONE: Self = Self::new(0, 0);
    pub const START: Self = Self::new(10, 10);
    pub const START_OK: Self = Self::new(10, 11);
    pub const SECURE: Self = Self::new(10, 20);
    pub const SECURE_OK: Self = Self::new(10, 21);
    pub const TUNE: Self = Self::new(10, 30);
    pub const TUNE_OK: Self = Self::new(10, 31);
    pub const CONNECTION_OPEN: Self = Self::new(10, 40);
    pub const CLOSE: Self = Self::new(10, 50);
    pub const CLOSE_OK: Self = Self::new(10, 51);
    pub const BLOCKED: Self = Self::new(10, 60);
    pub const UNBLOCKED: Self = Self::new(10, 61);
    pub const UPDATE_SECRET: Self = Self::new(10, 70);
    pub const UPDATE_SECRET_OK: Self = Self::new(10, 71);
    pub const CHANNEL_OPEN: Self = Self::new(20, 10);
    pub const CHANNEL_OPEN_OK: Self = Self::new(20, 11);
    pub const CHANNEL_CLOSE: Self = Self::new(20, 40);
    pub const CHANNEL_CLOSE_OK: Self = Self::new(20, 41);
    pub const ACCESS_REQUEST: Self = Self::new(30, 10);
    pub const ACCESS_REQUEST_OK: Self = Self::new(30, 11);
    pub const EXCHANGE_DECLARE: Self = Self::new(40, 10);
    pub const EXCHANGE_BIND: Self = Self::new(40, 30);
    pub const EXCHANGE_UNBIND: Self = Self::new(40, 40);
    pub const QUEUE_DECLARE: Self = Self::new(50, 10);
    pub const QUEUE_BIND: Self = Self::new(50, 20);
    pub const QUEUE_UNBIND: Self = Self::new(50, 50);
    pub const EXCHANGE_DELETE: Self = Self::new(40, 20);
    pub const QUEUE_DECLARE_OK: Self = Self::new(50, 11);
    pub const QUEUE_DELETE: Self = Self::new(50, 40);
    pub const CANCEL: Self = Self::new(60, 30);
    pub const SELECT_CONFIRMS: Self = Self::new(85, 10);
    pub const QOS: Self = Self::new(60, 10);
    pub const CONSUME: Self = Self::new(60, 20);
    pub const PUBLISH: Self = Self::new(60, 40);
    pub const RETURN: Self = Self::new(60, 50);
    pub const DELIVER: Self = Self::new(60, 60);
    pub const GET_OK: Self = Self::new(60, 71);
    pub const ACK: Self = Self::new(60, 80);
    pub const REJECT: Self = Self::new(60, 90);
    pub const NACK: Self = Self::new(60, 120);

    const fn new(class: u16, method: u16) -> Self {
        Self { class, method }
    }

    /// The id of a decoded method.
    pub fn of(method: &AMQPClass) -> Self {
        Self::new(method.get_amqp_class_id(), method.get_amqp_method_id())
    }

    /// Splits the payload of a method frame into the id and the arguments.
    #[inline(always)]
    pub(crate) fn split(payload: &[u8]) -> Option<(Self, Reader<'_>)> {
        let mut reader = Reader(payload);
        Some((Self::new(reader.u16()?, reader.u16()?), reader))
    }

    /// As it is on the wire.
    #[inline(always)]
    pub fn to_bytes(self) -> [u8; 4] {
        (u32::from(self.class) << 16 | u32::from(self.method)).to_be_bytes()
    }

    #[cold]
    pub(crate) fn malformed(self) -> Refusal {
        Refusal::new(ReplyCode::SyntaxError, format_args!("method {self} is unknown or its arguments are malformed"))
    }
}

/// The arguments of `basic.publish`, as a message with no content yet.
#[inline(always)]
pub(crate) fn publish(mut arguments: Reader<'_>) -> Option<Publish<'_>> {
    let _ticket = arguments.u16()?;
    let (exchange, routing_key, bits) = (arguments.short()?, arguments.short()?, arguments.u8()?);
    arguments.finish(Publish {
        exchange,
        routing_key,
        mandatory: bits & 1 != 0,
        immediate: bits & 2 != 0,
        properties: Properties::default(),
        body: &[],
    })
}

/// The body size and the unchecked properties in a content header.
#[inline(always)]
pub(crate) fn content_header(payload: &[u8]) -> Option<(u64, &[u8])> {
    let mut reader = Reader(payload);
    let (class, _weight, size) = (reader.u16()?, reader.u16()?, reader.u64()?);
    (class == BASIC_CLASS).then_some((size, reader.0))
}

/// `basic.ack`, `basic.reject` or `basic.nack`.
#[inline(always)]
pub(crate) fn settlement(channel: ChannelId, id: MethodId, mut arguments: Reader<'_>) -> Option<Event<'static>> {
    let (tag, bits) = (arguments.u64()?, arguments.u8()?);
    let (first, second) = (bits & 1 != 0, bits & 2 != 0);
    arguments.finish(())?;
    match id {
        MethodId::ACK => Some(Event::Ack { channel, tag, multiple: first }),
        MethodId::REJECT => Some(Event::Nack { channel, tag, multiple: false, requeue: first, cause: id }),
        MethodId::NACK => Some(Event::Nack { channel, tag, multiple: first, requeue: second, cause: id }),
        _ => None,
    }
}

/// Any other method of a channel. Never one of the connection class, whose tables are not checked here.
pub(crate) fn decode(id: MethodId, arguments: Reader<'_>, payload: &[u8]) -> Result<Box<AMQPClass>, Refusal> {
    check_table(id, arguments)?;
    // amq-protocol drops this field, and ignoring it would flood a client that relies on it.
    if id == MethodId::QOS
        && let Some(size @ 1..) = { arguments }.u32()
    {
        return Err(Refusal::new(ReplyCode::NotImplemented, format_args!("prefetch_size!=0 ({size})")));
    }
    match parse_class(payload) {
        Ok(([], method)) if method.can_be_sent_by_client() => Ok(Box::new(method)),
        Ok(([], _)) => Err(Refusal::new(ReplyCode::CommandInvalid, format_args!("only a server sends method {id}"))),
        _ => Err(id.malformed()),
    }
}

/// Holds the table that ends a method to our limits, before anything is allocated for it.
fn check_table(id: MethodId, mut arguments: Reader<'_>) -> Result<(), Refusal> {
    let (names, flag_octets) = match id {
        MethodId::QUEUE_DECLARE => (1, 1),
        MethodId::EXCHANGE_DECLARE | MethodId::CONSUME => (2, 1),
        MethodId::EXCHANGE_BIND | MethodId::EXCHANGE_UNBIND | MethodId::QUEUE_BIND => (3, 1),
        MethodId::QUEUE_UNBIND => (3, 0),
        _ => return Ok(()),
    };
    let mut find = || {
        let _ticket = arguments.u16()?;
        for _ in 0..names {
            arguments.short()?;
        }
        arguments.bytes(flag_octets)?;
        arguments.long()
    };
    let table = find().ok_or_else(|| id.malformed())?;
    if table.len() > MAX_ARGUMENT_BYTES || table::validate(table)? > MAX_ARGUMENT_VALUES {
        let detail = format!("arguments are limited to {MAX_ARGUMENT_BYTES} bytes and {MAX_ARGUMENT_VALUES} values");
        return Err(Refusal::new(ReplyCode::PreconditionFailed, detail));
    }
    Ok(())
}
