//! Just enough BER to bound what a server sends. ldap3 buffers a message of any length, recurses to any depth, and
//! reads an empty result code as success.

use tokio::io::{AsyncRead, AsyncReadExt};
use wardmq_sasl::Outage;

/// All that a server may send in one login. More is an outage.
const MAX_ANSWER_BYTES: usize = 4 * 1024 * 1024;
/// A message that nests deeper is an outage. An entry, the deepest that LDAP has, takes six levels.
const MAX_DEPTH: usize = 16;

const ENUMERATED: u8 = 0x0a;
const SEQUENCE: u8 = 0x30;
const CONSTRUCTED: u8 = 0x20;
const EXTENDED_RESPONSE: u8 = 0x78;

/// The messages of one connection.
pub(super) struct Messages<R> {
    source: R,
    allowance: usize,
}

impl<R: AsyncRead + Unpin> Messages<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, allowance: MAX_ANSWER_BYTES }
    }

    /// Reads one message, and not a byte beyond it.
    pub(super) async fn next(&mut self) -> Result<Vec<u8>, Outage> {
        let malformed = || Outage::new("its answer is not well-formed LDAP");
        let mut message = Vec::new();
        self.read(&mut message, 2).await?;
        let width = length_width(message[1]).filter(|_| message[0] == SEQUENCE).ok_or_else(malformed)?;
        self.read(&mut message, width).await?;
        let (_, length, _) = header(&message).ok_or_else(malformed)?;
        self.read(&mut message, length).await?;
        if is_sound(&message, MAX_DEPTH) { Ok(message) } else { Err(malformed()) }
    }

    async fn read(&mut self, message: &mut Vec<u8>, count: usize) -> Result<(), Outage> {
        let too_long = || Outage::new(format_args!("its answers are over {MAX_ANSWER_BYTES} bytes"));
        self.allowance = self.allowance.checked_sub(count).ok_or_else(too_long)?;
        let start = message.len();
        message.resize(start + count, 0);
        let read = self.source.read_exact(&mut message[start..]).await;
        read.map(drop).map_err(|error| Outage::from(error).context("the connection ended"))
    }
}

/// The result code of an extended response.
pub(super) fn extended_result(message: &[u8]) -> Option<usize> {
    let (_, fields, _) = element(message)?;
    let (_, _message_id, operation) = element(fields)?;
    let (EXTENDED_RESPONSE, result, _) = element(operation)? else { return None };
    let (ENUMERATED, code, _) = element(result)? else { return None };
    Some(number(code))
}

fn is_sound(mut elements: &[u8], depth: usize) -> bool {
    while !elements.is_empty() {
        let Some((tag, content, rest)) = element(elements).filter(|_| depth > 0) else { return false };
        let is_bad_code = tag == ENUMERATED && !(1..=4).contains(&content.len());
        if is_bad_code || (tag & CONSTRUCTED != 0 && !is_sound(content, depth - 1)) {
            return false;
        }
        elements = rest;
    }
    true
}

/// The first element's tag and content, and what follows it.
fn element(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (tag, length, rest) = header(bytes)?;
    rest.split_at_checked(length).map(|(content, rest)| (tag, content, rest))
}

/// A tag and a length, and what follows them.
fn header(bytes: &[u8]) -> Option<(u8, usize, &[u8])> {
    let (&[tag, first], rest) = bytes.split_first_chunk()?;
    let (digits, rest) = rest.split_at_checked(length_width(first)?)?;
    Some((tag, if digits.is_empty() { first.into() } else { number(digits) }, rest))
}

/// How many more bytes a length takes after its first. LDAP has no indefinite lengths.
fn length_width(first: u8) -> Option<usize> {
    match first {
        0..=0x7f => Some(0),
        0x81..=0x84 => Some(usize::from(first & 0x7f)),
        _ => None,
    }
}

fn number(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, digit| number << 8 | usize::from(*digit))
}

#[cfg(test)]
mod tests {
    use ldap3::asn1::{PL, StructureTag, parse_tag};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wardmq_sasl::testing::block_on;

    use super::*;

    fn depth_of(tag: &StructureTag) -> usize {
        match &tag.payload {
            PL::P(_) => 1,
            PL::C(inner) => 1 + inner.iter().map(depth_of).max().unwrap_or(0),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_passes_is_one_whole_shallow_message_to_ldap3(
            long_forms in prop::collection::vec(any::<bool>(), 1..2 * MAX_DEPTH),
            damage in prop::option::of(any::<(prop::sample::Index, u8)>()),
        ) {
            let mut bytes = long_forms.iter().fold(vec![ENUMERATED, 1, 0], |inner, &is_long| {
                let length = inner.len() as u8;
                [if is_long { vec![SEQUENCE, 0x81, length] } else { vec![SEQUENCE, length] }, inner].concat()
            });
            if let Some((at, byte)) = damage {
                *at.get_mut(&mut bytes) = byte;
            }
            match block_on(Messages::new(&bytes[..]).next()) {
                Ok(message) => {
                    let (rest, tag) = parse_tag(&message).unwrap();
                    prop_assert!(rest.is_empty() && depth_of(&tag) <= MAX_DEPTH);
                }
                Err(_) => prop_assert!(damage.is_some() || long_forms.len() >= MAX_DEPTH),
            }
        }
    }
}
