//! A consistent copy of a running store: its snapshot, the segments that this lists, and the WAL up to one point.

use std::io;
use std::path::Path;

use parking_lot::{Mutex, RwLockReadGuard};

use crate::Error;
use crate::disk::Mode;
use crate::engine::Engine;
use crate::folder::{File, Folder};
use crate::image::Image;
use crate::maintenance::Maintenance;
use crate::replay::Replay;
use crate::snapshot::Snapshot;
use crate::wal::{BATCH_HEADER, Tail, WalWriter};

/// The store as it was at one moment, ready to be copied. The store goes on working, but frees no disk space while this
/// lives.
#[derive(derive_more::Debug)]
#[debug("Backup({:?})", source.root())]
pub struct Backup<'a> {
    source: &'a Folder,
    image: Image,
    tail: Tail,
    _files_stay: RwLockReadGuard<'a, ()>,
}

impl<'a> Backup<'a> {
    pub(crate) fn begin(engine: &'a Engine, maintenance: &Mutex<Maintenance>) -> Result<Self, Error> {
        let (source, _files_stay) = (&engine.shared.folder, engine.deletions.read());
        let _no_checkpoint = maintenance.lock();
        Ok(Self {
            source,
            image: Snapshot::read(source, &mut Vec::new())?.0,
            tail: engine.journal.flush()?,
            _files_stay,
        })
    }

    /// Writes the copy, durably, to a new or empty folder. It opens as a store would after a crash.
    pub fn write_to(self, to: &Path) -> Result<(), Error> {
        let Self { source, image, tail, _files_stay } = self;
        let target = source.sibling(to);
        if !target.list(to)?.is_empty() {
            return Err(Error::io("back up to", to, io::ErrorKind::DirectoryNotEmpty.into()));
        }
        target.create()?;
        for number in image.counters.wal..=tail.number {
            let from = source.open_expected(&source.wal(number))?;
            let size = if number < tail.number { from.size()? } else { tail.offset };
            copy(&from, size, &target, &target.wal(number))?.sync()?;
        }
        // With an empty batch after it, damage to the last one cannot be taken for a torn tail.
        WalWriter::resume(&target, &target.wal(tail.number), tail, tail.offset)?
            .append(&mut vec![0; BATCH_HEADER], &[])?;
        target.sync_dir(&target.wal_dir())?;
        // The WAL tells which of the listed segments have been emptied since, and may be gone.
        for (id, end) in Replay::onto(&target, image.clone())?.sound()?.image.segments() {
            copy(&source.open_expected(&source.segment(id))?, end, &target, &target.segment(id))?.sync()?;
        }
        target.sync_dir(&target.segment_dir())?;
        // Last, so that a backup that was cut short does not open.
        Snapshot::write(&target, &image).map(drop)
    }
}

fn copy(from: &File, size: u64, target: &Folder, to: &Path) -> Result<File, Error> {
    let file = target.open(to, Mode::Create)?;
    file.copy_from(from, 0..size)?;
    Ok(file)
}
