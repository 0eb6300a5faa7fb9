//! The format of a line.
//!
//! A line is one JSON object whose last member is `"hash"`: the SHA-256, in hex, of all the line's bytes before
//! `,"hash":`. Those bytes include `"prev"`, the hash of the line before, across files and restarts. The first
//! record's `prev` is all zeros. Hashing the bytes as written keeps old lines valid whatever members are added later.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Event, Record};

/// The newest format that this build reads, and the one that it writes.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// An event that waits for its place in the chain.
#[derive(Debug)]
pub(crate) struct Entry {
    pub event: Event,
    pub time: SystemTime,
    pub count: Option<u64>,
}

/// The end of a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub seq: u64,
    pub hash: String,
}

impl Link {
    pub(crate) fn start() -> Self {
        Self { seq: 0, hash: "0".repeat(64) }
    }

    /// Appends the line for `entry` to `out`, and moves on to it.
    pub(crate) fn extend(&mut self, entry: &Entry, out: &mut Vec<u8>) {
        self.seq = self.seq.saturating_add(1);
        let record = Record {
            version: FORMAT_VERSION,
            seq: self.seq,
            time: humantime::format_rfc3339_millis(entry.time.max(SystemTime::UNIX_EPOCH)).to_string(),
            event: entry.event.clone(),
            count: entry.count,
            prev: std::mem::take(&mut self.hash),
            hash: String::new(),
        };
        let start = out.len();
        serde_json::to_writer(&mut *out, &record).expect("a record has only text keys, and a Vec takes every write");
        out.pop();
        self.hash = hex::encode(Sha256::digest(&out[start..]));
        out.extend_from_slice(ending(&self.hash).as_bytes());
        out.push(b'\n');
    }
}

fn ending(hash: &str) -> String {
    format!(",\"hash\":\"{hash}\"}}")
}

/// Whether `line`, without its line break, has the hash that it claims.
pub(crate) fn is_intact(line: &[u8], hash: &str) -> bool {
    line.strip_suffix(ending(hash).as_bytes()).is_some_and(|body| hex::encode(Sha256::digest(body)) == hash)
}

/// Whether a line, or the head file, claims a format that this build does not know.
pub(crate) fn is_newer(json: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    serde_json::from_slice(json).is_ok_and(|found: Versioned| found.version > u64::from(FORMAT_VERSION))
}
