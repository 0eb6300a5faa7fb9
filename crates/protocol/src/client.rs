//! The client's side of a connection with one channel, for shovels and federation links.

use crate::frame::{self, BODY, Frame, HEADER, HEARTBEAT};
use crate::method::{CONNECTION_CLASS, content_header};
use crate::reader::{Reader, put_long, put_short};
use crate::write::{self, Content};
use crate::{ChannelId, MethodId, Properties, Refusal, Table, TableRef, Tuning};

/// What a client sends first.
pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
/// A whole heartbeat frame.
pub const HEARTBEAT_FRAME: [u8; 8] = [HEARTBEAT, 0, 0, 0, 0, 0, 0, frame::END];
const CHANNEL: ChannelId = 1;

/// One frame from a server.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are those of the specification")]
pub enum Received<'a> {
    Heartbeat,
    Start {
        properties: TableRef<'a>,
    },
    Tune(Tuning),
    Close {
        is_of_channel: bool,
        code: u16,
        text: &'a [u8],
    },
    CloseOk,
    Blocked(&'a [u8]),
    Unblocked,
    QueueDeclared {
        name: &'a [u8],
        messages: u32,
        consumers: u32,
    },
    Deliver {
        tag: u64,
        redelivered: bool,
        exchange: &'a [u8],
        routing_key: &'a [u8],
    },
    Header {
        size: u64,
        properties: Properties<'a>,
    },
    Body(&'a [u8]),
    Return,
    Cancel,
    Confirm {
        tag: u64,
        multiple: bool,
        is_ack: bool,
    },
    /// Any other method, which can only be the answer to a request.
    Reply,
}

impl<'a> Received<'a> {
    /// The frame at the start of `input` and its length, or `None` until all of it is there.
    #[inline]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<(Self, usize)>, Refusal> {
        let Some(frame) = Frame::parse(input, frame_max)? else { return Ok(None) };
        let received = match frame.kind {
            HEARTBEAT => Self::Heartbeat,
            BODY => Self::Body(frame.payload),
            HEADER => {
                let (size, properties) = content_header(frame.payload).ok_or_else(|| MethodId::NONE.malformed())?;
                Self::Header { size, properties: Properties::parse(properties)? }
            }
            _ => {
                let (id, arguments) = MethodId::split(frame.payload).ok_or_else(|| MethodId::NONE.malformed())?;
                Self::method(id, arguments).ok_or_else(|| id.malformed())?
            }
        };
        Ok(Some((received, frame.wire_size())))
    }

    fn method(id: MethodId, mut rest: Reader<'a>) -> Option<Self> {
        Some(match id {
            MethodId::DELIVER => {
                let (_consumer, tag, redelivered) = (rest.short()?, rest.u64()?, rest.u8()? & 1 != 0);
                Self::Deliver { tag, redelivered, exchange: rest.short()?, routing_key: rest.short()? }
            }
            MethodId::ACK | MethodId::NACK => {
                Self::Confirm { tag: rest.u64()?, multiple: rest.u8()? & 1 != 0, is_ack: id == MethodId::ACK }
            }
            MethodId::START => {
                let (_version, properties) = (rest.u16()?, rest.long()?);
                Self::Start { properties: TableRef::parse(properties).ok()? }
            }
            MethodId::TUNE => {
                Self::Tune(Tuning { channel_max: rest.u16()?, frame_max: rest.u32()?, heartbeat: rest.u16()? })
            }
            MethodId::CLOSE | MethodId::CHANNEL_CLOSE => {
                Self::Close { is_of_channel: id != MethodId::CLOSE, code: rest.u16()?, text: rest.short()? }
            }
            MethodId::CLOSE_OK => Self::CloseOk,
            MethodId::BLOCKED => Self::Blocked(rest.short()?),
            MethodId::UNBLOCKED => Self::Unblocked,
            MethodId::RETURN => Self::Return,
            MethodId::CANCEL => Self::Cancel,
            MethodId::QUEUE_DECLARE_OK => {
                Self::QueueDeclared { name: rest.short()?, messages: rest.u32()?, consumers: rest.u32()? }
            }
            _ => Self::Reply,
        })
    }
}

/// A method that a client sends. Names are cut at 255 bytes, so check them first.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the names are those of the specification")]
pub enum Request<'a> {
    StartOk {
        properties: &'a Table,
        mechanism: &'a str,
        response: &'a [u8],
    },
    TuneOk(Tuning),
    Open(&'a str),
    Close,
    OpenChannel,
    ChannelCloseOk,
    /// It only asks whether the exchange is there.
    FindExchange(&'a str),
    DeclareExchange {
        name: &'a str,
        kind: &'a str,
        durable: bool,
        auto_delete: bool,
        internal: bool,
        arguments: &'a Table,
    },
    DeleteExchange(&'a str),
    BindExchange {
        source: &'a str,
        destination: &'a str,
        key: &'a str,
        arguments: &'a Table,
        undo: bool,
    },
    /// It only asks whether the queue is there.
    FindQueue(&'a str),
    DeclareQueue {
        name: &'a str,
        durable: bool,
        auto_delete: bool,
        arguments: &'a Table,
    },
    DeleteQueue(&'a str),
    BindQueue {
        queue: &'a str,
        exchange: &'a str,
        key: &'a str,
    },
    Prefetch(u16),
    Consume {
        queue: &'a str,
        tag: &'a str,
        arguments: &'a Table,
    },
    /// It is not answered.
    Cancel(&'a str),
    SelectConfirms,
    Ack {
        tag: u64,
        multiple: bool,
    },
}

/// The arguments of a method as most have them: an unused ticket, names, one octet of flags, and perhaps a table.
fn put_usual(out: &mut Vec<u8>, id: MethodId, names: &[&str], flags: &[bool], table: Option<&Table>) {
    write::method_frame(out, CHANNEL, id, |out| {
        out.extend([0, 0]);
        names.iter().for_each(|name| put_short(out, name.as_bytes()));
        out.push(flags.iter().rev().fold(0, |octet, &flag| octet << 1 | u8::from(flag)));
        table.into_iter().for_each(|table| put_long(out, table.as_bytes()));
    });
}

fn put_raw(out: &mut Vec<u8>, id: MethodId, arguments: &[&[u8]]) {
    write::raw_method(out, if id.class == CONNECTION_CLASS { 0 } else { CHANNEL }, id, &arguments.concat());
}

impl Request<'_> {
    /// Appends its frame.
    pub fn write(self, out: &mut Vec<u8>) {
        let (none, short) = (&Table::default(), |text: &str| {
            let mut bytes = Vec::new();
            put_short(&mut bytes, text.as_bytes());
            bytes
        });
        match self {
            Self::StartOk { properties, mechanism, response } => {
                write::method_frame(out, 0, MethodId::START_OK, |out| {
                    put_long(out, properties.as_bytes());
                    put_short(out, mechanism.as_bytes());
                    put_long(out, response);
                    put_short(out, b"en_US");
                })
            }
            Self::TuneOk(Tuning { channel_max, frame_max, heartbeat }) => {
                put_raw(
                    out,
                    MethodId::TUNE_OK,
                    &[&channel_max.to_be_bytes(), &frame_max.to_be_bytes(), &heartbeat.to_be_bytes()],
                );
            }
            Self::Open(vhost) => put_raw(out, MethodId::CONNECTION_OPEN, &[&short(vhost), &[0, 0]]),
            Self::Close => put_raw(out, MethodId::CLOSE, &[&200_u16.to_be_bytes(), &[0; 5]]),
            Self::OpenChannel => put_raw(out, MethodId::CHANNEL_OPEN, &[&[0]]),
            Self::ChannelCloseOk => put_raw(out, MethodId::CHANNEL_CLOSE_OK, &[]),
            Self::FindExchange(name) => {
                put_usual(out, MethodId::EXCHANGE_DECLARE, &[name, "direct"], &[true], Some(none))
            }
            Self::DeclareExchange { name, kind, durable, auto_delete, internal, arguments } => {
                put_usual(
                    out,
                    MethodId::EXCHANGE_DECLARE,
                    &[name, kind],
                    &[false, durable, auto_delete, internal],
                    Some(arguments),
                );
            }
            Self::DeleteExchange(name) => put_usual(out, MethodId::EXCHANGE_DELETE, &[name], &[], None),
            Self::BindExchange { source, destination, key, arguments, undo } => {
                let id = if undo { MethodId::EXCHANGE_UNBIND } else { MethodId::EXCHANGE_BIND };
                put_usual(out, id, &[destination, source, key], &[], Some(arguments));
            }
            Self::FindQueue(name) => put_usual(out, MethodId::QUEUE_DECLARE, &[name], &[true], Some(none)),
            Self::DeclareQueue { name, durable, auto_delete, arguments } => {
                put_usual(
                    out,
                    MethodId::QUEUE_DECLARE,
                    &[name],
                    &[false, durable, false, auto_delete],
                    Some(arguments),
                );
            }
            Self::DeleteQueue(name) => put_usual(out, MethodId::QUEUE_DELETE, &[name], &[], None),
            Self::BindQueue { queue, exchange, key } => {
                put_usual(out, MethodId::QUEUE_BIND, &[queue, exchange, key], &[], Some(none))
            }
            Self::Prefetch(count) => put_raw(out, MethodId::QOS, &[&[0; 4], &count.to_be_bytes(), &[0]]),
            Self::Consume { queue, tag, arguments } => {
                put_usual(out, MethodId::CONSUME, &[queue, tag], &[], Some(arguments))
            }
            Self::Cancel(tag) => put_raw(out, MethodId::CANCEL, &[&short(tag), &[1]]),
            Self::SelectConfirms => put_raw(out, MethodId::SELECT_CONFIRMS, &[&[0]]),
            Self::Ack { tag, multiple } => write::ack(out, CHANNEL, tag, multiple),
        }
    }
}

/// Appends `basic.publish` and its content.
#[inline]
pub fn publish(out: &mut Vec<u8>, frame_max: u32, content: &Content<'_>, mandatory: bool) {
    write::method_frame(out, CHANNEL, MethodId::PUBLISH, |out| {
        out.extend([0, 0]);
        put_short(out, content.exchange);
        put_short(out, content.routing_key);
        out.push(mandatory.into());
    });
    write::put_content(out, CHANNEL, frame_max, content);
}
