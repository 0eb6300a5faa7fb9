//! WAL files.
//!
//! After the file header come a random salt (`u64`) and a CRC-32 of the file's number and the salt, padded to 32 bytes.
//! Then come batches, each starting at a multiple of 8, and last the end mark: the salt with its bits flipped. A batch
//! is a 24-byte header and then whole transactions. The header holds the salt, the size of the body (`u64`), the body's
//! CRC-32, and a CRC-32 over the batch's offset (`u64`) and the 20 bytes before.
//!
//! A batch is synced before the next is written. So a bad batch is a torn tail if no header follows it, and damage if
//! one does. The salt keeps message bodies, and the former contents of a reused file, from passing for a header.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use crate::codec::{FILE_HEADER, check_file_header, file_header, u32_at, u64_at};
use crate::disk::Mode;
use crate::folder::{File, Folder};
use crate::{Damage, Error};

const MAGIC: &[u8; 8] = b"WardMQwl";
pub(crate) const FIRST_BATCH: u64 = 32;
pub(crate) const BATCH_HEADER: usize = 24;
const END_MARK: u64 = 8;
/// Zeros are written ahead if so many batches like the last would fit into them.
const BATCHES_AHEAD: u64 = 16;
const LEAST_AHEAD: u64 = 8 << 10;
const MOST_AHEAD: u64 = 256 << 10;
const READ_AHEAD: u64 = 256 << 10;

fn crc_at(place: u64, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&place.to_le_bytes());
    hasher.update(bytes);
    hasher.finalize()
}

/// The end of the batches in a WAL file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tail {
    pub number: u64,
    pub salt: u64,
    pub offset: u64,
}

/// The WAL file that is being written.
pub(crate) struct WalWriter {
    file: File,
    /// The file has at least this size.
    size: u64,
    pub tail: Tail,
}

impl WalWriter {
    /// Makes an empty WAL file, out of the spare file if there is one: syncing an overwrite needs no metadata.
    pub(crate) fn create(folder: &Folder, number: u64) -> Result<Self, Error> {
        Self::create_from(folder, &folder.spare_wal(), &folder.wal(number), number)
    }

    /// Makes `path`, which appears whole or not at all.
    pub(crate) fn create_from(folder: &Folder, spare: &Path, path: &Path, number: u64) -> Result<Self, Error> {
        let file = match folder.open(spare, Mode::Write) {
            Err(error) if error.is_not_found() => folder.open(spare, Mode::Create)?,
            file => file?,
        };
        let salt = RandomState::new().hash_one(number);
        let mut header = file_header(MAGIC);
        header.extend(salt.to_le_bytes());
        header.extend(u64::from(crc_at(number, &salt.to_le_bytes())).to_le_bytes());
        header.extend((!salt).to_le_bytes());
        file.write_at(&header, 0)?;
        file.sync()?;
        folder.rename(spare, path)?;
        folder.sync_parent(path)?;
        let file = folder.open(path, Mode::Write)?;
        Ok(Self { size: file.size()?, file, tail: Tail { number, salt, offset: FIRST_BATCH } })
    }

    /// Goes on at `tail`, and cuts off what follows it.
    pub(crate) fn resume(folder: &Folder, path: &Path, tail: Tail, last_batch: u64) -> Result<Self, Error> {
        let file = folder.open(path, Mode::Write)?;
        // After a failed sync the kernel can serve pages that it will never write. Writing them again makes it.
        // A torn write may have ended in the padding after a whole batch.
        file.copy_from(&file, last_batch..tail.offset.min(file.size()?))?;
        file.write_at(&(!tail.salt).to_le_bytes(), tail.offset)?;
        file.truncate(tail.offset + END_MARK)?;
        file.sync()?;
        Ok(Self { file, size: tail.offset + END_MARK, tail })
    }

    /// Writes and syncs a batch, whose first `BATCH_HEADER` bytes are room for the header. The `leading` parts go before
    /// the rest of it. If the write fails, another batch may be tried in its place.
    pub(crate) fn append(&mut self, batch: &mut Vec<u8>, leading: &[&[u8]]) -> Result<u64, Error> {
        let (length, leading_length) = (batch.len(), leading.iter().map(|part| part.len()).sum::<usize>());
        let (header, body) = batch.split_at_mut(BATCH_HEADER);
        let mut hasher = crc32fast::Hasher::new();
        leading.iter().chain([&&*body]).for_each(|part| hasher.update(part));
        header[..8].copy_from_slice(&self.tail.salt.to_le_bytes());
        header[8..16].copy_from_slice(&((leading_length + body.len()) as u64).to_le_bytes());
        header[16..20].copy_from_slice(&hasher.finalize().to_le_bytes());
        let crc = crc_at(self.tail.offset, &header[..20]);
        header[20..].copy_from_slice(&crc.to_le_bytes());
        let padded = (leading_length + length).next_multiple_of(8);
        batch.resize(padded - leading_length, 0);
        batch.extend((!self.tail.salt).to_le_bytes());
        let (header, rest) = batch.split_at(if leading.is_empty() { 0 } else { BATCH_HEADER });
        let write = |offset, part: &&[u8]| self.file.write_at(part, offset).map(|()| offset + part.len() as u64);
        let is_needed = |part: &&&[u8]| !part.is_empty();
        let written = [header].iter().chain(leading).chain([&rest]).filter(is_needed).try_fold(self.tail.offset, write);
        batch.truncate(length);
        self.grow_ahead(written?, padded);
        self.file.sync()?;
        self.tail.offset += padded as u64;
        Ok(padded as u64)
    }

    /// A sync takes twice as long if the file has grown. So under a stream of small batches it grows seldom, by zeros.
    fn grow_ahead(&mut self, end: u64, batch_size: usize) {
        let ahead = (end / 2).min(MOST_AHEAD);
        if end > self.size && ahead >= LEAST_AHEAD.max(BATCHES_AHEAD * batch_size as u64) {
            // On a full disk it goes without.
            _ = self.file.write_at(&vec![0; ahead as usize], end);
            self.size = end + ahead;
        }
    }
}

/// What comes next in a WAL file.
pub(crate) enum Item<'a> {
    Batch(&'a [u8]),
    /// Bad bytes with a batch after them, where reading goes on.
    Damage,
    /// Bad bytes with no batch after them.
    TornTail,
    End,
}

pub(crate) struct WalReader {
    pub file: File,
    size: u64,
    /// Where the next item starts.
    pub tail: Tail,
    window: Vec<u8>,
    window_start: u64,
}

impl WalReader {
    pub(crate) fn open(folder: &Folder, number: u64) -> Result<Self, Error> {
        Self::open_at(folder, &folder.wal(number), number)
    }

    pub(crate) fn open_at(folder: &Folder, path: &Path, number: u64) -> Result<Self, Error> {
        let (reader, damage) = Self::open_leniently(folder, path, number)?;
        damage.map_or(Ok(reader), |damage| Err(Error::Damaged(damage)))
    }

    /// Also opens a file whose header is damaged, taking the salt from the first batch.
    pub(crate) fn open_leniently(folder: &Folder, path: &Path, number: u64) -> Result<(Self, Option<Damage>), Error> {
        let file = folder.open_expected(path)?;
        let size = file.size()?;
        let mut start = [0; (FIRST_BATCH + END_MARK) as usize];
        let present = size.min(start.len() as u64) as usize;
        file.read_at(&mut start[..present], 0)?;
        let mut damage = match check_file_header(&start, MAGIC, path) {
            Err(Error::Damaged(damage)) => Some(damage),
            checked => checked.map(|()| None)?,
        };
        let mut salt = u64_at(&start, FILE_HEADER);
        if u64::from(crc_at(number, &salt.to_le_bytes())) != u64_at(&start, FILE_HEADER + 8) {
            damage = Some(Damage::new(path, 0, "the file header is wrong"));
            salt = u64_at(&start, FIRST_BATCH as usize);
        }
        let tail = Tail { number, salt, offset: FIRST_BATCH };
        Ok((Self { file, size, tail, window: Vec::new(), window_start: 0 }, damage))
    }

    /// Returns the next item and its offset.
    pub(crate) fn next(&mut self) -> Result<(u64, Item<'_>), Error> {
        let offset = self.tail.offset;
        let body_start = offset + BATCH_HEADER as u64;
        if let Some((size, crc)) = self.header_at(offset)?
            && self.bytes(body_start, size)?.is_some_and(|body| crc32fast::hash(body) == crc)
        {
            self.tail.offset = (body_start + size).next_multiple_of(8);
            return Ok((offset, Item::Batch(self.bytes(body_start, size)?.unwrap_or_default())));
        }
        if let Some(later) = self.find_header(offset + 8)? {
            self.tail.offset = later;
            return Ok((offset, Item::Damage));
        }
        let mark = (!self.tail.salt).to_le_bytes();
        Ok((offset, if self.bytes(offset, END_MARK)? == Some(&mark) { Item::End } else { Item::TornTail }))
    }

    /// The size and checksum of the body, if a header is at `offset`.
    fn header_at(&mut self, offset: u64) -> Result<Option<(u64, u32)>, Error> {
        let salt = self.tail.salt;
        Ok(self
            .bytes(offset, BATCH_HEADER as u64)?
            .filter(|header| u64_at(header, 0) == salt && crc_at(offset, &header[..20]) == u32_at(header, 20))
            .map(|header| (u64_at(header, 8), u32_at(header, 16))))
    }

    fn find_header(&mut self, mut offset: u64) -> Result<Option<u64>, Error> {
        let salt = self.tail.salt.to_le_bytes();
        while offset + BATCH_HEADER as u64 <= self.size {
            let (words, _) =
                self.bytes(offset, READ_AHEAD.min(self.size - offset))?.unwrap_or_default().as_chunks::<8>();
            let Some(index) = words.iter().position(|word| *word == salt) else {
                offset += READ_AHEAD;
                continue;
            };
            offset += 8 * index as u64;
            if self.header_at(offset)?.is_some() {
                return Ok(Some(offset));
            }
            offset += 8;
        }
        Ok(None)
    }

    /// `None` if the file is too short.
    fn bytes(&mut self, offset: u64, length: u64) -> Result<Option<&[u8]>, Error> {
        let Some(end) = offset.checked_add(length).filter(|&end| end <= self.size) else { return Ok(None) };
        if offset < self.window_start || end > self.window_start + self.window.len() as u64 {
            self.window.resize(length.max(READ_AHEAD).min(self.size - offset) as usize, 0);
            self.window_start = offset;
            self.file.read_at(&mut self.window, offset)?;
        }
        Ok(Some(&self.window[(offset - self.window_start) as usize..][..length as usize]))
    }
}
