//! Freeing segments that are mostly dead, by copying their extents elsewhere. It touches no log, and needs no checkpoint.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::Error;
use crate::block::BlockWriter;
use crate::engine::Engine;
use crate::image::{Counters, Layer};
use crate::listing::Listing;
use crate::segment::{Extent, Segment};
use crate::snapshot::Snapshot;

/// One turn copies about as much as this many segments hold, so that checkpoints do not wait long.
const SEGMENTS_PER_TURN: u64 = 4;
/// The bytes that it takes to tell the snapshot where an extent is.
const LISTED_EXTENT: u64 = 40;

#[derive(Default)]
pub(crate) struct Compactor {
    /// The segments to compact, the emptiest last.
    due: Vec<Arc<Segment>>,
    /// Extents that have moved, and the files that the snapshot has them in until it is told.
    moved: Listing,
    vacated: Vec<Arc<Segment>>,
}

impl Compactor {
    pub(crate) fn is_busy(&self, engine: &Engine) -> bool {
        !self.due.is_empty() || !self.vacated.is_empty() || engine.shared.segments.have_shrunk.load(SeqCst)
    }

    /// Finds the segments that are mostly dead, unless consumers are still working through them.
    pub(crate) fn survey(&mut self, engine: &Engine) {
        let shared = &*engine.shared;
        if !shared.segments.have_shrunk.swap(false, SeqCst) && !shared.is_short_of_space() {
            return;
        }
        self.due = shared.segments.all();
        self.due.retain(|segment| {
            let usage = &mut *segment.usage();
            let is_sparse = usage.size >= shared.options.tuning.smallest_compaction
                && !usage.damaged
                && shared.is_worth_copying(usage.live, usage.size);
            let is_stalled = std::mem::replace(&mut usage.last_live, usage.live) == usage.live;
            shared.segments.have_shrunk.fetch_or(is_sparse && !is_stalled, SeqCst);
            is_sparse && is_stalled
        });
        self.due.sort_by_cached_key(|segment| Reverse(segment.usage().live));
    }

    pub(crate) fn compact(&mut self, engine: &Engine, snapshot: &mut Snapshot) -> Result<(), Error> {
        let copied = self.copy_some(engine);
        if copied.is_err() {
            // Holding them would keep their files when their last extents go.
            self.due.clear();
            engine.shared.segments.have_shrunk.store(true, SeqCst);
        }
        if !self.vacated.is_empty() {
            let counters = Counters { next_number: engine.shared.next_number(), ..snapshot.counters() };
            let layer = Layer { counters, extents: self.moved.sync(&engine.shared)?, ..Layer::default() };
            snapshot.add(&engine.shared, &layer)?;
            (self.moved, self.vacated) = Default::default();
        }
        copied
    }

    fn copy_some(&mut self, engine: &Engine) -> Result<(), Error> {
        let (shared, mut copied, mut layer_size) = (&*engine.shared, 0, 0);
        while copied < SEGMENTS_PER_TURN * shared.options.tuning.segment
            && let Some(segment) = self.due.pop()
        {
            let (extents, live) = (segment.extents(), segment.usage().live);
            layer_size += extents.len() as u64 * LISTED_EXTENT;
            if let Err(error) = shared.require_room_to_compact(live + layer_size) {
                // The files that this turn vacates make room for the next.
                self.due.push(segment);
                return if self.vacated.is_empty() { Err(error) } else { Ok(()) };
            }
            copied += live;
            segment.usage().sealed = true;
            self.vacated.push(Arc::clone(&segment));
            match extents.iter().try_for_each(|extent| self.copy(engine, extent)) {
                Err(error) if error.is_damage() => {
                    tracing::error!(%error, "a segment cannot be compacted");
                    shared.signals.note_read_error(&error);
                    segment.usage().damaged = true;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn copy(&mut self, engine: &Engine, extent: &Arc<Extent>) -> Result<(), Error> {
        let open = extent.open()?;
        let fill = |copy: &mut BlockWriter| {
            let mut offset = 0;
            while let Some(block) = open.blocks.block_at(offset)? {
                copy.put_block(&block.seqs, &open.blocks.read(&block)?)?;
                offset = block.end();
            }
            Ok(())
        };
        let (segment, location) = engine.spiller.writer.lock().append(&engine.shared, None, extent.size, fill)?;
        extent.move_to(&segment, location.offset);
        self.moved.add(extent);
        Ok(())
    }
}
