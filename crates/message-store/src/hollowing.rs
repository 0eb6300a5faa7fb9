//! Leaving out of a batch the payloads that nobody can read again.
//!
//! A batch is kept whole or not at all. So if it both appends a record and removes it, as it does when consumers are
//! quicker than the disk, no restart and no follower ever has that record. Only its number and its weight matter then.

use std::collections::BTreeMap;

use crate::codec::Reader;
use crate::op::Op;
use crate::ranges::RangeSet;
use crate::run::{entries, record_header};

/// An `Append`, and the logs and first numbers that it and the `AppendAgain`s after it give its records.
struct Appended<'a> {
    /// Its place among the ops.
    place: std::ops::Range<usize>,
    records: &'a [u8],
    firsts: Vec<(u64, u64)>,
}

/// Appends to `out` what has the same effect as `ops`, with empty payloads in each run that they remove again from all
/// its logs. Returns `false`, and appends nothing, if those runs have fewer than `least` bytes.
pub(crate) fn hollow(ops: &[u8], least: usize, out: &mut Vec<u8>) -> bool {
    let gone = if ops.len() < least { Vec::new() } else { removed_runs(ops).unwrap_or_default() };
    if gone.iter().map(|run| run.records.len()).sum::<usize>() < least {
        return false;
    }
    let (mut copied, mut records) = (0, Vec::new());
    for Appended { place, records: whole, firsts } in gone {
        out.extend_from_slice(&ops[std::mem::replace(&mut copied, place.end)..place.start]);
        records.clear();
        entries(whole).for_each(|(weight, _)| records.extend_from_slice(&record_header(0, weight)));
        let (log, first) = firsts[0];
        Op::Append { log, first, records: &records }.encode(out);
    }
    out.extend_from_slice(&ops[copied..]);
    true
}

fn removed_runs(ops: &[u8]) -> Option<Vec<Appended<'_>>> {
    let (mut reader, mut runs, mut removed) = (Reader(ops), Vec::<Appended>::new(), BTreeMap::<u64, RangeSet>::new());
    while !reader.0.is_empty() {
        let start = ops.len() - reader.0.len();
        match Op::decode(&mut reader)? {
            Op::Append { log, first, records } => {
                runs.push(Appended { place: start..ops.len() - reader.0.len(), records, firsts: vec![(log, first)] });
            }
            Op::AppendAgain { log, first } => runs.last_mut()?.firsts.push((log, first)),
            Op::Remove { log, seqs, .. } => removed.entry(log).or_default().insert(seqs),
            _ => {}
        }
    }
    runs.retain(|run| {
        let mut count = None;
        run.firsts.iter().all(|&(log, first)| {
            removed.get(&log).filter(|removed| removed.contains(first)).is_some_and(|removed| {
                let count = *count.get_or_insert_with(|| entries(run.records).count() as u64);
                removed.count_within(first..first + count) == count
            })
        })
    });
    Some(runs)
}
