//! The memory behind runs: counted against the store's budget, and used again where that spares a copy.

use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::segment::Extent;

/// What a buffer costs beyond its bytes.
pub(crate) const RUN_OVERHEAD: usize = 160;
/// What a run's place in a log costs in memory, and at most on the disk.
const PLACE_OVERHEAD: usize = 96;

/// Smaller buffers are cheap to copy and to allocate. Larger ones are too rare to keep.
const REUSED_SIZES: RangeInclusive<usize> = 32 << 10..=1 << 20;
/// The allocator would give these back to the system, and each page would fault in again a moment later.
const MAX_SPARE_BYTES: usize = 8 << 20;

/// Counts the bytes of all live buffers, and keeps some dead ones.
#[derive(Clone, Default)]
pub(crate) struct Meter(Arc<Stock>);

#[derive(Default)]
struct Stock {
    used: AtomicUsize,
    /// How often logs hold a run, and the bytes of those that each will write and of those that they will share.
    places: AtomicUsize,
    to_copy: AtomicUsize,
    to_share: AtomicUsize,
    smallest_shared: usize,
    spares: Mutex<Spares>,
}

#[derive(Default)]
struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

impl Meter {
    pub(crate) fn new(smallest_shared: usize) -> Self {
        Self(Arc::new(Stock { smallest_shared, ..Stock::default() }))
    }

    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.0.used.load(Relaxed) + self.0.places.load(Relaxed) * PLACE_OVERHEAD
    }

    /// At most so many bytes are written if all logs and bodies spill.
    #[inline]
    pub(crate) fn owed(&self) -> usize {
        let Stock { used, places, to_copy, to_share, .. } = &*self.0;
        used.load(Relaxed).min(to_share.load(Relaxed)) + to_copy.load(Relaxed) + places.load(Relaxed) * PLACE_OVERHEAD
    }

    /// A log holds a run of this size from now on.
    #[inline]
    pub(crate) fn hold(&self, bytes: usize) {
        self.0.places.fetch_add(1, Relaxed);
        self.debt_for(bytes).fetch_add(bytes, Relaxed);
    }

    #[inline]
    pub(crate) fn let_go(&self, bytes: usize) {
        self.0.places.fetch_sub(1, Relaxed);
        self.debt_for(bytes).fetch_sub(bytes, Relaxed);
    }

    #[inline]
    fn debt_for(&self, bytes: usize) -> &AtomicUsize {
        if bytes < self.0.smallest_shared { &self.0.to_copy } else { &self.0.to_share }
    }

    pub(crate) fn drop_spares(&self) {
        let _freed_without_the_lock = mem::take(&mut *self.0.spares.lock());
    }

    fn take_spare(&self) -> Option<Vec<u8>> {
        let mut spares = self.0.spares.lock();
        spares.buffers.pop().inspect(|spare| spares.bytes -= spare.capacity())
    }

    fn keep(&self, mut buffer: Vec<u8>) {
        let mut spares = self.0.spares.lock();
        if spares.bytes + buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            spares.bytes += buffer.capacity();
            spares.buffers.push(buffer);
        }
    }
}

pub(crate) struct Buffer {
    bytes: Vec<u8>,
    meter: Meter,
    is_reused: bool,
    is_body: bool,
    /// A run in it has gone to several logs.
    pub is_shared: AtomicBool,
    /// For such runs, by their start and size: the extent that has them, and their first number there.
    pub written: Mutex<Written>,
}

type Written = BTreeMap<(usize, usize), (Weak<Extent>, u64)>;

impl Buffer {
    pub(crate) fn new(bytes: Vec<u8>, meter: &Meter) -> Self {
        meter.0.used.fetch_add(bytes.capacity() + RUN_OVERHEAD, Relaxed);
        let (is_shared, written) = Default::default();
        Self { bytes, meter: meter.clone(), is_reused: false, is_body: false, is_shared, written }
    }

    pub(crate) fn of_body(bytes: Vec<u8>, meter: &Meter) -> Arc<Self> {
        meter.hold(bytes.len());
        let mut buffer = Self::new(bytes, meter);
        buffer.is_body = true;
        Arc::new(buffer)
    }

    /// The bytes of `source`, which is left with some buffer to fill next. No more than a third of the result is waste.
    pub(crate) fn take_from(source: &mut Vec<u8>, meter: &Meter) -> Self {
        let (length, capacity) = (source.len(), source.capacity());
        if length > *REUSED_SIZES.end() {
            source.shrink_to_fit();
            return Self::new(mem::take(source), meter);
        }
        if !REUSED_SIZES.contains(&capacity) || length < capacity / 2 {
            return Self::new(source.clone(), meter);
        }
        // It has grown by doubling, and batches of this size would otherwise all be copied.
        if length < capacity / 3 * 2 {
            source.shrink_to(length + length / 8);
        }
        let next = meter.take_spare().unwrap_or_else(|| Vec::with_capacity(source.capacity()));
        let mut buffer = Self::new(mem::replace(source, next), meter);
        buffer.is_reused = true;
        buffer
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.meter.0.used.fetch_sub(self.bytes.capacity() + RUN_OVERHEAD, Relaxed);
        if self.is_body {
            self.meter.let_go(self.bytes.len());
        }
        if self.is_reused {
            self.meter.keep(mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(length: usize, capacity: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(length, 7);
        bytes
    }

    #[test]
    fn a_full_buffer_is_handed_over_and_comes_back_empty() {
        let (meter, mut source) = (Meter::default(), filled(60_000, 65_536));
        let address = source.as_ptr();
        let buffer = Buffer::take_from(&mut source, &meter);
        assert_eq!((buffer.bytes().as_ptr(), meter.used()), (address, 65_536 + RUN_OVERHEAD));
        drop(buffer);
        assert_eq!(meter.used(), 0);

        source.resize(65_536, 8);
        let _second = Buffer::take_from(&mut source, &meter);
        assert_eq!((source.as_ptr(), source.len()), (address, 0));
    }

    #[test]
    fn a_mostly_empty_buffer_is_copied_so_that_no_waste_is_held() {
        let meter = Meter::default();
        for (length, capacity) in [(100, 65_536), (30_000, 65_536), (3 << 20, 4 << 20)] {
            let buffer = Buffer::take_from(&mut filled(length, capacity), &meter);
            assert_eq!((buffer.bytes().len(), meter.used()), (length, length + RUN_OVERHEAD));
        }
    }

    #[test]
    fn a_buffer_that_is_just_over_half_full_is_cut_down() {
        let meter = Meter::default();
        let buffer = Buffer::take_from(&mut filled(40_000, 65_536), &meter);
        assert_eq!((buffer.bytes(), meter.used()), (&[7; 40_000][..], 45_000 + RUN_OVERHEAD));
    }

    #[test]
    fn spares_are_bounded() {
        let meter = Meter::default();
        drop((0..20).map(|_| Buffer::take_from(&mut filled(1 << 20, 1 << 20), &meter)).collect::<Vec<_>>());
        assert_eq!(std::iter::from_fn(|| meter.take_spare()).count(), MAX_SPARE_BYTES >> 20);
    }
}
