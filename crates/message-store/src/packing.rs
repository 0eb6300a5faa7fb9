//! Spilling logs that hold very little, many to one extent. An extent for each would cost more than its records.

use std::collections::HashSet;

use crate::ranges::{RangeSet, Seqs};
use crate::segment_writer::SegmentWriter;
use crate::shared::Shared;
use crate::storage::{Span, seqs_of};
use crate::{Error, Log, Run};

/// The records of some logs, numbered anew in one series.
#[derive(Default)]
pub(crate) struct Pack<'a> {
    /// Each log's records, and the new number of the first.
    members: Vec<(&'a Log, Seqs, u64)>,
    ids: HashSet<u64>,
    runs: Vec<(u64, Run)>,
    live: RangeSet,
    bytes: usize,
}

impl<'a> Pack<'a> {
    /// Reading any of its records loads them all, so it is kept small.
    pub(crate) fn is_full(&self, shared: &Shared) -> bool {
        self.bytes as u64 >= shared.options.tuning.smallest_compaction
    }

    /// Takes the runs of `log` that start before `end`, unless they are worth an extent of their own.
    pub(crate) fn add(&mut self, shared: &Shared, log: &'a Log, end: u64) -> bool {
        // A log that comes to rest and is used again is on the active list twice for a moment.
        if !self.ids.insert(log.id()) {
            return false;
        }
        let state = log.lock();
        let runs = || state.storage.runs().take_while(|&(first, _)| first < end);
        let small = |sum: usize, (_, run): (_, &Run)| {
            Some(sum + run.bytes()).filter(|&sum| sum < shared.options.tuning.smallest_shared)
        };
        let Some(bytes) = runs().try_fold(0, small) else { return false };
        let Some(((start, _), (last, last_run))) = runs().next().zip(runs().last()) else { return true };
        let base = self.runs.last().map_or(0, |(first, run)| seqs_of(*first, run).end);
        let (seqs, anew) = (start..seqs_of(last, last_run).end, |seq| seq - start + base);
        self.runs.extend(runs().map(|(first, run)| (anew(first), run.clone())));
        state
            .ledger
            .live
            .ranges_within(seqs.clone())
            .for_each(|part| self.live.insert(anew(part.start)..anew(part.end)));
        self.members.push((log, seqs, base));
        self.bytes += bytes;
        true
    }

    /// The caller has held the writer since the first log was added. It does not sync.
    pub(crate) fn write(self, shared: &Shared, writer: &mut SegmentWriter) -> Result<(), Error> {
        if self.members.is_empty() {
            return Ok(());
        }
        let extent = writer.append_records(shared, None, self.runs.iter(), &self.live)?;
        for (log, seqs, first) in self.members {
            let state = &mut *log.lock();
            state.storage.drop_spilled(seqs.end, &shared.meter);
            state.storage.spans.push(Span::new(seqs, first, extent.clone()));
            state.activity.unswept = true;
        }
        Ok(())
    }
}
