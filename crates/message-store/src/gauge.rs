//! The size of what several logs hold together, kept current as each of them changes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Run;

/// A record counts as its weight and this much, so that many empty ones add up too.
const PER_RECORD: u64 = 64;
/// What a record takes beyond its weight counts only past this much.
const USUAL_OVERHEAD: u64 = 256;

/// The ready and taken records of the logs that [count in](crate::Log::count_in) it. Clones are the same gauge.
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicU64>);

impl Gauge {
    /// What they count as.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// What one record of this weight counts as, when it takes `overhead` bytes more.
    #[inline]
    pub fn size_of(weight: u64, overhead: u64) -> u64 {
        weight + PER_RECORD + overhead.saturating_sub(USUAL_OVERHEAD)
    }
}

/// One log's part of its gauges.
#[derive(Default)]
pub(crate) struct Share {
    gauges: Option<[Gauge; 2]>,
    bytes: u64,
    records: u64,
    /// Unusual overhead. No record's own is stored, so each one that leaves takes the mean along, and a restart all.
    surplus: u64,
}

impl Share {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn gauges(&self) -> Option<[Gauge; 2]> {
        self.gauges.clone()
    }

    pub(crate) fn move_to(&mut self, gauges: [Gauge; 2]) {
        self.add(self.bytes.wrapping_neg());
        self.gauges = Some(gauges);
        self.add(self.bytes);
    }

    #[inline]
    pub(crate) fn note_append(&mut self, run: &Run) {
        self.surplus += (run.size() as u64).saturating_sub(run.weight() + u64::from(run.count()) * USUAL_OVERHEAD);
    }

    #[inline]
    pub(crate) fn update(&mut self, records: u64, weight: u64) {
        if self.surplus > 0 && records < self.records {
            self.surplus = (u128::from(self.surplus) * u128::from(records) / u128::from(self.records)) as u64;
        }
        let bytes = weight.saturating_add(records.saturating_mul(PER_RECORD)).saturating_add(self.surplus);
        if bytes != self.bytes {
            self.add(bytes.wrapping_sub(self.bytes));
        }
        (self.bytes, self.records) = (bytes, records);
    }

    /// The sum wraps, which is how it subtracts.
    fn add(&self, bytes: u64) {
        self.gauges.iter().flatten().for_each(|gauge| _ = gauge.0.fetch_add(bytes, Relaxed));
    }
}
