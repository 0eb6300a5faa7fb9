//! A message: how it lies in a log record, and what the broker reads of it.
//!
//! Integers are little-endian. The catalog's format version covers this layout.
//!
//! | bytes | field |
//! |---|---|
//! | 1 | flags: 1 has extras, 2 was dead-lettered by this broker |
//! | 8 | time of arrival, in milliseconds since 1970 |
//! | 1, 1, 4 | lengths of the exchange name, the routing key and the properties |
//! | 8, 4, 4 | with extras only: expiration in milliseconds (all ones: none), lengths of the next two |
//! | | with extras only: the reply queue's owner, such as `user:7`, in a form of `Invitation`; the BCC keys, each after a length byte |
//! | | exchange name, routing key, properties as on the wire, body |
//!
//! A large body is left out, and goes with the record as a [`Body`]. A record's weight is its body's size either way.

use smallvec::SmallVec;
use wardmq_message_store::{Body, Run, RunBuilder};
use wardmq_protocol::write::Content;
use wardmq_protocol::{Filler, Properties, PropertyFields, Table, Value};

use crate::arguments::MAX_LIFETIME_MS;

const HAS_EXTRAS: u8 = 1;
const DEAD_LETTERED: u8 = 2;
const HEAD: usize = 15;
const EXTRAS_HEAD: usize = 16;
const NO_EXPIRATION: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Envelope<'a> {
    pub(crate) time: u64,
    pub(crate) expiration: Option<u64>,
    /// Only then is its `x-death` header the broker's own work.
    pub(crate) dead_lettered: bool,
    /// Empty unless `reply_to` named a queue that the publisher owned, or held a reply right on.
    pub(crate) reply_owner: &'a [u8],
    /// Kept apart from the headers: dead letters follow these keys, and consumers never see them.
    pub(crate) blind_keys: &'a [u8],
    pub(crate) exchange: &'a [u8],
    pub(crate) routing_key: &'a [u8],
    pub(crate) properties: &'a [u8],
    pub(crate) body: &'a [u8],
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    pub(crate) fn push_to(&self, builder: &mut RunBuilder) {
        builder.push(
            self.body.len() as u32,
            #[inline(always)]
            |out| self.encode(out),
        );
    }

    /// The size of its body, which may lie `apart`.
    pub(crate) fn body_size(&self, apart: Option<&Body>) -> u64 {
        self.body.len() as u64 + apart.map_or(0, Body::size)
    }

    /// The lengths fit: names come from short strings, and properties from one frame.
    #[inline(always)]
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let has_extras = self.expiration.is_some() || !self.reply_owner.is_empty() || !self.blind_keys.is_empty();
        let extras = if has_extras { EXTRAS_HEAD + self.reply_owner.len() + self.blind_keys.len() } else { 0 };
        let size = HEAD + extras + self.exchange.len() + self.routing_key.len() + self.properties.len();
        let mut fields = Filler::append_to(out, size);
        fields.put([u8::from(has_extras) * HAS_EXTRAS + u8::from(self.dead_lettered) * DEAD_LETTERED]);
        fields.put(self.time.to_le_bytes());
        fields.put([self.exchange.len() as u8, self.routing_key.len() as u8]);
        fields.put((self.properties.len() as u32).to_le_bytes());
        if has_extras {
            fields.put(self.expiration.unwrap_or(NO_EXPIRATION).to_le_bytes());
            fields.put((self.reply_owner.len() as u32).to_le_bytes());
            fields.put((self.blind_keys.len() as u32).to_le_bytes());
            fields.put_slice(self.reply_owner);
            fields.put_slice(self.blind_keys);
        }
        fields.put_slice(self.exchange);
        fields.put_slice(self.routing_key);
        fields.put_slice(self.properties);
        out.extend_from_slice(self.body);
    }

    #[inline(always)]
    pub(crate) fn decode(mut record: &'a [u8]) -> Option<Self> {
        let rest = &mut record;
        let [flags] = fixed(rest)?;
        let time = u64::from_le_bytes(fixed(rest)?);
        let [exchange_len, key_len] = fixed(rest)?;
        let properties_len = u32::from_le_bytes(fixed(rest)?);
        let mut envelope = Self { time, dead_lettered: flags & DEAD_LETTERED != 0, ..Self::default() };
        if flags & HAS_EXTRAS != 0 {
            envelope.expiration = Some(u64::from_le_bytes(fixed(rest)?)).filter(|&ms| ms != NO_EXPIRATION);
            let owner_len = u32::from_le_bytes(fixed(rest)?);
            let blind_len = u32::from_le_bytes(fixed(rest)?);
            envelope.reply_owner = rest.split_off(..owner_len as usize)?;
            envelope.blind_keys = rest.split_off(..blind_len as usize)?;
        }
        envelope.exchange = rest.split_off(..usize::from(exchange_len))?;
        envelope.routing_key = rest.split_off(..usize::from(key_len))?;
        envelope.properties = rest.split_off(..properties_len as usize)?;
        envelope.body = record;
        Some(envelope)
    }

    /// When it expires in a queue with the given TTL, if ever.
    pub(crate) fn expires_at(&self, queue_ttl: Option<u64>) -> Option<u64> {
        self.expiration.into_iter().chain(queue_ttl).min().map(|ttl| self.time.saturating_add(ttl))
    }

    /// All the keys that it is routed by.
    #[inline]
    pub(crate) fn keys(&self, properties: &Properties<'a>) -> Keys<'a> {
        let mut keys = Keys::new();
        keys.push(self.routing_key);
        if properties.headers().is_some() {
            keys.extend(keys_in_header(properties, "CC").chain(self.blind_keys()));
        }
        keys
    }

    fn blind_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.blind_keys;
        std::iter::from_fn(move || {
            let [len] = fixed(&mut rest)?;
            rest.split_off(..usize::from(len))
        })
    }

    /// `run` is the one that it lies in.
    #[inline]
    pub(crate) fn content(&self, run: &Run) -> Content<'a> {
        let Self { exchange, routing_key, properties, body, .. } = *self;
        Content { exchange, routing_key, properties, body, more: run.body().map_or(0, Body::size) }
    }
}

/// The routing key, then the keys in CC and BCC.
pub(crate) type Keys<'a> = SmallVec<[&'a [u8]; 4]>;

/// The strings in the array header `name`.
pub(crate) fn keys_in_header<'a>(properties: &Properties<'a>, name: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let array = match properties.headers().and_then(|headers| headers.get(name)) {
        Some(Value::Array(array)) => Some(array),
        _ => None,
    };
    array.into_iter().flat_map(|array| array.iter()).filter_map(|value| match value {
        Value::Str(key) if key.len() <= usize::from(u8::MAX) => Some(key),
        _ => None,
    })
}

/// What routing may look at.
pub(crate) struct Routable<'a> {
    /// Never empty.
    pub(crate) keys: &'a [&'a [u8]],
    pub(crate) properties: &'a Properties<'a>,
}

impl Routable<'_> {
    pub(crate) fn routing_key(&self) -> &[u8] {
        self.keys[0]
    }
}

/// What a queue needs to know of a run of messages, all alike in this.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    pub(crate) persistent: bool,
    pub(crate) priority: Option<u8>,
    pub(crate) has_expiration: bool,
}

impl Traits {
    #[inline(always)]
    pub(crate) fn of(message: &Envelope, properties: &Properties) -> Self {
        Self {
            persistent: properties.is_persistent(),
            priority: properties.priority(),
            has_expiration: message.expiration.is_some(),
        }
    }
}

pub(crate) const DELAY_HEADER: &str = "x-delay";

/// The delay that a message asks for, in milliseconds. Clients send it as a number or as a string.
pub(crate) fn requested_delay(properties: &Properties) -> Option<i64> {
    let delay = match properties.headers()?.get(DELAY_HEADER)? {
        Value::F32(delay) => delay as i64,
        Value::F64(delay) => delay as i64,
        value => value.as_i64().or_else(|| value.as_str()?.parse().ok())?,
    };
    (delay > 0).then_some(delay.min(MAX_LIFETIME_MS))
}

/// Whether the message bears the mark that a release leaves.
pub(crate) fn has_waited(properties: &Properties) -> bool {
    properties.headers().and_then(|headers| headers.get(DELAY_HEADER)?.as_i64()).is_some_and(i64::is_negative)
}

/// Shows `use_key` the value of a header as bytes. `None` without a value, or with an empty one.
pub(crate) fn with_header_key<T>(properties: &Properties, name: &str, use_key: impl FnOnce(&[u8]) -> T) -> Option<T> {
    with_key(properties.headers()?.get(name)?, use_key)
}

/// A whole number is the same key as its digits, since clients differ in what they make of one.
pub(crate) fn with_key<T>(value: Value, use_key: impl FnOnce(&[u8]) -> T) -> Option<T> {
    match (value.as_bytes(), value.as_i64()) {
        (Some([]), _) => None,
        (Some(bytes), _) => Some(use_key(bytes)),
        (_, Some(number)) => Some(use_key(number.to_string().as_bytes())),
        _ if value == Value::Void => None,
        _ => {
            let mut encoded = Table::default();
            encoded.push("", value);
            Some(use_key(encoded.as_bytes()))
        }
    }
}

/// A copy of the headers, without those whose names `is_dropped` picks.
pub(crate) fn headers_except(properties: &Properties, is_dropped: impl Fn(&[u8]) -> bool) -> Table {
    let mut kept = Table::default();
    for (name, value) in properties.headers().into_iter().flat_map(|headers| headers.iter()) {
        if !is_dropped(name) {
            kept.push(name, value);
        }
    }
    kept
}

pub(crate) fn with_headers<'a>(properties: &Properties<'a>, headers: &'a Table) -> PropertyFields<'a> {
    let mut fields = properties.fields();
    fields.headers = Some(headers.view());
    fields
}

#[inline]
fn fixed<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Envelope = Envelope {
        time: 0x0102,
        expiration: Some(0),
        dead_lettered: true,
        reply_owner: b"{}",
        blind_keys: b"\x01a\x00\x02bc",
        exchange: b"ex",
        routing_key: b"key",
        properties: b"\0\0",
        body: b"body",
    };

    fn encoded(envelope: &Envelope) -> Vec<u8> {
        let mut out = Vec::new();
        envelope.encode(&mut out);
        out
    }

    #[test]
    fn envelopes_read_back_with_and_without_extras() {
        let plain = Envelope { expiration: None, reply_owner: b"", blind_keys: b"", dead_lettered: false, ..FULL };
        for envelope in [FULL, plain, Envelope { expiration: None, ..FULL }] {
            assert_eq!(Envelope::decode(&encoded(&envelope)), Some(envelope));
        }
        assert_eq!(encoded(&plain), b"\0\x02\x01\0\0\0\0\0\0\x02\x03\x02\0\0\0exkey\0\0body");
        assert_eq!(FULL.blind_keys().collect::<Vec<_>>(), [&b"a"[..], b"", b"bc"]);
    }

    #[test]
    fn a_record_cut_before_its_body_is_no_envelope() {
        let bytes = encoded(&FULL);
        for len in 0..bytes.len() - FULL.body.len() {
            assert_eq!(Envelope::decode(&bytes[..len]), None);
        }
    }

    #[test]
    fn the_shorter_of_the_two_lifetimes_counts() {
        let lasting = |expiration| Envelope { time: 100, expiration, ..FULL };
        assert_eq!(lasting(None).expires_at(None), None);
        assert_eq!(lasting(Some(5)).expires_at(Some(9)), Some(105));
        assert_eq!(lasting(Some(9)).expires_at(Some(5)), Some(105));
    }
}
