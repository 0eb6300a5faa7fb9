//! Checkpoints, which let old WAL files go.
//!
//! A checkpoint *cuts* the WAL, going on in a new file, and captures the durable state at that point. A little later,
//! when consumers have settled most of those records, it spills the rest, syncs their segments and writes the snapshot.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use crate::disk::Mode;
use crate::engine::Engine;
use crate::journal::Pending;
use crate::segment::Extent;
use crate::signals::Flag;
use crate::snapshot::Image;
use crate::wal::WalWriter;
use crate::{Error, Log, Lsn};

/// A checkpoint that has begun.
struct Cut {
    logs: Vec<Log>,
    /// The bytes of WAL before it.
    covered: u64,
    /// Ticks left to wait.
    grace: u32,
}

pub(crate) struct Checkpointer {
    /// The next snapshot. Between checkpoints it holds the catalog and no logs.
    image: Image,
    cut: Option<Cut>,
    /// The first WAL file that the present snapshot needs.
    oldest_wal: u64,
    current_wal: u64,
    /// A WAL file that was made for a cut that failed.
    prepared: Option<WalWriter>,
    /// Compacted segments that the present snapshot may list.
    pub superseded: Vec<PathBuf>,
    /// WAL files are being reused, so they take more room than their contents.
    recycling: bool,
    snapshot_size: u64,
    /// The last transaction at the last tick, and the ticks since it changed.
    quiet: (Lsn, u32),
    busy: bool,
}

impl Checkpointer {
    pub(crate) fn new(image: Image, current_wal: u64) -> Self {
        Self {
            oldest_wal: image.wal,
            image,
            cut: None,
            current_wal,
            prepared: None,
            superseded: Vec::new(),
            recycling: false,
            snapshot_size: 0,
            quiet: Default::default(),
            busy: true,
        }
    }

    /// Whether a later tick may have work even if the store is left alone.
    pub(crate) fn is_busy(&self) -> bool {
        self.busy
    }

    /// Begins or finishes a checkpoint if one is due. Files that it makes needless are added to `obsolete`.
    pub(crate) fn tick(&mut self, engine: &Engine, obsolete: &mut Vec<PathBuf>) -> Result<(), Error> {
        let (shared, journal) = (&*engine.shared, &engine.journal);
        let tuning = &shared.options.tuning;
        let latest = journal.latest();
        self.quiet = (latest, if latest == self.quiet.0 { self.quiet.1.saturating_add(1) } else { 0 });
        let idle = self.quiet.1 >= tuning.idle;
        let short_of_space = shared.signals.is_raised(Flag::LowSpace);
        // A large catalog is not rewritten for the sake of a little WAL.
        let limit = tuning.checkpoint.max(2 * self.snapshot_size);
        let small_limit = tuning.idle_checkpoint.max(self.snapshot_size);
        let check_backlog =
            || shared.signals.set(Flag::CheckpointBehind, journal.unsnapshotted.load(SeqCst) >= 4 * limit);
        check_backlog();
        self.busy = true;

        if let Some(cut) = &mut self.cut {
            cut.grace = cut.grace.saturating_sub(1);
            if cut.grace == 0 {
                self.finish(engine)?;
                check_backlog();
                self.retire(engine, obsolete)?;
            }
            return Ok(());
        }
        let size = journal.unsnapshotted.load(SeqCst);
        let wastes_space = size >= small_limit || self.recycling;
        if size >= limit {
            self.recycling = !short_of_space;
        } else if wastes_space && (idle || short_of_space) {
            shared.folder.remove(&shared.folder.spare_wal())?;
            self.recycling = false;
        } else if self.superseded.is_empty() {
            self.busy = !idle;
            return Ok(());
        }
        self.begin(engine)
    }

    fn begin(&mut self, engine: &Engine) -> Result<(), Error> {
        let shared = &*engine.shared;
        let number = self.current_wal + 1;
        let mut next = self.prepared.take().map_or_else(|| WalWriter::create(&shared.folder, number), Ok)?;
        let image = &mut self.image;
        let capture = |pending: &mut Pending| {
            for (key, change) in std::mem::take(&mut pending.catalog_changes) {
                match change {
                    Some(value) => image.catalog.insert(key, value),
                    None => image.catalog.remove(&key),
                };
            }
            image.next_log = engine.next_log.load(SeqCst);
            image.logs = pending.logs.iter().map(|(&id, log)| (id, log.lock().ledger.image())).collect();
            pending.logs.values().cloned().collect()
        };
        let rotated = engine.journal.rotate(&mut next, capture);
        let (logs, covered) = rotated.inspect_err(|_| self.prepared = Some(next))?;
        (self.image.wal, self.current_wal) = (number, number);
        self.cut = Some(Cut { logs, covered, grace: shared.options.tuning.checkpoint_grace });
        Ok(())
    }

    /// Writes the snapshot. After an error it can be called again.
    fn finish(&mut self, engine: &Engine) -> Result<(), Error> {
        let (shared, folder) = (&*engine.shared, &engine.shared.folder);
        let Some(cut) = &self.cut else { return Ok(()) };
        let mut unsynced: Vec<(&Log, Extent)> = Vec::new();
        for (log, image) in
            cut.logs.iter().zip(self.image.logs.values_mut()).filter(|(_, image)| !image.kept.is_empty())
        {
            engine.spiller.spill(log, image.kept.end())?;
            image.segments.clear();
            for segment in
                log.lock().storage.segments.iter_mut().filter(|segment| image.kept.overlaps(&segment.extent.seqs))
            {
                segment.listed = true;
                image.segments.push(segment.extent.clone());
                if segment.synced < segment.extent.size {
                    unsynced.push((log, segment.extent.clone()));
                }
            }
        }
        for (log, extent) in &unsynced {
            if shared.signals.is_raised(Flag::Closed) {
                return Err(Error::Closed);
            }
            folder.open(&folder.segment(log.id(), extent.number), Mode::Write)?.sync()?;
            if let Some(segment) = log.lock().storage.segment_mut(extent) {
                segment.synced = extent.size;
            }
        }
        folder.sync_dir(&folder.segment_dir())?;
        // The segments lack records that were removed after the cut, so recovery must find those removals.
        engine.journal.flush()?;
        self.image.next_segment = engine.spiller.next_segment.load(SeqCst);
        self.snapshot_size = self.image.write(folder)?;
        engine.journal.unsnapshotted.fetch_sub(cut.covered, SeqCst);
        self.image.logs.clear();
        self.cut = None;
        Ok(())
    }

    /// Lets go of the files that only the former snapshot needed.
    fn retire(&mut self, engine: &Engine, obsolete: &mut Vec<PathBuf>) -> Result<(), Error> {
        let folder = &engine.shared.folder;
        let oldest = std::mem::replace(&mut self.oldest_wal, self.current_wal);
        obsolete.append(&mut self.superseded);
        obsolete.extend((oldest..self.current_wal).map(|number| folder.wal(number)));
        match engine.deletions.try_write() {
            Some(_no_backup) if self.recycling => folder.rename(&folder.wal(oldest), &folder.spare_wal()),
            _ => Ok(()),
        }
    }
}
