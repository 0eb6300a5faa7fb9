//! The changes that outlive their files.
//!
//! `changes-SEQ.jsonl` holds changes from before record SEQ, each line as it was written. Their neighbours are gone,
//! so they form no chain. The file's SHA-256 stands in for one: it is in the head, and in a `log` record of the chain.
//! Each rotation writes the file anew under another name, and the head says which one counts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::chain::{self, Link};
use crate::error::{Error, at};
use crate::retention::{Changes, Share};
use crate::{Record, files};

const PREFIX: &str = "changes-";
const DRAFT: &str = "changes.new";

/// What the head and the chain say of the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kept {
    /// The first record that was looked at. Any before it were gone already.
    pub since: u64,
    pub before: u64,
    pub sha256: String,
    /// Since the log began, for lack of room.
    pub dropped: Changes,
    /// How many rotations found the records that they replaced altered or incomplete.
    pub damaged: u64,
}

/// Whose room a record takes.
type Holder = (Share, Option<String>);

pub(crate) fn path_of(dir: &Path, before: u64) -> PathBuf {
    dir.join(format!("{PREFIX}{before:012}.jsonl"))
}

/// Oldest first. There is more than one only during a rotation, or after a crash in one.
pub(crate) fn list(dir: &Path) -> Result<Vec<(u64, PathBuf)>, Error> {
    files::numbered(dir, PREFIX)
}

/// The newest file, opened so that it outlives the next rotation.
pub(crate) fn open_newest(dir: &Path) -> Result<Option<(PathBuf, File)>, Error> {
    let mut missed = None;
    while let Some((_, path)) = list(dir)?.pop() {
        match File::open(&path) {
            Ok(file) => return Ok(Some((path, file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound && missed.as_ref() != Some(&path) => {
                missed = Some(path);
            }
            Err(error) => return Err(at(&path)(error)),
        }
    }
    Ok(None)
}

/// Calls `visit` with each line, and returns the file's SHA-256. `None` if it ends in half a line.
pub(crate) fn read(path: &Path, mut visit: impl FnMut(&[u8])) -> Result<Option<String>, Error> {
    let mut digest = Sha256::new();
    let trailing = files::each_line(path, |line| {
        digest.update(line);
        digest.update(b"\n");
        visit(line);
    })?;
    Ok((trailing == 0).then(|| hex::encode(digest.finalize())))
}

/// The records from `from` until `before`, whose files are about to be deleted, and the changes kept so far.
pub(crate) struct Expiry<'a> {
    pub dir: &'a Path,
    pub kept: Option<&'a Kept>,
    pub files: &'a [(u64, PathBuf)],
    pub from: u64,
    pub before: u64,
}

impl Expiry<'_> {
    /// Writes the next file durably, with at most `room` bytes for each share.
    pub(crate) fn keep_changes(&self, room: u64) -> Result<Kept, Error> {
        let mut sizes = HashMap::<Holder, u64>::new();
        let is_whole = self.each_change(|holder, line| *sizes.entry(holder).or_default() += size_of_line(line))?;
        let draft = self.dir.join(DRAFT);
        // Half a draft would hold the space of a disk that is full already.
        let (sha256, dropped) = self.write(&draft, sizes, room).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::rename(&draft, path_of(self.dir, self.before)).map_err(at(&draft))?;
        files::sync_folder(self.dir)?;
        let damaged = self.kept.map_or(0, |kept| kept.damaged) + u64::from(!is_whole);
        let since = self.kept.map_or(self.from, |kept| kept.since);
        Ok(Kept { since, before: self.before, sha256, dropped, damaged })
    }

    fn write(&self, path: &Path, mut sizes: HashMap<Holder, u64>, room: u64) -> Result<(String, Changes), Error> {
        let limits = HashMap::from([Share::Admins, Share::Delegates, Share::Users].map(|share| {
            let held = sizes.iter().filter(|((of, _), _)| *of == share).map(|(_, size)| *size);
            (share, limit_for_each(held.collect(), room))
        }));
        let mut file = BufWriter::new(files::private().write(true).truncate(true).open(path).map_err(at(path))?);
        let (mut digest, mut written) = (Sha256::new(), Ok(()));
        let mut dropped = self.kept.map(|kept| kept.dropped).unwrap_or_default();
        self.each_change(|holder, line| {
            let share = holder.0;
            let size = sizes.entry(holder).or_default();
            if *size > limits[&share] {
                *size = size.saturating_sub(size_of_line(line));
                dropped.count(share);
            } else if written.is_ok() {
                digest.update(line);
                digest.update(b"\n");
                written = file.write_all(line).and_then(|()| file.write_all(b"\n"));
            }
        })?;
        written.and_then(|()| file.flush()).and_then(|()| file.get_ref().sync_data()).map_err(at(path))?;
        Ok((hex::encode(digest.finalize()), dropped))
    }

    /// Oldest first. Returns whether all was as it had been written.
    fn each_change(&self, mut visit: impl FnMut(Holder, &[u8])) -> Result<bool, Error> {
        let mut offer = |record: Record, line: &[u8]| {
            if let Some(share) = Share::of(&record.event) {
                visit((share, record.event.actor), line);
            }
        };
        let (mut is_whole, mut from) = (true, self.from);
        // Without a word from the head, which may have been lost, the newest file is still worth keeping.
        if let Some(before) = self.kept.map(|kept| kept.before).or(list(self.dir)?.pop().map(|(before, _)| before)) {
            let sha256 = read(&path_of(self.dir, before), |line| {
                if let Ok(record) = serde_json::from_slice(line) {
                    offer(record, line);
                }
            })?;
            is_whole = self.kept.is_none_or(|kept| sha256.as_ref() == Some(&kept.sha256));
            from = from.max(before);
        }
        let mut last: Option<Link> = None;
        let next = |last: &Option<Link>| last.as_ref().map_or(from, |last| last.seq.saturating_add(1));
        for (_, path) in self.files {
            files::each_line(path, |line| match serde_json::from_slice::<Record>(line) {
                // A crash left this file behind after its changes had been kept.
                Ok(record) if record.seq < from => {}
                Ok(record) => {
                    is_whole &= chain::is_intact(line, &record.hash)
                        && record.seq == next(&last)
                        && last.as_ref().is_none_or(|last| last.hash == record.prev);
                    last = Some(Link { seq: record.seq, hash: record.hash.clone() });
                    offer(record, line);
                }
                Err(_) => is_whole = false,
            })?;
        }
        Ok(is_whole && next(&last) == self.before)
    }
}

fn size_of_line(line: &[u8]) -> u64 {
    line.len() as u64 + 1
}

/// The most that any one may hold, for all to fit in `room`. So only those who hold the most lose anything.
fn limit_for_each(mut sizes: Vec<u64>, mut room: u64) -> u64 {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let equal_part = room / (sizes.len() - index) as u64;
        if *size > equal_part {
            return equal_part;
        }
        room -= size;
    }
    u64::MAX
}
