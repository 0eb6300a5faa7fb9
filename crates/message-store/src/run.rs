//! Consecutive records in one shared buffer.
//!
//! A record is the same in memory, in the WAL and in a segment: its payload's length and its weight, each a
//! little-endian `u32`, then the payload.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::block::{Block, BlockReader};
use crate::buffer::{Buffer, Meter, RUN_OVERHEAD};
use crate::codec::u32_at;
use crate::segment::Extent;
use crate::{Body, Error};

pub(crate) const RECORD_HEADER: usize = 8;

/// A place between two records of a [`Run`] or [`RunBuilder`](crate::RunBuilder). The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    offset: usize,
    count: u32,
    weight: u64,
}

impl Mark {
    /// The bytes before this place.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The records before this place.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The weight of the records before this place.
    #[inline]
    pub fn weight(&self) -> u64 {
        self.weight
    }

    #[inline]
    pub(crate) fn step(&mut self, payload: usize, weight: u32) {
        self.offset += RECORD_HEADER + payload;
        self.count += 1;
        self.weight += u64::from(weight);
    }
}

#[inline(always)]
pub(crate) fn record_header(length: u32, weight: u32) -> [u8; RECORD_HEADER] {
    (u64::from(weight) << 32 | u64::from(length)).to_le_bytes()
}

/// Yields weights and payloads, and stops at anything that is not a whole record.
#[inline]
pub(crate) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk::<RECORD_HEADER>()?;
        let (payload, rest) = rest.split_at_checked(u32_at(header, 0) as usize)?;
        bytes = rest;
        Some((u32_at(header, 4), payload))
    })
}

/// Consecutive records. Clones and slices share one buffer.
#[derive(Clone, derive_more::Debug)]
#[debug("Run({} records, {} bytes)", self.count(), self.bytes())]
pub struct Run {
    buffer: Arc<Buffer>,
    start: usize,
    end: Mark,
    body: Option<Body>,
}

impl Run {
    pub(crate) fn new(buffer: Buffer, end: Mark) -> Self {
        Self { buffer: Arc::new(buffer), start: 0, end, body: None }
    }

    /// Takes stored bytes, if they are exactly `count` records.
    pub(crate) fn parse(bytes: Box<[u8]>, count: u32, meter: &Meter) -> Option<Self> {
        Self::measure(&bytes)
            .filter(|end| end.count == count)
            .map(|end| Self::new(Buffer::new(bytes.into(), meter), end))
    }

    pub(crate) fn read(reader: &BlockReader, block: &Block, meter: &Meter) -> Result<Self, Error> {
        Self::of_block(reader, block, reader.read(block)?, meter)
    }

    pub(crate) fn of_block(reader: &BlockReader, block: &Block, bytes: Vec<u8>, meter: &Meter) -> Result<Self, Error> {
        Self::parse(bytes.into(), (block.seqs.end - block.seqs.start) as u32, meter)
            .ok_or_else(|| reader.damaged(block.offset, "a block is malformed"))
    }

    /// Gives the only record a body, if there is one. It stays with the record in every log that this is appended to.
    ///
    /// # Panics
    /// If there is a body, and not exactly one record.
    #[inline]
    pub fn with_body(mut self, body: Option<Body>) -> Self {
        assert!(body.is_none() || self.count() == 1, "a body belongs to one record");
        self.body = body;
        self
    }

    /// The body that was given to the record. A log hands such a record out alone.
    #[inline]
    pub fn body(&self) -> Option<&Body> {
        self.body.as_ref()
    }

    /// [`bytes`](Self::bytes), and those of the body.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes() + self.body.as_ref().map_or(0, |body| body.size() as usize)
    }

    /// The end of stored bytes, if they are whole records.
    pub(crate) fn measure(bytes: &[u8]) -> Option<Mark> {
        let mut end = Mark::default();
        entries(bytes).take(u32::MAX as usize).for_each(|(weight, payload)| end.step(payload.len(), weight));
        (end.offset == bytes.len()).then_some(end)
    }

    /// The number of records.
    #[inline]
    pub fn count(&self) -> u32 {
        self.end.count
    }

    /// The sum of the records' weights.
    #[inline]
    pub fn weight(&self) -> u64 {
        self.end.weight
    }

    /// The size of the records, with eight bytes of framing each.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.end.offset
    }

    /// The place after the last record.
    #[inline]
    pub fn end(&self) -> Mark {
        self.end
    }

    /// The payloads, in order.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        entries(self.as_bytes()).map(|(_, payload)| payload)
    }

    /// The records between two marks of this run, or of the builder that made it. It has no body.
    ///
    /// # Panics
    /// If the marks are out of order or past the end.
    #[inline]
    pub fn slice(&self, from: Mark, to: Mark) -> Run {
        assert!(from.offset <= to.offset && to.offset <= self.end.offset, "the marks are not from this run");
        let end =
            Mark { offset: to.offset - from.offset, count: to.count - from.count, weight: to.weight - from.weight };
        Run { buffer: Arc::clone(&self.buffer), start: self.start + from.offset, end, body: None }
    }

    /// The place `count` records after `from`, or sooner: at the end, or once `bytes` bytes have been passed.
    #[inline]
    pub fn advance(&self, from: Mark, count: u32, bytes: usize) -> Mark {
        let mut to = from;
        for (weight, payload) in entries(self.as_bytes().get(from.offset..).unwrap_or_default()).take(count as usize) {
            to.step(payload.len(), weight);
            if to.offset - from.offset >= bytes {
                break;
            }
        }
        to
    }

    /// Brings into the processor's cache about what [`advance`](Self::advance) will pass. That finds each record from
    /// the one before, so in a backlog it would wait for the memory again and again; these reads all wait at once.
    #[inline]
    pub(crate) fn preload(&self, from: Mark, count: u32, bytes: usize) {
        const CACHE_LINE: usize = 64;
        let expected = (self.bytes() / self.count().max(1) as usize).saturating_mul(count as usize).min(bytes);
        let ahead = self.as_bytes().iter().skip(from.offset).take(expected);
        std::hint::black_box(ahead.step_by(CACHE_LINE).fold(0, |all, byte| all | byte));
    }

    /// The records as they are stored. Every payload is a part of this.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.buffer.bytes()[self.start..self.start + self.end.offset]
    }

    pub(crate) fn weights(&self) -> impl Iterator<Item = u32> {
        entries(self.as_bytes()).map(|(weight, _)| weight)
    }

    /// Equal for the same run, and for no other that is alive.
    #[inline]
    pub(crate) fn identity(&self) -> (usize, usize) {
        (self.as_bytes().as_ptr().addr(), self.bytes())
    }

    /// From now on, the first log that spills it tells the others where.
    pub(crate) fn mark_shared(&self) {
        self.buffer.is_shared.store(true, Relaxed);
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.buffer.is_shared.load(Relaxed)
    }

    pub(crate) fn note_written(&self, extent: &Arc<Extent>, first: u64) {
        let mut written = self.buffer.written.lock();
        let place = written.entry((self.start, self.bytes())).or_default();
        if place.0.strong_count() == 0 {
            *place = (Arc::downgrade(extent), first);
        }
    }

    /// An extent that has all of it, and the number of its first record there.
    pub(crate) fn written_to(&self) -> Option<(Arc<Extent>, u64)> {
        let (extent, first) = self.buffer.written.lock().get(&(self.start, self.bytes()))?.clone();
        Some((extent.upgrade()?, first))
    }

    /// The memory that a log is charged for holding this run.
    pub(crate) fn cost(&self) -> usize {
        self.bytes() + RUN_OVERHEAD
    }
}
