//! Saving what damage has left of a store that is not open.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use crate::block::BlockWriter;
use crate::buffer::Meter;
use crate::disk::{Mode, SystemDisk};
use crate::floor::Floor;
use crate::folder::Folder;
use crate::image::Image;
use crate::listing::Listing;
use crate::recovery::delete_leftovers;
use crate::replay::Replay;
use crate::revival::Revived;
use crate::segment_writer::SegmentWriter;
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::verify::{Survey, each_whole_block, survey};
use crate::wal::WalWriter;
use crate::{Error, Options, Report, Run};

/// Copies each damaged file of the store in `dir` to the folder `aside`, then rebuilds the store from all that is
/// whole. A sound store is left as it is. The store must not be open. If this is interrupted, it can be run again.
pub fn repair(dir: &Path, aside: &Path) -> Result<Report, Error> {
    repair_in(&Folder::new(Arc::new(SystemDisk), dir), aside)
}

pub(crate) fn repair_in(folder: &Folder, aside: &Path) -> Result<Report, Error> {
    Floor::require_none(folder)?;
    let Survey { mut replay, report, found } = survey(folder)?;
    if report.damage.is_empty() {
        return Ok(report);
    }
    let damaged: BTreeSet<&Path> = report.damage.iter().map(|damage| damage.path.as_path()).collect();
    folder.create()?;
    set_aside(folder, &damaged, aside)?;

    for (log, (whole, weight)) in replay.image.logs.values_mut().zip(found.into_values()) {
        (log.kept, log.weight) = (whole, weight);
    }
    replay.image.prune();
    let shared = Arc::new(Shared::new(folder.clone(), Options::default(), replay.image.counters.next_number));
    copy_whole_blocks(&shared, &mut replay.image, &damaged)?;
    spill_the_wal(&shared, &mut replay)?;

    let mut image = replay.image;
    image.counters.next_number = shared.next_number();
    image.counters.wal = folder.wal_numbers()?.into_iter().fold(image.counters.wal, u64::max) + 1;
    WalWriter::create(folder, image.counters.wal)?;
    Snapshot::write(folder, &image)?;
    delete_leftovers(folder, &Replay::onto(folder, image, None)?)?;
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

/// Moves the extents out of the damaged segments, without their damaged blocks.
fn copy_whole_blocks(shared: &Shared, image: &mut Image, damaged: &BTreeSet<&Path>) -> Result<(), Error> {
    let (folder, mut writer, mut written) = (&shared.folder, SegmentWriter::default(), Vec::new());
    let of_records: HashSet<u64> = image.logs.values().flat_map(|log| &log.spans).map(|span| span.extent).collect();
    for (id, extent) in &mut image.extents {
        let old = extent.location;
        let fill = |copy: &mut BlockWriter| {
            each_whole_block(folder, old, &mut Vec::new(), |reader, block, bytes| {
                if of_records.contains(id) {
                    Run::of_block(reader, block, bytes.clone(), &Meter::default())?;
                }
                copy.put_block(&block.seqs, &bytes)
            })
        };
        if damaged.contains(folder.segment(old.segment).as_path()) {
            let (segment, location) = writer.append(shared, None, old.size, fill)?;
            extent.location = location;
            written.push(segment);
        }
    }
    written.dedup_by_key(|segment| segment.id);
    written.iter().try_for_each(|segment| folder.open(&folder.segment(segment.id), Mode::Write)?.sync())?;
    folder.sync_dir(&folder.segment_dir())
}

/// Puts the records and bodies that are in the WAL alone into extents, as a checkpoint does.
fn spill_the_wal(shared: &Arc<Shared>, replay: &mut Replay) -> Result<(), Error> {
    let (revived, mut listing) = (Revived::new(shared, replay), Listing::default());
    let spilled = revived.load_unspilled(shared, replay).and_then(|()| {
        listing.add_logs(&revived.spiller, revived.logs.values().zip(replay.image.logs.values_mut()).collect())?;
        revived.bodies.values().try_for_each(|body| listing.add_body(&revived.spiller, body))?;
        listing.sync(shared)
    });
    revived.lists.clear();
    replay.image.extents.extend(spilled?);
    Ok(())
}
