//! The bytes of a segment file: after the file header come blocks, in stretches that were each written in one go.
//!
//! A block is a 24-byte header and then consecutive records, or one piece of a [`Body`](crate::Body). The header holds,
//! in little-endian: the first sequence number (`u64`), the number of records (`u32`), their size (`u32`), their CRC-32,
//! and a CRC-32 over the two numbers in the file's name, the block's offset (each a `u64`) and the 20 bytes before.
//! Sequence numbers rise within a stretch, with gaps where records were settled before they were written.

use crate::Error;
use crate::codec::{FILE_HEADER, check_file_header, file_header, u32_at, u64_at};
use crate::folder::{File, Folder, SegmentId};
use crate::ranges::Seqs;

const MAGIC: &[u8; 8] = b"WardMQsg";
pub(crate) const BLOCK_HEADER: usize = 24;
/// One write carries about this many blocks.
const BLOCKS_PER_WRITE: usize = 4;

/// Where a stretch of blocks lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub segment: SegmentId,
    pub offset: u64,
    pub size: u64,
}

impl Location {
    pub(crate) fn end(&self) -> u64 {
        self.offset + self.size
    }
}

fn header_crc(segment: SegmentId, offset: u64, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [segment.log, segment.number, offset].iter().for_each(|field| hasher.update(&field.to_le_bytes()));
    hasher.update(&header[..BLOCK_HEADER - 4]);
    hasher.finalize()
}

/// Adds a stretch of blocks to the end of a segment.
pub(crate) struct BlockWriter<'a> {
    file: &'a File,
    segment: SegmentId,
    start: u64,
    /// Where in the file `out` belongs.
    base: u64,
    out: &'a mut Vec<u8>,
    block_size: usize,
    /// The unfinished block's place in `out`, and its records.
    open: Option<(usize, Seqs)>,
}

impl<'a> BlockWriter<'a> {
    /// `end` is the size of the file so far.
    pub(crate) fn new(file: &'a File, segment: SegmentId, end: u64, block_size: usize, out: &'a mut Vec<u8>) -> Self {
        out.clear();
        if end == 0 {
            out.extend(file_header(MAGIC));
        }
        Self { file, segment, start: end + out.len() as u64, base: end, out, block_size, open: None }
    }

    /// Sees to it that the open block can take record `seq`, and returns the bytes left in it.
    pub(crate) fn room_for(&mut self, seq: u64) -> Result<usize, Error> {
        if let Some((start, seqs)) = &self.open {
            let used = self.out.len() - start - BLOCK_HEADER;
            if seq == seqs.end && used < self.block_size {
                return Ok(self.block_size - used);
            }
        }
        self.open_block(seq)?;
        Ok(self.block_size)
    }

    /// Adds `count` records to the block that [`Self::room_for`] has opened.
    pub(crate) fn push(&mut self, records: &[u8], count: u32) {
        self.out.extend_from_slice(records);
        self.open.iter_mut().for_each(|(_, seqs)| seqs.end += u64::from(count));
    }

    /// Adds a block that holds just these bytes.
    pub(crate) fn put_block(&mut self, seqs: &Seqs, bytes: &[u8]) -> Result<(), Error> {
        self.open_block(seqs.start)?;
        self.push(bytes, (seqs.end - seqs.start) as u32);
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Location, Error> {
        self.close_block();
        self.write()?;
        Ok(Location { segment: self.segment, offset: self.start, size: self.base - self.start })
    }

    fn open_block(&mut self, first: u64) -> Result<(), Error> {
        self.close_block();
        if self.out.len() >= BLOCKS_PER_WRITE * self.block_size {
            self.write()?;
        }
        self.open = Some((self.out.len(), first..first));
        self.out.extend([0; BLOCK_HEADER]);
        Ok(())
    }

    fn close_block(&mut self) {
        let Some((start, seqs)) = self.open.take() else { return };
        let (header, records) = self.out[start..].split_at_mut(BLOCK_HEADER);
        header[..8].copy_from_slice(&seqs.start.to_le_bytes());
        header[8..12].copy_from_slice(&((seqs.end - seqs.start) as u32).to_le_bytes());
        header[12..16].copy_from_slice(&(records.len() as u32).to_le_bytes());
        header[16..20].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        let crc = header_crc(self.segment, self.base + start as u64, header);
        header[20..].copy_from_slice(&crc.to_le_bytes());
    }

    fn write(&mut self) -> Result<(), Error> {
        self.file.write_at(self.out, self.base)?;
        self.base += self.out.len() as u64;
        self.out.clear();
        self.out.shrink_to(2 * BLOCKS_PER_WRITE * self.block_size);
        Ok(())
    }
}

/// A block whose header has been checked. Its offset counts from the start of its stretch.
pub(crate) struct Block {
    pub offset: u64,
    pub seqs: Seqs,
    size: u32,
    crc: u32,
}

impl Block {
    /// The offset of the next block.
    pub(crate) fn end(&self) -> u64 {
        self.offset + BLOCK_HEADER as u64 + u64::from(self.size)
    }
}

/// An open stretch of blocks. Offsets count from its start, so they hold wherever compaction puts it.
pub(crate) struct BlockReader {
    file: File,
    location: Location,
}

impl BlockReader {
    pub(crate) fn open(folder: &Folder, location: Location) -> Result<Self, Error> {
        Ok(Self { file: folder.open_expected(&folder.segment(location.segment))?, location })
    }

    pub(crate) fn check_file_header(&self) -> Result<(), Error> {
        let mut header = [0; FILE_HEADER];
        self.file.read_at(&mut header, 0)?;
        check_file_header(&header, MAGIC, self.file.path())
    }

    /// The block at `offset`, or `None` at the end.
    pub(crate) fn block_at(&self, offset: u64) -> Result<Option<Block>, Error> {
        if offset >= self.location.size {
            return Ok(None);
        }
        let mut header = [0; BLOCK_HEADER];
        self.file.read_at(&mut header, self.location.offset + offset)?;
        self.parse(&header, offset).map(Some).ok_or_else(|| self.damaged(offset, "a block header fails its checksum"))
    }

    /// The first whole header after the damaged one at `offset`.
    pub(crate) fn block_after(&self, offset: u64) -> Result<Option<Block>, Error> {
        let start = self.location.offset + offset;
        let mut rest = vec![0; self.file.size()?.min(self.location.end()).saturating_sub(start) as usize];
        if !rest.is_empty() {
            self.file.read_at(&mut rest, start)?;
        }
        Ok((offset..).zip(rest.windows(BLOCK_HEADER)).find_map(|(place, header)| self.parse(header, place)))
    }

    pub(crate) fn read(&self, block: &Block) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; block.size as usize];
        self.file.read_at(&mut bytes, self.location.offset + block.offset + BLOCK_HEADER as u64)?;
        match crc32fast::hash(&bytes) == block.crc {
            true => Ok(bytes),
            false => Err(self.damaged(block.offset, "a block fails its checksum")),
        }
    }

    pub(crate) fn damaged(&self, offset: u64, problem: &'static str) -> Error {
        Error::damaged(self.file.path(), self.location.offset + offset, problem)
    }

    fn parse(&self, header: &[u8], offset: u64) -> Option<Block> {
        let first = u64_at(header, 0);
        let seqs = first..first.checked_add(u64::from(u32_at(header, 8)))?;
        let block = Block { offset, seqs, size: u32_at(header, 12), crc: u32_at(header, 16) };
        let Location { segment, offset: start, size } = self.location;
        (block.end() <= size && header_crc(segment, start + offset, header) == u32_at(header, 20)).then_some(block)
    }
}
