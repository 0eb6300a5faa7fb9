//! The little of AMQP that a relay needs: where frames end, and the methods of the connection class.

use wardmq_protocol::limits::MAX_HANDSHAKE_FRAME;
use wardmq_protocol::{MethodId, Refusal, Tuning};
use zeroize::Zeroizing;

pub(crate) const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";
pub(crate) const HEARTBEAT_FRAME: &[u8] = &[HEARTBEAT, 0, 0, 0, 0, 0, 0, END];
/// The bytes before a frame's payload.
pub(crate) const HEAD: usize = 7;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const END: u8 = 0xCE;

/// What follows the frames that can be relayed as they are.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Less than a whole frame.
    More,
    /// A frame of this many bytes, with one of the methods that were asked for.
    Method(MethodId, usize),
    /// A head with an unknown type or too large a size, after which no frame can be found.
    BadHead,
}

/// How many bytes of `input` are whole frames with none of the `watched` methods, and what comes then.
pub(crate) fn scan(input: &[u8], frame_max: u32, watched: &[MethodId]) -> (usize, Next) {
    let mut rest = input;
    let next = loop {
        let Some(head) = rest.first_chunk() else { break Next::More };
        let Some(length) = frame_length(head, frame_max) else { break Next::BadHead };
        let Some((frame, after)) = rest.split_at_checked(length) else { break Next::More };
        match method_of(frame) {
            Some((id, _)) if watched.contains(&id) => break Next::Method(id, length),
            _ => rest = after,
        }
    };
    (input.len() - rest.len(), next)
}

/// Like the broker, it applies `frame_max` to the payload, and leaves room for a token on channel 0.
pub(crate) fn frame_length(&[kind, c0, c1, size @ ..]: &[u8; HEAD], frame_max: u32) -> Option<usize> {
    let frame_max = if [c0, c1] == [0, 0] { frame_max.max(MAX_HANDSHAKE_FRAME) } else { frame_max };
    let size = u32::from_be_bytes(size);
    (matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) && size <= frame_max).then(|| HEAD + size as usize + 1)
}

/// The id and the arguments, if this whole frame holds a method.
pub(crate) fn method_of(frame: &[u8]) -> Option<(MethodId, &[u8])> {
    let [METHOD, _, _, _, _, _, _, c0, c1, m0, m1, arguments @ .., _] = frame else { return None };
    Some((MethodId { class: u16::from_be_bytes([*c0, *c1]), method: u16::from_be_bytes([*m0, *m1]) }, arguments))
}

/// The secret in a whole `connection.update-secret` frame, unless the frame is faulty.
pub(crate) fn new_secret(frame: &[u8]) -> Option<&[u8]> {
    let [_, 0, 0, .., END] = frame else { return None };
    let (length, rest) = method_of(frame)?.1.split_first_chunk()?;
    let (secret, reason) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    reason.split_first().is_some_and(|(length, text)| usize::from(*length) <= text.len()).then_some(secret)
}

/// A method frame without its arguments. The broker finds fault with it, and sees no secret.
pub(crate) fn emptied(frame: &[u8]) -> Vec<u8> {
    [&frame[..3], &4u32.to_be_bytes(), &frame[HEAD..HEAD + 4], &frame[frame.len() - 1..]].concat()
}

/// The limits in the arguments of `connection.tune`.
pub(crate) fn offer(arguments: &[u8]) -> Option<Tuning> {
    let &[c0, c1, f0, f1, f2, f3, h0, h1] = arguments else { return None };
    let (channel_max, heartbeat) = (u16::from_be_bytes([c0, c1]), u16::from_be_bytes([h0, h1]));
    Some(Tuning { channel_max, frame_max: u32::from_be_bytes([f0, f1, f2, f3]), heartbeat })
}

/// The reply code in the arguments of `connection.close`.
pub(crate) fn reply_code(arguments: &[u8]) -> Option<u16> {
    arguments.first_chunk().copied().map(u16::from_be_bytes)
}

/// A frame that is wiped when it has been sent.
pub(crate) type Frame = Zeroizing<Vec<u8>>;

pub(crate) fn start_ok(properties: &[u8], mechanism: &str, response: &[u8]) -> Frame {
    frame(
        MethodId::START_OK,
        &[&long(properties), properties, &short(mechanism), &long(response), response, &short("en_US")],
    )
}

pub(crate) fn tune_ok(tuning: Tuning) -> Frame {
    let Tuning { channel_max, frame_max, heartbeat } = tuning;
    frame(MethodId::TUNE_OK, &[&channel_max.to_be_bytes(), &frame_max.to_be_bytes(), &heartbeat.to_be_bytes()])
}

pub(crate) fn open(namespace: &str) -> Frame {
    frame(MethodId::CONNECTION_OPEN, &[&short(namespace), &[0, 0]])
}

pub(crate) fn update_secret(secret: &[u8]) -> Frame {
    frame(MethodId::UPDATE_SECRET, &[&long(secret), secret, &[0]])
}

pub(crate) fn close(cause: MethodId, refusal: &Refusal) -> Frame {
    frame(MethodId::CLOSE, &[&refusal.code().number().to_be_bytes(), &short(refusal.text()), &cause.to_bytes()])
}

fn frame(id: MethodId, arguments: &[&[u8]]) -> Frame {
    let size = 4 + arguments.iter().map(|part| part.len()).sum::<usize>();
    let head: [&[u8]; 3] = [&[METHOD, 0, 0], &(size as u32).to_be_bytes(), &id.to_bytes()];
    let parts: [&[&[u8]]; 3] = [&head, arguments, &[&[END]]];
    Zeroizing::new(parts.concat().concat())
}

/// The length that goes before a long string.
fn long(bytes: &[u8]) -> [u8; 4] {
    (bytes.len() as u32).to_be_bytes()
}

fn short(text: &str) -> Vec<u8> {
    let text = &text.as_bytes()[..text.floor_char_boundary(255)];
    [&[text.len() as u8], text].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use wardmq_protocol::{Connection, Event};

    use super::*;

    /// Well-formed frames, some of them a secret, and a body that only looks like one.
    fn piece() -> impl Strategy<Value = Vec<u8>> {
        let secret = update_secret(b"hunter2").to_vec();
        let lookalike = [&[BODY], &secret[1..]].concat();
        prop_oneof![Just(secret), Just(lookalike), Just(HEARTBEAT_FRAME.to_vec()), Just(open("/").to_vec())]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_relayed_never_renews_a_login_at_the_broker(
            pieces in prop::collection::vec(piece(), 0..6),
            damage in prop::collection::vec((any::<usize>(), any::<u8>()), 0..3),
        ) {
            let mut input = pieces.concat();
            for (at, byte) in damage {
                let at = at % input.len().max(1);
                input.get_mut(at).into_iter().for_each(|old| *old = byte);
            }
            let (plain, next) = scan(&input, 4096, &[MethodId::UPDATE_SECRET]);
            let mut relayed = input[..plain].to_vec();
            if let Next::Method(_, length) = next {
                relayed.extend(emptied(&input[plain..plain + length]));
            }
            let mut broker = Connection::new(Tuning { frame_max: 4096, ..Tuning::default() }, 4096);
            let mut rest = &relayed[..];
            while !rest.is_empty() {
                let (used, event) = broker.step(rest, &mut Vec::new());
                prop_assert!(used > 0, "a frame was relayed in part");
                prop_assert!(!matches!(event, Some(Event::UpdateSecret(_))));
                rest = &rest[used..];
            }
        }
    }

    #[test]
    fn a_secret_is_found_only_in_a_whole_and_faultless_frame() {
        let frame = update_secret(b"hunter2");
        assert_eq!(
            scan(&frame, 4096, &[MethodId::UPDATE_SECRET]),
            (0, Next::Method(MethodId::UPDATE_SECRET, frame.len()))
        );
        assert_eq!(scan(&frame[..frame.len() - 1], 4096, &[MethodId::UPDATE_SECRET]), (0, Next::More));
        assert_eq!(scan(&frame, 8, &[]), (frame.len(), Next::More));
        assert_eq!(scan(&[&[METHOD, 0, 1], &frame[3..]].concat(), 8, &[]), (0, Next::BadHead));
        assert_eq!(new_secret(&frame), Some(&b"hunter2"[..]));
        assert_eq!(new_secret(&[&[METHOD, 0, 1], &frame[3..]].concat()), None);
        assert_eq!(new_secret(&emptied(&frame)), None);
    }
}
