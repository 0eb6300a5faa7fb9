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
        let (mut publish, properties) = ahead.next_unchecked()?;
        publish.properties = Properties::parse(properties).ok()?;
        *self = ahead;
        Some(publish)
    }

    /// The routing key and the body of the next message, if all else is as in `model`.
    #[inline(always)]
    pub fn next_like(&mut self, model: &Publish) -> Option<(&'a [u8], &'a [u8])> {
        let mut ahead = *self;
        let (next, properties) = ahead.next_unchecked()?;
        let is_alike = (next.mandatory, next.immediate) == (model.mandatory, model.immediate)
            && is_same(next.exchange, model.exchange)
            && is_same(properties, model.properties.as_bytes());
        is_alike.then(|| {
            *self = ahead;
            (next.routing_key, next.body)
        })
    }

    /// With its properties apart.
    #[inline(always)]
    fn next_unchecked(&mut self) -> Option<(Publish<'a>, &'a [u8])> {
        let (MethodId::PUBLISH, arguments) = MethodId::split(self.payload(frame::METHOD)?)? else { return None };
        let mut publish = method::publish(arguments)?;
        let (size, properties) = method::content_header(self.payload(frame::HEADER)?)?;
        if size != 0 {
            publish.body = self.payload(frame::BODY)?;
        }
        (publish.body.len() as u64 == size && publish.body.len() <= self.max_message_size)
            .then_some((publish, properties))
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
