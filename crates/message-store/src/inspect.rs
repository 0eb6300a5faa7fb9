//! Checking every checksum of a store that is not open, and saving what damage has left of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use crate::buffer::Meter;
use crate::disk::{Mode, SystemDisk};
use crate::folder::Folder;
use crate::options::Tuning;
use crate::ranges::RangeSet;
use crate::recovery::delete_leftovers;
use crate::replay::Replay;
use crate::segment::{BLOCK_HEADER, Encoder, Extent, SegmentReader};
use crate::snapshot::{FIRST_WAL, Image};
use crate::storage::seqs_of;
use crate::wal::WalWriter;
use crate::{Damage, Error, Mark, Run};

/// What [`verify`] or [`repair`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The entries of the catalog.
    pub catalog_entries: u64,
    /// The durable logs.
    pub logs: u64,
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

/// Copies each damaged file of the store in `dir` to the folder `aside`, then rebuilds the store from all that is
/// whole. A sound store is left as it is. The store must not be open. If this is interrupted, it can be run again.
pub fn repair(dir: &Path, aside: &Path) -> Result<Report, Error> {
    repair_in(&Folder::new(Arc::new(SystemDisk), dir), aside)
}

pub(crate) fn verify_in(folder: &Folder) -> Result<Report, Error> {
    survey(folder).map(|survey| survey.report)
}

struct Survey {
    replay: Replay,
    report: Report,
    /// For each log, its kept records that are whole, and their weight.
    found: BTreeMap<u64, (RangeSet, u64)>,
}

fn replay_leniently(folder: &Folder) -> Result<Replay, Error> {
    match Replay::run(folder) {
        // Before the first checkpoint, the WAL holds everything.
        Err(Error::Damaged(damage)) if folder.wal_numbers()?.first() == Some(&FIRST_WAL) => {
            Ok(Replay { survived: vec![damage], ..Replay::onto(folder, Image::first())? })
        }
        Err(Error::Damaged(damage)) => Err(Error::BeyondRepair(damage)),
        replay => replay,
    }
}

fn survey(folder: &Folder) -> Result<Survey, Error> {
    let replay = replay_leniently(folder)?;
    let logs = &replay.image.logs;
    let mut damage = [&replay.survived[..], &replay.damage[..]].concat();
    let mut found: BTreeMap<u64, (RangeSet, u64)> = logs.keys().map(|&id| (id, Default::default())).collect();
    let mut tally = |id: u64, first: u64, run: &Run| {
        let (whole, weight) = found.entry(id).or_default();
        let mut at = Mark::default();
        for part in logs[&id].kept.ranges_within(seqs_of(first, run)) {
            let from = run.advance(at, (part.start - first) as u32 - at.count(), usize::MAX);
            at = run.advance(from, (part.end - part.start) as u32, usize::MAX);
            *weight += at.weight() - from.weight();
            whole.insert(part);
        }
        Ok(())
    };
    for (&id, log) in logs {
        for extent in log.live_segments() {
            scan_segment(folder, id, extent, &mut damage, |first, run| tally(id, first, run))?;
        }
    }
    each_unspilled_run(folder, &replay, tally)?;

    let records = found.values().map(|(whole, _)| whole.count()).sum::<u64>();
    let lost_records = logs.values().fold(0, |sum: u64, log| sum.saturating_add(log.kept.count())) - records;
    if lost_records > 0 && damage.is_empty() {
        damage.push(Damage::new(&folder.snapshot(), 0, "a record is in no segment"));
    }
    let report = Report {
        catalog_entries: replay.image.catalog.len() as u64,
        logs: logs.len() as u64,
        records,
        lost_records,
        lost_transactions: !replay.damage.is_empty(),
        damage,
        torn_tail: replay.torn.clone(),
    };
    Ok(Survey { replay, report, found })
}

fn each_unspilled_run(
    folder: &Folder,
    replay: &Replay,
    mut visit: impl FnMut(u64, u64, &Run) -> Result<(), Error>,
) -> Result<(), Error> {
    let meter = Meter::default();
    replay.each_unspilled(folder, |id, seqs, records| {
        let run = Run::parse(records.into(), (seqs.end - seqs.start) as u32, &meter);
        run.map_or(Ok(()), |run| visit(id, seqs.start, &run))
    })
}

/// Calls `visit` with each whole block of a segment, and adds the rest to `damage`.
fn scan_segment(
    folder: &Folder,
    log: u64,
    extent: &Extent,
    damage: &mut Vec<Damage>,
    mut visit: impl FnMut(u64, &Run) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut note = |error| match error {
        Error::Damaged(found) => {
            damage.push(found);
            Ok(())
        }
        error => Err(error),
    };
    let reader = match SegmentReader::open(folder, log, extent) {
        Ok(reader) => reader,
        Err(error) => return note(error),
    };
    reader.check_header().or_else(&mut note)?;
    let (meter, mut offset, mut next_seq) = (Meter::default(), SegmentReader::START, 0);
    loop {
        match reader.block_at(offset) {
            Ok(None) => return Ok(()),
            Ok(Some(block)) => {
                match reader.records(&block, &meter) {
                    Ok(run) if block.seqs.start >= next_seq => visit(block.seqs.start, &run)?,
                    Ok(_) => note(Error::damaged(reader.file.path(), offset, "a block is out of order"))?,
                    Err(error) => note(error)?,
                }
                (offset, next_seq) = (block.end(), next_seq.max(block.seqs.end));
            }
            Err(error) => {
                note(error)?;
                let bytes = reader.file.read_all()?;
                let mut places = (0..).zip(bytes.windows(BLOCK_HEADER)).skip(offset as usize + 1);
                let Some(block) = places.find_map(|(place, header)| reader.parse(header, place)) else { return Ok(()) };
                offset = block.offset;
            }
        }
    }
}

/// Writes records to new segments.
struct Salvage<'a> {
    folder: &'a Folder,
    next_segment: u64,
    buffer: Vec<u8>,
    written: BTreeSet<(u64, u64)>,
}

impl Salvage<'_> {
    fn add(
        &mut self,
        log: u64,
        segments: &mut Vec<Extent>,
        first: u64,
        run: &Run,
        wanted: &RangeSet,
    ) -> Result<(), Error> {
        if !wanted.overlaps(&seqs_of(first, run)) {
            return Ok(());
        }
        let tuning = Tuning::default();
        let open = segments.pop_if(|last| self.written.contains(&(log, last.number)) && last.size < tuning.segment);
        let mode = if open.is_some() { Mode::Write } else { Mode::Create };
        let extent = open.unwrap_or_else(|| Extent { number: self.next_segment, ..Extent::default() });
        self.next_segment = self.next_segment.max(extent.number + 1);
        self.written.insert((log, extent.number));
        let file = self.folder.open(&self.folder.segment(log, extent.number), mode)?;
        let mut encoder = Encoder::new(log, extent, tuning.block, &mut self.buffer);
        encoder.push(first, run, wanted);
        segments.push(encoder.write(&file)?);
        Ok(())
    }
}

pub(crate) fn repair_in(folder: &Folder, aside: &Path) -> Result<Report, Error> {
    let Survey { replay, report, found } = survey(folder)?;
    if report.damage.is_empty() {
        return Ok(report);
    }
    let damaged: BTreeSet<&Path> = report.damage.iter().map(|damage| damage.path.as_path()).collect();
    folder.create()?;
    set_aside(folder, &damaged, aside)?;

    let mut image = replay.image.clone();
    let mut salvage =
        Salvage { folder, next_segment: image.next_segment, buffer: Vec::new(), written: BTreeSet::new() };
    for ((&id, log), (whole, weight)) in image.logs.iter_mut().zip(found.into_values()) {
        (log.kept, log.weight) = (whole, weight);
        log.segments.clear();
        for extent in replay.image.logs[&id].live_segments() {
            if damaged.contains(folder.segment(id, extent.number).as_path()) {
                let save = |first, run: &Run| salvage.add(id, &mut log.segments, first, run, &log.kept);
                scan_segment(folder, id, extent, &mut Vec::new(), save)?;
            } else {
                log.segments.push(extent.clone());
            }
        }
    }
    each_unspilled_run(folder, &replay, |id, first, run| match image.logs.get_mut(&id) {
        Some(log) => salvage.add(id, &mut log.segments, first, run, &log.kept),
        None => Ok(()),
    })?;
    for &(log, number) in &salvage.written {
        folder.open(&folder.segment(log, number), Mode::Write)?.sync()?;
    }
    folder.sync_dir(&folder.segment_dir())?;

    image.next_segment = salvage.next_segment;
    image.wal = folder.wal_numbers()?.last().map_or(image.wal, |&last| last.max(image.wal)) + 1;
    WalWriter::create(folder, image.wal)?;
    image.write(folder)?;
    delete_leftovers(folder, &Replay::onto(folder, image)?)?;
    Ok(report)
}

fn set_aside(folder: &Folder, damaged: &BTreeSet<&Path>, aside: &Path) -> Result<(), Error> {
    folder.create_dir(aside)?;
    for path in damaged {
        let from = match folder.open(path, Mode::Read) {
            Err(error) if error.is_not_found() => continue,
            file => file?,
        };
        let copy = folder.open(&aside.join(path.file_name().unwrap_or_default()), Mode::Create)?;
        copy.copy_from(&from, 0..from.size()?)?;
        copy.sync()?;
    }
    folder.sync_dir(aside)?;
    folder.sync_parent(aside)
}
