//! The changes that the WAL holds. Each is a tag and its fields; numbers are LEB128.

use crate::codec::{Reader, put_bytes, put_numbers};
use crate::image::BodyImage;
use crate::ranges::Seqs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Op<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    CreateLog {
        log: u64,
    },
    DropLog {
        log: u64,
    },
    Append {
        log: u64,
        first: u64,
        records: &'a [u8],
    },
    /// Appends the records of the last `Append` in this batch.
    AppendAgain {
        log: u64,
        first: u64,
    },
    Remove {
        log: u64,
        seqs: Seqs,
        weight: u64,
    },
    /// Adds one to these records' return counts.
    Return {
        log: u64,
        seqs: Seqs,
    },
    /// Starts the last batch of a clean stop. Only `Delivered` follows.
    Close,
    Delivered {
        log: u64,
        seqs: Seqs,
    },
    /// A body that no kept record has yet. These come first in their batch.
    Body {
        id: u64,
        bytes: &'a [u8],
    },
    /// Gives a body to the record that was appended last.
    Attach {
        log: u64,
        seq: u64,
        body: BodyImage,
    },
    /// In a cluster: the numbers before `next` are used up, by transient records that a snapshot may have.
    Skip {
        log: u64,
        next: u64,
    },
}

impl<'a> Op<'a> {
    /// The log that it changes, if that is there already.
    pub(crate) fn log(&self) -> Option<u64> {
        match *self {
            Op::DropLog { log }
            | Op::Append { log, .. }
            | Op::Remove { log, .. }
            | Op::Return { log, .. }
            | Op::Attach { log, .. }
            | Op::Skip { log, .. } => Some(log),
            _ => None,
        }
    }

    /// The bytes of a body are left out, for the writer to add without a copy.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Op::Put { key, value } => {
                out.push(1);
                put_bytes(out, key);
                put_bytes(out, value);
            }
            Op::Delete { key } => {
                out.push(2);
                put_bytes(out, key);
            }
            Op::CreateLog { log } => put_numbers(out, &[3, log]),
            Op::DropLog { log } => put_numbers(out, &[4, log]),
            Op::Append { log, first, records } => {
                put_numbers(out, &[5, log, first]);
                put_bytes(out, records);
            }
            Op::AppendAgain { log, first } => put_numbers(out, &[6, log, first]),
            Op::Remove { log, ref seqs, weight } => {
                put_numbers(out, &[7, log, seqs.start, seqs.end - seqs.start, weight])
            }
            Op::Return { log, ref seqs } => put_numbers(out, &[8, log, seqs.start, seqs.end - seqs.start]),
            Op::Close => out.push(9),
            Op::Delivered { log, ref seqs } => put_numbers(out, &[10, log, seqs.start, seqs.end - seqs.start]),
            Op::Body { id, bytes } => put_numbers(out, &[11, id, bytes.len() as u64]),
            Op::Attach { log, seq, body } => put_numbers(out, &[12, log, seq, body.id, body.size]),
            Op::Skip { log, next } => put_numbers(out, &[13, log, next]),
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.number()? {
            1 => Op::Put { key: reader.bytes()?, value: reader.bytes()? },
            2 => Op::Delete { key: reader.bytes()? },
            3 => Op::CreateLog { log: reader.number()? },
            4 => Op::DropLog { log: reader.number()? },
            5 => Op::Append { log: reader.number()?, first: reader.number()?, records: reader.bytes()? },
            6 => Op::AppendAgain { log: reader.number()?, first: reader.number()? },
            7 => Op::Remove { log: reader.number()?, seqs: reader.range(0)?, weight: reader.number()? },
            8 => Op::Return { log: reader.number()?, seqs: reader.range(0)? },
            9 => Op::Close,
            10 => Op::Delivered { log: reader.number()?, seqs: reader.range(0)? },
            11 => Op::Body { id: reader.number()?, bytes: reader.bytes()? },
            12 => Op::Attach {
                log: reader.number()?,
                seq: reader.number()?,
                body: BodyImage { id: reader.number()?, size: reader.number()? },
            },
            13 => Op::Skip { log: reader.number()?, next: reader.number()? },
            _ => return None,
        })
    }
}
