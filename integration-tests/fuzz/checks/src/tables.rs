//! Field tables and message properties, against `amq-protocol`. The input is read as both.

use amq_protocol::protocol::basic::parse_properties;
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, ShortString};
use wardmq_protocol::limits::MAX_TABLE_DEPTH;
use wardmq_protocol::{Array, Properties, PropertyFields, Table, TableRef, Value};

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[b"\x01kF\0\0\0\0", b"\x01kA\0\0\0\x01V", b"\x01kS\0\0\0\x01x", b"\x01kU\0\0", b"\x01kL"];

/// Every type of value, the deepest table, and properties.
pub fn seeds() -> Vec<Vec<u8>> {
    let deepest = (1..MAX_TABLE_DEPTH).fold(Vec::new(), |inner, _| [b"\0F", &long(&inner)[..]].concat());
    let (table, text, mut properties) = (sample(), Some(&b"text"[..]), Vec::new());
    let headers = Some(table.view());
    PropertyFields {
        content_type: text,
        headers,
        priority: Some(1),
        timestamp: Some(2),
        app_id: text,
        ..Default::default()
    }
    .encode(&mut properties);
    vec![table.as_bytes().to_vec(), deepest, properties, [&b"\xff\xfc"[..], &[0; 24]].concat()]
}

pub(crate) fn sample() -> Table {
    use Value::*;
    let (mut array, mut table) = (wardmq_protocol::Array::default(), wardmq_protocol::Table::default());
    [Bool(true), I8(-1), U8(1), I16(-2), U16(2), I32(-3), U32(3), I64(-4), F32(0.5), F64(0.25), Decimal(1, 5), Void]
        .into_iter()
        .for_each(|value| array.push(value));
    let fields = [Array(array.view()), Table(TableRef::default()), Str(b"s"), Bytes(b"x"), Timestamp(6)];
    (b'a'..).zip(fields).for_each(|(key, value)| table.push([key], value));
    table
}

pub(crate) fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// What is accepted can be walked to its end, is written back with the same meaning, and means the same to others.
pub fn check(input: &[u8]) {
    check_table(input);
    check_properties(input);
}

fn check_table(input: &[u8]) {
    let prefixed = long(input);
    let theirs = parse_field_table(&prefixed[..]).ok().map(|(_, fields)| fields);
    let ours = match TableRef::parse(input) {
        Ok(ours) => ours,
        Err(refusal) => return assert!(theirs.is_none() || refusal.text().contains("deep"), "{refusal}"),
    };
    let copy = copied(ours, 1);
    // Not the same bytes: a boolean, and two integer types, have several spellings.
    assert_eq!(copy.as_bytes().len(), input.len());
    assert_eq!(copied(copy.view(), 1), copy);
    assert!(ours.equivalent(copy.view()) && copy.view().equivalent(ours));
    match theirs {
        Some(theirs) => {
            let encoded = Table::from_fields(&theirs);
            assert!(TableRef::parse(encoded.as_bytes()).is_ok());
            assert_same(Value::Table(ours), &AMQPValue::FieldTable(theirs));
        }
        None => assert!(has_binary_key(Value::Table(ours)), "only we accept {ours:?}"),
    }
}

fn copied(table: TableRef<'_>, depth: usize) -> Table {
    assert!(depth <= MAX_TABLE_DEPTH);
    let mut copy = Table::default();
    table.iter().for_each(|(key, value)| copy_value(value, depth, &mut |value| copy.push(key, value)));
    copy
}

fn copy_value(value: Value<'_>, depth: usize, put: &mut dyn FnMut(Value<'_>)) {
    match value {
        Value::Table(table) => put(Value::Table(copied(table, depth + 1).view())),
        Value::Array(items) => {
            assert!(depth < MAX_TABLE_DEPTH);
            let mut copy = Array::default();
            items.iter().for_each(|item| copy_value(item, depth + 1, &mut |item| copy.push(item)));
            put(Value::Array(copy.view()));
        }
        plain => put(plain),
    }
}

fn has_binary_key(value: Value<'_>) -> bool {
    match value {
        Value::Table(table) => table.iter().any(|(key, value)| str::from_utf8(key).is_err() || has_binary_key(value)),
        Value::Array(items) => items.iter().any(has_binary_key),
        _ => false,
    }
}

fn assert_same(ours: Value<'_>, theirs: &AMQPValue) {
    use AMQPValue::*;
    let expected = match (ours, theirs) {
        (Value::Table(ours), FieldTable(theirs)) => {
            // Of a repeated key, they keep the last value.
            let ours: std::collections::BTreeMap<_, _> = ours.iter().collect();
            assert!(ours.keys().copied().eq(theirs.inner().keys().map(|key| key.as_str().as_bytes())));
            return ours.into_values().zip(theirs.inner().values()).for_each(|(a, b)| assert_same(a, b));
        }
        (Value::Array(ours), FieldArray(theirs)) => {
            assert_eq!(ours.iter().count(), theirs.as_slice().len());
            return ours.iter().zip(theirs.as_slice()).for_each(|(a, b)| assert_same(a, b));
        }
        (Value::F32(ours), Float(theirs)) => return assert_eq!(ours.to_bits(), theirs.to_bits()),
        (Value::F64(ours), Double(theirs)) => return assert_eq!(ours.to_bits(), theirs.to_bits()),
        (_, Boolean(flag)) => Value::Bool(*flag),
        (_, ShortShortInt(n)) => Value::I8(*n),
        (_, ShortShortUInt(n)) => Value::U8(*n),
        (_, ShortInt(n)) => Value::I16(*n),
        (_, ShortUInt(n)) => Value::U16(*n),
        (_, LongInt(n)) => Value::I32(*n),
        (_, LongUInt(n)) => Value::U32(*n),
        (_, LongLongInt(n)) => Value::I64(*n),
        (_, DecimalValue(decimal)) => Value::Decimal(decimal.scale, decimal.value),
        (_, LongString(text)) => Value::Str(text.as_bytes()),
        (_, ByteArray(bytes)) => Value::Bytes(bytes.as_slice()),
        (_, Timestamp(seconds)) => Value::Timestamp(*seconds),
        (_, Void) => Value::Void,
        _ => panic!("we read {ours:?}, and they {theirs:?}"),
    };
    assert_eq!(ours, expected);
}

fn check_properties(input: &[u8]) {
    fn text(field: &Option<ShortString>) -> Option<&[u8]> {
        field.as_ref().map(|text| text.as_str().as_bytes())
    }
    let Ok(ours) = Properties::parse(input).map(|properties| properties.fields()) else { return };
    let mut again = Vec::new();
    ours.encode(&mut again);
    assert_eq!(again, input);
    ours.headers.iter().for_each(|headers| assert!(TableRef::parse(headers.as_bytes()).is_ok()));

    // They refuse text that is not UTF-8, which we pass on.
    let Ok((rest, theirs)) = parse_properties(input) else { return };
    assert!(rest.is_empty());
    let expected = PropertyFields {
        content_type: text(theirs.content_type()),
        content_encoding: text(theirs.content_encoding()),
        headers: ours.headers.filter(|_| theirs.headers().is_some()),
        delivery_mode: *theirs.delivery_mode(),
        priority: *theirs.priority(),
        correlation_id: text(theirs.correlation_id()),
        reply_to: text(theirs.reply_to()),
        expiration: text(theirs.expiration()),
        message_id: text(theirs.message_id()),
        timestamp: *theirs.timestamp(),
        kind: text(theirs.kind()),
        user_id: text(theirs.user_id()),
        app_id: text(theirs.app_id()),
        cluster_id: text(theirs.cluster_id()),
    };
    assert_eq!(ours, expected);
}
