//! Gathering the extents that a layer of the snapshot names, and making them durable first.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::disk::Mode;
use crate::image::{Extents, LogImage};
use crate::segment::Extent;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::spill::Spiller;
use crate::{Body, Error, Log};

/// It holds no extent, so whatever is settled meanwhile is freed.
#[derive(Default)]
pub(crate) struct Listing(BTreeMap<u64, Weak<Extent>>);

impl Listing {
    pub(crate) fn add(&mut self, extent: &Arc<Extent>) {
        self.0.insert(extent.id, Arc::downgrade(extent));
    }

    /// Spills the records that each image keeps, and adds to it the spans that the snapshot lacks.
    pub(crate) fn add_logs(&mut self, spiller: &Spiller, logs: Vec<(&Log, &mut LogImage)>) -> Result<(), Error> {
        spiller.spill_each(logs.iter().map(|(log, image)| (*log, image.kept.end())))?;
        for (log, image) in logs {
            for span in log.lock().storage.spans.iter_mut().filter(|span| !span.listed) {
                if image.kept.overlaps(&span.seqs) {
                    span.listed = true;
                    image.add_span(span.image());
                    self.add(&span.extent);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn add_body(&mut self, spiller: &Spiller, body: &Body) -> Result<(), Error> {
        spiller.spill_body(body)?.iter().for_each(|extent| self.add(extent));
        Ok(())
    }

    /// Syncs the extents that are still held, and returns where they are.
    pub(crate) fn sync(&self, shared: &Shared) -> Result<Extents, Error> {
        let mut extents = Extents::new();
        for extent in self.0.values().filter_map(Weak::upgrade) {
            let (segment, image) = extent.image();
            let mut usage = segment.usage();
            usage.listed = true;
            let unsynced_end = Some(usage.size).filter(|_| usage.synced < image.location.end());
            drop(usage);
            if let Some(end) = unsynced_end {
                if shared.signals.is_raised(Flag::Closed) {
                    return Err(Error::Closed);
                }
                shared.folder.open(&shared.folder.segment(segment.id), Mode::Write)?.sync()?;
                segment.usage().synced = end;
            }
            extents.insert(extent.id, image);
        }
        if !extents.is_empty() {
            shared.folder.sync_dir(&shared.folder.segment_dir())?;
        }
        Ok(extents)
    }
}
