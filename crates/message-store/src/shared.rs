//! What every part of an open store draws on: its folder and the space there, its options, and its signals.
//!
//! The store *owes* the disk all that it has taken on and not written yet. Publishers wait before that would bring the
//! free space below a floor, so whatever the store has to write for them has room. The floor leaves a margin, which only
//! the WAL and compaction may use. If others fill the disk, a reserve file is deleted to give the margin back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::buffer::Meter;
use crate::disk::Mode;
use crate::folder::Folder;
use crate::segment::Segments;
use crate::signals::{Flag, Signals};
use crate::wakeup::Wakeup;
use crate::{Error, Options};

pub(crate) struct Shared {
    pub folder: Folder,
    pub options: Options,
    pub meter: Meter,
    pub signals: Signals,
    pub segments: Arc<Segments>,
    pub spiller_wakeup: Wakeup,
    pub maintenance_wakeup: Arc<Wakeup>,
    /// When last measured, less what has been written since.
    pub free_space: AtomicU64,
    /// Owed for transactions that are not in the WAL yet, and for [`Reservation`](crate::Reservation)s.
    pub owed_wal: AtomicU64,
    /// Owed for changes to the catalog and to logs that are not in the snapshot yet.
    pub owed_snapshot: AtomicU64,
    /// In a cluster, the free space that enough other members have to make a majority with this one.
    pub free_elsewhere: AtomicU64,
    floor: AtomicU64,
    /// The size of the reserve file. Whoever holds it may measure the disk.
    reserve: Mutex<u64>,
    next_number: AtomicU64,
}

impl Shared {
    pub(crate) fn new(folder: Folder, options: Options, next_number: u64) -> Self {
        let maintenance_wakeup = Arc::default();
        Self {
            segments: Segments::new(folder.clone(), Arc::clone(&maintenance_wakeup)),
            free_space: AtomicU64::new(folder.free_space().unwrap_or(0)),
            meter: Meter::new(options.tuning.smallest_shared),
            folder,
            options,
            signals: Signals::default(),
            spiller_wakeup: Wakeup::default(),
            maintenance_wakeup,
            owed_wal: AtomicU64::new(0),
            owed_snapshot: AtomicU64::new(0),
            free_elsewhere: AtomicU64::new(u64::MAX),
            floor: AtomicU64::new(0),
            reserve: Mutex::new(0),
            next_number: AtomicU64::new(next_number),
        }
    }

    /// For a segment or an extent. It is even, since odd ones go to bodies, which a cluster's leader numbers for all.
    pub(crate) fn next_number(&self) -> u64 {
        self.next_number.fetch_add(2, SeqCst).next_multiple_of(2)
    }

    pub(crate) fn next_body_number(&self) -> u64 {
        self.next_number.fetch_add(2, SeqCst) | 1
    }

    pub(crate) fn note_number(&self, used: u64) {
        self.next_number.fetch_max(used + 1, SeqCst);
    }

    fn margin(&self) -> u64 {
        self.options.tuning.reserve / 2
    }

    pub(crate) fn owed(&self) -> u64 {
        self.meter.owed() as u64 + self.owed_wal.load(SeqCst) + self.owed_snapshot.load(SeqCst)
    }

    /// Whether what is owed, and `more` bytes, would bring the free space below the floor.
    pub(crate) fn is_overdrawn(&self, more: u64) -> bool {
        self.free_space.load(SeqCst) < self.floor.load(SeqCst) + self.owed() + more
    }

    pub(crate) fn room_before_alarm(&self) -> u64 {
        let needed = self.options.min_free_disk.max(self.margin());
        let free = self.free_space.load(SeqCst).min(self.free_elsewhere.load(SeqCst));
        free.saturating_sub(needed.saturating_add(self.owed()))
    }

    pub(crate) fn room_above_floor(&self) -> u64 {
        self.free_space.load(SeqCst).saturating_sub(self.floor.load(SeqCst) + self.owed())
    }

    pub(crate) fn has_whole_reserve(&self) -> bool {
        *self.reserve.lock() == self.options.tuning.reserve
    }

    pub(crate) fn is_short_of_space(&self) -> bool {
        self.signals.is_raised(Flag::LowSpace)
    }

    /// Whether to copy the `live` part of `all` in order to free the rest.
    pub(crate) fn is_worth_copying(&self, live: u64, all: u64) -> bool {
        live <= if self.is_short_of_space() { all - all.div_ceil(8) } else { all / 2 }
    }

    pub(crate) fn note_written(&self, bytes: u64) {
        self.free_space.update(SeqCst, SeqCst, |free| free.saturating_sub(bytes));
    }

    /// Follows every append, so that the next one already meets the alarm.
    #[inline]
    pub(crate) fn check_debt(&self) {
        let looks_low = self.free_space.load(SeqCst) < self.options.min_free_disk || self.is_overdrawn(0);
        if looks_low && !self.is_short_of_space() {
            self.check_space();
        }
    }

    /// Measures the free space, gives up or takes back the reserve, and raises or ends the alarm.
    pub(crate) fn check_space(&self) {
        let (needed, full, mut reserve) =
            (self.options.min_free_disk, self.options.tuning.reserve, self.reserve.lock());
        let Ok(mut free) = self.folder.free_space() else { return };
        let wanted = self.wanted_reserve(*reserve, free);
        let spends = wanted < *reserve;
        if wanted != *reserve {
            *reserve = if wanted > 0 && self.make_reserve(wanted) { wanted } else { 0 };
            if *reserve == 0 {
                _ = self.folder.remove(&self.folder.reserve());
            }
            free = self.folder.free_space().unwrap_or(free);
        }
        self.free_space.store(free, SeqCst);
        // During an alarm the floor stays, at half of what was free when it began.
        if spends || !self.is_short_of_space() {
            self.floor.store((needed.min(free) / 2).max(self.margin()), SeqCst);
        }
        let is_overdrawn = self.is_overdrawn(0);
        let is_low_elsewhere = self.free_elsewhere.load(SeqCst) < needed.max(full).saturating_add(self.owed());
        let is_low_here = free < needed || is_overdrawn || *reserve < full || self.signals.is_raised(Flag::WriterFull);
        let low = is_low_here || is_low_elsewhere;
        match (self.signals.set(Flag::LowSpace, low), low) {
            (true, true) if !is_low_here => tracing::warn!("too many members' disks are nearly full; publishers wait"),
            (true, true) => tracing::warn!(free, needed, "the disk is nearly full; publishers wait"),
            (true, false) => tracing::info!(free, "the disk has room again"),
            (false, _) => {}
        }
        if low {
            self.maintenance_wakeup.wake_soon();
        }
        if is_overdrawn {
            self.spiller_wakeup.wake_soon();
        }
    }

    /// Until there is room for the whole reserve, a small one is kept in case the disk is filled once more.
    fn wanted_reserve(&self, held: u64, free: u64) -> u64 {
        let (full, small) = (self.options.tuning.reserve, self.margin() / 4);
        if free + held > 2 * full || (held == full && free >= self.margin()) {
            full
        } else if free + held > 2 * small || (held == small && free >= small / 2) {
            small
        } else {
            0
        }
    }

    /// A file system that cannot allocate ahead goes without a reserve, and is not full for that.
    fn make_reserve(&self, size: u64) -> bool {
        let file = self.folder.open(&self.folder.reserve(), Mode::Create);
        !file.and_then(|file| file.allocate(size)).is_err_and(|error| error.is_disk_full())
    }

    /// Gives the reserve to the WAL, which has found the disk full. Returns whether there was one.
    pub(crate) fn spend_reserve(&self) -> bool {
        let mut reserve = self.reserve.lock();
        self.signals.set(Flag::LowSpace, true);
        self.floor.store(self.margin(), SeqCst);
        std::mem::take(&mut *reserve) > 0 && self.folder.remove(&self.folder.reserve()).is_ok()
    }

    /// Keeps spills out of the margin.
    pub(crate) fn require_room(&self, bytes: u64) -> Result<(), Error> {
        self.require_free(bytes + self.margin())
    }

    /// Compaction and the snapshot free more than they write, so they may use most of the margin.
    pub(crate) fn require_room_to_compact(&self, bytes: u64) -> Result<(), Error> {
        self.require_free(bytes + self.margin() / 8)
    }

    fn require_free(&self, bytes: u64) -> Result<(), Error> {
        if self.free_space.load(SeqCst) >= bytes + self.margin() || self.folder.free_space()? >= bytes {
            return Ok(());
        }
        Err(Error::io("write to", &self.folder.segment_dir(), std::io::ErrorKind::StorageFull.into()))
    }

    /// Calls the spiller if the store holds too much in memory, and pauses publishers if far too much.
    #[inline]
    pub(crate) fn check_memory(&self) {
        let (used, budget) = (self.meter.used(), self.options.memory_budget);
        if used > budget.saturating_add(budget / 4) {
            self.signals.set(Flag::SpillerBehind, true);
        }
        if used > budget {
            self.spiller_wakeup.wake_now();
        }
    }

    /// Deals with the outcome of background work, which is tried again unless it has stopped the store.
    pub(crate) fn report(&self, outcome: &Result<(), Error>, full: Flag, failing: &AtomicBool) {
        self.signals.set(full, outcome.as_ref().is_err_and(Error::is_disk_full));
        let was_failing = failing.swap(outcome.is_err(), SeqCst);
        if let (Err(error), false, Ok(())) = (outcome, was_failing, self.signals.check()) {
            tracing::error!(%error, "the message store cannot write its files, and keeps trying");
        }
    }
}
