//! Just enough BER to bound what a server sends, and to take it apart.

use tokio::io::{AsyncRead, AsyncReadExt};
use wardmq_sasl::Outage;

/// All that a server may send in one login or re-check. More is an outage.
const MAX_ANSWER_BYTES: usize = 4 * 1024 * 1024;
/// A message that nests deeper is an outage. An entry, the deepest that LDAP has, takes six levels.
const MAX_DEPTH: usize = 16;

pub(super) const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const OCTETS: u8 = 0x04;
pub(super) const ENUMERATED: u8 = 0x0a;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const SET: u8 = 0x31;
const CONSTRUCTED: u8 = 0x20;

pub(super) fn malformed() -> Outage {
    Outage::new("its answer is not well-formed LDAP")
}

/// The messages of one connection.
pub(super) struct Messages<R> {
    source: R,
    allowance: usize,
}

impl<R: AsyncRead + Unpin> Messages<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, allowance: MAX_ANSWER_BYTES }
    }

    pub(super) fn source(&mut self) -> &mut R {
        &mut self.source
    }

    pub(super) fn renew_allowance(&mut self) {
        self.allowance = MAX_ANSWER_BYTES;
    }

    /// Reads one message, and not a byte beyond it.
    pub(super) async fn next(&mut self) -> Result<Vec<u8>, Outage> {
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

/// Elements that follow one another.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    /// The next one's tag and content.
    pub(super) fn any(&mut self) -> Result<(u8, &'a [u8]), Outage> {
        let (tag, content, rest) = element(self.0).ok_or_else(malformed)?;
        self.0 = rest;
        Ok((tag, content))
    }

    /// The next one's content, if it has this tag.
    pub(super) fn optional(&mut self, tag: u8) -> Option<&'a [u8]> {
        let (_, content, rest) = element(self.0).filter(|(found, ..)| *found == tag)?;
        self.0 = rest;
        Some(content)
    }

    pub(super) fn take(&mut self, tag: u8) -> Result<&'a [u8], Outage> {
        self.optional(tag).ok_or_else(malformed)
    }

    pub(super) fn text(&mut self) -> Result<&'a str, Outage> {
        str::from_utf8(self.take(OCTETS)?).map_err(|_| malformed())
    }

    /// The contents of all the rest, which must have this tag.
    pub(super) fn all(mut self, tag: u8) -> impl Iterator<Item = Result<&'a [u8], Outage>> {
        std::iter::from_fn(move || (!self.0.is_empty()).then(|| self.take(tag).inspect_err(|_| self.0 = &[])))
    }
}

/// An element whose content is `parts`, one after another.
pub(super) fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut bytes = Vec::with_capacity(length + 6);
    match u8::try_from(length) {
        Ok(short @ 0..=0x7f) => bytes.extend([tag, short]),
        _ => bytes.extend([tag, 0x84].into_iter().chain((length as u32).to_be_bytes())),
    }
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    bytes
}

pub(super) fn encode_text(text: &str) -> Vec<u8> {
    encode(OCTETS, &[text.as_bytes()])
}

/// `value` is below 2^31.
pub(super) fn encode_integer(value: u32) -> Vec<u8> {
    let spare_bytes = value.leading_zeros().saturating_sub(1) / 8;
    encode(INTEGER, &[&value.to_be_bytes()[spare_bytes as usize..]])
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

pub(super) fn number(digits: &[u8]) -> usize {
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

    #[test]
    fn integers_are_short_and_never_negative() {
        assert_eq!(
            [0, 127, 128, 256].map(encode_integer),
            [&[2, 1, 0][..], &[2, 1, 127], &[2, 2, 0, 128], &[2, 2, 1, 0]]
        );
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
