//! The newest records of a log that have spilled, kept in memory for readers who follow its end.

use std::collections::VecDeque;

use crate::Run;

/// Most logs never have one.
#[derive(Default)]
pub(crate) struct Tail(Option<Box<Kept>>);

#[derive(Default)]
struct Kept {
    /// Each with the number of its first record.
    runs: VecDeque<(u64, Run)>,
    cost: usize,
    most: usize,
    from: u64,
    ticks_left: u32,
}

impl Kept {
    fn trim(&mut self) {
        while let Some((_, run)) =
            self.runs.pop_front_if(|(first, run)| self.cost > self.most || *first + u64::from(run.count()) <= self.from)
        {
            self.cost -= run.cost();
        }
    }
}

impl Tail {
    pub(crate) fn keep(&mut self, from: u64, most: usize, ticks: u32) {
        let kept = self.0.get_or_insert_default();
        (kept.from, kept.most, kept.ticks_left) = (from, most, ticks);
        kept.trim();
    }

    pub(crate) fn offer(&mut self, first: u64, run: Run) {
        if let Some(kept) = &mut self.0 {
            kept.cost += run.cost();
            kept.runs.push_back((first, run));
            kept.trim();
        }
    }

    /// The last run that starts at `seq` or before it.
    pub(crate) fn run_before(&self, seq: u64) -> Option<(u64, &Run)> {
        let runs = &self.0.as_ref()?.runs;
        let (first, run) = &runs[runs.partition_point(|(first, _)| *first <= seq).checked_sub(1)?];
        Some((*first, run))
    }

    pub(crate) fn tick(&mut self) {
        self.0.take_if(|kept| {
            kept.ticks_left = kept.ticks_left.saturating_sub(1);
            kept.ticks_left == 0
        });
    }
}
