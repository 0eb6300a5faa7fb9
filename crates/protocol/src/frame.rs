//! Frames: a type octet, a channel, a payload size, the payload and an end octet.

use crate::limits::MAX_HANDSHAKE_FRAME;
use crate::reader::Reader;
use crate::{ChannelId, Refusal, ReplyCode};

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
pub(crate) const HEARTBEAT: u8 = 8;
pub(crate) const END: u8 = 0xCE;

/// The bytes before the payload.
pub(crate) const HEAD: usize = 7;
/// The bytes around the payload.
pub(crate) const OVERHEAD: usize = HEAD + 1;

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub channel: ChannelId,
    pub payload: &'a [u8],
}

/// A flaw after which the start of the next frame cannot be trusted.
#[derive(Clone, Copy)]
pub(crate) enum BadFrame {
    Kind(u8),
    TooLarge { size: u32, limit: u32 },
    End,
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` until all of it is there.
    ///
    /// `frame_max` is meant to include the overhead, but some clients apply it to the payload, which RabbitMQ accepts.
    #[inline(always)]
    pub(crate) fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, BadFrame> {
        let mut reader = Reader(input);
        let Some([kind, c0, c1, size @ ..]) = reader.array::<HEAD>() else { return Ok(None) };
        let size = u32::from_be_bytes(size);
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(BadFrame::Kind(kind));
        }
        // A method cannot be split, and a token that logs in must also fit in `connection.update-secret`.
        if size > frame_max && ([c0, c1] != [0, 0] || size > MAX_HANDSHAKE_FRAME) {
            return Err(BadFrame::TooLarge { size, limit: frame_max });
        }
        let Some(payload) = reader.bytes(size as usize) else { return Ok(None) };
        match reader.u8() {
            Some(END) => Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload })),
            Some(_) => Err(BadFrame::End),
            None => Ok(None),
        }
    }

    #[inline(always)]
    pub(crate) fn wire_size(&self) -> usize {
        self.payload.len() + OVERHEAD
    }
}

impl From<BadFrame> for Refusal {
    #[cold]
    fn from(flaw: BadFrame) -> Self {
        let detail = match flaw {
            BadFrame::Kind(kind) => format!("unknown frame type {kind}"),
            BadFrame::TooLarge { size, limit } => format!("frame of {size} bytes is larger than the limit of {limit}"),
            BadFrame::End => "a frame does not end with 0xCE".to_owned(),
        };
        Refusal::new(ReplyCode::FrameError, detail)
    }
}

#[inline(always)]
pub(crate) fn head(kind: u8, channel: ChannelId, size: usize) -> [u8; HEAD] {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    [kind, c0, c1, s0, s1, s2, s3]
}

/// Appends a frame whose payload `fill` writes.
#[inline(always)]
pub(crate) fn put(out: &mut Vec<u8>, kind: u8, channel: ChannelId, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD]);
    fill(out);
    let size = out.len() - start - HEAD;
    out[start..start + HEAD].copy_from_slice(&head(kind, channel, size));
    out.push(END);
}
