//! The file backend.
//!
//! What people decide is in a TOML file that they can edit. What the broker notes as it runs (tokens' last uses,
//! asserted groups) goes to `NAME.state` beside it, so that logins do not rewrite a file that is open in an editor.

mod comments;
mod document;
mod reader;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::disk_reserve::Loan;
use crate::durable::{self, Staged};
use crate::record::Item;
use crate::{Change, Directory, Error, Record, Snapshot, UserStore};

/// Users in a TOML file. Every change rewrites the file, so it suits up to about a thousand users.
pub struct FileStore {
    path: PathBuf,
    notes_path: PathBuf,
    loaded: Contents,
    edited: Option<Contents>,
}

#[derive(Default)]
struct Contents {
    /// `None` if there is no file.
    bytes: Option<Vec<u8>>,
    records: BTreeMap<String, Record>,
    /// Some records have ids that are not in the file yet.
    lacks_ids: bool,
}

impl FileStore {
    /// The store in the file at `path`, which is created at the first change if there is none.
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            notes_path: path.with_added_extension("state"),
            loaded: Contents::default(),
            edited: None,
        }
    }

    /// Checks the file at `path`, if there is one, and changes nothing.
    pub fn check(path: &Path) -> Result<(), Error> {
        let store = Self::new(path);
        store.parse(store.read()?).map(drop)
    }

    fn read(&self) -> Result<Option<Vec<u8>>, Error> {
        durable::read_if_there(&self.path).map_err(Error::io(&self.path))
    }

    fn parse(&self, bytes: Option<Vec<u8>>) -> Result<Contents, Error> {
        let notes = durable::read_if_there(&self.notes_path).map_err(Error::io(&self.notes_path))?;
        let notes = notes.map(|bytes| Snapshot::decode(&self.notes_path, &bytes)).transpose()?;
        if bytes.as_ref().is_none_or(|bytes| bytes.trim_ascii().is_empty()) {
            let advice = format!("put it back, or delete {} to start with no users", self.notes_path.display());
            return match notes {
                Some(_) => {
                    Err(Error::damaged(&self.path, None, format!("the user file is missing or empty; {advice}")))
                }
                None => Ok(Contents { bytes, ..Contents::default() }),
            };
        }
        let notes = notes.map_or_else(Vec::new, |notes| notes.0);
        let began_open = notes.iter().any(|note| matches!(&note.0, Item::Installation(store) if !store.began_closed));
        let (directory, lacks_ids) = reader::read(&self.path, bytes.as_deref().unwrap_or_default(), began_open)?;
        let notes = notes.into_iter().filter(|note| is_current(note, &directory));
        let records = directory.records().chain(notes).map(|record| (record.key(), record)).collect();
        Ok(Contents { bytes, records, lacks_ids })
    }

    /// Replaces the file, provided that it still holds `contents.bytes`, and notes the new bytes there.
    fn write(&self, contents: &mut Contents) -> Result<(), Error> {
        let text = document::write(contents.records.values())?;
        let text = comments::carry_over(contents.bytes.as_deref(), text);
        self.stage(text.as_bytes(), contents)?.put_in_place().map_err(Error::io(&self.path))?;
        contents.bytes = Some(text.into_bytes());
        Ok(())
    }

    fn stage(&self, new: &[u8], old: &Contents) -> Result<Staged, Error> {
        let staged = Staged::write(&self.path, new).map_err(Error::io(&self.path))?;
        // As late as can be, for editors take no lock.
        if self.read()? == old.bytes { Ok(staged) } else { Err(Error::Edited { path: self.path.clone() }) }
    }
}

/// An edit may have removed what a note is about.
fn is_current(note: &Record, directory: &Directory) -> bool {
    match &note.0 {
        Item::LastLogin(login) => directory.policy().contains(&login.user),
        Item::TokenUse(used) => directory.token(&used.token).is_ok(),
        Item::ProxyUse(used) => directory.policy().contains(&used.user),
        _ => note.is_note(),
    }
}

impl UserStore for FileStore {
    fn load(&mut self) -> Result<Vec<Record>, Error> {
        self.edited = Some(self.parse(self.read()?)?);
        self.accept_edits()?;
        Ok(self.loaded.records.values().cloned().collect())
    }

    fn apply(&mut self, changes: &[Change]) -> Result<(), Error> {
        let _room = Loan::for_replacing(&self.path);
        let mut next =
            Contents { bytes: self.loaded.bytes.clone(), records: self.loaded.records.clone(), lacks_ids: false };
        let (mut touches_file, mut touches_notes) = (false, false);
        for Change { key, record } in changes {
            let old = match record {
                Some(record) => next.records.insert(key.clone(), record.clone()),
                None => next.records.remove(key),
            };
            if let Some(record) = record.as_ref().or(old.as_ref()) {
                touches_notes |= record.is_note();
                touches_file |= !record.is_note();
            }
        }
        if touches_file {
            self.write(&mut next)?;
        }
        if touches_notes {
            let notes = Snapshot(next.records.values().filter(|record| record.is_note()).cloned().collect());
            match notes.save(&self.notes_path) {
                // The file has decided the batch, and notes that lag behind it are put right when they are read.
                Err(error) if touches_file => tracing::warn!(%error, "cannot store the notes beside the user file"),
                other => other?,
            }
        }
        self.loaded = next;
        Ok(())
    }

    fn check_writable(&mut self) -> Result<(), Error> {
        let _room = Loan::for_replacing(&self.path);
        self.stage(self.loaded.bytes.as_deref().unwrap_or_default(), &self.loaded).map(drop)
    }

    fn read_edits(&mut self) -> Result<Option<Vec<Record>>, Error> {
        let bytes = self.read()?;
        if bytes == self.loaded.bytes {
            return Ok(None);
        }
        let contents = self.parse(bytes)?;
        if contents.records.is_empty() {
            return Err(Error::damaged(&self.path, None, "the user file is missing or empty; put it back"));
        }
        Ok(Some(self.edited.insert(contents).records.values().cloned().collect()))
    }

    fn accept_edits(&mut self) -> Result<(), Error> {
        if let Some(mut contents) = self.edited.take() {
            let _room = Loan::for_replacing(&self.path);
            // An id must be on disk before anything can come to be owned by it.
            if contents.lacks_ids {
                self.write(&mut contents)?;
            }
            self.loaded = contents;
        }
        Ok(())
    }
}
