//! The pieces that all file formats share: the file header, integers and byte strings.
//!
//! A `u32` or `u64` is little-endian, a *number* is unsigned LEB128, a byte string is a number and then that many bytes,
//! and a CRC is CRC-32 (IEEE).

use std::ops::Range;
use std::path::Path;

use crate::Error;

/// The version of the files that this code writes, and the newest that it reads.
pub(crate) const FORMAT_VERSION: u32 = 2;

/// Every file starts with eight bytes that name its kind, a `u32` version, and the CRC-32 of both.
pub(crate) const FILE_HEADER: usize = 16;

/// No stored sequence number, id or size comes near this, so sums of a few of them cannot overflow.
const LARGEST_NUMBER: u64 = 1 << 60;

pub(crate) fn file_header(magic: &[u8; 8]) -> Vec<u8> {
    let mut header = [&magic[..], &FORMAT_VERSION.to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

pub(crate) fn check_file_header(bytes: &[u8], magic: &[u8; 8], path: &Path) -> Result<(), Error> {
    if bytes.len() < FILE_HEADER || !bytes.starts_with(magic) || crc32fast::hash(&bytes[..12]) != u32_at(bytes, 12) {
        return Err(Error::damaged(path, 0, "the file header is wrong"));
    }
    match u32_at(bytes, 8) {
        found if found > FORMAT_VERSION => Err(Error::NewerVersion { path: path.to_owned(), found }),
        _ => Ok(()),
    }
}

#[inline]
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[inline]
pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from(u32_at(bytes, at)) | u64::from(u32_at(bytes, at + 4)) << 32
}

/// Appends a number as LEB128.
pub(crate) fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn put_numbers(out: &mut Vec<u8>, numbers: &[u64]) {
    numbers.iter().for_each(|&number| put_number(out, number));
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads what the `put_` functions wrote. Every method gives `None` for malformed input.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..63).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (number <= LARGEST_NUMBER).then_some(number);
            }
        }
        None
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    /// A range stored as its distance from `base` and its length.
    pub(crate) fn range(&mut self, base: u64) -> Option<Range<u64>> {
        let start = base + self.number()?;
        let end = start + self.number()?;
        (end <= LARGEST_NUMBER).then_some(start..end)
    }
}
