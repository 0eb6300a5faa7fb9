//! The snapshot: all durable state as of the start of one WAL file.
//!
//! After the file header comes the body with its CRC-32, twice over: everything else hangs on this file, so it must
//! outlive damage to one place. The body is LEB128 numbers and byte strings, in the order of [`Image::encode`].

use std::collections::BTreeMap;

use crate::codec::{FILE_HEADER, Reader, check_file_header, file_header, put_bytes, put_number, put_numbers, u32_at};
use crate::disk::Mode;
use crate::folder::Folder;
use crate::ranges::{RangeMap, RangeSet};
use crate::segment::Extent;
use crate::{Damage, Error};

const MAGIC: &[u8; 8] = b"WardMQsn";

pub(crate) const FIRST_WAL: u64 = 1;

pub(crate) type Catalog = BTreeMap<Vec<u8>, Vec<u8>>;

/// The durable state of one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogImage {
    pub next: u64,
    pub kept: RangeSet,
    pub weight: u64,
    pub returns: RangeMap<u32>,
    /// In order. They are listed a little after the rest is captured, so they may lack records that the WAL goes on to
    /// remove, and hold some that it goes on to append.
    pub segments: Vec<Extent>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    /// The first WAL file to replay.
    pub wal: u64,
    pub next_log: u64,
    pub next_segment: u64,
    pub catalog: Catalog,
    pub logs: BTreeMap<u64, LogImage>,
}

impl LogImage {
    /// The segments that still hold a kept record. The files of the others may be gone.
    pub(crate) fn live_segments(&self) -> impl Iterator<Item = &Extent> {
        self.segments.iter().filter(|extent| self.kept.overlaps(&extent.seqs))
    }

    /// Past the last record in a segment.
    pub(crate) fn spilled_end(&self) -> u64 {
        self.segments.last().map_or(0, |extent| extent.seqs.end)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put_numbers(out, &[self.next, self.weight]);
        self.kept.encode(out, |_, ()| ());
        self.returns.encode(out, |out, count| put_number(out, count.into()));
        put_number(out, self.segments.len() as u64);
        let mut base = 0;
        for Extent { number, seqs, size, records, weight } in &self.segments {
            put_numbers(out, &[*number, seqs.start - base, seqs.end - seqs.start, *size, *records, *weight]);
            base = seqs.end;
        }
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        let mut log = Self {
            next: reader.number()?,
            weight: reader.number()?,
            kept: RangeSet::decode(reader, |_| Some(()))?,
            returns: RangeMap::decode(reader, |reader| reader.number()?.try_into().ok())?,
            segments: Vec::new(),
        };
        for _ in 0..reader.number()? {
            log.segments.push(Extent {
                number: reader.number()?,
                seqs: reader.range(log.spilled_end())?,
                size: reader.number()?,
                records: reader.number()?,
                weight: reader.number()?,
            });
        }
        (log.kept.end() <= log.next).then_some(log)
    }
}

impl Image {
    /// The snapshot of a new store.
    pub(crate) fn first() -> Self {
        Self { wal: FIRST_WAL, next_log: 1, next_segment: 1, ..Self::default() }
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_numbers(&mut out, &[self.wal, self.next_log, self.next_segment, self.catalog.len() as u64]);
        for (key, value) in &self.catalog {
            put_bytes(&mut out, key);
            put_bytes(&mut out, value);
        }
        put_number(&mut out, self.logs.len() as u64);
        for (&id, log) in &self.logs {
            put_number(&mut out, id);
            log.encode(&mut out);
        }
        out
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let reader = &mut Reader(body);
        let (wal, next_log, next_segment) = (reader.number()?, reader.number()?, reader.number()?);
        let mut image = Self { wal, next_log, next_segment, ..Self::default() };
        for _ in 0..reader.number()? {
            image.catalog.insert(reader.bytes()?.to_vec(), reader.bytes()?.to_vec());
        }
        for _ in 0..reader.number()? {
            image.logs.insert(reader.number()?, LogImage::decode(reader)?);
        }
        // A number that was handed out again would overwrite a log or a segment that is in use.
        for (id, log) in &image.logs {
            image.next_log = image.next_log.max(id + 1);
            image.next_segment = log.segments.iter().map(|extent| extent.number + 1).fold(image.next_segment, u64::max);
        }
        reader.0.is_empty().then_some(image)
    }

    /// Replaces the snapshot, atomically and durably. Returns its size.
    pub(crate) fn write(&self, folder: &Folder) -> Result<u64, Error> {
        let mut copy = self.encode();
        copy.extend(crc32fast::hash(&copy).to_le_bytes());
        let file = folder.open(&folder.next_snapshot(), Mode::Create)?;
        let mut size = 0;
        for part in [&file_header(MAGIC), &copy, &copy] {
            file.write_at(part, size)?;
            size += part.len() as u64;
        }
        file.sync()?;
        folder.rename(file.path(), &folder.snapshot())?;
        folder.sync_dir(folder.root())?;
        Ok(size)
    }

    /// Reads the snapshot. Damage that leaves one copy whole is added to `survived`.
    pub(crate) fn read(folder: &Folder, survived: &mut Vec<Damage>) -> Result<Self, Error> {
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
        whole.and_then(Self::decode).ok_or_else(|| Error::damaged(&path, 0, "neither copy of the snapshot can be read"))
    }
}
