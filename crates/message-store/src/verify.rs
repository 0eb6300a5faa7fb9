//! Checking every checksum of a store that is not open.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use crate::block::{Block, BlockReader, Location};
use crate::buffer::Meter;
use crate::disk::SystemDisk;
use crate::floor::Floor;
use crate::folder::Folder;
use crate::image::{BodyImage, FIRST_WAL, Image, SpanImage};
use crate::ranges::RangeSet;
use crate::replay::{Replay, Unspilled};
use crate::segment_writer::wanted_parts;
use crate::storage::seqs_of;
use crate::{Damage, Error, Run};

/// What [`verify`] or [`repair`](crate::repair) found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The entries of the catalog.
    pub catalog: BTreeMap<Vec<u8>, Vec<u8>>,
    /// For each durable log, how many of its records are whole, and how many are lost.
    pub logs: BTreeMap<u64, (u64, u64)>,
    /// The unsettled records that are whole.
    pub records: u64,
    /// The unsettled records that are known to be lost. Those of a damaged WAL batch cannot be counted.
    pub lost_records: u64,
    /// Whether the WAL is damaged, so that transactions of any kind may be lost.
    pub lost_transactions: bool,
    /// All damage. The store is sound if there is none.
    pub damage: Vec<Damage>,
    /// A last write that a crash cut short. That is no damage, since it was never committed.
    pub torn_tail: Option<Damage>,
}

/// Reads and checks all that the store in `dir` holds. It changes nothing. The store must not be open.
pub fn verify(dir: &Path) -> Result<Report, Error> {
    verify_in(&Folder::new(Arc::new(SystemDisk), dir))
}

pub(crate) fn verify_in(folder: &Folder) -> Result<Report, Error> {
    survey(folder).map(|survey| survey.report)
}

pub(crate) struct Survey {
    pub replay: Replay,
    pub report: Report,
    /// For each log, its kept records that are whole, and their weight.
    pub found: BTreeMap<u64, (RangeSet, u64)>,
}

fn replay_leniently(folder: &Folder) -> Result<Replay, Error> {
    match Replay::run(folder) {
        Err(Error::Damaged(damage)) if Floor::require_none(folder).is_err() => Err(Error::Damaged(damage)),
        // Before the first checkpoint, the WAL holds everything.
        Err(Error::Damaged(damage)) if folder.wal_numbers()?.first() == Some(&FIRST_WAL) => {
            Ok(Replay { survived: vec![damage], ..Replay::onto(folder, Image::first(), None)? })
        }
        Err(Error::Damaged(damage)) => Err(Error::BeyondRepair(damage)),
        replay => replay,
    }
}

pub(crate) fn survey(folder: &Folder) -> Result<Survey, Error> {
    let replay = replay_leniently(folder)?;
    let Image { logs, extents, catalog, .. } = &replay.image;
    let mut damage = [&replay.survived[..], &replay.damage[..]].concat();
    let wanted = kept_with_whole_bodies(folder, &replay, &mut damage)?;
    let mut found: BTreeMap<u64, (RangeSet, u64)> = logs.keys().map(|&id| (id, Default::default())).collect();
    let mut tally = |log: u64, first: u64, run: &Run| {
        let (whole, weight) = found.entry(log).or_default();
        for (first, part) in wanted_parts(first, run, &wanted[&log]) {
            *weight += part.weight();
            whole.insert(seqs_of(first, &part));
        }
    };

    let mut users: BTreeMap<u64, Vec<(u64, &SpanImage)>> = BTreeMap::new();
    for (&id, log) in logs {
        log.spans.iter().for_each(|span| users.entry(span.extent).or_default().push((id, span)));
    }
    let meter = Meter::default();
    for (extent, spans) in users.iter().filter_map(|(id, spans)| Some((extents.get(id)?, spans))) {
        each_whole_block(folder, extent.location, &mut damage, |reader, block, bytes| {
            let run = Run::of_block(reader, block, bytes, &meter)?;
            for &(log, span) in spans.iter().filter(|(_, span)| !span.seqs_for(&block.seqs).is_empty()) {
                let (first, part) = span.part_of(&block.seqs, &run);
                tally(log, first, &part);
            }
            Ok(())
        })?;
    }
    replay.each_unspilled(folder, |unspilled| {
        if let Unspilled::Records { log, seqs, records, .. } = unspilled {
            let run = Run::parse(records.into(), (seqs.end - seqs.start) as u32, &meter);
            run.iter().for_each(|run| tally(log, seqs.start, run));
        }
        Ok(())
    })?;

    let records = found.values().map(|(whole, _)| whole.count()).sum::<u64>();
    let lost_records = logs.values().fold(0, |sum: u64, log| sum.saturating_add(log.kept.count())) - records;
    if lost_records > 0 && damage.is_empty() {
        damage.push(Damage::new(&folder.snapshot(), 0, "a record is in no segment"));
    }
    // The extents of one file each meet the damage to the file as a whole.
    let mut seen = HashSet::new();
    damage.retain(|found| seen.insert((found.path.clone(), found.offset)));
    let split = |(id, whole, kept): (u64, u64, u64)| (id, (whole, kept.saturating_sub(whole)));
    let report = Report {
        catalog: catalog.clone(),
        logs: logs.iter().map(|(id, log)| (*id, found[id].0.count(), log.kept.count())).map(split).collect(),
        records,
        lost_records,
        lost_transactions: !replay.damage.is_empty(),
        damage,
        torn_tail: replay.torn.clone(),
    };
    Ok(Survey { replay, report, found })
}

/// For each log, its kept records but those whose body is lost.
fn kept_with_whole_bodies(
    folder: &Folder,
    replay: &Replay,
    damage: &mut Vec<Damage>,
) -> Result<BTreeMap<u64, RangeSet>, Error> {
    let (mut sizes, mut wanted) = (replay.logged_bodies.clone(), BTreeMap::new());
    for (&log, image) in &replay.image.logs {
        let kept: &mut RangeSet = wanted.entry(log).or_insert_with(|| image.kept.clone());
        for (&seq, &BodyImage { id, size }) in &image.bodies {
            if let (None, Some(extent)) = (sizes.get(&id), replay.image.extents.get(&id)) {
                let (mut pieces, mut whole) = (0, 0);
                each_whole_block(folder, extent.location, damage, |_, block, bytes| {
                    if block.seqs.start == pieces && !bytes.is_empty() && block.offset == whole + pieces * HEADER {
                        (pieces, whole) = (pieces + 1, whole + bytes.len() as u64);
                    }
                    Ok(())
                })?;
                sizes.insert(id, whole);
            }
            if sizes.get(&id) != Some(&size) {
                kept.remove(seq..seq + 1);
            }
        }
    }
    Ok(wanted)
}

const HEADER: u64 = crate::block::BLOCK_HEADER as u64;

/// Calls `visit` with each whole block of an extent, and adds the rest to `damage`, as it does what `visit` finds.
pub(crate) fn each_whole_block(
    folder: &Folder,
    location: Location,
    damage: &mut Vec<Damage>,
    mut visit: impl FnMut(&BlockReader, &Block, Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut note = |error| match error {
        Error::Damaged(found) => {
            damage.push(found);
            Ok(())
        }
        error => Err(error),
    };
    let reader = match BlockReader::open(folder, location) {
        Ok(reader) => reader,
        Err(error) => return note(error),
    };
    reader.check_file_header().or_else(&mut note)?;
    let (mut offset, mut next_seq) = (0, 0);
    while let Some(block) = reader.block_at(offset).or_else(|error| note(error).and(reader.block_after(offset)))? {
        let in_order = |bytes| match block.seqs.start >= next_seq {
            true => visit(&reader, &block, bytes),
            false => Err(reader.damaged(block.offset, "a block is out of order")),
        };
        reader.read(&block).and_then(in_order).or_else(&mut note)?;
        (offset, next_seq) = (block.end(), next_seq.max(block.seqs.end));
    }
    Ok(())
}
