//! Appending, rotating and resuming the chain.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use crate::chain::{self, Entry, Link};
use crate::error::{Error, at};
use crate::files::{self, Head};
use crate::{Record, Settings};

pub(crate) struct Writer {
    dir: PathBuf,
    settings: Settings,
    path: PathBuf,
    file: File,
    /// Where the last whole record ends.
    length: u64,
    /// Whether a failed write may have left bytes past `length`.
    has_debris: bool,
    first: u64,
    last: Link,
    synced: u64,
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
        // If synced records are gone, go on from where they ended, so that the gap stays for `verify` to find.
        if let Some(head) = head.filter(|head| head.last.seq >= last.seq) {
            last = head.last;
        }

        let path =
            files.last().map_or_else(|| files::path_of(dir, last.seq.saturating_add(1)), |(_, path)| path.clone());
        let file = create(dir, &path)?;
        let torn = torn.unwrap_or(0);
        let length = file.metadata().map_err(at(&path))?.len().saturating_sub(torn);
        let synced = last.seq;
        Ok((Self { dir: dir.into(), settings, path, file, length, has_debris: torn > 0, first, last, synced }, torn))
    }

    /// Writes entries, and removes from `entries` those that it wrote.
    pub(crate) fn append(&mut self, entries: &mut Vec<Entry>) -> Result<(), Error> {
        while !entries.is_empty() {
            if self.has_debris {
                self.file.set_len(self.length).map_err(at(&self.path))?;
                self.has_debris = false;
            }
            if self.length >= self.settings.file_bytes {
                self.rotate()?;
            }
            let (mut last, mut lines, mut taken) = (self.last.clone(), Vec::new(), 0);
            while taken < entries.len() && self.length + (lines.len() as u64) < self.settings.file_bytes {
                last.extend(&entries[taken], &mut lines);
                taken += 1;
            }
            self.has_debris = true;
            self.file.write_all_at(&lines, self.length).map_err(at(&self.path))?;
            (self.has_debris, self.length, self.last) = (false, self.length + lines.len() as u64, last);
            entries.drain(..taken);
        }
        Ok(())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced == self.last.seq
    }

    pub(crate) fn sync(&mut self) -> Result<(), Error> {
        if !self.is_synced() {
            self.file.sync_data().map_err(at(&self.path))?;
            Head::write(&self.dir, self.first, &self.last).map_err(at(&self.dir))?;
            self.synced = self.last.seq;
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

        let files = files::list(&self.dir)?;
        let (expired, kept) = files.split_at(files.len().saturating_sub(self.settings.files as usize));
        if let (Some((first, _)), false) = (kept.first(), expired.is_empty()) {
            // The head is moved durably first, or a crash here would look as if someone had removed a file.
            self.first = self.first.max(*first);
            Head::write(&self.dir, self.first, &self.last).map_err(at(&self.dir))?;
            files::sync_folder(&self.dir)?;
            expired.iter().try_for_each(|(_, path)| fs::remove_file(path).map_err(at(path)))?;
        }
        Ok(())
    }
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
