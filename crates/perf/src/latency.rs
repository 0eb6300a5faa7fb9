//! Latency percentiles.

use hdrhistogram::Histogram;

use crate::Figures;

/// Reading the clock for every message would slow a long run. So one in `offered / EXACT` is measured, for them all.
const EXACT: u64 = 8192;

pub(crate) struct Latencies {
    microseconds: Histogram<u64>,
    offered: u64,
    next_measured: u64,
}

impl Latencies {
    pub(crate) fn new() -> Self {
        Self { microseconds: Histogram::new(3).expect("three digits are supported"), offered: 0, next_measured: 0 }
    }

    /// `measure` gives nanoseconds, and is called only for a sample.
    #[inline]
    pub(crate) fn offer(&mut self, measure: impl FnOnce() -> u64) {
        self.offered += 1;
        if self.offered >= self.next_measured {
            let weight = self.offered - self.microseconds.len();
            self.microseconds.record_n(measure().div_ceil(1000), weight).expect("the histogram grows");
            self.next_measured = self.offered + self.offered / EXACT;
        }
    }

    pub(crate) fn report(all: impl IntoIterator<Item = Self>, figures: &mut Figures) {
        let all: Histogram<u64> = all.into_iter().map(|one| one.microseconds).sum();
        if !all.is_empty() {
            for (name, quantile) in [("p50_us", 0.5), ("p99_us", 0.99), ("p999_us", 0.999)] {
                figures.insert(name.into(), all.value_at_quantile(quantile).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_hold_when_the_sample_is_thinned() {
        let (mut latencies, mut figures) = (Latencies::new(), Figures::new());
        (0..1_000_000).for_each(|nanoseconds| latencies.offer(|| nanoseconds));
        Latencies::report([Latencies::new(), latencies], &mut figures);
        let off_by = |name: &str, expected: u64| figures[name].as_u64().unwrap().abs_diff(expected);
        assert!(off_by("p50_us", 500) <= 1 && off_by("p99_us", 990) <= 1, "{figures:?}");
    }
}
