//! Making runs, in the record format that [`run`](crate::run) describes.

use std::ops::Range;

use crate::buffer::Buffer;
use crate::run::{RECORD_HEADER, entries, record_header};
use crate::{Mark, Run, Store, Taken};

/// Gathers records into a [`Run`]. It keeps a buffer from one run to the next.
#[derive(Default, derive_more::Debug)]
#[debug("RunBuilder({end:?})")]
pub struct RunBuilder {
    bytes: Vec<u8>,
    end: Mark,
}

impl RunBuilder {
    /// The bytes that stand before each payload.
    pub const FRAMING: usize = RECORD_HEADER;

    /// Adds a record whose payload is what `fill` appends to the buffer.
    ///
    /// # Panics
    /// If the payload is 4 GiB or more.
    #[inline(always)]
    pub fn push(&mut self, weight: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = self.end.offset();
        self.bytes.extend_from_slice(&record_header(0, weight));
        fill(&mut self.bytes);
        let length = u32::try_from(self.bytes.len() - start - RECORD_HEADER).expect("a payload is under 4 GiB");
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
        self.end.step(length as usize, weight);
    }

    /// Adds a record that starts as an earlier one does, and goes on with `rest`. `start` is from that record's first
    /// byte of framing on. Returns the new payload.
    ///
    /// # Panics
    /// If the payload is 4 GiB or more, or `start` is not within the records so far.
    #[inline(always)]
    pub fn push_copy(&mut self, start: Range<usize>, weight: u32, rest: &[u8]) -> &mut [u8] {
        let at = self.bytes.len();
        self.bytes.extend_from_within(start);
        self.bytes.extend_from_slice(rest);
        let (header, payload) = self.bytes[at..].split_at_mut(RECORD_HEADER);
        let length = u32::try_from(payload.len()).expect("a payload is under 4 GiB");
        header.copy_from_slice(&record_header(length, weight));
        self.end.step(payload.len(), weight);
        payload
    }

    /// The place after the last record so far.
    #[inline]
    pub fn mark(&self) -> Mark {
        self.end
    }

    /// The size of the records so far.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.end.offset()
    }

    /// Whether there is no record yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.end.count() == 0
    }

    /// The payloads so far, in order.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        entries(&self.bytes).map(|(_, payload)| payload)
    }

    /// Forgets the records so far.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.end = Mark::default();
    }

    /// Gives back the memory that the records so far do not need.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Makes a run of the records, and starts afresh. The run counts against the store's memory budget until its last
    /// slice is dropped.
    pub fn finish(&mut self, store: &Store) -> Run {
        let run = Run::new(Buffer::take_from(&mut self.bytes, &store.engine().shared.meter), self.end);
        self.clear();
        run
    }
}

impl Taken {
    /// The records between two marks of its run. A part is copied, so that it does not keep the rest in memory.
    #[must_use]
    pub fn part(&self, from: Mark, to: Mark, store: &Store) -> Self {
        if to.count() - from.count() == self.run.count() {
            return self.clone();
        }
        let part = self.run.slice(from, to);
        let run = RunBuilder { bytes: part.as_bytes().to_vec(), end: part.end() }.finish(store);
        Self { first: self.first + u64::from(from.count()), run, ..*self }
    }
}
