//! Frames that a server sends. Every function appends to `out`, and all but [`method`] allocate nothing else.

use amq_protocol::frame::WriteContext;

use crate::frame::{self, BODY, END, HEADER, METHOD};
use crate::method::BASIC_CLASS;
use crate::methods::{AMQPClass, basic, connection, gen_class, queue};
use crate::reader::{clip, put_short};
use crate::types::ShortString;
use crate::{ChannelId, Filler, MethodId, Refusal, ReplyCode};

/// A message on its way to a client.
#[derive(Clone, Copy, Debug)]
pub struct Content<'a> {
    /// The exchange that it was published to.
    pub exchange: &'a [u8],
    /// The key that it was published with.
    pub routing_key: &'a [u8],
    /// Encoded properties, flags included.
    pub properties: &'a [u8],
    /// The body.
    pub body: &'a [u8],
    /// So many more bytes of body follow, which the caller writes with [`body_frames`].
    pub more: u64,
}

/// Where a delivery is written. It may keep a body by reference, and send it between the bytes around it.
pub trait Sink {
    /// For appending.
    fn bytes(&mut self) -> &mut Vec<u8>;

    /// Appends the payload of one body frame, which is never empty.
    fn put_body(&mut self, chunk: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline(always)]
    fn bytes(&mut self) -> &mut Vec<u8> {
        self
    }

    #[inline(always)]
    fn put_body(&mut self, chunk: &[u8]) {
        // Room for the end octet too, or that one byte would double a buffer which a large body has just filled.
        self.reserve(chunk.len() + 1);
        self.extend_from_slice(chunk);
    }
}

/// Any method without content.
///
/// Every reply of a server can be encoded. Should a method fail to be, the connection is closed with 541 in its place.
pub fn method(out: &mut Vec<u8>, channel: ChannelId, method: AMQPClass) {
    let id = MethodId::of(&method);
    // These echo a client's text, which may hold a NUL that amq-protocol would refuse.
    let mut echo = |text: &ShortString, rest: &[u8]| {
        method_frame(out, channel, id, |out| {
            put_short(out, text.as_str().as_bytes());
            out.extend_from_slice(rest);
        });
    };
    match &method {
        AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(ok)) => echo(&ok.consumer_tag, &[]),
        AMQPClass::Basic(basic::AMQPMethod::CancelOk(ok)) => echo(&ok.consumer_tag, &[]),
        AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)) => echo(&cancel.consumer_tag, &[cancel.nowait.into()]),
        AMQPClass::Connection(connection::AMQPMethod::Blocked(blocked)) => echo(&blocked.reason, &[]),
        AMQPClass::Queue(queue::AMQPMethod::DeclareOk(ok)) => {
            echo(&ok.queue, [ok.message_count.to_be_bytes(), ok.consumer_count.to_be_bytes()].as_flattened());
        }
        _ => match gen_class(&method)(WriteContext::from(Vec::new())) {
            Ok(payload) => frame::put(out, METHOD, channel, |out| out.extend_from_slice(&payload.write)),
            Err(_) => close(out, 0, id, &Refusal::new(ReplyCode::InternalError, "a method could not be encoded")),
        },
    }
}

/// `basic.deliver` and its content.
#[inline(always)]
pub fn deliver(
    out: &mut impl Sink,
    channel: ChannelId,
    frame_max: u32,
    consumer_tag: &[u8],
    tag: u64,
    redelivered: bool,
    content: &Content<'_>,
) {
    /// The method's id, the tag and its bits, and the lengths of the three names.
    const FIXED: usize = 4 + 9 + 3;
    let [consumer_tag, exchange, routing_key] = [clip(consumer_tag), clip(content.exchange), clip(content.routing_key)];
    let size = FIXED + consumer_tag.len() + exchange.len() + routing_key.len();
    let mut frames = Filler::append_to(out.bytes(), frame::OVERHEAD + size + header_size(content));
    put_head(&mut frames, METHOD, channel, size);
    frames.put(MethodId::DELIVER.to_bytes());
    put_name(&mut frames, consumer_tag);
    frames.put(tag.to_be_bytes());
    frames.put([redelivered.into()]);
    put_name(&mut frames, exchange);
    put_name(&mut frames, routing_key);
    frames.put([END]);
    put_header(frames, channel, content);
    body_frames(out, channel, frame_max, content.body);
}

/// `basic.get-ok` and its content. `remaining` is the number of messages left in the queue.
pub fn get_ok(
    out: &mut Vec<u8>,
    channel: ChannelId,
    frame_max: u32,
    tag: u64,
    redelivered: bool,
    remaining: u32,
    content: &Content<'_>,
) {
    method_frame(out, channel, MethodId::GET_OK, |out| {
        out.extend_from_slice(&tag_and_bits(tag, redelivered));
        put_address(out, content);
        out.extend_from_slice(&remaining.to_be_bytes());
    });
    put_content(out, channel, frame_max, content);
}

/// `basic.return` with 312 `NO_ROUTE`, and its content.
pub fn unroutable(out: &mut Vec<u8>, channel: ChannelId, frame_max: u32, content: &Content<'_>) {
    method_frame(out, channel, MethodId::RETURN, |out| {
        out.extend_from_slice(&ReplyCode::NoRoute.number().to_be_bytes());
        put_short(out, b"NO_ROUTE");
        put_address(out, content);
    });
    put_content(out, channel, frame_max, content);
}

/// `basic.ack`, confirming a publish.
#[inline]
pub fn ack(out: &mut Vec<u8>, channel: ChannelId, tag: u64, multiple: bool) {
    raw_method(out, channel, MethodId::ACK, &tag_and_bits(tag, multiple));
}

/// `basic.nack`, refusing a publish.
#[inline]
pub fn nack(out: &mut Vec<u8>, channel: ChannelId, tag: u64, multiple: bool) {
    raw_method(out, channel, MethodId::NACK, &tag_and_bits(tag, multiple));
}

/// `connection.close` on channel 0, and `channel.close` on any other.
pub(crate) fn close(out: &mut Vec<u8>, channel: ChannelId, cause: MethodId, refusal: &Refusal) {
    let id = if channel == 0 { MethodId::CLOSE } else { MethodId::CHANNEL_CLOSE };
    method_frame(out, channel, id, |out| {
        out.extend_from_slice(&refusal.code().number().to_be_bytes());
        put_short(out, refusal.text().as_bytes());
        out.extend_from_slice(&cause.to_bytes());
    });
}

#[inline(always)]
pub(crate) fn raw_method(out: &mut Vec<u8>, channel: ChannelId, id: MethodId, arguments: &[u8]) {
    method_frame(out, channel, id, |out| out.extend_from_slice(arguments));
}

#[inline(always)]
pub(crate) fn method_frame(out: &mut Vec<u8>, channel: ChannelId, id: MethodId, fill: impl FnOnce(&mut Vec<u8>)) {
    frame::put(out, METHOD, channel, |out| {
        out.extend_from_slice(&id.to_bytes());
        fill(out);
    });
}

#[inline(always)]
fn tag_and_bits(tag: u64, first_bit: bool) -> [u8; 9] {
    let mut bytes = [first_bit.into(); 9];
    bytes[..8].copy_from_slice(&tag.to_be_bytes());
    bytes
}

#[inline(always)]
fn put_address(out: &mut Vec<u8>, content: &Content<'_>) {
    put_short(out, content.exchange);
    put_short(out, content.routing_key);
}

#[inline(always)]
pub(crate) fn put_content(sink: &mut impl Sink, channel: ChannelId, frame_max: u32, content: &Content<'_>) {
    put_header(Filler::append_to(sink.bytes(), header_size(content)), channel, content);
    body_frames(sink, channel, frame_max, content.body);
}

/// The frame of a content header: the class, a weight of 0, the body's size and the properties.
#[inline(always)]
fn header_size(content: &Content<'_>) -> usize {
    frame::OVERHEAD + 2 + 2 + 8 + content.properties.len()
}

#[inline(always)]
fn put_header(mut frames: Filler<'_>, channel: ChannelId, content: &Content<'_>) {
    put_head(&mut frames, HEADER, channel, header_size(content) - frame::OVERHEAD);
    frames.put((u32::from(BASIC_CLASS) << 16).to_be_bytes());
    frames.put((content.body.len() as u64 + content.more).to_be_bytes());
    frames.put_slice(content.properties);
    frames.put([END]);
}

#[inline(always)]
fn put_head(frames: &mut Filler<'_>, kind: u8, channel: ChannelId, size: usize) {
    frames.put([kind]);
    frames.put(channel.to_be_bytes());
    frames.put((size as u32).to_be_bytes());
}

#[inline(always)]
fn put_name(frames: &mut Filler<'_>, name: &[u8]) {
    frames.put([name.len() as u8]);
    frames.put_slice(name);
}

/// A part of a message's body.
#[inline(always)]
pub fn body_frames(sink: &mut impl Sink, channel: ChannelId, frame_max: u32, mut rest: &[u8]) {
    // A frame_max of 0 means no limit, and wraps round to just that.
    let room = frame_max.wrapping_sub(frame::OVERHEAD as u32).max(1) as usize;
    while !rest.is_empty() {
        let (chunk, later) = rest.split_at(rest.len().min(room));
        sink.bytes().extend_from_slice(&frame::head(BODY, channel, chunk.len()));
        sink.put_body(chunk);
        sink.bytes().push(END);
        rest = later;
    }
}
