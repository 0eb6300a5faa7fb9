//! Adding extents to segments.
//!
//! Most go to one shared segment, so that the cost of a checkpoint does not grow with the number of logs. A deep log has
//! segments to itself, which are deleted whole as it drains.

use std::sync::{Arc, Weak};

use crate::block::{BLOCK_HEADER, BlockWriter, Location};
use crate::disk::Mode;
use crate::folder::SegmentId;
use crate::image::ExtentImage;
use crate::ranges::RangeSet;
use crate::segment::{Extent, Segment, Usage};
use crate::shared::Shared;
use crate::storage::seqs_of;
use crate::{Error, Mark, Run};

/// The owner of the shared segments. No log has this id.
const NO_LOG: u64 = 0;

/// A log's id and its segment, which is replaced when it is full.
pub(crate) type OwnSegment<'a> = Option<(u64, &'a mut Weak<Segment>)>;

#[derive(Default)]
pub(crate) struct SegmentWriter {
    buffer: Vec<u8>,
    shared_segment: Weak<Segment>,
}

impl SegmentWriter {
    /// Writes the blocks that `fill` gives, which take about `size` bytes. It does not sync.
    pub(crate) fn append(
        &mut self,
        shared: &Shared,
        own: OwnSegment,
        size: u64,
        fill: impl FnOnce(&mut BlockWriter) -> Result<(), Error>,
    ) -> Result<(Arc<Segment>, Location), Error> {
        let (tuning, (log, current)) = (&shared.options.tuning, own.unwrap_or((NO_LOG, &mut self.shared_segment)));
        let has_room = |segment: &Arc<Segment>| {
            let usage = segment.usage();
            !usage.sealed && usage.size + size <= tuning.segment
        };
        let new = || shared.segments.add(SegmentId { log, number: shared.next_number() }, Usage::default());
        let segment = current.upgrade().filter(has_room).unwrap_or_else(new);
        *current = Arc::downgrade(&segment);
        let end = segment.usage().size;
        let file = shared
            .folder
            .open(&shared.folder.segment(segment.id), if end == 0 { Mode::Create } else { Mode::Write })?;
        let mut blocks = BlockWriter::new(&file, segment.id, end, tuning.block, &mut self.buffer);
        let location = fill(&mut blocks).and_then(|()| blocks.finish()).inspect_err(|_| {
            segment.usage().sealed = true;
            _ = file.truncate(end);
        })?;
        segment.usage().size = location.end();
        shared.note_written(location.end() - end);
        Ok((segment, location))
    }

    /// Writes those records of the runs, each given with its first number, that are in `wanted`.
    pub(crate) fn append_records<'r>(
        &mut self,
        shared: &Shared,
        own: OwnSegment,
        runs: impl Iterator<Item = &'r (u64, Run)>,
        wanted: &RangeSet,
    ) -> Result<Arc<Extent>, Error> {
        let parts = runs.flat_map(|(first, run)| wanted_parts(*first, run, wanted));
        let parts: Vec<(u64, Run)> = parts.collect();
        let size = parts.iter().map(|(_, part)| (part.bytes() + BLOCK_HEADER) as u64).sum();
        shared.require_room(size)?;
        let fill = |blocks: &mut BlockWriter| parts.iter().try_for_each(|(first, part)| push(blocks, *first, part));
        let (segment, location) = self.append(shared, own, size, fill)?;
        let records = parts.iter().map(|(_, part)| u64::from(part.count())).sum();
        let image = ExtentImage { location, records, weight: parts.iter().map(|(_, part)| part.weight()).sum() };
        Ok(Extent::new(shared.next_number(), &segment, &image))
    }

    pub(crate) fn shrink(&mut self) {
        self.buffer = Vec::new();
    }
}

/// The stretches of `run`, which starts at `first`, that are in `wanted`, each with its first number.
pub(crate) fn wanted_parts(first: u64, run: &Run, wanted: &RangeSet) -> impl Iterator<Item = (u64, Run)> {
    let mut at = Mark::default();
    wanted.ranges_within(seqs_of(first, run)).map(move |part| {
        let from = run.advance(at, (part.start - first) as u32 - at.count(), usize::MAX);
        let is_rest = part.end == seqs_of(first, run).end;
        at = if is_rest { run.end() } else { run.advance(from, (part.end - part.start) as u32, usize::MAX) };
        (part.start, run.slice(from, at))
    })
}

fn push(blocks: &mut BlockWriter, first: u64, run: &Run) -> Result<(), Error> {
    let mut at = Mark::default();
    while at.count() < run.count() {
        let room = blocks.room_for(first + u64::from(at.count()))?;
        let to = if run.bytes() - at.offset() <= room { run.end() } else { run.advance(at, u32::MAX, room) };
        blocks.push(&run.as_bytes()[at.offset()..to.offset()], to.count() - at.count());
        at = to;
    }
    Ok(())
}
