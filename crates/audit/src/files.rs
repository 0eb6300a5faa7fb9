//! The folder of the log.
//!
//! `audit-SEQ.jsonl` holds the records from number SEQ on; files are never renamed. `head.json` names the oldest
//! record in them and the newest that was synced, which is how missing records at either end are noticed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::chain::{self, FORMAT_VERSION, Link};
use crate::error::{Error, at};
use crate::event::Mark;
use crate::kept_changes::Kept;

pub(crate) const HEAD_FILE: &str = "head.json";
/// A longer line is read in pieces, none of which is a record. The writer stays well below this.
const MAX_LINE_BYTES: u64 = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    version: u32,
    pub first: u64,
    pub last: Link,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// The last change up to there that a cluster has shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<Mark>,
}

impl Head {
    /// `None` if the file is missing or is not a head.
    pub(crate) fn read(dir: &Path) -> Result<Option<Self>, Error> {
        let path = dir.join(HEAD_FILE);
        match fs::read(&path) {
            Ok(json) if chain::is_newer(&json) => Err(Error::Newer(path)),
            Ok(json) => Ok(serde_json::from_slice(&json).ok()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(at(&path)(error)),
        }
    }

    /// Replaces the file. The folder is not synced: an older head is harmless, since the log is never behind it.
    pub(crate) fn write(
        dir: &Path,
        first: u64,
        last: &Link,
        kept: Option<&Kept>,
        shared: Option<Mark>,
    ) -> io::Result<()> {
        let draft = dir.join("head.json.new");
        let mut file = private().write(true).truncate(true).open(&draft)?;
        let head = Self { version: FORMAT_VERSION, first, last: last.clone(), kept: kept.cloned(), shared };
        file.write_all(&serde_json::to_vec(&head)?)?;
        file.sync_data()?;
        fs::rename(draft, dir.join(HEAD_FILE))
    }
}

pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

pub(crate) fn path_of(dir: &Path, first_seq: u64) -> PathBuf {
    dir.join(format!("audit-{first_seq:012}.jsonl"))
}

/// The log's files with the number of their first record, oldest first.
pub(crate) fn list(dir: &Path) -> Result<Vec<(u64, PathBuf)>, Error> {
    numbered(dir, "audit-")
}

pub(crate) fn numbered(dir: &Path, prefix: &str) -> Result<Vec<(u64, PathBuf)>, Error> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).map_err(at(dir))? {
        let entry = entry.map_err(at(dir))?;
        let name = entry.file_name();
        let seq = name.to_str().and_then(|name| name.strip_prefix(prefix)?.strip_suffix(".jsonl")?.parse::<u64>().ok());
        files.extend(seq.map(|seq| (seq, entry.path())));
    }
    files.sort();
    Ok(files)
}

/// Calls `visit` with each whole line, without its line break, and returns how many bytes follow the last one.
/// A file that was rotated away since it was listed has no lines.
pub(crate) fn each_line(path: &Path, visit: impl FnMut(&[u8])) -> Result<u64, Error> {
    match File::open(path) {
        Ok(file) => each_line_of(path, file, visit),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        Err(error) => Err(at(path)(error)),
    }
}

/// As [`each_line`], for a file that is open.
pub(crate) fn each_line_of(path: &Path, file: File, mut visit: impl FnMut(&[u8])) -> Result<u64, Error> {
    let mut file = BufReader::new(file);
    let mut line = Vec::new();
    loop {
        line.clear();
        let length = (&mut file).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(at(path))? as u64;
        match line.strip_suffix(b"\n") {
            Some(whole) => visit(whole),
            None if length == MAX_LINE_BYTES => visit(&line),
            None => return Ok(length),
        }
    }
}

pub(crate) fn sync_folder(dir: &Path) -> Result<(), Error> {
    File::open(dir).and_then(|folder| folder.sync_all()).map_err(at(dir))
}
