//! What every part of an open store draws on: its folder and the space there, its options, and its signals.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::buffer::Meter;
use crate::disk::Mode;
use crate::folder::Folder;
use crate::signals::{Flag, Signals};
use crate::wakeup::Wakeup;
use crate::{Error, Options};

pub(crate) struct Shared {
    pub folder: Folder,
    pub options: Options,
    pub meter: Meter,
    pub signals: Signals,
    pub spiller_wakeup: Wakeup,
    pub maintenance_wakeup: Wakeup,
    pub free_space: AtomicU64,
    has_reserve: AtomicBool,
}

impl Shared {
    pub(crate) fn new(folder: Folder, options: Options) -> Self {
        Self {
            folder,
            options,
            meter: Meter::default(),
            signals: Signals::default(),
            spiller_wakeup: Wakeup::default(),
            maintenance_wakeup: Wakeup::default(),
            free_space: AtomicU64::new(0),
            has_reserve: AtomicBool::new(true),
        }
    }

    /// Compares the free space with the watermark, and takes back the reserve when there is room for it.
    pub(crate) fn check_space(&self) {
        let Ok(free) = self.folder.free_space() else { return };
        self.free_space.store(free, SeqCst);
        if free > 2 * self.options.tuning.reserve && !self.has_reserve.load(SeqCst) {
            self.make_reserve();
        }
        let needed = self.options.min_free_disk;
        let low = free < needed || !self.has_reserve.load(SeqCst);
        match (self.signals.set(Flag::LowSpace, low), low) {
            (true, true) => tracing::warn!(free, needed, "the disk is nearly full; publishers wait"),
            (true, false) => tracing::info!(free, "the disk has room again"),
            (false, _) => {}
        }
        if low {
            self.maintenance_wakeup.wake_soon();
        }
    }

    pub(crate) fn make_reserve(&self) {
        let made = self
            .folder
            .open(&self.folder.reserve(), Mode::Create)
            .and_then(|file| file.allocate(self.options.tuning.reserve));
        self.has_reserve.store(true, SeqCst);
        // A file system that cannot allocate ahead goes without a reserve, and is not full for that.
        if made.is_err_and(|error| error.is_disk_full()) {
            self.spend_reserve();
        }
    }

    /// Gives the reserve to the WAL. Returns whether there was one.
    pub(crate) fn spend_reserve(&self) -> bool {
        self.signals.set(Flag::LowSpace, true);
        self.has_reserve.swap(false, SeqCst) && self.folder.remove(&self.folder.reserve()).is_ok()
    }

    /// Keeps segments from taking the space that the reserve has given up.
    pub(crate) fn require_room(&self, bytes: u64) -> Result<(), Error> {
        if self.has_reserve.load(SeqCst) || self.folder.free_space()? >= bytes + self.options.tuning.reserve {
            return Ok(());
        }
        Err(Error::io("write to", &self.folder.segment_dir(), std::io::ErrorKind::StorageFull.into()))
    }

    /// Deals with the outcome of background work, which is tried again unless a sync failed.
    pub(crate) fn report(&self, outcome: &Result<(), Error>, full: Flag, failing: &AtomicBool) {
        self.signals.set(full, outcome.as_ref().is_err_and(Error::is_disk_full));
        let was_failing = failing.swap(outcome.is_err(), SeqCst);
        match outcome {
            Err(error @ Error::Sync { .. }) => self.signals.fail(error.clone()),
            Err(error) if !was_failing && self.signals.check().is_ok() => {
                tracing::error!(%error, "the message store cannot write its files, and keeps trying");
            }
            _ => {}
        }
    }
}
