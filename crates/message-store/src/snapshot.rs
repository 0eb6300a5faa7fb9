//! The snapshot: all durable state as of the start of one WAL file, in [layers](crate::image).
//!
//! Everything else hangs on it, so each layer is stored twice and outlives damage to one place.
//!
//! - `snapshot` has the file header, and then twice: a zero, the number N (both LEB128), the first layer, and their CRC-32.
//! - `changes-N` has the later layers, framed as a [WAL file](crate::wal). Each is two batches with the same body: the
//!   layer's serial number, counting from 1, and the layer.
//!
//! Once the later layers outweigh the first, all are *folded* into a new first one.

use crate::codec::{FILE_HEADER, Reader, check_file_header, file_header, put_number, put_numbers, u32_at};
use crate::disk::Mode;
use crate::folder::Folder;
use crate::image::{Counters, Image, Layer};
use crate::shared::Shared;
use crate::wal::{BATCH_HEADER, FIRST_BATCH, Item, Tail, WalReader, WalWriter};
use crate::{Damage, Error, format1};

const MAGIC: &[u8; 8] = b"WardMQsn";
/// A guess at the bytes of an earlier layer that one deletion makes useless.
const DELETED_SIZE: u64 = 512;

/// What the files of a snapshot amount to.
#[derive(Clone, Copy, Default)]
struct Tally {
    counters: Counters,
    first_size: u64,
    last_size: u64,
    /// The room that a fold did not find.
    fold_needs: u64,
    layers: u64,
    deletions: u64,
}

/// Where the later layers end.
#[derive(Clone, Copy)]
pub(crate) struct SnapshotEnd {
    tally: Tally,
    tail: Tail,
    last_batch: u64,
}

/// A snapshot that is open for more layers.
pub(crate) struct Snapshot {
    changes: WalWriter,
    tally: Tally,
}

impl Snapshot {
    /// Replaces the snapshot, atomically and durably.
    pub(crate) fn write(folder: &Folder, image: &Image) -> Result<Self, Error> {
        Self::write_if(folder, image, |_| Ok(()))
    }

    /// The same, if `has_room` agrees to its size.
    fn write_if(
        folder: &Folder,
        image: &Image,
        has_room: impl FnOnce(u64) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let former = folder.changes_numbers()?;
        let number = former.last().map_or(1, |last| last + 1);
        let mut copy = Vec::new();
        put_numbers(&mut copy, &[0, number]);
        image.encode(&mut copy);
        copy.extend(crc32fast::hash(&copy).to_le_bytes());
        has_room(2 * copy.len() as u64)?;
        let (mut size, next) = (0, folder.next_snapshot());
        let mut write = || {
            let changes = WalWriter::create_from(folder, &next, &folder.changes(number), number)?;
            let file = folder.open(&next, Mode::Create)?;
            for part in [&file_header(MAGIC), &copy, &copy] {
                file.write_at(part, size)?;
                size += part.len() as u64;
            }
            file.sync()?;
            folder.rename(&next, &folder.snapshot()).map(|()| changes)
        };
        let changes =
            write().inspect_err(|_| [&next, &folder.changes(number)].iter().for_each(|it| _ = folder.remove(it)))?;
        // From here on an error must stop the store, or it would go on adding to the former layers.
        folder.sync_dir(folder.root()).map_err(Error::into_fatal)?;
        former.into_iter().for_each(|number| _ = folder.remove(&folder.changes(number)));
        Ok(Self { changes, tally: Tally { counters: image.counters, first_size: size, ..Tally::default() } })
    }

    /// Goes on at `end`, and deletes what an interrupted write has left.
    pub(crate) fn resume(folder: &Folder, end: SnapshotEnd) -> Result<Self, Error> {
        // After a crash of the process alone, the snapshot that was read may not be the one on the disk yet.
        folder.sync_dir(folder.root())?;
        folder.remove(&folder.next_snapshot())?;
        for number in folder.changes_numbers()?.into_iter().filter(|&number| number != end.tail.number) {
            folder.remove(&folder.changes(number))?;
        }
        let changes = WalWriter::resume(folder, &folder.changes(end.tail.number), end.tail, end.last_batch)?;
        Ok(Self { changes, tally: end.tally })
    }

    pub(crate) fn counters(&self) -> Counters {
        self.tally.counters
    }

    /// Adds a layer, durably. After an error it may be there or not, and may be added again.
    pub(crate) fn add(&mut self, shared: &Shared, layer: &Layer) -> Result<(), Error> {
        let mut batch = vec![0; BATCH_HEADER];
        put_number(&mut batch, self.tally.layers + 1);
        layer.encode(&mut batch);
        self.tally.last_size = 2 * batch.len() as u64;
        shared.require_room_to_compact(self.tally.last_size)?;
        shared.note_written(self.tally.last_size);
        self.changes.append(&mut batch, &[])?;
        self.tally.counters = layer.counters;
        self.tally.layers += 1;
        self.tally.deletions += layer.deletions();
        self.changes.append(&mut batch, &[]).map(drop)
    }

    /// The bytes that the last layer took.
    pub(crate) fn last_size(&self) -> u64 {
        self.tally.last_size
    }

    /// Folds the layers if that is due, and there is room for it.
    pub(crate) fn fold(&mut self, shared: &Shared) -> Result<(), Error> {
        let Tally { first_size, deletions, ref mut fold_needs, .. } = self.tally;
        let outweigh = self.changes.tail.offset + deletions * DELETED_SIZE;
        let is_due = outweigh > first_size.max(shared.options.tuning.idle_checkpoint);
        if !is_due || shared.require_room_to_compact(*fold_needs).is_err() {
            return Ok(());
        }
        let (image, _) = Self::read(&shared.folder, &mut Vec::new())?;
        let has_room = |size| shared.require_room_to_compact(size).inspect_err(|_| *fold_needs = size);
        match Self::write_if(&shared.folder, &image, has_room) {
            Err(error) if error.is_disk_full() => Ok(()),
            folded => folded.map(|folded| *self = folded),
        }
    }

    /// Reads the state. Damage that leaves one copy whole is added to `survived`. Format 1 has no end to go on at.
    pub(crate) fn read(folder: &Folder, survived: &mut Vec<Damage>) -> Result<(Image, Option<SnapshotEnd>), Error> {
        let (mut image, changes, first_size) = read_first(folder, survived)?;
        let tally = Tally { first_size, ..Tally::default() };
        let end = changes.map(|number| read_later(folder, number, &mut image, tally, survived)).transpose()?;
        image.prune();
        Ok((image, end))
    }
}

/// Also returns the number of the file with the later layers, and this file's size.
fn read_first(folder: &Folder, survived: &mut Vec<Damage>) -> Result<(Image, Option<u64>, u64), Error> {
    let path = folder.snapshot();
    let bytes = folder.open_expected(&path)?.read_all()?;
    match check_file_header(&bytes, MAGIC, &path) {
        Err(Error::Damaged(damage)) => survived.push(damage),
        checked => checked?,
    }
    let copies = bytes.get(FILE_HEADER..).unwrap_or_default();
    let (first, second) = copies.split_at(copies.len() / 2);
    let mut whole = None;
    for (offset, copy) in [(FILE_HEADER, first), (FILE_HEADER + first.len(), second)] {
        match copy.split_last_chunk::<4>().filter(|(body, crc)| crc32fast::hash(body) == u32_at(*crc, 0)) {
            Some((body, _)) => whole = Some(body),
            None => survived.push(Damage::new(&path, offset as u64, "one copy of the snapshot fails its checksum")),
        }
    }
    // The header may be damaged, so the body tells the format: that of format 1 starts with a WAL file's number.
    let decode = |body: &[u8]| match body {
        [0, rest @ ..] => {
            let (reader, mut image) = (&mut Reader(rest), Image::default());
            let changes = reader.number()?;
            image.apply(reader).map(|_| (image, Some(changes)))
        }
        _ => Some((format1::decode(&mut Reader(body))?, None)),
    };
    let (image, changes) = whole.and_then(decode).ok_or_else(|| Error::damaged(&path, 0, NEITHER_COPY))?;
    Ok((image, changes, bytes.len() as u64))
}

const NEITHER_COPY: &str = "neither copy of the snapshot can be read";

fn read_later(
    folder: &Folder,
    number: u64,
    image: &mut Image,
    mut tally: Tally,
    survived: &mut Vec<Damage>,
) -> Result<SnapshotEnd, Error> {
    let path = folder.changes(number);
    let (mut reader, header_damage) = WalReader::open_leniently(folder, &path, number)?;
    survived.extend(header_damage);
    let mut last_batch = FIRST_BATCH;
    loop {
        match reader.next()? {
            (offset, Item::Batch(batch)) => {
                let layer = &mut Reader(batch);
                let serial = layer.number();
                if serial != Some(tally.layers) {
                    let deletions = (serial == Some(tally.layers + 1)).then(|| image.apply(layer)).flatten();
                    tally.deletions += deletions.ok_or_else(|| Error::damaged(&path, offset, NEITHER_COPY))?;
                    tally.layers += 1;
                }
                last_batch = offset;
            }
            (offset, Item::Damage) => {
                survived.push(Damage::new(&path, offset, "one copy of the snapshot fails its checksum"));
            }
            // The files that a layer makes needless are deleted only when both its copies are synced.
            (_, Item::TornTail | Item::End) => {
                return Ok(SnapshotEnd {
                    tally: Tally { counters: image.counters, ..tally },
                    tail: reader.tail,
                    last_batch,
                });
            }
        }
    }
}
