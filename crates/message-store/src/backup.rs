//! A consistent copy of a running store: its snapshot, the segments that this lists, and all changes up to one point.
//!
//! The copy stands alone, even if it is of a member's store. It travels in *parts*, each a tag and its fields:
//!
//! | tag | fields |
//! |---|---|
//! | 1 | The number of the WAL file |
//! | 2 | Transactions, to the end of the part |
//! | 3 | A segment's two numbers, an offset, and bytes to the end of the part |
//! | 4 | The snapshot. It comes last, so that a copy that was cut short does not open |

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, RwLockReadGuard};

use crate::Error;
use crate::codec::{Reader, put_numbers};
use crate::disk::{Mode, SystemDisk};
use crate::engine::Engine;
use crate::floor::Sequel;
use crate::folder::{File, Folder, SegmentId};
use crate::image::Image;
use crate::maintenance::Maintenance;
use crate::replay::Replay;
use crate::snapshot::Snapshot;
use crate::wal::{BATCH_HEADER, Item, Tail, WalReader, WalWriter};

const PART_SIZE: usize = 1 << 20;

/// The store as it was at one moment, ready to be copied. The store goes on working, but frees no disk space while this
/// lives.
#[derive(derive_more::Debug)]
#[debug("Backup({:?})", source.root())]
pub struct Backup<'a> {
    source: &'a Folder,
    image: Image,
    tail: Tail,
    sequel: Option<Sequel>,
    _files_stay: RwLockReadGuard<'a, ()>,
}

impl<'a> Backup<'a> {
    pub(crate) fn begin(engine: &'a Engine, maintenance: &Mutex<Maintenance>) -> Result<Self, Error> {
        let (source, _files_stay) = (&engine.shared.folder, engine.deletions.read());
        let _no_checkpoint = maintenance.lock();
        let (image, tail) = (Snapshot::read(source, &mut Vec::new())?.0, engine.journal.flush()?);
        let mut sequel = None;
        if let Some(member) = &engine.journal.member {
            let found = sequel.insert(member.floor().sequel(source, image.counters.wal, member.log.clone())?);
            found.entries.end = found.entries.end.max(member.next_entry.load(SeqCst));
        }
        Ok(Self { source, image, tail, sequel, _files_stay })
    }

    /// For a member's store, the first entry that the copy lacks.
    pub fn next_entry(&self) -> u64 {
        self.sequel.as_ref().map_or(0, |sequel| sequel.entries.end)
    }

    /// Moves the moment on to just before the entry `end`. All entries before that must be committed, and in the log.
    pub fn extend_to(&mut self, end: u64) {
        self.sequel.iter_mut().for_each(|sequel| sequel.entries.end = sequel.entries.end.max(end));
    }

    /// Writes the copy, durably, to a new or empty folder, and returns its catalog. It opens as a store would after a crash.
    pub fn write_to(self, to: &Path) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Error> {
        let mut copy = Copy::begin_in(self.source.sibling(to))?;
        self.send(|part| copy.add(&part).map(drop))
    }

    /// Gives `put` the parts for a [`Copy`], and returns the catalog.
    pub fn send(self, mut put: impl FnMut(Vec<u8>) -> Result<(), Error>) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Error> {
        put(part(&[1, self.image.counters.wal]))?;
        let (mut replay, mut changes) = (Replay::of(self.image.clone()), part(&[2]));
        self.each_batch(|batch| {
            replay.batch(batch).ok_or_else(|| Error::damaged(self.source.root(), 0, "a batch is malformed"))?;
            changes.extend_from_slice(batch);
            if changes.len() < PART_SIZE { Ok(()) } else { put(std::mem::replace(&mut changes, part(&[2]))) }
        })?;
        put(changes)?;
        // The changes tell which of the listed segments have been emptied since, and may be gone.
        let last = replay.finish().image;
        for (id, end) in last.segments() {
            let file = self.source.open_expected(&self.source.segment(id))?;
            for offset in (0..end).step_by(PART_SIZE) {
                let mut piece = part(&[3, id.log, id.number, offset]);
                let start = piece.len();
                piece.resize(start + PART_SIZE.min((end - offset) as usize), 0);
                file.read_at(&mut piece[start..], offset)?;
                put(piece)?;
            }
        }
        let mut snapshot = part(&[4]);
        self.image.encode(&mut snapshot);
        put(snapshot).map(|()| last.catalog)
    }

    fn each_batch(&self, mut visit: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        for number in self.image.counters.wal..=self.tail.number {
            let mut reader = WalReader::open(self.source, number)?;
            while number < self.tail.number || reader.tail.offset < self.tail.offset {
                match reader.next()? {
                    (_, Item::Batch(batch)) => visit(batch)?,
                    (_, Item::End) if number < self.tail.number => break,
                    (at, _) => return Err(Error::damaged(&self.source.wal(number), at, "a batch fails its checksum")),
                }
            }
        }
        self.sequel.as_ref().map_or(Ok(()), |sequel| sequel.log.each(sequel.entries.clone(), visit))
    }
}

fn part(numbers: &[u64]) -> Vec<u8> {
    let mut part = Vec::new();
    put_numbers(&mut part, numbers);
    part
}

/// A folder that takes the parts of a [`Backup`].
#[derive(derive_more::Debug)]
#[debug("Copy({:?})", target.root())]
pub struct Copy {
    target: Folder,
    wal: Option<WalWriter>,
    segment: Option<File>,
    /// Where the last piece of a segment ended.
    reached: Option<(SegmentId, u64)>,
}

impl Copy {
    /// The folder must be new or empty.
    pub fn begin(to: &Path) -> Result<Self, Error> {
        Self::begin_in(Folder::new(Arc::new(SystemDisk), to))
    }

    pub(crate) fn begin_in(target: Folder) -> Result<Self, Error> {
        if !target.list(target.root())?.is_empty() {
            return Err(Error::io("back up to", target.root(), io::ErrorKind::DirectoryNotEmpty.into()));
        }
        target.create()?;
        Ok(Self { target, wal: None, segment: None, reached: None })
    }

    /// Returns whether that was the last part, with which the copy is whole and durable.
    pub fn add(&mut self, part: &[u8]) -> Result<bool, Error> {
        let (reader, target) = (&mut Reader(part), &self.target);
        let malformed = || Error::damaged(target.root(), 0, "a part of the copy is malformed");
        let mut number = || reader.number().ok_or_else(malformed);
        match (number()?, &mut self.wal) {
            (1, wal @ None) => *wal = Some(WalWriter::create(target, number()?)?),
            (2, Some(wal)) => _ = wal.append(&mut vec![0; BATCH_HEADER], &[reader.0])?,
            (3, Some(_)) => {
                let (id, offset) = (SegmentId { log: number()?, number: number()? }, number()?);
                if offset == 0 {
                    self.segment
                        .replace(target.open(&target.segment(id), Mode::Create)?)
                        .iter()
                        .try_for_each(File::sync)?;
                } else if self.reached != Some((id, offset)) {
                    return Err(malformed());
                }
                self.reached = Some((id, offset + reader.0.len() as u64));
                self.segment.as_ref().ok_or_else(malformed)?.write_at(reader.0, offset)?;
            }
            (4, Some(wal)) => {
                let mut image = Image::default();
                image.apply(reader).ok_or_else(malformed)?;
                // With an empty batch after it, damage to the last one cannot be taken for a torn tail.
                wal.append(&mut vec![0; BATCH_HEADER], &[])?;
                self.segment.iter().try_for_each(File::sync)?;
                target.sync_dir(&target.segment_dir())?;
                return Snapshot::write(target, &image).map(|_| true);
            }
            _ => return Err(malformed()),
        }
        Ok(false)
    }
}
