//! Frames: the handshake, an open connection, and the proxy's scan for the ends of frames.
//!
//! The first byte chooses where the connection starts, and the next two how the rest is cut into reads.

use std::collections::HashMap;

use amq_protocol::frame::parse_frame;
use wardmq_protocol::{Connection, Event, Handshake, HandshakeEvent, Properties, Refusal, ReplyCode, TableRef, Tuning};

use crate::tables;

#[path = "../../../../crates/proxy/src/wire.rs"]
#[allow(dead_code, reason = "only the reading half is checked")]
mod wire;

const TUNING: Tuning = Tuning { channel_max: 9, frame_max: 4096, heartbeat: 0 };
const MAX_MESSAGE_SIZE: usize = 600;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[
    b"AMQP\0\0\x09\x01",
    b"\xce\x08\0\0\0\0\0\0\xce",
    b"\x01\0\x01\0\0\0\x05\0\x14\0\x0a\0\xce",
    b"\x01\0\x01\0\0\0\x04\0\x14\0\x29\xce",
    b"\x01\0\x01\0\0\0\x09\0\x3c\0\x28\0\0\0\0\0\xce",
    b"\x02\0\x01\0\0\0\x0e\0\x3c\0\0\0\0\0\0\0\0\0\x02\0\0\xce",
    b"\x03\0\x01\0\0\0\x01x\xce",
];

/// A whole session, and each method by itself.
pub fn seeds() -> Vec<Vec<u8>> {
    let frame = |kind, channel, payload: &[u8]| [&[kind, 0, channel][..], &tables::long(payload), &[0xCE]].concat();
    let method = |channel, class, id, rest: &[u8]| frame(1, channel, &[&[0, class, 0, id], rest].concat());
    let table = tables::long(tables::sample().as_bytes());
    let header = |channel, size| {
        frame(2, channel, &[b"\0<\0\0\0\0\0\0\0\0\0", &[size][..], b"\xb0\0\x01t", &table, b"\x02"].concat())
    };
    let publish = |channel| method(channel, 60, 40, b"\0\0\x01x\x01k\x01");
    let with_table = |class, id, start: &[u8]| method(1, class, id, &[start, &table].concat());
    let handshake = [
        b"AMQP\0\0\x09\x01".to_vec(),
        method(0, 10, 11, &[&table[..], b"\x05PLAIN\0\0\0\x04more\x05en_US"].concat()),
        method(0, 10, 21, b"\0\0\0\x03yes"),
        method(0, 10, 31, b"\0\x09\0\0\x10\0\0\0"),
        method(0, 10, 40, b"\x01/\0\0"),
    ];
    let open = [method(1, 20, 10, b"\0"), method(2, 20, 10, b"\0")].concat();
    let steps = [
        [publish(1), header(1, 2), frame(3, 1, b"ab")].concat(),
        [publish(1), publish(2), header(2, 0), header(1, 3), frame(3, 1, b"a"), frame(3, 1, b"bc")].concat(),
        with_table(40, 10, b"\0\0\x01x\x05topic\0"),
        with_table(40, 30, b"\0\0\x01x\x01y\x01k\0"),
        with_table(50, 10, b"\0\0\x01q\0"),
        with_table(50, 50, b"\0\0\x01q\x01x\x01k"),
        with_table(60, 20, b"\0\0\x01q\x01c\0"),
        method(1, 60, 10, &[0; 7]),
        [80, 90, 120].map(|id| method(1, 60, id, &[1; 9])).concat(),
        method(1, 30, 10, b"\0\0"),
        method(0, 10, 70, b"\0\0\0\x03new\x01r"),
        [method(2, 20, 40, &[0; 7]), method(0, 10, 50, &[0; 7])].concat(),
    ];
    let mut seeds = vec![[&[0, 3, 200], &handshake.concat()[..], &open, &steps[0]].concat()];
    seeds.extend(steps.iter().map(|step| [&[1, 0, 20], &open[..], step].concat()));
    seeds
}

/// However the input is cut, it has the same result, which is answered in valid frames.
pub fn check(input: &[u8]) {
    let [start, first, second, stream @ ..] = input else { return };
    let from_first_byte = start % 2 == 0;
    let whole = Server::run(from_first_byte, stream, [usize::MAX; 2]);
    let cut = Server::run(from_first_byte, stream, [first, second].map(|size| usize::from(*size) + 1));
    assert_eq!(whole.events, cut.events);
    assert_eq!(whole.out, cut.out);

    let mut rest = &whole.out[..];
    while !rest.is_empty() {
        rest = parse_frame(rest).expect("we send valid frames").0;
    }
    if !from_first_byte {
        check_messages(stream, &whole.messages);
        check_relay(stream);
    }
}

#[derive(Debug, PartialEq)]
struct Message {
    channel: u16,
    address: (Vec<u8>, Vec<u8>),
    properties: Vec<u8>,
    body: Vec<u8>,
}

/// Does what a broker does with each event, and keeps a record.
#[derive(Default)]
struct Server {
    handshake: Option<Handshake>,
    connection: Option<Connection>,
    accepted: bool,
    events: Vec<String>,
    messages: Vec<Message>,
    out: Vec<u8>,
}

impl Server {
    fn run(from_first_byte: bool, mut stream: &[u8], reads: [usize; 2]) -> Self {
        let mut server = Self {
            handshake: from_first_byte.then(|| Handshake::new(TableRef::default(), "PLAIN", TUNING)),
            connection: (!from_first_byte).then(|| Connection::new(TUNING, MAX_MESSAGE_SIZE)),
            ..Self::default()
        };
        let mut buffer = Vec::new();
        for size in reads.into_iter().cycle() {
            let Some(read @ [_, ..]) = stream.split_off(..size.min(stream.len())) else { break };
            buffer.extend_from_slice(read);
            while server.step_handshake(&mut buffer) || server.step_connection(&mut buffer) {}
        }
        server
    }

    /// Returns whether there was an event.
    fn step_handshake(&mut self, buffer: &mut Vec<u8>) -> bool {
        let Some(handshake) = &mut self.handshake else { return false };
        let (used, event) = match handshake.step(buffer, &mut self.out) {
            Ok(step) => step,
            Err(error) => {
                self.events.push(error.to_string());
                self.handshake = None;
                return true;
            }
        };
        let had_event = event.is_some();
        match event {
            None => assert!(buffer.len() - used < Handshake::LARGEST_FRAME),
            Some(HandshakeEvent::Open(opening)) => {
                assert!(self.accepted, "the connection opened without a login");
                assert!(
                    opening.tuning.frame_max == TUNING.frame_max && opening.tuning.channel_max <= TUNING.channel_max
                );
                self.events.push(format!("{opening:?}"));
                (self.handshake, self.connection) = (None, Some(Connection::new(opening.tuning, MAX_MESSAGE_SIZE)));
            }
            Some(HandshakeEvent::Start { response, .. } | HandshakeEvent::Response(response)) => {
                self.events.push(response.expose().escape_ascii().to_string());
                self.accepted = response.expose() == b"yes";
                match response.expose() {
                    b"yes" => handshake.accept(&mut self.out),
                    [b'm', ..] => handshake.challenge(b"?", &mut self.out),
                    _ => handshake.deny(&Refusal::new(ReplyCode::AccessRefused, "no"), &mut self.out),
                }
                self.handshake.take_if(|_| !self.accepted && !response.expose().starts_with(b"m"));
            }
        }
        buffer.drain(..used);
        had_event
    }

    fn step_connection(&mut self, buffer: &mut Vec<u8>) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        let (used, event) = connection.step(buffer, &mut self.out);
        self.events.extend(event.as_ref().map(|event| format!("{event:?}")));
        let had_event = event.is_some();
        match event {
            None => assert!(buffer.len() - used < connection.largest_frame()),
            Some(Event::Publish(channel, publish)) => {
                assert!(publish.body.len() <= MAX_MESSAGE_SIZE);
                assert_eq!(Properties::parse(publish.properties.as_bytes()), Ok(publish.properties));
                self.messages.push(Message {
                    channel,
                    address: (publish.exchange.to_vec(), publish.routing_key.to_vec()),
                    properties: publish.properties.as_bytes().to_vec(),
                    body: publish.body.to_vec(),
                });
            }
            Some(Event::ChannelOpen(channel)) => {
                assert_ne!(channel, 0);
                connection.confirm_channel_open(channel, &mut self.out);
            }
            Some(Event::Fault { channel, cause, refusal }) => {
                connection.refuse(channel, cause, &refusal, &mut self.out)
            }
            Some(Event::ChannelClose(channel)) => connection.confirm_channel_close(channel, &mut self.out),
            Some(Event::Close) => connection.confirm_close(&mut self.out),
            Some(Event::Finished) => self.connection = None,
            Some(_) => {}
        }
        if let Some(connection) = &self.connection
            && !(1..=TUNING.channel_max).any(|channel| connection.is_channel_open(channel))
        {
            assert_eq!(connection.half_sent_bytes(), 0, "a closed channel holds a message");
        }
        buffer.drain(..used);
        had_event
    }
}

/// Each message that came out is one that went in, as a reader that knows no rules puts them together.
fn check_messages(mut stream: &[u8], received: &[Message]) {
    let short = |bytes: &mut &[u8]| {
        let length = *bytes.split_off_first()?;
        bytes.split_off(..usize::from(length)).map(<[u8]>::to_vec)
    };
    let (mut partial, mut sent) = (HashMap::new(), Vec::new());
    while let Some(&[kind, c0, c1, s0, s1, s2, s3]) = stream.split_off(..7)
        && let Some([payload @ .., _]) = stream.split_off(..u32::from_be_bytes([s0, s1, s2, s3]) as usize + 1)
    {
        let channel = u16::from_be_bytes([c0, c1]);
        match (kind, payload, partial.get_mut(&channel)) {
            (1, [0, 60, 0, 40, _, _, names @ ..], _) => {
                let mut names = names;
                let address = short(&mut names).zip(short(&mut names)).unwrap_or_default();
                partial.insert(channel, (None, Message { channel, address, properties: Vec::new(), body: Vec::new() }));
            }
            (2, [0, 60, _, _, 0, 0, 0, 0, 0, 0, high, low, properties @ ..], Some((size, message))) => {
                *size = Some(usize::from(u16::from_be_bytes([*high, *low])));
                message.properties = properties.to_vec();
            }
            (3, chunk, Some((_, message))) => message.body.extend(chunk),
            _ => {}
        }
        let whole = partial.extract_if(|_, (size, message)| *size == Some(message.body.len()));
        sent.extend(whole.map(|(_, (_, message))| message));
    }
    let mut sent = sent.iter();
    for message in received {
        assert!(sent.any(|sent| sent == message), "{message:?} was not sent");
    }
}

/// The proxy and the broker agree on frames and on secrets, so no renewal gets past the proxy.
fn check_relay(stream: &[u8]) {
    let (mut rest, mut relayed) = (stream, Vec::new());
    loop {
        let (plain, next) = wire::scan(rest, TUNING.frame_max, &[wardmq_protocol::MethodId::UPDATE_SECRET]);
        relayed.extend(&rest[..plain]);
        let wire::Next::Method(_, length) = next else { break };
        let frame = &rest[plain..plain + length];
        let secret = match Connection::new(TUNING, 0).step(frame, &mut Vec::new()).1 {
            Some(Event::UpdateSecret(secret)) => Some(secret.expose().to_vec()),
            _ => None,
        };
        assert_eq!(wire::new_secret(frame), secret.as_deref());
        relayed.extend(wire::emptied(frame));
        rest = &rest[plain + length..];
    }
    let (mut broker, mut rest) = (Connection::new(TUNING, MAX_MESSAGE_SIZE), &relayed[..]);
    while !rest.is_empty() {
        let (used, event) = broker.step(rest, &mut Vec::new());
        assert!(used > 0, "a frame was relayed in part");
        assert!(!matches!(event, Some(Event::UpdateSecret(_))));
        rest = &rest[used..];
    }
}
