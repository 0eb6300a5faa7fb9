//! Frames, and the fields inside them.

use crate::Error;

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
/// The frame's type, channel and size come before the payload, and one byte after it.
pub(crate) const FRAME_HEAD: usize = 7;
pub(crate) const FRAME_OVERHEAD: usize = 8;
pub(crate) const LARGEST_FRAME: usize = 131_072;

/// A payload that is being built.
#[derive(Default)]
pub(crate) struct Fields(pub(crate) Vec<u8>);

impl Fields {
    pub(crate) fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub(crate) fn short(self, number: u16) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub(crate) fn name(self, text: &str) -> Self {
        self.raw(&[text.len() as u8]).raw(text.as_bytes())
    }

    pub(crate) fn blob(self, bytes: &[u8]) -> Self {
        self.raw(&(bytes.len() as u32).to_be_bytes()).raw(bytes)
    }

    /// An entry of a table, with a string as its value.
    pub(crate) fn entry(self, key: &str, value: &str) -> Self {
        self.name(key).raw(b"S").blob(value.as_bytes())
    }
}

pub(crate) fn method(class: u16, id: u16) -> Fields {
    Fields::default().short(class).short(id)
}

pub(crate) fn ack(tag: u64, multiple: bool) -> Fields {
    method(60, 80).raw(&tag.to_be_bytes()).raw(&[multiple.into()])
}

pub(crate) fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u16, payload: &[u8]) {
    out.push(kind);
    out.extend(channel.to_be_bytes());
    out.extend((payload.len() as u32).to_be_bytes());
    out.extend(payload);
    out.push(0xCE);
}

#[inline]
pub(crate) fn bytes_at<const N: usize>(payload: &[u8], at: usize) -> Result<[u8; N], Error> {
    payload.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or_else(cut_short)
}

#[inline]
pub(crate) fn u64_at(payload: &[u8], at: usize) -> Result<u64, Error> {
    bytes_at(payload, at).map(u64::from_be_bytes)
}

#[cold]
fn cut_short() -> Error {
    Error::Check("a frame is shorter than it must be".into())
}
