//! The records that are taken, with their weights, so that settling or releasing any of them needs no disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Run;
use crate::ranges::Seqs;

#[derive(Clone)]
enum Weights {
    Equal(u32),
    /// The weight of each record from `base` on. The parts of a split stretch share the list.
    Listed {
        base: u64,
        each: Arc<[u32]>,
    },
}

/// Consecutive taken records.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub seqs: Seqs,
    weights: Weights,
}

impl Stretch {
    /// The weight of a part of this stretch.
    pub(crate) fn weight_of(&self, part: Seqs) -> u64 {
        match &self.weights {
            Weights::Equal(weight) => u64::from(*weight) * (part.end - part.start),
            Weights::Listed { base, each } => {
                each[(part.start - base) as usize..(part.end - base) as usize].iter().map(|&w| u64::from(w)).sum()
            }
        }
    }

    fn part(&self, seqs: Seqs) -> Self {
        Self { seqs, weights: self.weights.clone() }
    }
}

#[derive(Default)]
pub(crate) struct TakenSet {
    /// By the end of each stretch, so that settling from the front edits an entry in place.
    stretches: BTreeMap<u64, Stretch>,
}

impl TakenSet {
    pub(crate) fn insert(&mut self, first: u64, run: &Run) {
        let mean = (run.weight() / u64::from(run.count().max(1))) as u32;
        let weights = if run.weights().all(|weight| weight == mean) {
            Weights::Equal(mean)
        } else {
            let mut weights = run.weights();
            Weights::Listed { base: first, each: (0..run.count()).map(|_| weights.next().unwrap_or(0)).collect() }
        };
        let end = first + u64::from(run.count());
        self.stretches.insert(end, Stretch { seqs: first..end, weights });
    }

    /// Removes and returns the lowest stretch within `seqs`.
    pub(crate) fn pop_within(&mut self, seqs: &Seqs) -> Option<Stretch> {
        let (&end, stretch) = self.stretches.range_mut(seqs.start.saturating_add(1)..).next()?;
        let start = stretch.seqs.start;
        let found = start.max(seqs.start)..end.min(seqs.end);
        if found.is_empty() {
            return None;
        }
        let found = stretch.part(found);
        if found.seqs.end < end {
            stretch.seqs.start = found.seqs.end;
        } else {
            self.stretches.remove(&end);
        }
        if start < found.seqs.start {
            self.stretches.insert(found.seqs.start, found.part(start..found.seqs.start));
        }
        Some(found)
    }

    pub(crate) fn first_ending_after(&self, seq: u64) -> Option<&Seqs> {
        self.stretches.range(seq.saturating_add(1)..).next().map(|(_, stretch)| &stretch.seqs)
    }

    pub(crate) fn contains(&self, seq: u64) -> bool {
        self.first_ending_after(seq).is_some_and(|seqs| seqs.start <= seq)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Stretch> {
        self.stretches.values()
    }

    /// Frees the node that an emptied tree keeps.
    pub(crate) fn shrink(&mut self) {
        if self.stretches.is_empty() {
            self.stretches = BTreeMap::new();
        }
    }
}
