//! Messages whose frames arrive apart, at most one for each channel.
//!
//! Memory follows the bytes that have arrived, never the size that a header announces.

use std::collections::HashMap;
use std::mem;

use crate::limits::MAX_HALF_SENT_BYTES;
use crate::reader::Reader;
use crate::{ChannelId, Properties, Publish, Refusal, ReplyCode, method};

/// A buffer up to this size is kept for the next message, since most reads end in the middle of one.
const KEPT_CAPACITY: usize = 4096;
/// A larger body gets a buffer of its own, which the caller can take.
const LARGEST_JOINED: usize = 128 << 10;
/// Once half of this has come, a buffer gets its whole size: growing on would copy it, and leave holes in the heap.
/// Pages take no memory before they are written.
const DOUBLED_UP_TO: usize = 512 << 10;

#[derive(Default)]
struct Partial {
    /// The arguments of the publish, then the properties, then the body so far unless it is large.
    bytes: Vec<u8>,
    large_body: Option<Vec<u8>>,
    properties_at: usize,
    body_at: usize,
    missing: usize,
}

impl Partial {
    fn len(&self) -> usize {
        self.bytes.len() + self.large_body.as_ref().map_or(0, Vec::len)
    }
}

/// How far a message has come.
pub(crate) enum Progress<'a> {
    Incomplete,
    /// Ready for [`Assembly::finished`]. A body that came in one frame is here, and was not copied.
    Complete(Option<&'a [u8]>),
}

pub(crate) struct Assembly {
    partials: HashMap<ChannelId, Partial>,
    /// The last whole message, which the caller borrows until its next step. Its buffer is then used again.
    finished: Partial,
    held: usize,
    /// What the headers of the partial messages announce, and has not come.
    awaited: usize,
    pub max_message_size: usize,
}

impl Assembly {
    pub(crate) fn new(max_message_size: usize) -> Self {
        Self { partials: HashMap::new(), finished: Partial::default(), held: 0, awaited: 0, max_message_size }
    }

    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn awaited(&self) -> usize {
        self.awaited
    }

    /// The finished message is left with an empty body.
    pub(crate) fn take_large_body(&mut self) -> Option<Vec<u8>> {
        self.finished.large_body.take()
    }

    #[inline(always)]
    pub(crate) fn release_large_buffer(&mut self) {
        if self.finished.bytes.capacity() > KEPT_CAPACITY || self.finished.large_body.is_some() {
            self.finished = Partial::default();
        }
    }

    /// Starts a message from the validated arguments of its `basic.publish`.
    pub(crate) fn begin(&mut self, channel: ChannelId, arguments: &[u8]) -> Result<(), Refusal> {
        self.charge(arguments.len())?;
        let mut bytes = mem::take(&mut self.finished.bytes);
        bytes.clear();
        bytes.extend_from_slice(arguments);
        self.partials.insert(channel, Partial { properties_at: bytes.len(), bytes, ..Partial::default() });
        Ok(())
    }

    pub(crate) fn header(&mut self, channel: ChannelId, payload: &[u8]) -> Result<Progress<'static>, Refusal> {
        let (size, properties) = method::content_header(payload).ok_or_else(|| {
            Refusal::new(ReplyCode::UnexpectedFrame, "the content header is cut short or not of class 60")
        })?;
        let limit = self.max_message_size;
        if size > limit as u64 {
            let detail = format!("message size {size} is larger than configured max size {limit}");
            return Err(Refusal::new(ReplyCode::PreconditionFailed, detail));
        }
        Properties::parse(properties)?;
        self.charge(properties.len())?;
        let partial = self.partials.entry(channel).or_default();
        partial.bytes.extend_from_slice(properties);
        (partial.body_at, partial.missing) = (partial.bytes.len(), size as usize);
        partial.large_body = (partial.missing > LARGEST_JOINED).then(Vec::new);
        self.awaited += partial.missing;
        Ok(if size == 0 { self.complete(channel, None) } else { Progress::Incomplete })
    }

    pub(crate) fn body<'a>(&mut self, channel: ChannelId, chunk: &'a [u8]) -> Result<Progress<'a>, Refusal> {
        let partial = self.partials.entry(channel).or_default();
        if chunk.len() > partial.missing {
            return Err(Refusal::new(ReplyCode::FrameError, "the body is longer than its content header says"));
        }
        if chunk.len() == partial.missing && partial.len() == partial.body_at {
            return Ok(self.complete(channel, Some(chunk)));
        }
        self.charge(chunk.len())?;
        let partial = self.partials.entry(channel).or_default();
        let buffer = partial.large_body.as_mut().unwrap_or(&mut partial.bytes);
        if buffer.capacity() - buffer.len() < chunk.len() {
            let doubled = buffer.len() + 2 * chunk.len();
            buffer.reserve_exact(if doubled > DOUBLED_UP_TO { partial.missing } else { doubled.min(partial.missing) });
        }
        buffer.extend_from_slice(chunk);
        partial.missing -= chunk.len();
        self.awaited -= chunk.len();
        Ok(if partial.missing == 0 { self.complete(channel, None) } else { Progress::Incomplete })
    }

    /// The message that was last reported [complete](Progress::Complete).
    pub(crate) fn finished<'a>(&'a self, whole_body: Option<&'a [u8]>) -> Option<Publish<'a>> {
        let Partial { bytes, large_body, properties_at, body_at, .. } = &self.finished;
        let (head, body) = bytes.split_at_checked(*body_at)?;
        let (arguments, properties) = head.split_at_checked(*properties_at)?;
        let (properties, body) =
            (Properties::validated(properties), whole_body.or(large_body.as_deref()).unwrap_or(body));
        Some(Publish { properties, body, ..method::publish(Reader(arguments))? })
    }

    pub(crate) fn discard(&mut self, channel: ChannelId) {
        self.remove(channel);
    }

    pub(crate) fn discard_all(&mut self) {
        (self.partials, self.held, self.awaited) = (HashMap::new(), 0, 0);
    }

    fn complete<'a>(&mut self, channel: ChannelId, whole_body: Option<&'a [u8]>) -> Progress<'a> {
        self.finished = self.remove(channel);
        Progress::Complete(whole_body)
    }

    fn remove(&mut self, channel: ChannelId) -> Partial {
        let partial = self.partials.remove(&channel).unwrap_or_default();
        self.held -= partial.len();
        self.awaited -= partial.missing;
        partial
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        let limit = self.max_message_size.saturating_add(MAX_HALF_SENT_BYTES);
        if bytes > limit - self.held {
            let detail = format!("half-sent messages on this connection take more than {limit} bytes");
            return Err(Refusal::new(ReplyCode::ResourceError, detail));
        }
        self.held += bytes;
        Ok(())
    }
}
