//! The `x-consistent-hash` exchange: each message goes to one destination, chosen by a hash and by weight.

use wardmq_access::Resource;
use wardmq_protocol::{Properties, Refusal, Value};

use crate::arguments::Arguments;
use crate::refuse;

/// The part of a message that is hashed.
#[derive(Clone, Debug)]
pub(crate) enum HashOn {
    RoutingKey,
    Header(Box<str>),
    Property(Property),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Property {
    MessageId,
    CorrelationId,
    Timestamp,
}

impl HashOn {
    pub(crate) fn parse(arguments: &Arguments<impl Resource>) -> Result<Self, Refusal> {
        let properties = [
            ("message_id", Property::MessageId),
            ("correlation_id", Property::CorrelationId),
            ("timestamp", Property::Timestamp),
        ];
        match (arguments.name("hash-header")?, arguments.choice("hash-property", &properties)?) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(header), None) => Ok(Self::Header(header.into())),
            (None, Some(property)) => Ok(Self::Property(property)),
            (Some(_), Some(_)) => Err(arguments.invalid("hash-property", "it cannot be combined with hash-header")),
        }
    }

    pub(crate) fn hash(&self, routing_key: &[u8], properties: &Properties) -> u64 {
        let of_number = |number: u64| stable_hash(&number.to_le_bytes());
        let hash = match self {
            Self::RoutingKey => Some(stable_hash(routing_key)),
            Self::Property(Property::MessageId) => properties.message_id().map(stable_hash),
            Self::Property(Property::CorrelationId) => properties.correlation_id().map(stable_hash),
            Self::Property(Property::Timestamp) => properties.timestamp().map(of_number),
            Self::Header(name) => properties.headers().and_then(|headers| match headers.get(name)? {
                Value::Str(bytes) | Value::Bytes(bytes) => Some(stable_hash(bytes)),
                Value::Timestamp(seconds) => Some(of_number(seconds)),
                Value::Bool(flag) => Some(of_number(flag.into())),
                Value::F32(number) => Some(of_number(f64::from(number).to_bits())),
                Value::F64(number) => Some(of_number(number.to_bits())),
                other => other.as_i64().map(|number| of_number(number.cast_unsigned())),
            }),
        };
        hash.unwrap_or_default()
    }
}

pub(crate) fn parse_weight(binding_key: &str) -> Result<u32, Refusal> {
    let weight = binding_key.parse().ok().filter(|&weight| weight > 0);
    weight.ok_or_else(|| {
        refuse::precondition(format_args!("the binding key must be a weight, an integer above 0, not '{binding_key}'"))
    })
}

/// Values in the order of their arrival, each with as many buckets as its weight.
pub(crate) struct Buckets<T> {
    /// Each value with the end of its buckets.
    ends: Vec<(u64, T)>,
}

impl<T> Default for Buckets<T> {
    fn default() -> Self {
        Self { ends: Vec::new() }
    }
}

impl<T> Buckets<T> {
    fn total(&self) -> u64 {
        self.ends.last().map_or(0, |(end, _)| *end)
    }

    pub(crate) fn push(&mut self, weight: u32, value: T) {
        self.ends.push((self.total() + u64::from(weight), value));
    }

    pub(crate) fn remove(&mut self, is_it: impl Fn(&T) -> bool) {
        let Some(index) = self.ends.iter().position(|(_, value)| is_it(value)) else { return };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0);
        let (end, _) = self.ends.remove(index);
        self.ends[index..].iter_mut().for_each(|(later, _)| *later -= end - start);
    }

    /// The chosen value first, then the others as stand-ins.
    pub(crate) fn choose(&self, hash: u64) -> impl Iterator<Item = &T> {
        let bucket = jump(hash, self.total());
        let (before, from) = self.ends.split_at(self.ends.partition_point(|(end, _)| *end <= bucket));
        from.iter().chain(before).map(|(_, value)| value)
    }
}

/// FNV-1a. It must never change, or keys would move to other queues after an upgrade.
fn stable_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

/// Lamping and Veach's jump hash: added buckets take keys from all others, and no other key moves.
fn jump(mut hash: u64, buckets: u64) -> u64 {
    let (mut bucket, mut next) = (0, 0);
    while next < buckets {
        bucket = next;
        hash = hash.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((bucket + 1) as f64 * (f64::from(1_u32 << 31) / ((hash >> 33) + 1) as f64)) as u64;
    }
    bucket
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(buckets: &Buckets<char>) -> Vec<char> {
        (0..4000).map(|key| *buckets.choose(stable_hash(format!("key{key}").as_bytes())).next().unwrap()).collect()
    }

    #[test]
    fn keys_spread_by_weight_and_move_only_to_a_newcomer() {
        let mut buckets = Buckets::default();
        buckets.push(1, 'a');
        buckets.push(3, 'b');
        let before = choices(&buckets);
        assert!((900..1100).contains(&before.iter().filter(|&&choice| choice == 'a').count()));

        buckets.push(4, 'c');
        assert!(before.iter().zip(choices(&buckets)).all(|(&old, new)| new == old || new == 'c'));

        buckets.remove(|&value| value == 'b');
        assert!((700..900).contains(&choices(&buckets).iter().filter(|&&choice| choice == 'a').count()));
    }
}
