//! Random tables and messages, as `amq-protocol` types.

use proptest::collection::{btree_map, vec};
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wardmq_protocol::methods::{BasicProperties, basic};
use wardmq_protocol::types::{AMQPValue, DecimalValue, FieldTable, ShortString};

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(91), failure_persistence: None, ..ProptestConfig::default() }
}

pub(crate) fn name() -> impl Strategy<Value = ShortString> {
    let characters = prop::sample::select(vec!['a', 'z', '.', '#', 'é', '語']);
    prop_oneof![9 => vec(characters, 0..8).prop_map(String::from_iter), 1 => Just("n".repeat(255))].prop_map(Into::into)
}

fn value() -> impl Strategy<Value = AMQPValue> {
    let leaf = (0..15, any::<i64>(), vec(any::<u8>(), 0..12)).prop_map(|(kind, n, bytes)| match kind {
        0 => AMQPValue::Boolean(n < 0),
        1 => AMQPValue::ShortShortInt(n as i8),
        2 => AMQPValue::ShortShortUInt(n as u8),
        3 => AMQPValue::ShortInt(n as i16),
        4 => AMQPValue::ShortUInt(n as u16),
        5 => AMQPValue::LongInt(n as i32),
        6 => AMQPValue::LongUInt(n as u32),
        7 => AMQPValue::LongLongInt(n),
        8 => AMQPValue::Float(n as f32),
        9 => AMQPValue::Double(n as f64),
        10 => AMQPValue::DecimalValue(DecimalValue { scale: n as u8, value: (n >> 8) as u32 }),
        11 => AMQPValue::LongString(bytes.into()),
        12 => AMQPValue::ByteArray(bytes.into()),
        13 => AMQPValue::Timestamp(n as u64),
        _ => AMQPValue::Void,
    });
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|values| AMQPValue::FieldArray(values.into())),
            btree_map(name(), inner, 0..3).prop_map(|fields| AMQPValue::FieldTable(fields.into())),
        ]
    })
}

pub(crate) fn table() -> impl Strategy<Value = FieldTable> {
    btree_map(name(), value(), 0..4).prop_map(Into::into)
}

pub(crate) fn properties() -> impl Strategy<Value = BasicProperties> {
    type P = BasicProperties;
    fn set<T>(properties: P, value: Option<T>, with: fn(P, T) -> P) -> P {
        value.into_iter().fold(properties, with)
    }
    let texts: [fn(P, ShortString) -> P; 10] = [
        P::with_content_type,
        P::with_content_encoding,
        P::with_correlation_id,
        P::with_reply_to,
        P::with_expiration,
        P::with_message_id,
        P::with_type,
        P::with_user_id,
        P::with_app_id,
        P::with_cluster_id,
    ];
    let some = (vec(of(name()), 10), of(table()), of(0..4u8), of(any::<u8>()), of(any::<u64>())).prop_map(
        move |(names, headers, mode, priority, timestamp)| {
            let p = names.into_iter().zip(texts).fold(P::default(), |p, (name, with)| set(p, name, with));
            let p = set(set(p, headers, P::with_headers), mode, P::with_delivery_mode);
            set(set(p, priority, P::with_priority), timestamp, P::with_timestamp)
        },
    );
    prop_oneof![1 => Just(P::default()), 4 => some]
}

#[derive(Clone, Debug)]
pub(crate) struct Message {
    pub method: basic::Publish,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

pub(crate) fn message() -> impl Strategy<Value = Message> {
    let size = prop_oneof![0..3usize, 0..200usize, 4080..4100usize, 8170..9000usize];
    (name(), name(), any::<[bool; 2]>(), properties(), size).prop_map(
        |(exchange, routing_key, [mandatory, immediate], properties, size)| Message {
            method: basic::Publish { exchange, routing_key, mandatory, immediate },
            properties,
            body: (0..size).map(|index| (index % 251) as u8).collect(),
        },
    )
}
