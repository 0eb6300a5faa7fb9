//! The `x-consistent-hash` exchange: each message goes to one destination, chosen by a hash and by weight.

use wardmq_access::Resource;
use wardmq_protocol::{Properties, Refusal, Value};

use super::members::Members;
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
    members: Members<(u32, T)>,
    /// The weight at each of the members' places, so that one can leave without moving all who came later.
    weights: Sums,
}

impl<T> Default for Buckets<T> {
    fn default() -> Self {
        Self { members: Members::default(), weights: Sums::default() }
    }
}

impl<T> Buckets<T> {
    pub(crate) fn push(&mut self, id: u64, weight: u32, value: T) {
        self.members.push(id, (weight, value));
        self.weights.push(weight.into());
    }

    pub(crate) fn remove(&mut self, id: u64) {
        let Some((place, (weight, _))) = self.members.remove(id) else { return };
        if self.members.span() == self.weights.0.len() {
            return self.weights.subtract(place, weight.into());
        }
        self.weights = Sums::default();
        self.members.iter().for_each(|(weight, _)| self.weights.push((*weight).into()));
    }

    /// The chosen value first, then the others as stand-ins.
    pub(crate) fn choose(&self, hash: u64) -> impl Iterator<Item = &T> {
        let bucket = jump(hash, self.weights.before(self.members.span()));
        self.members.iter_from(self.weights.place_of(bucket)).map(|(_, value)| value)
    }
}

/// A Fenwick tree: entry `n`, counted from 1, is the sum of the `reach(n)` numbers that end with the `n`th.
#[derive(Default)]
struct Sums(Vec<u64>);

fn reach(entry: usize) -> usize {
    entry & entry.wrapping_neg()
}

impl Sums {
    fn push(&mut self, number: u64) {
        let entry = self.0.len() + 1;
        self.0.push(number + self.before(entry - 1) - self.before(entry - reach(entry)));
    }

    fn subtract(&mut self, place: usize, amount: u64) {
        let mut entry = place + 1;
        while let Some(sum) = self.0.get_mut(entry - 1) {
            *sum -= amount;
            entry += reach(entry);
        }
    }

    fn before(&self, mut place: usize) -> u64 {
        let mut sum = 0;
        while place > 0 {
            sum += self.0[place - 1];
            place -= reach(place);
        }
        sum
    }

    /// The first place at which the running sum passes `sum`.
    fn place_of(&self, mut sum: u64) -> usize {
        let (mut place, mut step) = (0, self.0.len().next_power_of_two());
        while step > 0 {
            if let Some(skipped) = self.0.get(place + step - 1).filter(|&&skipped| skipped <= sum) {
                (place, sum) = (place + step, sum - skipped);
            }
            step /= 2;
        }
        place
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
        buckets.push(1, 1, 'a');
        buckets.push(2, 3, 'b');
        let before = choices(&buckets);
        assert!((900..1100).contains(&before.iter().filter(|&&choice| choice == 'a').count()));

        buckets.push(3, 4, 'c');
        assert!(before.iter().zip(choices(&buckets)).all(|(&old, new)| new == old || new == 'c'));

        buckets.remove(2);
        assert!((700..900).contains(&choices(&buckets).iter().filter(|&&choice| choice == 'a').count()));
    }

    /// A restart rebuilds the buckets without gaps, and no key may move then.
    #[test]
    fn whoever_has_left_the_choice_is_that_of_a_plain_list() {
        let (mut buckets, mut list) = (Buckets::default(), Vec::new());
        for id in 0..300_u64 {
            let roll = stable_hash(&id.to_le_bytes()) >> 8;
            let is_growing = id < 150;
            if list.is_empty() || roll.is_multiple_of(4) != is_growing {
                list.push((id, 1 + roll % 5));
                buckets.push(id, 1 + (roll % 5) as u32, id);
            } else {
                buckets.remove(list.remove((roll / 4) as usize % list.len()).0);
            }
            let owners: Vec<u64> = list.iter().flat_map(|&(id, weight)| (0..weight).map(move |_| id)).collect();
            for hash in (0..50_u8).map(|key| stable_hash(&[key])) {
                assert_eq!(buckets.choose(hash).next(), owners.get(jump(hash, owners.len() as u64) as usize));
                assert_eq!(buckets.choose(hash).count(), list.len());
            }
        }
    }
}
