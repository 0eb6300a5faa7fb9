//! Messages whose frames all lie in the read buffer. Whatever is unusual or faulty is left to the general step.

use crate::reader::Reader;
use crate::{ChannelId, MethodId, Properties, Publish, frame, method};

/// The publishes of one channel at the start of some input.
#[derive(Clone, Copy)]
pub struct WholeMessages<'a> {
    pub(crate) rest: Reader<'a>,
    pub(crate) channel: ChannelId,
    pub(crate) frame_max: u32,
    pub(crate) max_message_size: usize,
}

/// The frames of a publish, apart from what its routing key and its body decide.
pub struct Likeness<'a> {
    /// The head of the method's frame, with the size for an empty key, and the first byte of the method's id.
    start: u64,
    before_exchange: [u8; 6],
    exchange: &'a [u8],
    /// From the method's flags up to the size in the content header.
    after_key: [u8; 13],
    properties: &'a [u8],
    /// The end of the content header, and the head of a body frame with a size of 0.
    before_body: u64,
    largest_body: u64,
}

impl<'a> WholeMessages<'a> {
    /// The input after the messages so far.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        self.rest.0
    }

    /// The next message, if it is whole and faultless.
    #[inline(always)]
    pub fn next_message(&mut self) -> Option<Publish<'a>> {
        let mut ahead = *self;
        let (MethodId::PUBLISH, arguments) = MethodId::split(ahead.payload(frame::METHOD)?)? else { return None };
        let mut publish = method::publish(arguments)?;
        let (size, properties) = method::content_header(ahead.payload(frame::HEADER)?)?;
        if size != 0 {
            publish.body = ahead.payload(frame::BODY)?;
        }
        if publish.body.len() as u64 != size || publish.body.len() > self.max_message_size {
            return None;
        }
        publish.properties = Properties::parse(properties).ok()?;
        *self = ahead;
        Some(publish)
    }

    /// For finding messages that differ from `model`, which came from here, only in their routing key and their body,
    /// and whose body has at most `largest_body` bytes.
    #[inline(always)]
    pub fn likeness<'m>(&self, model: &Publish<'m>, largest_body: usize) -> Likeness<'m> {
        let (exchange, properties) = (model.exchange, model.properties.as_bytes());
        let [c0, c1] = self.channel.to_be_bytes();
        let [_, m0, m1, m2] = MethodId::PUBLISH.to_bytes();
        let [s0, s1, s2, s3] = (2 + 2 + 8 + properties.len() as u32).to_be_bytes();
        let [k0, k1] = method::BASIC_CLASS.to_be_bytes();
        let flags = u8::from(model.mandatory) | u8::from(model.immediate) << 1;
        Likeness {
            start: u64::from_be_bytes([frame::METHOD, c0, c1, 0, 0, 0, 0, 0])
                + ((4 + 2 + 3 + exchange.len() as u64) << 8),
            before_exchange: [m0, m1, m2, 0, 0, exchange.len() as u8],
            exchange,
            after_key: [flags, frame::END, frame::HEADER, c0, c1, s0, s1, s2, s3, k0, k1, 0, 0],
            properties,
            before_body: u64::from_be_bytes([frame::END, frame::BODY, c0, c1, 0, 0, 0, 0]),
            largest_body: largest_body.min(self.frame_max as usize).min(self.max_message_size) as u64,
        }
    }

    /// The routing key and the body of the next message, if it is whole, faultless and `like` that. Comparing its frames
    /// with what they have to be takes half as long as parsing them.
    #[inline(always)]
    pub fn next_like(&mut self, like: &Likeness) -> Option<(&'a [u8], &'a [u8])> {
        let mut rest = self.rest;
        let (start, before_exchange) = (rest.u64()?, rest.array()?);
        if before_exchange != like.before_exchange || !is_same(rest.bytes(like.exchange.len())?, like.exchange) {
            return None;
        }
        let (key, after_key, size) = (rest.short()?, rest.array()?, rest.u64()?);
        let is_alike = start == like.start + ((key.len() as u64) << 8)
            && after_key == like.after_key
            && size <= like.largest_body
            && is_same(rest.bytes(like.properties.len())?, like.properties)
            && (size == 0 || rest.u64()? == like.before_body + size);
        let (&end, body) = is_alike.then(|| rest.bytes(size as usize + 1))??.split_last()?;
        (end == frame::END).then(|| {
            self.rest = rest;
            (key, body)
        })
    }

    #[inline(always)]
    fn payload(&mut self, kind: u8) -> Option<&'a [u8]> {
        let [found, c0, c1, size @ ..] = self.rest.array::<{ frame::HEAD }>()?;
        let size = u32::from_be_bytes(size);
        if found != kind || [c0, c1] != self.channel.to_be_bytes() || size > self.frame_max {
            return None;
        }
        let (&end, payload) = self.rest.bytes(size as usize + 1)?.split_last()?;
        (end == frame::END).then_some(payload)
    }
}

/// Compares names and the like, which are mostly too short to be worth a call of `memcmp`.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    fn same_ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    match one.len() {
        length if length != other.len() => false,
        0 => true,
        1..=4 => same_ends::<1>(one, other) && same_ends::<2>(one, other),
        5..=8 => same_ends::<4>(one, other),
        9..=16 => same_ends::<8>(one, other),
        17..=32 => same_ends::<16>(one, other),
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_byte_or_a_length_makes_a_difference() {
        for length in 0..40 {
            let one = vec![7; length];
            assert!(is_same(&one, &one.clone()) && !is_same(&one, &vec![7; length + 1]));
            for place in 0..length {
                let mut other = one.clone();
                other[place] = 8;
                assert!(!is_same(&one, &other), "{place} of {length}");
            }
        }
    }
}
