//! From the protocol header to `connection.open`.

use amq_protocol::frame::AMQPFrame;
use proptest::collection::vec;
use proptest::prelude::*;
use wardmq_protocol::limits::{MAX_HANDSHAKE_FRAME, MAX_SASL_ROUNDS};
use wardmq_protocol::methods::{AMQPClass, connection};
use wardmq_protocol::{
    Handshake, HandshakeError, HandshakeEvent, Opening, Refusal, ReplyCode, Table, TableRef, Tuning, Value,
};

use crate::client::{closes, decode, frame, long, open, raw};
use crate::strategies::seeded;

const HEADER: &[u8] = b"AMQP\0\0\x09\x01";

fn start_ok(response: &[u8], takes_close: bool) -> Vec<u8> {
    let (mut capabilities, mut properties) = (Table::default(), Table::default());
    capabilities.push("authentication_failure_close", Value::Bool(takes_close));
    properties.push("capabilities", Value::Table(capabilities.view()));
    let arguments = [&long(properties.as_bytes())[..], b"\x05PLAIN", &long(response), b"\x05en_US"].concat();
    [HEADER, &raw(0, 10, 11, &arguments)].concat()
}

fn secure_ok(response: &[u8]) -> Vec<u8> {
    raw(0, 10, 21, &long(response))
}

fn tune_and_open(channel_max: u16, frame_max: u32) -> Vec<u8> {
    let tune_ok = [&channel_max.to_be_bytes()[..], &frame_max.to_be_bytes(), &[3, 0]].concat();
    [raw(0, 10, 31, &tune_ok), raw(0, 10, 40, b"\x04shop\0\0")].concat()
}

/// Accepts the response `yes`, challenges `more` and denies all else. Returns how it ended, and the output.
fn run(input: &[u8], read: usize) -> (Result<Option<Opening>, HandshakeError>, Vec<u8>) {
    let mut handshake = Handshake::new(TableRef::default(), "PLAIN EXTERNAL", Tuning::default());
    let (mut out, mut start, mut end) = (Vec::new(), 0, 0);
    let result = loop {
        let (used, event) = match handshake.step(&input[start..end], &mut out) {
            Ok(step) => step,
            Err(error) => break Err(error),
        };
        start += used;
        match event {
            Some(HandshakeEvent::Start { response, .. } | HandshakeEvent::Response(response)) => {
                match response.expose() {
                    b"yes" => handshake.accept(&mut out),
                    b"more" => handshake.challenge(b"prove it", &mut out),
                    _ => handshake.deny(&Refusal::new(ReplyCode::AccessRefused, "login refused"), &mut out),
                }
            }
            Some(HandshakeEvent::Open(opening)) => break Ok(Some(opening)),
            None if end == input.len() => break Ok(None),
            None => end = input.len().min(end + read),
        }
    };
    (result, out)
}

#[test]
fn a_login_of_several_rounds_opens_however_it_is_split() {
    let input = [start_ok(b"more", true), frame(8, 0, &[]), secure_ok(b"yes"), tune_and_open(7, 4096)].concat();
    for read in [1, 5, input.len()] {
        let (result, out) = run(&input, read);
        let opening = result.unwrap().unwrap();
        assert_eq!(opening.tuning, Tuning { channel_max: 7, frame_max: 4096, heartbeat: 768 });
        assert_eq!(opening.virtual_host, "shop");
        assert!(opening.client_can("authentication_failure_close") && !opening.client_can("basic.nack"));

        let (mechanisms, locales) = ("PLAIN EXTERNAL".into(), "en_US".into());
        let start = connection::Start { version_minor: 9, mechanisms, locales, ..Default::default() };
        let expected = [
            connection::AMQPMethod::Start(start),
            connection::AMQPMethod::Secure(connection::Secure { challenge: "prove it".into() }),
            connection::AMQPMethod::Tune(connection::Tune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 }),
        ];
        assert_eq!(decode(&out), expected.map(|method| AMQPFrame::Method(0, AMQPClass::Connection(method))));
    }
}

#[test]
fn a_denied_client_goes_no_further_and_is_told_only_if_it_asked() {
    for (takes_close, expected) in [(true, vec![(0, 403)]), (false, vec![])] {
        let (result, out) = run(&[start_ok(b"no", takes_close), secure_ok(b"yes"), tune_and_open(1, 4096)].concat(), 9);
        assert!(matches!(result, Ok(None)));
        assert_eq!(closes(&out), expected);
    }
}

#[test]
fn each_fault_gets_its_close() {
    let logged_in = |rest: Vec<u8>| [start_ok(b"yes", true), rest].concat();
    let endless = secure_ok(b"more").repeat(usize::from(MAX_SASL_ROUNDS) + 1);
    let cases = [
        ("large frame", start_ok(&vec![0; MAX_HANDSHAKE_FRAME as usize], true), 501),
        ("start-ok cut short", [HEADER, &raw(0, 10, 11, &[0; 5])].concat(), 502),
        ("no login", [HEADER, &tune_and_open(1, 4096)].concat(), 503),
        ("challenge ignored", [start_ok(b"more", true), tune_and_open(1, 4096)].concat(), 503),
        ("early channel", logged_in(open(1)), 505),
        ("endless SASL", [start_ok(b"more", true), endless].concat(), 530),
        ("frame_max too low", logged_in(tune_and_open(1, 4095)), 530),
        ("frame_max too high", logged_in(tune_and_open(1, 131_073)), 530),
        ("frame_max unlimited", logged_in(tune_and_open(1, 0)), 530),
        ("channel_max too high", logged_in(tune_and_open(2048, 4096)), 530),
        ("channel_max unlimited", logged_in(tune_and_open(0, 4096)), 530),
    ];
    for (what, input, code) in cases {
        let (result, out) = run(&input, 64);
        assert!(matches!(result, Err(HandshakeError::Refused(_))), "{what}");
        assert_eq!(closes(&out), [(0, code)], "{what}");
    }
}

#[test]
fn another_protocol_is_answered_with_our_header() {
    let foreign = HandshakeError::ForeignProtocol;
    let cases =
        [(b"GET / HT", &foreign), (b"AMQP\0\x01\0\0", &foreign), (b"\x16\x03\x01\0\0\0\0\0", &HandshakeError::Tls)];
    for (input, expected) in cases {
        let (result, out) = run(input, 3);
        assert_eq!((&result.unwrap_err(), &out[..]), (expected, HEADER));
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn damage_never_opens_without_the_right_response(damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut input = [start_ok(b"more", true), secure_ok(b"yes"), tune_and_open(7, 4096)].concat();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut input) = *byte);
        let opened = matches!(run(&input, 16).0, Ok(Some(_)));
        prop_assert!(!opened || input.windows(3).any(|window| window == b"yes"));
    }
}
