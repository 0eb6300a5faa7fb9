//! Channel states, limits and the close handshakes.

use wardmq_protocol::limits::{MAX_ARGUMENT_VALUES, MAX_HALF_SENT_BYTES};
use wardmq_protocol::{Event, MethodId, Refusal, ReplyCode, Tuning};

use crate::client::{Driver, TUNING, announce, close, close_ok, closes, frame, long, open, raw};

#[test]
fn each_fault_gets_its_close() {
    let publish = raw(1, 60, 40, &[0; 5]);
    let header = |rest: &[u8]| [publish.clone(), frame(2, 1, &[&[0, 60][..], &[0; 10], rest].concat())].concat();
    let cases = [
        ("unknown frame type", frame(9, 1, &[]), (0, 501)),
        ("bad frame end", [&frame(8, 0, &[])[..7], &[0]].concat(), (0, 501)),
        ("frame too large, from its size alone", frame(3, 1, &[0; 4097])[..7].to_vec(), (0, 501)),
        ("body longer than announced", [announce(1, 1), frame(3, 1, b"ab")].concat(), (0, 501)),
        ("unknown method", raw(1, 60, 99, &[]), (0, 502)),
        ("trailing bytes", raw(1, 60, 80, &[0; 10]), (0, 502)),
        ("undefined property flag", header(&[0, 1]), (0, 502)),
        ("unknown type in headers", header(b"\x20\0\0\0\0\x03\x01k?"), (0, 502)),
        ("a server's method", raw(1, 60, 11, &[]), (0, 503)),
        ("start-ok again", raw(0, 10, 11, &[]), (0, 503)),
        ("connection method on a channel", raw(1, 10, 70, &[0; 5]), (0, 503)),
        ("channel method on channel 0", open(0), (0, 504)),
        ("unopened channel", announce(4, 0), (0, 504)),
        ("second open", open(1), (0, 504)),
        ("stray body", frame(3, 1, b"a"), (0, 505)),
        ("method for a header", [publish.clone(), publish.clone()].concat(), (0, 505)),
        ("method for a body", [announce(1, 1), publish.clone()].concat(), (0, 505)),
        ("heartbeat on a channel", frame(8, 1, &[]), (0, 505)),
        ("past channel_max", (4..=TUNING.channel_max + 1).flat_map(open).collect(), (0, 530)),
        ("prefetch size", raw(1, 60, 10, &[0, 0, 0, 1, 0, 0, 0]), (0, 540)),
        ("message too large", announce(1, 10_001), (1, 406)),
    ];
    for (what, bytes, expected) in cases {
        let mut driver = Driver::default();
        driver.feed(&bytes);
        assert_eq!(closes(&driver.out), [expected], "{what}");
        assert_eq!(driver.connection.half_sent_bytes(), 0, "{what}");
    }
}

#[test]
fn a_whole_message_is_borrowed_from_the_input() {
    let input = [announce(1, 3), frame(3, 1, b"abc")].concat();
    let mut driver = Driver::default();
    let (used, Some(Event::Publish(1, publish))) = driver.connection.step(&input, &mut driver.out) else { panic!() };
    assert_eq!(used, input.len());
    for part in [publish.body, publish.properties.as_bytes(), publish.routing_key] {
        assert!(input.as_ptr_range().contains(&part.as_ptr()));
    }
}

#[test]
fn a_message_too_large_costs_only_its_channel() {
    let message = |channel, size| [announce(channel, size), frame(3, channel, &vec![0; size])].concat();
    let mut driver = Driver::new(TUNING, 100);
    let events = driver.feed(&[message(1, 101), message(1, 1), message(2, 100), close_ok(1), open(1)].concat());
    let kinds: Vec<_> = events.iter().map(|event| &event[..9]).collect();
    assert_eq!(kinds, ["Fault { c", "Publish(2", "ChannelOp"]);
    assert_eq!(closes(&driver.out), [(1, 406)]);
}

#[test]
fn half_sent_messages_are_charged_as_they_arrive_and_up_to_a_limit() {
    const MIB: usize = 1 << 20;
    let mut driver = Driver::new(Tuning { frame_max: 2 * MIB as u32, ..TUNING }, 2 * MIB);
    let channels = 4..=TUNING.channel_max;
    for channel in channels.clone() {
        driver.feed(&[open(channel), announce(channel, 2 * MIB)].concat());
    }
    assert!(driver.connection.half_sent_bytes() < 1000);

    let chunk = vec![0; MIB];
    let accepted = channels.take_while(|&channel| driver.feed(&frame(3, channel, &chunk)).is_empty()).count();
    assert_eq!(accepted, MAX_HALF_SENT_BYTES / MIB + 1);
    assert_eq!((closes(&driver.out), driver.connection.half_sent_bytes()), (vec![(0, 506)], 0));
}

#[test]
fn every_method_with_a_table_is_held_to_the_limit() {
    let table = |values: usize| long(&[&b"\x01kA"[..], &long(&vec![b'V'; values - 1])].concat());
    let before_table = [(40, 10, 5), (40, 30, 6), (40, 40, 6), (50, 10, 4), (50, 20, 6), (50, 50, 5), (60, 20, 5)];
    for (class, method, zeros) in before_table {
        let with = |values| raw(1, class, method, &[vec![0; zeros], table(values)].concat());
        let mut driver = Driver::new(Tuning::default(), 1);
        assert!(driver.feed(&with(MAX_ARGUMENT_VALUES))[0].starts_with("Method(1"), "{class}.{method}");
        driver.feed(&with(MAX_ARGUMENT_VALUES + 1));
        assert_eq!(closes(&driver.out), [(1, 406)], "{class}.{method}");
    }
}

#[test]
fn a_refused_channel_is_closed_once_and_hears_only_the_close_handshake() {
    let mut driver = Driver::default();
    let refusal = Refusal::new(ReplyCode::NotFound, "no queue");
    driver.feed(&announce(1, 5));
    for _ in 0..2 {
        driver.connection.refuse(1, MethodId::CONSUME, &refusal, &mut driver.out);
    }
    assert_eq!((closes(&driver.out), driver.connection.half_sent_bytes()), (vec![(1, 404)], 0));

    driver.out.clear();
    assert_eq!(driver.feed(&[frame(3, 1, b"12345"), announce(1, 0), close(1), close_ok(1)].concat()), [""; 0]);
    assert_eq!(driver.out, close_ok(1));
    assert_eq!(driver.feed(&open(1)), ["ChannelOpen(1)"]);
}

#[test]
fn a_refused_connection_finishes_on_either_answer() {
    for (answer, reply) in [(close_ok(0), Vec::new()), (close(0), close_ok(0)), (frame(0, 0, &[]), Vec::new())] {
        let mut driver = Driver::default();
        driver.connection.refuse(0, MethodId::NONE, &Refusal::new(ReplyCode::AccessRefused, "no"), &mut driver.out);
        assert_eq!(closes(&std::mem::take(&mut driver.out)), [(0, 403)]);
        assert_eq!(driver.feed(&[announce(1, 0), open(4), answer].concat()), ["Finished"]);
        assert_eq!(driver.out, reply);
    }
}

#[test]
fn a_client_close_is_confirmed_and_what_follows_is_not_read() {
    let mut driver = Driver::default();
    assert_eq!(driver.feed(&[close(0), announce(1, 0)].concat()), ["Close", "Finished"]);
    assert_eq!(driver.out, close_ok(0));
}

#[test]
fn a_new_secret_is_passed_on_and_never_prints() {
    let update = raw(0, 10, 70, &[long(b"hunter2"), vec![0]].concat());
    let mut driver = Driver::default();
    driver.feed_with(&update, |event| assert!(matches!(event, Event::UpdateSecret(s) if s.expose() == b"hunter2")));
    assert_eq!(driver.feed(&update), ["UpdateSecret(Secret(..))"]);
}
