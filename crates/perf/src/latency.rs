//! Latency percentiles, in bounded memory.

use crate::Figures;

const MAX_SAMPLES: usize = 16_384;

/// An even sample of a run: whenever it is full, every other one is dropped and half as many are taken.
#[derive(Default)]
pub(crate) struct Latencies {
    nanoseconds: Vec<u64>,
    skip_mask: u64,
    offered: u64,
}

impl Latencies {
    /// `measure` is called only for those that are kept.
    #[inline]
    pub(crate) fn offer(&mut self, measure: impl FnOnce() -> u64) {
        self.offered += 1;
        if self.offered & self.skip_mask != 0 {
            return;
        }
        self.nanoseconds.push(measure());
        if self.nanoseconds.len() == MAX_SAMPLES {
            self.nanoseconds = self.nanoseconds.iter().copied().step_by(2).collect();
            self.skip_mask = self.skip_mask * 2 + 1;
        }
    }

    pub(crate) fn report(all: impl IntoIterator<Item = Self>, figures: &mut Figures) {
        let mut samples: Vec<u64> = all.into_iter().flat_map(|one| one.nanoseconds).collect();
        samples.sort_unstable();
        for (name, per_mille) in [("p50_us", 500), ("p99_us", 990), ("p999_us", 999)] {
            if let Some(nanoseconds) = samples.get(samples.len() * per_mille / 1000) {
                figures.insert(name.into(), nanoseconds.div_ceil(1000).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_hold_when_the_sample_is_thinned() {
        let (mut latencies, mut figures) = (Latencies::default(), Figures::new());
        (0..1_000_000).for_each(|nanoseconds| latencies.offer(|| nanoseconds));
        assert!(latencies.nanoseconds.len() < MAX_SAMPLES);
        Latencies::report([latencies], &mut figures);
        let off_by = |name: &str, expected: u64| figures[name].as_u64().unwrap().abs_diff(expected);
        assert!(off_by("p50_us", 500) <= 1 && off_by("p99_us", 990) <= 1, "{figures:?}");
    }
}
