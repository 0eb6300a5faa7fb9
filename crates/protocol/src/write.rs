//! Frames that a server sends. Every function appends to `out`, and all but [`method`] allocate nothing else.

use std::ops::Range;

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

/// Writes `basic.deliver` and its content for one consumer, with rising tags.
pub struct Deliveries<'a, S> {
    out: &'a mut S,
    to: Recipient<'a>,
    tag: u64,
    /// Where an earlier delivery lies, up to its body. The next with the same `lengths` is written over a copy of it.
    model: Range<usize>,
    lengths: Option<(usize, usize, usize)>,
}

/// What neighbouring deliveries to one consumer share.
#[derive(Clone, Copy, Debug)]
pub struct Recipient<'a> {
    /// The consumer's channel.
    pub channel: ChannelId,
    /// The largest frame that its connection takes.
    pub frame_max: u32,
    /// The consumer's name on its channel.
    pub consumer_tag: &'a [u8],
    /// Whether the messages may have been delivered before.
    pub redelivered: bool,
}

impl<'a, S: Sink> Deliveries<'a, S> {
    /// The first gets the delivery tag `tag`.
    #[inline(always)]
    pub fn new(out: &'a mut S, to: Recipient<'a>, tag: u64) -> Self {
        Self { out, to: Recipient { consumer_tag: clip(to.consumer_tag), ..to }, tag, model: 0..0, lengths: None }
    }

    /// Appends the next.
    #[inline(always)]
    pub fn write(&mut self, content: &Content<'_>) {
        let Content { exchange, routing_key, properties, body, more } = *content;
        let fits_one_frame = more == 0 && (1..=body_room(self.to.frame_max)).contains(&body.len());
        if fits_one_frame && self.lengths == Some((exchange.len(), routing_key.len(), properties.len())) {
            let (start, out) = (self.out.bytes().len(), self.out.bytes());
            out.extend_from_within(self.model.clone());
            let mut frames = Filler::over(&mut out[start + frame::HEAD + 4 + 1 + self.to.consumer_tag.len()..]);
            frames.put(self.tag.to_be_bytes());
            frames.skip(1 + 1);
            frames.put_slice(exchange);
            frames.skip(1);
            frames.put_slice(routing_key);
            frames.skip(1 + frame::HEAD + 4);
            frames.put((body.len() as u64).to_be_bytes());
            frames.put_slice(properties);
            frames.skip(1 + 3);
            frames.put((body.len() as u32).to_be_bytes());
            self.out.put_body(body);
            self.out.bytes().push(END);
        } else {
            // A copy, so that other messages need not be laid out in memory.
            self.write_anew(&{ *content }, fits_one_frame);
        }
        self.tag = self.tag.wrapping_add(1);
    }

    #[inline(never)]
    fn write_anew(&mut self, content: &Content<'_>, fits_one_frame: bool) {
        /// The method's id, the tag and its bits, and the lengths of the three names.
        const FIXED: usize = 4 + 9 + 3;
        let Recipient { channel, frame_max, consumer_tag, redelivered } = self.to;
        let (exchange, routing_key) = (clip(content.exchange), clip(content.routing_key));
        let size = FIXED + consumer_tag.len() + exchange.len() + routing_key.len();
        let (start, before_body) = (self.out.bytes().len(), frame::OVERHEAD + size + header_size(content));
        let mut frames = Filler::append_to(self.out.bytes(), before_body);
        put_head(&mut frames, METHOD, channel, size);
        frames.put(MethodId::DELIVER.to_bytes());
        put_name(&mut frames, consumer_tag);
        frames.put(self.tag.to_be_bytes());
        frames.put([redelivered.into()]);
        put_name(&mut frames, exchange);
        put_name(&mut frames, routing_key);
        frames.put([END]);
        put_header(frames, channel, content);
        body_frames(self.out, channel, frame_max, content.body);
        if fits_one_frame {
            self.model = start..start + before_body + frame::HEAD;
            self.lengths = Some((exchange.len(), routing_key.len(), content.properties.len()));
        }
    }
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
    while !rest.is_empty() {
        let (chunk, later) = rest.split_at(rest.len().min(body_room(frame_max)));
        sink.bytes().extend_from_slice(&frame::head(BODY, channel, chunk.len()));
        sink.put_body(chunk);
        sink.bytes().push(END);
        rest = later;
    }
}

#[inline(always)]
fn body_room(frame_max: u32) -> usize {
    // A frame_max of 0 means no limit, and wraps round to just that.
    frame_max.wrapping_sub(frame::OVERHEAD as u32).max(1) as usize
}
