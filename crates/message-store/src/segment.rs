//! The segment files of an open store, and the extents in them.
//!
//! An *extent* is a stretch of blocks that was written in one go and never changes. Logs and bodies hold their extents,
//! and extents hold their segment. So a file's space is counted free, and the file deleted, when the last holder lets go.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::Error;
use crate::block::{BlockReader, Location};
use crate::folder::{Folder, SegmentId};
use crate::image::ExtentImage;
use crate::wakeup::Wakeup;

pub(crate) struct Segments {
    folder: Folder,
    maintenance_wakeup: Arc<Wakeup>,
    all: Mutex<BTreeMap<SegmentId, Weak<Segment>>>,
    /// Files that have lost their last holder, each with whether it was [`listed`](Usage::listed).
    pub unused: Mutex<Vec<(SegmentId, bool)>>,
    /// An extent has gone since compaction last looked.
    pub have_shrunk: AtomicBool,
}

impl Segments {
    pub(crate) fn new(folder: Folder, maintenance_wakeup: Arc<Wakeup>) -> Arc<Self> {
        let (all, unused) = Default::default();
        Arc::new(Self { folder, maintenance_wakeup, all, unused, have_shrunk: AtomicBool::new(true) })
    }

    pub(crate) fn add(self: &Arc<Self>, id: SegmentId, usage: Usage) -> Arc<Segment> {
        let segment = Arc::new(Segment { id, usage: Mutex::new(usage), home: Arc::clone(self) });
        self.all.lock().insert(id, Arc::downgrade(&segment));
        segment
    }

    pub(crate) fn all(&self) -> Vec<Arc<Segment>> {
        self.all.lock().values().filter_map(Weak::upgrade).collect()
    }
}

pub(crate) struct Segment {
    pub id: SegmentId,
    usage: Mutex<Usage>,
    home: Arc<Segments>,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub size: u64,
    /// How much of the file is known to be on the disk.
    pub synced: u64,
    /// The bytes of the extents that are still held.
    pub live: u64,
    /// That figure when compaction last looked. A segment that is being drained is not compacted.
    pub last_live: u64,
    /// The snapshot may name this file, so recovery may need it.
    pub listed: bool,
    /// Nothing more is appended.
    pub sealed: bool,
    /// Compaction found damage, and will not try again.
    pub damaged: bool,
    has_sound_header: bool,
    extents: Vec<Weak<Extent>>,
}

impl Usage {
    pub(crate) fn recovered(size: u64) -> Self {
        Self { size, synced: size, listed: true, sealed: true, ..Self::default() }
    }
}

impl Segment {
    pub(crate) fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock()
    }

    /// The extents that lie here.
    pub(crate) fn extents(&self) -> Vec<Arc<Extent>> {
        let ever = self.usage().extents.clone();
        ever.iter().filter_map(Weak::upgrade).filter(|extent| extent.place.lock().0.id == self.id).collect()
    }

    fn take_in(&self, extent: &Arc<Extent>) {
        let mut usage = self.usage();
        usage.live += extent.size;
        usage.extents.push(Arc::downgrade(extent));
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.home.all.lock().remove(&self.id);
        self.home.unused.lock().push((self.id, self.usage.get_mut().listed));
        self.home.maintenance_wakeup.wake_soon();
    }
}

pub(crate) struct Extent {
    pub id: u64,
    pub size: u64,
    pub records: u64,
    pub weight: u64,
    /// Its segment and its offset there, which compaction changes.
    place: Mutex<(Arc<Segment>, u64)>,
}

/// An extent that is open for reading. Its file stays while this lives.
pub(crate) struct OpenExtent {
    pub blocks: BlockReader,
    _file_stays: Arc<Segment>,
}

impl Extent {
    pub(crate) fn new(id: u64, segment: &Arc<Segment>, image: &ExtentImage) -> Arc<Self> {
        let ExtentImage { location: Location { offset, size, .. }, records, weight } = *image;
        let extent = Arc::new(Self { id, size, records, weight, place: Mutex::new((Arc::clone(segment), offset)) });
        segment.take_in(&extent);
        extent
    }

    pub(crate) fn image(&self) -> (Arc<Segment>, ExtentImage) {
        let (segment, offset) = self.place.lock().clone();
        let location = Location { segment: segment.id, offset, size: self.size };
        (segment, ExtentImage { location, records: self.records, weight: self.weight })
    }

    pub(crate) fn is_in_damaged_segment(&self) -> bool {
        self.place.lock().0.usage().damaged
    }

    pub(crate) fn open(&self) -> Result<OpenExtent, Error> {
        let (segment, image) = self.image();
        let blocks = BlockReader::open(&segment.home.folder, image.location)?;
        if !segment.usage().has_sound_header {
            blocks.check_file_header()?;
            segment.usage().has_sound_header = true;
        }
        Ok(OpenExtent { blocks, _file_stays: segment })
    }

    /// From now on it is read from a copy.
    pub(crate) fn move_to(self: &Arc<Self>, segment: &Arc<Segment>, offset: u64) {
        segment.take_in(self);
        let (former, _) = std::mem::replace(&mut *self.place.lock(), (Arc::clone(segment), offset));
        former.usage().live -= self.size;
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let (segment, _) = self.place.get_mut();
        segment.usage().live -= self.size;
        if !segment.home.have_shrunk.swap(true, SeqCst) {
            segment.home.maintenance_wakeup.wake_soon();
        }
    }
}
