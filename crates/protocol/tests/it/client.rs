//! The client's side of the wire, coded by `amq-protocol`, and a caller that drives a connection.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use wardmq_protocol::methods::{AMQPClass, BasicProperties, basic, channel, connection};
use wardmq_protocol::{ChannelId, Connection, Event, Tuning};

use crate::strategies::Message;

pub(crate) const TUNING: Tuning = Tuning { channel_max: 100, frame_max: 4096, heartbeat: 0 };

pub(crate) fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

pub(crate) fn decode(mut bytes: &[u8]) -> Vec<AMQPFrame> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (rest, frame) = parse_frame(bytes).unwrap();
        frames.push(frame);
        bytes = rest;
    }
    frames
}

pub(crate) fn frame(kind: u8, channel: ChannelId, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &long(payload), &[0xCE]].concat()
}

pub(crate) fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A method from its ids and its encoded arguments.
pub(crate) fn raw(channel: ChannelId, class: u8, method: u8, arguments: &[u8]) -> Vec<u8> {
    frame(1, channel, &[&[0, class, 0, method], arguments].concat())
}

pub(crate) fn basic(channel: ChannelId, method: basic::AMQPMethod) -> Vec<u8> {
    encode(&AMQPFrame::Method(channel, AMQPClass::Basic(method)))
}

pub(crate) fn open(channel: ChannelId) -> Vec<u8> {
    raw(channel, 20, 10, &[0])
}

pub(crate) fn close(channel: ChannelId) -> Vec<u8> {
    let (class, method) = if channel == 0 { (10, 50) } else { (20, 40) };
    raw(channel, class, method, &[0, 200, 0, 0, 0, 0, 0])
}

pub(crate) fn close_ok(channel: ChannelId) -> Vec<u8> {
    if channel == 0 { raw(0, 10, 51, &[]) } else { raw(channel, 20, 41, &[]) }
}

pub(crate) fn header(channel: ChannelId, size: usize, properties: &BasicProperties) -> Vec<u8> {
    let header = AMQPContentHeader { class_id: 60, body_size: size as u64, properties: properties.clone() };
    encode(&AMQPFrame::Header(channel, header))
}

/// The method and the header of a message with no properties.
pub(crate) fn announce(channel: ChannelId, size: usize) -> Vec<u8> {
    [raw(channel, 60, 40, &[0; 5]), header(channel, size, &BasicProperties::default())].concat()
}

pub(crate) fn content(channel: ChannelId, message: &Message) -> Vec<Vec<u8>> {
    let bodies = message.body.chunks(TUNING.frame_max as usize - 8).map(|chunk| frame(3, channel, chunk));
    [header(channel, message.body.len(), &message.properties)].into_iter().chain(bodies).collect()
}

pub(crate) fn publish(channel: ChannelId, message: &Message) -> Vec<Vec<u8>> {
    [vec![basic(channel, basic::AMQPMethod::Publish(message.method.clone()))], content(channel, message)].concat()
}

/// The channel and the code of every close in `out`.
pub(crate) fn closes(out: &[u8]) -> Vec<(ChannelId, u16)> {
    let code = |frame| match frame {
        AMQPFrame::Method(id, AMQPClass::Channel(channel::AMQPMethod::Close(close))) => Some((id, close.reply_code)),
        AMQPFrame::Method(id, AMQPClass::Connection(connection::AMQPMethod::Close(close))) => {
            Some((id, close.reply_code))
        }
        _ => None,
    };
    decode(out).into_iter().filter_map(code).collect()
}

/// Does what a broker does with faults and closes, and keeps the events as their `Debug` text.
pub(crate) struct Driver {
    pub connection: Connection,
    pub out: Vec<u8>,
    pub finished: bool,
    input: Vec<u8>,
}

impl Driver {
    /// With channels 1 to 3 open.
    pub(crate) fn new(tuning: Tuning, max_message_size: usize) -> Self {
        let connection = Connection::new(tuning, max_message_size);
        let mut driver = Self { connection, out: Vec::new(), finished: false, input: Vec::new() };
        assert_eq!(driver.feed(&[open(1), open(2), open(3)].concat()).len(), 3);
        driver.out.clear();
        driver
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut events = Vec::new();
        self.feed_with(bytes, |event| events.push(format!("{event:?}")));
        events
    }

    pub(crate) fn feed_with(&mut self, bytes: &[u8], mut look: impl FnMut(&Event<'_>)) {
        self.input.extend_from_slice(bytes);
        while !self.finished {
            let (used, event) = self.connection.step(&self.input, &mut self.out);
            event.iter().for_each(&mut look);
            let is_short = event.is_none();
            match event {
                Some(Event::Fault { channel, cause, refusal }) => {
                    self.connection.refuse(channel, cause, &refusal, &mut self.out);
                }
                Some(Event::ChannelOpen(channel)) => self.connection.confirm_channel_open(channel, &mut self.out),
                Some(Event::ChannelClose(channel)) => self.connection.confirm_channel_close(channel, &mut self.out),
                Some(Event::Close) => self.connection.confirm_close(&mut self.out),
                Some(Event::Finished) => self.finished = true,
                _ => {}
            }
            self.input.drain(..used);
            if is_short {
                assert!(self.input.len() < self.connection.largest_frame());
                return;
            }
        }
    }
}

impl Default for Driver {
    fn default() -> Self {
        Self::new(TUNING, 10_000)
    }
}
