//! The short cuts for neighbouring messages that are alike give what one message at a time would.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use wardmq_protocol::methods::{BasicProperties, basic};
use wardmq_protocol::write::{Content, Deliveries, Recipient};
use wardmq_protocol::{Publish, Tuning};

use crate::client::{self, Driver, TUNING};
use crate::codec::encoded;
use crate::strategies::{Message, name, seeded};

/// From so few parts that neighbours often have the same, or others of the same length.
fn similar_message() -> impl Strategy<Value = Message> {
    let text = || prop_oneof![4 => Just("ab"), 1 => select(vec!["", "cd", "abc"])];
    let size = prop_oneof![4 => 0..4usize, 1 => 250..260usize, 1 => 4086..4091usize];
    (text(), text(), text(), prop::bool::weighted(0.1), prop::bool::weighted(0.1), size, any::<u8>()).prop_map(
        |(exchange, key, id, mandatory, immediate, size, byte)| Message {
            method: basic::Publish { exchange: exchange.into(), routing_key: key.into(), mandatory, immediate },
            properties: BasicProperties::default().with_message_id(id.into()),
            body: vec![byte; size],
        },
    )
}

fn is_like(one: &Publish, model: &Publish) -> bool {
    (one.exchange, one.mandatory, one.immediate) == (model.exchange, model.mandatory, model.immediate)
        && one.properties.as_bytes() == model.properties.as_bytes()
}

/// Checks that `next_like` takes the second message of `stream` as `next_message` does, if at all. Returns whether it
/// has taken it, and whether that is like the first.
fn take_second(driver: &Driver, stream: &[u8], largest_body: usize) -> (bool, bool) {
    let (_, mut parsed) = driver.connection.whole_messages(stream).unwrap();
    let model = parsed.next_message().unwrap();
    let (mut compared, before) = (parsed, parsed.rest());
    let taken = compared.next_like(&parsed.likeness(&model, largest_body));
    let expected = parsed.next_message().filter(|next| is_like(next, &model) && next.body.len() <= largest_body);
    match taken {
        Some(_) => {
            assert_eq!(taken, expected.as_ref().map(|next| (next.routing_key, next.body)));
            assert_eq!(compared.rest(), parsed.rest());
        }
        None => assert_eq!(compared.rest(), before),
    }
    (taken.is_some(), expected.is_some())
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_row_of_deliveries_is_written_alike(
        messages in vec(similar_message(), 2..8),
        consumer_tag in name(),
        first_tag in prop_oneof![250..256u64, 0..u64::MAX - 8],
        redelivered: bool,
    ) {
        let (mut ours, mut theirs) = (vec![7], vec![7]);
        let tag = consumer_tag.as_str().as_bytes();
        let to = Recipient { channel: 300, frame_max: TUNING.frame_max, consumer_tag: tag, redelivered };
        let mut deliveries = Deliveries::new(&mut ours, to, first_tag);
        for (delivery_tag, m) in (first_tag..).zip(&messages) {
            let basic::Publish { exchange, routing_key, .. } = m.method.clone();
            deliveries.write(&Content {
                more: 0,
                exchange: exchange.as_str().as_bytes(),
                routing_key: routing_key.as_str().as_bytes(),
                properties: &encoded(&m.properties),
                body: &m.body,
            });
            let consumer_tag = consumer_tag.clone();
            let method = basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
            theirs.extend(client::basic(300, basic::AMQPMethod::Deliver(method)));
            theirs.extend(client::content(300, m).concat());
        }
        prop_assert_eq!(ours, theirs);
    }

    #[test]
    fn a_publish_is_taken_by_its_likeness_just_if_it_is_alike(
        model in similar_message(),
        next in similar_message(),
        channel in prop_oneof![9 => Just(1), 1 => Just(2)],
        largest_body in prop_oneof![250..260usize, Just(usize::MAX)],
        max_message_size in prop_oneof![250..260usize, Just(10_000)],
    ) {
        let model = Message { body: vec![1], ..model };
        let stream = [client::publish(1, &model), client::publish(channel, &next)].concat().concat();
        let (is_taken, is_alike) = take_second(&Driver::new(TUNING, max_message_size), &stream, largest_body);
        prop_assert_eq!(is_taken, is_alike);
    }
}

#[test]
fn no_damaged_byte_and_no_cut_gets_past_the_likeness() {
    let driver = Driver::default();
    for body in [vec![], vec![0xCE; 3]] {
        let method = basic::Publish { exchange: "ab".into(), routing_key: "cd".into(), ..Default::default() };
        let one = client::publish(1, &Message { method, properties: BasicProperties::default(), body }).concat();
        let stream = one.repeat(3);
        assert_eq!(take_second(&driver, &stream, 100), (true, true));
        for at in one.len()..2 * one.len() {
            assert_eq!(take_second(&driver, &stream[..at], 100), (false, false));
            for byte in 0..=u8::MAX {
                take_second(&driver, &[&stream[..at], &[byte], &stream[at + 1..]].concat(), 100);
            }
        }
    }
}

#[test]
fn a_body_frame_over_the_agreed_size_is_not_taken() {
    let driver = Driver::new(Tuning { frame_max: 4096, ..TUNING }, 10_000);
    let of_size = |size| [client::announce(1, size), client::frame(3, 1, &vec![0; size])].concat();
    for (size, fits) in [(4096, true), (4097, false)] {
        assert_eq!(take_second(&driver, &[of_size(1), of_size(size)].concat(), usize::MAX), (fits, fits));
    }
}
