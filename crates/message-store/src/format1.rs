//! Reading the snapshot of format 1, in which each log had segments of its own.
//!
//! Its segments and WAL need no change: each segment is one extent, and the later format only adds ops.

use crate::block::Location;
use crate::codec::{FILE_HEADER, Reader};
use crate::folder::SegmentId;
use crate::image::{Counters, ExtentImage, Image, LogImage, SpanImage};

pub(crate) fn decode(reader: &mut Reader) -> Option<Image> {
    let counters = Counters { wal: reader.number()?, next_log: reader.number()?, next_number: reader.number()? };
    let mut image = Image { counters, ..Image::default() };
    for _ in 0..reader.number()? {
        image.catalog.insert(reader.bytes()?.to_vec(), reader.bytes()?.to_vec());
    }
    for _ in 0..reader.number()? {
        let (id, mut log) = (reader.number()?, LogImage::decode_ledger(reader)?);
        for _ in 0..reader.number()? {
            let (number, seqs) = (reader.number()?, reader.range(log.spilled_end())?);
            let (segment, offset) = (SegmentId { log: id, number }, FILE_HEADER as u64);
            let location = Location { segment, offset, size: reader.number()?.checked_sub(offset)? };
            image.extents.insert(number, ExtentImage { location, records: reader.number()?, weight: reader.number()? });
            log.spans.push(SpanImage { first: seqs.start, seqs, extent: number });
        }
        image.logs.insert(id, log);
    }
    reader.0.is_empty().then_some(image)
}
