//! What we code by hand agrees with `amq-protocol`.

use amq_protocol::frame::{AMQPFrame, WriteContext};
use proptest::collection::vec;
use proptest::prelude::*;
use wardmq_protocol::limits::MAX_TABLE_DEPTH;
use wardmq_protocol::methods::{AMQPClass, BasicProperties, basic, queue};
use wardmq_protocol::types::ShortString;
use wardmq_protocol::types::generation::gen_field_table;
use wardmq_protocol::{Event, Properties, Refusal, ReplyCode, Table, Value, write};

use crate::client::{self, Driver, TUNING};
use crate::strategies::{message, name, properties, seeded, table};

pub(crate) fn encoded(properties: &BasicProperties) -> Vec<u8> {
    let frame = client::header(1, 0, properties);
    frame[19..frame.len() - 1].to_vec()
}

fn text(field: &Option<ShortString>) -> Option<&[u8]> {
    field.as_ref().map(|text| text.as_str().as_bytes())
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn tables_are_encoded_and_walked_alike(fields in table()) {
        let theirs = gen_field_table(&fields)(WriteContext::from(Vec::new())).unwrap().write;
        let ours = Table::from_bytes(theirs[4..].to_vec()).unwrap();
        prop_assert_eq!(&Table::from_fields(&fields), &ours);

        let mut copy = Table::default();
        ours.view().iter().for_each(|(key, value)| copy.push(key, value));
        prop_assert_eq!(copy, ours);
    }

    #[test]
    fn properties_are_read_and_written_alike(theirs in properties()) {
        let bytes = encoded(&theirs);
        let ours = Properties::parse(&bytes).unwrap();
        prop_assert_eq!(ours.headers().map(|h| h.to_table()), theirs.headers().as_ref().map(Table::from_fields));
        prop_assert_eq!(ours.is_persistent(), *theirs.delivery_mode() == Some(2));
        prop_assert_eq!((ours.priority(), ours.timestamp()), (*theirs.priority(), *theirs.timestamp()));
        prop_assert_eq!(
            [ours.expiration(), ours.reply_to(), ours.user_id(), ours.correlation_id(), ours.message_id()],
            [theirs.expiration(), theirs.reply_to(), theirs.user_id(), theirs.correlation_id(), theirs.message_id()]
                .map(text)
        );
        let mut again = vec![7];
        ours.fields().encode(&mut again);
        prop_assert_eq!(&again[1..], &bytes);

        let (mut marked, mut headers) = (Vec::new(), ours.headers().map(|h| h.to_table()).unwrap_or_default());
        ours.encode_with_header("x-stream-offset", Value::I64(7), &mut marked);
        headers.push("x-stream-offset", Value::I64(7));
        let (mut expected, mut fields) = (Vec::new(), ours.fields());
        fields.headers = Some(headers.view());
        fields.encode(&mut expected);
        prop_assert_eq!(marked, expected);

        prop_assert!(Properties::parse(&bytes[..bytes.len() - 1]).is_err());
        prop_assert!(Properties::parse(&[&bytes[..], &[0]].concat()).is_err());
    }

    #[test]
    fn deliveries_are_written_alike(m in message(), consumer_tag in name(), delivery_tag: u64, redelivered: bool) {
        let basic::Publish { exchange, routing_key, .. } = m.method.clone();
        let content = write::Content {
            more: 0,
            exchange: m.method.exchange.as_str().as_bytes(),
            routing_key: m.method.routing_key.as_str().as_bytes(),
            properties: &encoded(&m.properties),
            body: &m.body,
        };
        let (mut ours, frame_max) = (Vec::new(), TUNING.frame_max);
        let to = write::Recipient { channel: 300, frame_max, consumer_tag: consumer_tag.as_str().as_bytes(), redelivered };
        write::Deliveries::new(&mut ours, to, delivery_tag).write(&content);
        write::get_ok(&mut ours, 300, frame_max, delivery_tag, redelivered, 70_000, &content);
        write::unroutable(&mut ours, 300, frame_max, &content);

        let (x, k) = (|| exchange.clone(), || routing_key.clone());
        let methods = [
            basic::AMQPMethod::Deliver(basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange: x(), routing_key: k() }),
            basic::AMQPMethod::GetOk(basic::GetOk { delivery_tag, redelivered, exchange: x(), routing_key: k(), message_count: 70_000 }),
            basic::AMQPMethod::Return(basic::Return { reply_code: 312, reply_text: "NO_ROUTE".into(), exchange: x(), routing_key: k() }),
        ];
        let theirs = methods.map(|method| [client::basic(300, method), client::content(300, &m).concat()].concat());
        prop_assert_eq!(ours, theirs.concat());
    }

    #[test]
    fn settlements_are_coded_alike(delivery_tag: u64, multiple: bool, requeue: bool) {
        let ack = client::basic(2, basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple }));
        let nack = |requeue| client::basic(2, basic::AMQPMethod::Nack(basic::Nack { delivery_tag, multiple, requeue }));
        let reject = client::basic(2, basic::AMQPMethod::Reject(basic::Reject { delivery_tag, requeue }));
        let mut ours = Vec::new();
        write::ack(&mut ours, 2, delivery_tag, multiple);
        write::nack(&mut ours, 2, delivery_tag, multiple);
        prop_assert_eq!(ours, [ack.clone(), nack(false)].concat());

        let mut seen = Vec::new();
        Driver::default().feed_with(&[ack, nack(requeue), reject].concat(), |event| match *event {
            Event::Ack { channel: 2, tag, multiple } => seen.push((80, tag, multiple, false)),
            Event::Nack { channel: 2, tag, multiple, requeue, cause } => seen.push((cause.method, tag, multiple, requeue)),
            _ => panic!("{event:?}"),
        });
        let tag = delivery_tag;
        prop_assert_eq!(seen, [(80, tag, multiple, false), (120, tag, multiple, requeue), (90, tag, false, requeue)]);
    }

    #[test]
    fn messages_survive_any_interleaving_and_any_split(
        messages in vec(message(), 3),
        turns in vec(0..3usize, 0..8),
        reads in vec(prop_oneof![1..20usize, 1..6000usize, Just(usize::MAX)], 1..4),
    ) {
        let mut frames: Vec<_> = (1..).zip(&messages).map(|(id, m)| client::publish(id, m).into_iter()).collect();
        let mut stream: Vec<u8> = turns.iter().filter_map(|&turn| frames[turn].next()).flatten().collect();
        stream.extend(frames.into_iter().flatten().flatten());

        let (mut driver, mut seen, mut rest) = (Driver::default(), Vec::new(), &stream[..]);
        for size in reads.iter().cycle() {
            let read = rest.split_off(..rest.len().min(*size)).unwrap();
            if read.is_empty() {
                break;
            }
            driver.feed_with(read, |event| {
                let Event::Publish(channel, got) = event else { panic!("{event:?}") };
                let sent = &messages[usize::from(*channel) - 1];
                assert_eq!(got.exchange, sent.method.exchange.as_str().as_bytes());
                assert_eq!(got.routing_key, sent.method.routing_key.as_str().as_bytes());
                assert_eq!((got.mandatory, got.immediate), (sent.method.mandatory, sent.method.immediate));
                assert_eq!(got.properties, Properties::parse(&encoded(&sent.properties)).unwrap());
                assert_eq!(got.body, sent.body);
                seen.push(*channel);
            });
        }
        seen.sort_unstable();
        prop_assert_eq!((seen, driver.connection.half_sent_bytes()), (vec![1, 2, 3], 0));
    }

    #[test]
    fn damage_has_the_same_result_however_it_is_split(
        m in message(),
        arguments in table(),
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        read in 1..40usize,
    ) {
        let declare = queue::AMQPMethod::Declare(queue::Declare { arguments, ..Default::default() });
        let declare = client::encode(&AMQPFrame::Method(2, AMQPClass::Queue(declare)));
        let head = [declare, client::announce(3, 0), client::publish(1, &m)[..2].concat()].concat();
        let mut stream = [&head[..], &client::publish(1, &m)[2..].concat(), &client::close(1)].concat();
        damage.iter().for_each(|(at, byte)| stream[at.index(head.len())] = *byte);

        let (mut whole, mut split) = (Driver::default(), Driver::default());
        let events: Vec<_> = stream.chunks(read).flat_map(|chunk| split.feed(chunk)).collect();
        prop_assert_eq!(whole.feed(&stream), events);
        prop_assert_eq!(whole.out, split.out);
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn well_framed_garbage_is_answered_in_valid_frames(
        frames in vec((1..4u8, 0..5u16, 0..10u8, 0..13u8, vec(prop_oneof![0..3u8, any::<u8>()], 0..16)), 1..4),
    ) {
        let mut driver = Driver::default();
        for (kind, channel, class, method, rest) in frames {
            driver.feed(&client::frame(kind, channel, &[&[0, class * 10, 0, method * 10], &rest[..]].concat()));
        }
        let connection_closes = client::closes(&driver.out).iter().filter(|(channel, _)| *channel == 0).count();
        prop_assert!(connection_closes <= 1);
    }
}

#[test]
fn tables_nest_up_to_the_limit() {
    let nested = |depth| {
        (1..depth).fold(Table::default(), |inner, _| {
            let mut outer = Table::default();
            outer.push("k", Value::Table(inner.view()));
            outer
        })
    };
    assert!(Table::from_bytes(nested(MAX_TABLE_DEPTH).as_bytes().to_vec()).is_ok());
    assert!(Table::from_bytes(nested(MAX_TABLE_DEPTH + 1).as_bytes().to_vec()).is_err());

    let declare = |depth| client::raw(1, 50, 10, &[&[0; 4][..], &client::long(nested(depth).as_bytes())].concat());
    let mut driver = Driver::default();
    assert!(driver.feed(&declare(MAX_TABLE_DEPTH))[0].starts_with("Method(1"));
    driver.feed(&declare(MAX_TABLE_DEPTH + 1));
    assert_eq!(client::closes(&driver.out), [(0, 502)]);
}

#[test]
fn equivalence_ignores_width_and_order_but_not_meaning() {
    let table = |fields: &[(&str, Value)]| {
        let mut table = Table::default();
        fields.iter().for_each(|(key, value)| table.push(key, *value));
        table
    };
    let ours = table(&[("a", Value::U8(2)), ("b", Value::F32(0.5))]);
    assert!(ours.view().equivalent(table(&[("b", Value::F64(0.5)), ("a", Value::I64(2))]).view()));
    assert!(!ours.view().equivalent(table(&[("a", Value::U8(2))]).view()));
    assert!(!Value::U8(255).equivalent(&Value::I8(-1)));
    assert!(!Value::Str(b"1").equivalent(&Value::I32(1)));
    assert!(!Value::Bool(true).equivalent(&Value::I32(1)));
}

#[test]
fn a_long_reply_text_is_cut_between_characters() {
    let refusal = Refusal::new(ReplyCode::NotFound, "é".repeat(200));
    assert_eq!(refusal.text(), format!("NOT_FOUND - {}", "é".repeat(121)));
}

#[test]
fn a_name_holding_nul_can_be_echoed() {
    let ok = queue::DeclareOk { queue: "a\0b".into(), message_count: 1, consumer_count: 2 };
    let method = AMQPClass::Queue(queue::AMQPMethod::DeclareOk(ok));
    let mut out = Vec::new();
    write::method(&mut out, 1, method.clone());
    assert_eq!(client::decode(&out), [AMQPFrame::Method(1, method)]);
}
