//! Appending, rotating and resuming the chain.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;

use crate::chain::{self, Entry, Link};
use crate::error::{Error, at};
use crate::event::Mark;
use crate::files::{self, Head};
use crate::kept_changes::{self, Expiry, Kept};
use crate::{Event, Record, Settings, names};

pub(crate) struct Writer {
    dir: PathBuf,
    settings: Settings,
    path: PathBuf,
    file: File,
    /// Where the last whole record ends.
    length: u64,
    /// Whether a failed write may have left bytes past `length`.
    has_debris: bool,
    /// The end of the file that no sync has covered yet.
    unsynced: Vec<u8>,
    /// After a failed sync the system may count pages as clean that never reached the disk, so another proves nothing
    /// until they are written again.
    is_in_doubt: bool,
    first: u64,
    last: Link,
    kept: Option<Kept>,
    shared: Option<Mark>,
}

impl Writer {
    /// Also returns how many bytes of a half-written record it removed.
    pub(crate) fn open(dir: &Path, settings: Settings) -> Result<(Self, u64), Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(at(dir))?;
        let head = Head::read(dir)?;
        let files = files::list(dir)?;
        let (mut last, mut torn) = (Link::start(), None);
        for (_, path) in files.iter().rev() {
            let (found, trailing) = last_record(path)?;
            torn.get_or_insert(trailing);
            if let Some(found) = found {
                last = found;
                break;
            }
        }
        let first = head.as_ref().map(|head| head.first).or(files.first().map(|(seq, _)| *seq)).unwrap_or(1);
        let kept = head.as_ref().and_then(|head| head.kept.clone());
        let shared = head.as_ref().and_then(|head| head.shared);
        let past_head = last.seq.saturating_sub(head.as_ref().map_or(0, |head| head.last.seq));
        // If synced records are gone, go on from where they ended, so that the gap stays for `verify` to find.
        if let Some(head) = head.filter(|head| head.last.seq >= last.seq) {
            last = head.last;
        }

        let path =
            files.last().map_or_else(|| files::path_of(dir, last.seq.saturating_add(1)), |(_, path)| path.clone());
        let file = create(dir, &path)?;
        let torn = torn.unwrap_or(0);
        let length = file.metadata().map_err(at(&path))?.len().saturating_sub(torn);
        // The last run may have ended on a failed sync.
        let unsynced = last_lines(&path, length, past_head)?;
        let mark = |line| serde_json::from_slice::<Record>(line).ok()?.event.shared;
        let shared = unsynced.rsplit(|byte| *byte == b'\n').find_map(mark).or(shared);
        let (dir, has_debris, is_in_doubt) = (dir.into(), torn > 0, !unsynced.is_empty());
        Ok((
            Self { dir, settings, path, file, length, has_debris, unsynced, is_in_doubt, first, last, kept, shared },
            torn,
        ))
    }

    pub(crate) fn last_shared(&self) -> Option<Mark> {
        self.shared
    }

    /// Writes entries, and removes from `entries` those that it wrote.
    pub(crate) fn append(&mut self, entries: &mut Vec<Entry>) -> Result<(), Error> {
        if self.is_in_doubt {
            self.sync()?;
        }
        while !entries.is_empty() {
            if self.has_debris {
                self.file.set_len(self.length).map_err(at(&self.path))?;
                self.has_debris = false;
            }
            if self.length >= self.settings.file_bytes {
                self.rotate()?;
                match self.expire() {
                    Ok(note) => entries.extend(note),
                    // The old files stay, and new records matter more than their room.
                    Err(error) => {
                        tracing::error!(%error, "cannot delete old audit files; the next rotation tries again")
                    }
                }
            }
            let (mut last, mut lines, mut taken) = (self.last.clone(), Vec::new(), 0);
            while taken < entries.len() && self.length + (lines.len() as u64) < self.settings.file_bytes {
                last.extend(&entries[taken], &mut lines);
                taken += 1;
            }
            self.has_debris = true;
            self.file.write_all_at(&lines, self.length).map_err(at(&self.path))?;
            (self.has_debris, self.length, self.last) = (false, self.length + lines.len() as u64, last);
            self.unsynced.append(&mut lines);
            self.shared = entries.drain(..taken).rev().find_map(|entry| entry.event.shared).or(self.shared);
        }
        Ok(())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    pub(crate) fn sync(&mut self) -> Result<(), Error> {
        if !self.is_synced() {
            if self.is_in_doubt {
                let start = self.length.saturating_sub(self.unsynced.len() as u64);
                self.file.write_all_at(&self.unsynced, start).map_err(at(&self.path))?;
            }
            self.is_in_doubt = true;
            self.file.sync_data().map_err(at(&self.path))?;
            Head::write(&self.dir, self.first, &self.last, self.kept.as_ref(), self.shared).map_err(at(&self.dir))?;
            (self.unsynced, self.is_in_doubt) = (Vec::new(), false);
        }
        Ok(())
    }

    fn rotate(&mut self) -> Result<(), Error> {
        self.sync()?;
        let path = files::path_of(&self.dir, self.last.seq.saturating_add(1));
        let file = create(&self.dir, &path)?;
        if file.metadata().map_err(at(&path))?.len() > 0 {
            return Err(at(&path)(std::io::Error::other("it already has content, which is not part of the chain")));
        }
        (self.path, self.file, self.length) = (path, file, 0);
        Ok(())
    }

    /// Deletes the files that are too many, once their changes are kept. Returns the record of that.
    fn expire(&mut self) -> Result<Option<Entry>, Error> {
        let files = files::list(&self.dir)?;
        let (expired, staying) = files.split_at(files.len().saturating_sub(self.settings.files as usize));
        let Some(&(before, _)) = staying.first().filter(|(first, _)| !expired.is_empty() && *first > self.first) else {
            return Ok(None);
        };
        let expiry = Expiry { dir: &self.dir, kept: self.kept.as_ref(), files: expired, from: self.first, before };
        let kept = expiry.keep_changes(self.settings.change_bytes)?;
        // The head is moved durably first, or a crash here would look as if someone had removed a file.
        Head::write(&self.dir, before, &self.last, Some(&kept), self.shared).map_err(at(&self.dir))?;
        let event = Event::new(names::LOG).with_details(json!({ "rotated": kept }));
        (self.first, self.kept) = (before, Some(kept));
        files::sync_folder(&self.dir)?;
        let replaced = kept_changes::list(&self.dir)?;
        let mut old = expired.iter().chain(replaced.iter().filter(|(number, _)| *number != before));
        old.try_for_each(|(_, path)| fs::remove_file(path).map_err(at(path)))?;
        Ok(Some(Entry { event, time: SystemTime::now(), count: None }))
    }
}

/// The last `count` whole lines of a file, which end at `end`.
fn last_lines(path: &Path, end: u64, count: u64) -> Result<Vec<u8>, Error> {
    let mut lengths = VecDeque::new();
    if count > 0 {
        files::each_line(path, |line| {
            lengths.push_back(line.len() + 1);
            if lengths.len() as u64 > count {
                lengths.pop_front();
            }
        })?;
    }
    let mut lines = vec![0; lengths.iter().sum::<usize>().min(end as usize)];
    let start = end - lines.len() as u64;
    File::open(path).and_then(|file| file.read_exact_at(&mut lines, start)).map_err(at(path))?;
    Ok(lines)
}

fn create(dir: &Path, path: &Path) -> Result<File, Error> {
    let file = files::private().write(true).open(path).map_err(at(path))?;
    files::sync_folder(dir)?;
    Ok(file)
}

/// The last record of a file, and how many bytes follow its last whole line.
fn last_record(path: &Path) -> Result<(Option<Link>, u64), Error> {
    let link = |line: &[u8]| serde_json::from_slice(line).ok().map(|Record { seq, hash, .. }| Link { seq, hash });
    let mut last_line = Vec::new();
    let trailing = files::each_line(path, |line| line.clone_into(&mut last_line))?;
    if chain::is_newer(&last_line) {
        return Err(Error::Newer(path.into()));
    }
    let mut last = link(&last_line);
    if last.is_none() {
        files::each_line(path, |line| last = link(line).or(last.take()))?;
    }
    Ok((last, trailing))
}
