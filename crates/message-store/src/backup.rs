//! A consistent copy of a running store: its snapshot, the segments that this lists, and the WAL up to one point.

use std::io;
use std::path::Path;

use crate::Error;
use crate::disk::Mode;
use crate::engine::Engine;
use crate::folder::{File, Folder};
use crate::replay::Replay;
use crate::snapshot::Image;

pub(crate) fn backup(engine: &Engine, to: &Path) -> Result<(), Error> {
    let source = &engine.shared.folder;
    let target = source.sibling(to);
    if !target.list(to)?.is_empty() {
        return Err(Error::io("back up to", to, io::ErrorKind::DirectoryNotEmpty.into()));
    }
    let _files_stay = engine.deletions.read();
    let (image, tail) = {
        let _no_checkpoint = engine.keeper.lock();
        (Image::read(source, &mut Vec::new())?, engine.journal.flush()?)
    };

    target.create()?;
    for number in image.wal..=tail.number {
        let from = source.open_expected(&source.wal(number))?;
        if number < tail.number {
            copy(&from, from.size()?, &target, &target.wal(number))?.sync()?;
        } else {
            tail.seal(&copy(&from, tail.offset, &target, &target.wal(number))?)?;
        }
    }
    target.sync_dir(&target.wal_dir())?;
    // The WAL tells which of the listed segments have been emptied since, and may be gone.
    for (id, log) in Replay::onto(&target, image.clone())?.sound()?.image.logs {
        for extent in log.segments.iter().filter(|extent| log.kept.overlaps(&extent.seqs)) {
            let from = source.open_expected(&source.segment(id, extent.number))?;
            copy(&from, extent.size, &target, &target.segment(id, extent.number))?.sync()?;
        }
    }
    target.sync_dir(&target.segment_dir())?;
    // Last, so that a backup that was cut short does not open.
    image.write(&target).map(drop)
}

fn copy(from: &File, size: u64, target: &Folder, to: &Path) -> Result<File, Error> {
    let file = target.open(to, Mode::Create)?;
    file.copy_from(from, 0..size)?;
    Ok(file)
}
