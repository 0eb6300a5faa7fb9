//! What another broker sends to a shovel or a federation link.

use amq_protocol::frame::{AMQPFrame, parse_frame};
use amq_protocol::protocol::{AMQPClass, basic};
use wardmq_protocol::client::{HEARTBEAT_FRAME, Received};
use wardmq_protocol::{Properties, Value};

use crate::tables;

const FRAME_MAX: u32 = 4096;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[&HEARTBEAT_FRAME, b"\0\x3c\0\x78", b"\0\x14\0\x28", b"\x01kF\0\0\0\0", b"\xff\xfc"];

/// Each frame that has fields.
pub fn seeds() -> Vec<Vec<u8>> {
    let frame = |kind, payload: &[u8]| [&[kind, 0, 1][..], &tables::long(payload), &[0xCE]].concat();
    let method = |class, id, rest: &[u8]| frame(1, &[&[0, class, 0, id], rest].concat());
    let table = tables::long(tables::sample().as_bytes());
    let seeds = vec![
        method(10, 10, &[b"\0\x09", &table[..], b"\0\0\0\x05PLAIN\0\0\0\0"].concat()),
        method(10, 30, b"\0\x09\0\0\x10\0\0\x3c"),
        method(10, 50, b"\x01\x40\x03bye\0\0\0\0"),
        method(10, 60, b"\x04disk"),
        method(50, 11, b"\x01q\0\0\0\x02\0\0\0\x01"),
        method(60, 80, &[1; 9]),
        method(60, 60, b"\x01c\0\0\0\0\0\0\0\x07\x01\x01x\x01k"),
        frame(2, &[b"\0<\0\0\0\0\0\0\0\0\0\x02\xb0\0\x01t", &table[..], b"\x02"].concat()),
        frame(3, b"ab"),
    ];
    assert!(seeds.iter().all(|seed| matches!(Received::parse(seed, FRAME_MAX), Ok(Some(_)))));
    seeds
}

/// A frame is read only when all of it is there. `amq-protocol` finds the same delivery or confirm in it, and
/// properties can take the header that a shovel adds.
pub fn check(mut input: &[u8]) {
    while let Ok(Some((received, size))) = Received::parse(input, FRAME_MAX) {
        let frame = input.split_off(..size).unwrap();
        assert!(size <= FRAME_MAX as usize);
        assert!(matches!(Received::parse(&frame[..size - 1], FRAME_MAX), Ok(None)));
        match received {
            Received::Start { properties } => properties.iter().for_each(drop),
            Received::Header { properties, .. } => {
                let mut marked = Vec::new();
                properties.encode_with_header("x-mark", Value::I64(1), &mut marked);
                let marked = Properties::parse(&marked).unwrap();
                assert_eq!(marked.headers().unwrap().get("x-mark"), Some(Value::I64(1)));
                assert_eq!((marked.message_id(), marked.priority()), (properties.message_id(), properties.priority()));
            }
            Received::Deliver { .. } | Received::Confirm { .. } => compare(received, frame),
            _ => {}
        }
    }
}

fn compare(ours: Received, frame: &[u8]) {
    let Ok((_, AMQPFrame::Method(_, AMQPClass::Basic(theirs)))) = parse_frame(frame) else { return };
    match (ours, theirs) {
        (Received::Deliver { tag, redelivered, exchange, routing_key }, basic::AMQPMethod::Deliver(it)) => {
            assert_eq!((tag, redelivered), (it.delivery_tag, it.redelivered));
            assert_eq!([exchange, routing_key], [it.exchange.as_str(), it.routing_key.as_str()].map(str::as_bytes));
        }
        (Received::Confirm { tag, multiple, is_ack: true }, basic::AMQPMethod::Ack(it)) => {
            assert_eq!((tag, multiple), (it.delivery_tag, it.multiple));
        }
        (Received::Confirm { tag, multiple, is_ack: false }, basic::AMQPMethod::Nack(it)) => {
            assert_eq!((tag, multiple), (it.delivery_tag, it.multiple));
        }
        (ours, theirs) => panic!("{ours:?} is {theirs:?}"),
    }
}
