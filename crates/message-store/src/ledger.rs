//! The state of each record of a log. It knows nothing of where the records are.

use std::collections::BTreeMap;

use crate::Run;
use crate::body::Attachment;
use crate::image::LogImage;
use crate::ranges::{RangeMap, RangeSet, Seqs};
use crate::taken::{Stretch, TakenSet};

/// Consecutive records that are [set aside](crate::Txn::set_aside), all with the same history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Aside {
    /// Their sequence numbers.
    pub seqs: Seqs,
    /// The sum of their weights.
    pub weight: u64,
    /// How often they have come back, this time included.
    pub returns: u32,
    /// Whether they outlive a restart.
    pub is_kept: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// The sequence number of the next record.
    pub next: u64,
    /// The same, by all that has been logged. Transient records are not.
    pub logged_next: u64,
    /// The records that are ready, taken or set aside.
    pub live: RangeSet,
    pub ready: RangeSet,
    pub taken: TakenSet,
    /// The live records that a restart must bring back. It changes only under the journal's lock.
    pub kept: RangeSet,
    /// The live records that may have been delivered, with how often each came back.
    pub returns: RangeMap<u32>,
    /// The live records that have a body.
    pub bodies: BTreeMap<u64, Attachment>,
    pub counts_returns: bool,
    pub live_weight: u64,
    pub ready_weight: u64,
    kept_weight: u64,
}

impl Ledger {
    /// `delivered` is `None` after a crash, when any record may have been.
    pub(crate) fn recover(image: &LogImage, delivered: Option<&RangeSet>) -> Self {
        let mut returns = image.returns.clone();
        for seqs in delivered.unwrap_or(&image.kept).ranges() {
            image.kept.ranges_within(seqs).for_each(|part| returns.add(part, 0));
        }
        Self {
            next: image.next,
            logged_next: image.next,
            live: image.kept.clone(),
            ready: image.kept.clone(),
            taken: TakenSet::default(),
            kept: image.kept.clone(),
            returns,
            bodies: BTreeMap::new(),
            counts_returns: !image.returns.is_empty(),
            live_weight: image.weight,
            ready_weight: image.weight,
            kept_weight: image.weight,
        }
    }

    /// What a snapshot holds of this ledger.
    pub(crate) fn image(&self) -> LogImage {
        let mut returns = RangeMap::default();
        if self.counts_returns {
            for (seqs, count) in self.returns.iter().filter(|&(_, count)| count > 0) {
                self.kept.ranges_within(seqs).for_each(|part| returns.set(part, count));
            }
        }
        LogImage { next: self.next, kept: self.kept.clone(), weight: self.kept_weight, returns, ..LogImage::default() }
    }

    /// The kept records that may have been delivered.
    pub(crate) fn delivered(&self) -> RangeSet {
        let returned = self.returns.iter().map(|(seqs, _)| seqs);
        let taken = self.taken.iter().map(|stretch| stretch.seqs.clone());
        returned.chain(taken).flat_map(|seqs| self.kept.ranges_within(seqs)).collect()
    }

    pub(crate) fn append(&mut self, run: &Run, kept: bool) {
        let seqs = self.next..self.next + u64::from(run.count());
        self.next = seqs.end;
        if let Some(body) = run.body() {
            self.bodies.insert(seqs.start, Attachment::new(body, kept));
        }
        self.live.insert(seqs.clone());
        self.ready.insert(seqs.clone());
        self.live_weight += run.weight();
        self.ready_weight += run.weight();
        if kept {
            self.logged_next = seqs.end;
            self.kept.insert(seqs);
            self.kept_weight += run.weight();
        }
    }

    pub(crate) fn take(&mut self, first: u64, run: &Run) {
        self.ready.remove(first..first + u64::from(run.count()));
        self.ready_weight = self.ready_weight.saturating_sub(run.weight());
        self.taken.insert(first, run);
    }

    /// Removes the taken records in `seqs`, and tells `removed` of the kept ones and their weight.
    pub(crate) fn settle(&mut self, seqs: &Seqs, mut removed: impl FnMut(Seqs, u64)) {
        // One acknowledgement may cover many takes, which need not each cost an op.
        let mut joined: Option<(Seqs, u64)> = None;
        self.each_taken(seqs, |ledger, stretch| {
            for part in ledger.kept.ranges_within(stretch.seqs.clone()) {
                let weight = stretch.weight_of(part.clone());
                ledger.kept_weight = ledger.kept_weight.saturating_sub(weight);
                match &mut joined {
                    Some((seqs, sum)) if seqs.end == part.start => (seqs.end, *sum) = (part.end, *sum + weight),
                    _ => joined.replace((part, weight)).into_iter().for_each(|(seqs, sum)| removed(seqs, sum)),
                }
            }
            ledger.live_weight = ledger.live_weight.saturating_sub(stretch.weight_of(stretch.seqs.clone()));
            ledger.forget(stretch.seqs);
        });
        joined.into_iter().for_each(|(seqs, sum)| removed(seqs, sum));
    }

    /// Makes the taken records in `seqs` ready, and tells `counted` of those whose new return count must be stored.
    pub(crate) fn release(&mut self, seqs: &Seqs, delivered: bool, mut counted: impl FnMut(Seqs)) {
        self.each_taken(seqs, |ledger, stretch| {
            ledger.ready_weight += stretch.weight_of(stretch.seqs.clone());
            ledger.ready.insert(stretch.seqs.clone());
            if delivered {
                ledger.returns.add(stretch.seqs.clone(), 1);
                if ledger.counts_returns {
                    ledger.kept.ranges_within(stretch.seqs).for_each(&mut counted);
                }
            }
        });
    }

    /// Counts a return for the taken records in `seqs`, which are then neither taken nor ready.
    pub(crate) fn set_aside(&mut self, seqs: &Seqs) -> Vec<Aside> {
        let mut all = Vec::new();
        self.each_taken(seqs, |ledger, stretch| {
            ledger.returns.add(stretch.seqs.clone(), 1);
            let mut rest = stretch.seqs.clone();
            while !rest.is_empty() {
                let (seqs, returns) = ledger.returns.leading(rest.clone());
                let (seqs, kept) = ledger.kept.leading(seqs);
                rest.start = seqs.end;
                let (weight, returns) = (stretch.weight_of(seqs.clone()), returns.unwrap_or(0));
                all.push(Aside { seqs, weight, returns, is_kept: kept.is_some() });
            }
        });
        all
    }

    /// The first stretch from `from` on that is ready or set aside.
    pub(crate) fn untaken_from(&self, mut from: u64) -> Option<Seqs> {
        loop {
            let live = self.live.ranges_within(from..u64::MAX).next()?;
            match self.taken.first_ending_after(live.start) {
                Some(taken) if taken.start <= live.start => from = taken.end,
                taken => return Some(live.start..taken.map_or(live.end, |taken| taken.start.min(live.end))),
            }
        }
    }

    /// Removes the lowest `count` ready records, and tells `removed` of the kept ones. The first range carries `weight`.
    pub(crate) fn remove_front(&mut self, mut count: u64, mut weight: u64, mut removed: impl FnMut(Seqs, u64)) {
        self.live_weight = self.live_weight.saturating_sub(weight);
        self.ready_weight = self.ready_weight.saturating_sub(weight);
        while let Some(ready) = self.ready.first().filter(|_| count > 0) {
            let seqs = ready.start..ready.end.min(ready.start.saturating_add(count));
            count -= seqs.end - seqs.start;
            for part in self.kept.ranges_within(seqs.clone()) {
                self.kept_weight = self.kept_weight.saturating_sub(weight);
                removed(part, std::mem::take(&mut weight));
            }
            self.ready.remove(seqs.clone());
            self.forget(seqs);
        }
    }

    /// Removes the ready records, and tells `removed` of the kept ones. Only their total weight is known, so the first
    /// range carries it all.
    pub(crate) fn purge(&mut self, mut removed: impl FnMut(Seqs, u64)) -> u64 {
        let kept_weight_of = |stretch: &Stretch| {
            self.kept.ranges_within(stretch.seqs.clone()).map(|part| stretch.weight_of(part)).sum::<u64>()
        };
        let remaining = self.taken.iter().map(kept_weight_of).sum();
        let mut weight = self.kept_weight.saturating_sub(remaining);
        self.kept_weight = remaining;
        self.live_weight = self.live_weight.saturating_sub(std::mem::take(&mut self.ready_weight));
        let ready = std::mem::take(&mut self.ready);
        for seqs in ready.ranges() {
            self.kept.ranges_within(seqs.clone()).for_each(|part| removed(part, std::mem::take(&mut weight)));
            self.forget(seqs);
        }
        ready.count()
    }

    /// For a follower, whose records are all kept and ready.
    pub(crate) fn remove_ready(&mut self, seqs: Seqs, weight: u64) {
        for sum in [&mut self.live_weight, &mut self.ready_weight, &mut self.kept_weight] {
            *sum = sum.saturating_sub(weight);
        }
        self.ready.remove(seqs.clone());
        self.forget(seqs);
    }

    pub(crate) fn count_return(&mut self, seqs: Seqs) {
        self.counts_returns = true;
        self.kept.ranges_within(seqs).for_each(|part| self.returns.add(part, 1));
    }

    pub(crate) fn skip_to(&mut self, next: u64) {
        self.next = self.next.max(next);
        self.logged_next = self.next;
    }

    /// Another member may have delivered any record.
    pub(crate) fn doubt_deliveries(&mut self) {
        self.kept.ranges().for_each(|seqs| self.returns.add(seqs, 0));
    }

    pub(crate) fn shrink(&mut self) {
        self.live.shrink();
        self.ready.shrink();
        self.taken.shrink();
        self.kept.shrink();
        self.returns.shrink();
        if self.bodies.is_empty() {
            self.bodies = BTreeMap::new();
        }
    }

    fn each_taken(&mut self, seqs: &Seqs, mut visit: impl FnMut(&mut Self, Stretch)) {
        let mut rest = seqs.clone();
        while !rest.is_empty()
            && let Some(stretch) = self.taken.pop_within(&rest)
        {
            rest.start = stretch.seqs.end;
            visit(self, stretch);
        }
    }

    fn forget(&mut self, seqs: Seqs) {
        self.live.remove(seqs.clone());
        self.kept.remove(seqs.clone());
        if !self.bodies.is_empty() {
            self.bodies.extract_if(seqs.clone(), |_, _| true).for_each(drop);
        }
        self.returns.remove(seqs);
    }
}
