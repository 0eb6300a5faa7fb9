//! Segment files: records of one log, in order, with gaps where records were settled before they were written.
//!
//! After the file header come blocks. A block is a 24-byte header and then consecutive records. The header holds, in
//! little-endian: the first sequence number (`u64`), the number of records (`u32`), their size (`u32`), their CRC-32,
//! and a CRC-32 over the log's id, the segment's number, the block's offset (each a `u64`) and the 20 bytes before.

use crate::buffer::Meter;
use crate::codec::{FILE_HEADER, check_file_header, file_header, u32_at, u64_at};
use crate::folder::{File, Folder};
use crate::ranges::{RangeSet, Seqs};
use crate::{Error, Mark, Run};

const MAGIC: &[u8; 8] = b"WardMQsg";
pub(crate) const BLOCK_HEADER: usize = 24;

/// What a snapshot knows of a segment. Bytes past `size` are no part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub number: u64,
    /// From the first record to past the last.
    pub seqs: Seqs,
    pub size: u64,
    pub records: u64,
    pub weight: u64,
}

fn header_crc(log: u64, number: u64, offset: u64, header: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [log, number, offset].iter().for_each(|field| hasher.update(&field.to_le_bytes()));
    hasher.update(&header[..BLOCK_HEADER - 4]);
    hasher.finalize()
}

/// Encodes blocks that continue a segment.
pub(crate) struct Encoder<'a> {
    log: u64,
    extent: Extent,
    /// Where in the file `out` belongs.
    base: u64,
    out: &'a mut Vec<u8>,
    block_size: usize,
    /// The unfinished block's place in `out`, and its first record.
    open: Option<(usize, u64)>,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(log: u64, extent: Extent, block_size: usize, out: &'a mut Vec<u8>) -> Self {
        out.clear();
        if extent.size == 0 {
            out.extend(file_header(MAGIC));
        }
        Self { log, base: extent.size, extent, out, block_size, open: None }
    }

    /// Adds those records of `run`, which starts at `first`, that are in `wanted`.
    pub(crate) fn push(&mut self, first: u64, run: &Run, wanted: &RangeSet) {
        let mut at = Mark::default();
        for part in wanted.ranges_within(first..first + u64::from(run.count())) {
            at = run.advance(at, (part.start - first) as u32 - at.count(), usize::MAX);
            while at.count() < (part.end - first) as u32 {
                let room = self.make_room(first + u64::from(at.count()));
                let to = run.advance(at, (part.end - first) as u32 - at.count(), room);
                self.out.extend_from_slice(&run.as_bytes()[at.offset()..to.offset()]);
                self.extent.seqs.end = first + u64::from(to.count());
                self.extent.records += u64::from(to.count() - at.count());
                self.extent.weight += to.weight() - at.weight();
                at = to;
            }
        }
    }

    /// Sees to it that the open block can take record `seq`, and returns the bytes left in it.
    fn make_room(&mut self, seq: u64) -> usize {
        if let Some((start, _)) = self.open {
            let used = self.out.len() - start - BLOCK_HEADER;
            if seq == self.extent.seqs.end && used < self.block_size {
                return self.block_size - used;
            }
        }
        self.close_block();
        if self.extent.records == 0 {
            self.extent.seqs = seq..seq;
        }
        self.open = Some((self.out.len(), seq));
        self.out.extend([0; BLOCK_HEADER]);
        self.block_size
    }

    fn close_block(&mut self) {
        let Some((start, first)) = self.open.take() else { return };
        let (header, records) = self.out[start..].split_at_mut(BLOCK_HEADER);
        header[..8].copy_from_slice(&first.to_le_bytes());
        header[8..12].copy_from_slice(&((self.extent.seqs.end - first) as u32).to_le_bytes());
        header[12..16].copy_from_slice(&(records.len() as u32).to_le_bytes());
        header[16..20].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        let crc = header_crc(self.log, self.extent.number, self.base + start as u64, header);
        header[20..].copy_from_slice(&crc.to_le_bytes());
    }

    /// Writes the blocks, and returns the segment as it then is.
    pub(crate) fn write(mut self, file: &File) -> Result<Extent, Error> {
        self.close_block();
        file.write_at(self.out, self.base)?;
        Ok(Extent { size: self.base + self.out.len() as u64, ..self.extent })
    }
}

/// A block whose header has been checked.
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

/// An open segment.
pub(crate) struct SegmentReader {
    pub file: File,
    log: u64,
    extent: Extent,
}

impl SegmentReader {
    /// The offset of the first block.
    pub(crate) const START: u64 = FILE_HEADER as u64;

    pub(crate) fn open(folder: &Folder, log: u64, extent: &Extent) -> Result<Self, Error> {
        Ok(Self { file: folder.open_expected(&folder.segment(log, extent.number))?, log, extent: extent.clone() })
    }

    pub(crate) fn check_header(&self) -> Result<(), Error> {
        let mut header = [0; FILE_HEADER];
        self.file.read_at(&mut header, 0)?;
        check_file_header(&header, MAGIC, self.file.path())
    }

    /// The block at `offset`, or `None` at the end.
    pub(crate) fn block_at(&self, offset: u64) -> Result<Option<Block>, Error> {
        if offset >= self.extent.size {
            return Ok(None);
        }
        let mut header = [0; BLOCK_HEADER];
        self.file.read_at(&mut header, offset)?;
        let block = self.parse(&header, offset);
        block.map(Some).ok_or_else(|| Error::damaged(self.file.path(), offset, "a block header fails its checksum"))
    }

    /// Checks the `BLOCK_HEADER` bytes that were found at `offset`.
    pub(crate) fn parse(&self, header: &[u8], offset: u64) -> Option<Block> {
        let first = u64_at(header, 0);
        let seqs = first..first.checked_add(u64::from(u32_at(header, 8)))?;
        let block = Block { offset, seqs, size: u32_at(header, 12), crc: u32_at(header, 16) };
        let fits = self.extent.seqs.contains(&first) && block.seqs.end <= self.extent.seqs.end;
        (fits && block.end() <= self.extent.size)
            .then_some(block)
            .filter(|_| header_crc(self.log, self.extent.number, offset, header) == u32_at(header, 20))
    }

    pub(crate) fn records(&self, block: &Block, meter: &Meter) -> Result<Run, Error> {
        let mut bytes = vec![0; block.size as usize].into_boxed_slice();
        self.file.read_at(&mut bytes, block.offset + BLOCK_HEADER as u64)?;
        Some(bytes)
            .filter(|bytes| crc32fast::hash(bytes) == block.crc)
            .and_then(|bytes| Run::parse(bytes, (block.seqs.end - block.seqs.start) as u32, meter))
            .ok_or_else(|| Error::damaged(self.file.path(), block.offset, "a block fails its checksum"))
    }
}
