//! The sled backend.
//!
//! The folder holds `format` (the format's number), `db/` (sled's own files, with the records as [`Entries`]),
//! `generation` (the number of batches that have been acknowledged) and `reserve` (space for a full disk).
//!
//! sled takes any damage for a torn tail and quietly goes back to the state before it, which would revive revoked
//! rights. So each batch also counts itself inside the database, and a count behind `generation` is reported.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::disk_reserve::Loan;
use crate::durable::{self, if_there};
use crate::entries::Entry;
use crate::{Change, Entries, Error, Record, UserStore};

const FORMAT: u32 = 1;
/// Everything is read once and then served from memory.
const CACHE_BYTES: u64 = 256 * 1024;
/// sled keeps a few buffers of this size. It is part of the format: a database does not open with another.
const SEGMENT_BYTES: usize = 128 * 1024;
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// No record's key lacks a `/`.
const GENERATION_KEY: &[u8] = b"generation";

/// Users in a sled database: the default, and the one for many users or frequent changes.
pub struct SledStore {
    entries: Entries,
    disk: Disk,
}

struct Disk {
    folder: PathBuf,
    /// sled takes no more writes once one has failed, so it is closed then, and opened again for the next change.
    database: Option<Database>,
    /// What a failed batch would have replaced. The batch may have reached the disk all the same.
    undo: Vec<Entry>,
}

impl SledStore {
    /// Opens the database in `folder`, creating it if there is none.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let disk = Disk { folder: folder.into(), database: Some(Database::open(folder)?), undo: Vec::new() };
        Ok(Self { entries: Entries::default(), disk })
    }
}

impl Disk {
    fn write(&mut self, entries: &[Entry]) -> Result<(), Error> {
        let database = self.database()?;
        let _room = Loan::for_writing(&database.folder, bytes_in(entries))?;
        let replaced = entries.iter().map(|(key, _)| Ok((key.clone(), database.db.get(key)?.map(|old| old.to_vec()))));
        let (undo, outcome) = match replaced.collect::<Result<_, _>>().map_err(sled_error(&database.folder)) {
            Ok(undo) => (undo, database.write(entries)),
            Err(error) => (Vec::new(), Err(error)),
        };
        outcome.inspect_err(|_| (self.database, self.undo) = (None, undo))
    }

    /// The database, which holds exactly the batches that were acknowledged.
    fn database(&mut self) -> Result<&mut Database, Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.reopen()?,
        };
        Ok(self.database.insert(database))
    }

    fn reopen(&mut self) -> Result<Database, Error> {
        wait_for_lock(&self.folder);
        write_again(&self.folder.join("db")).map_err(Error::io(&self.folder))?;
        let mut database = Database::open(&self.folder)?;
        let _room = Loan::for_writing(&self.folder, bytes_in(&self.undo))?;
        database.write(&self.undo)?;
        self.undo = Vec::new();
        tracing::info!("the user store is being written again");
        Ok(database)
    }
}

struct Database {
    folder: PathBuf,
    db: sled::Db,
    generation: u64,
    generation_file: File,
    /// Large values get a file each, which is never written again.
    synced_blobs: HashSet<PathBuf>,
}

impl Database {
    fn open(folder: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::io(folder))?;
        let generation_path = folder.join("generation");
        let acknowledged = read_number(&generation_path)?.unwrap_or(0);
        let format_path = folder.join("format");
        match read_number(&format_path)? {
            Some(found) if found == u64::from(FORMAT) => {}
            Some(found) => return Err(Error::newer(folder, found, FORMAT)),
            None if folder.join("db").exists() => return Err(damaged(folder, "its `format` file is missing")),
            None => durable::replace(&format_path, format!("{FORMAT}\n").as_bytes()).map_err(Error::io(folder))?,
        }

        wait_for_lock(folder);
        let _room = Loan::for_opening(folder);
        let config = sled::Config::new().path(folder.join("db")).flush_every_ms(None);
        let config = config.cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES);
        let opened = catch_unwind(std::panic::AssertUnwindSafe(|| config.open()));
        let db = opened.map_err(|_| damaged(folder, "sled cannot read it"))?.map_err(sled_error(folder))?;

        let stored = db.get(GENERATION_KEY).map_err(sled_error(folder))?;
        let generation = stored.and_then(|bytes| bytes.as_ref().try_into().ok()).map_or(0, u64::from_be_bytes);
        if generation < acknowledged {
            return Err(damaged(folder, format!("only {generation} of its {acknowledged} changes can be read")));
        }
        let generation_file = File::options().write(true).create(true).truncate(false).open(&generation_path);
        let generation_file = generation_file.map_err(Error::io(&generation_path))?;
        let mut store = Self { folder: folder.into(), db, generation, generation_file, synced_blobs: HashSet::new() };
        store.sync().and_then(|()| store.sync_folders()).map_err(Error::io(folder))?;
        Ok(store)
    }

    fn write(&mut self, entries: &[Entry]) -> Result<(), Error> {
        let mut batch = sled::Batch::default();
        for (key, value) in entries {
            match value {
                Some(value) => batch.insert(key.as_bytes(), value.as_slice()),
                None => batch.remove(key.as_bytes()),
            }
        }
        self.generation += 1;
        batch.insert(GENERATION_KEY, &self.generation.to_be_bytes());
        self.db.apply_batch(batch).and_then(|()| self.db.flush()).map_err(sled_error(&self.folder))?;
        self.sync().map_err(Error::io(&self.folder))?;
        // It is not synced: after a power cut it may lag behind the database, but it is never ahead.
        let text = format!("{:020}\n", self.generation);
        self.generation_file.write_all_at(text.as_bytes(), 0).map_err(Error::io(&self.folder))
    }

    /// sled's `flush` only starts the writing out: it syncs neither file sizes, nor folders, nor the drive's cache.
    fn sync(&mut self) -> io::Result<()> {
        let blobs = self.folder.join("db/blobs");
        let present = fs::read_dir(&blobs)?.map(|entry| Ok(entry?.path())).collect::<io::Result<HashSet<_>>>()?;
        for blob in present.difference(&self.synced_blobs) {
            if_there(File::open(blob))?.as_ref().map(File::sync_all).transpose()?;
        }
        if present != self.synced_blobs {
            File::open(blobs)?.sync_all()?;
            self.synced_blobs = present;
        }
        File::open(self.folder.join("db/db"))?.sync_data()
    }

    fn sync_folders(&self) -> io::Result<()> {
        for path in ["db/conf", "db", "."] {
            File::open(self.folder.join(path))?.sync_all()?;
        }
        durable::sync_parent(&self.folder)
    }
}

impl UserStore for SledStore {
    fn load(&mut self) -> Result<Vec<Record>, Error> {
        let Database { db, folder, .. } = &*self.disk.database()?;
        let (mut entries, mut records) = (Entries::default(), Vec::new());
        for entry in db.iter() {
            let (key, value) = entry.map_err(sled_error(folder))?;
            if key != GENERATION_KEY {
                let unreadable = |error| damaged(folder, format!("{}: {error}", key.escape_ascii()));
                records.extend(entries.read(&key, &value).map_err(unreadable)?);
            }
        }
        let records = entries.complete(records)?;
        self.entries = entries;
        Ok(records)
    }

    fn apply(&mut self, changes: &[Change]) -> Result<(), Error> {
        self.entries.write(changes, |entries| self.disk.write(&entries))
    }

    fn check_writable(&mut self) -> Result<(), Error> {
        Loan::for_writing(&self.disk.database()?.folder, 0).map(drop)
    }
}

fn bytes_in(entries: &[Entry]) -> usize {
    entries.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
}

/// After a failed sync the system may count pages as clean that never reached the disk, so later syncs prove nothing
/// until those are written again. Zeros are passed over, as they may be holes that a full disk has no room for.
fn write_again(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            write_again(&path)?;
            continue;
        }
        let file = File::options().read(true).write(true).open(path)?;
        let (mut page, mut offset) = ([0; 4096], 0);
        while let length @ 1.. = file.read_at(&mut page, offset)? {
            if page[..length].iter().any(|&byte| byte != 0) {
                file.write_all_at(&page[..length], offset)?;
            }
            offset += length as u64;
        }
        file.sync_data()?;
    }
    Ok(())
}

/// sled's threads keep its lock for a moment after a database is dropped. If it stays held, opening reports that.
fn wait_for_lock(folder: &Path) {
    let deadline = Instant::now() + LOCK_PATIENCE;
    let is_held = || {
        File::open(folder.join("db/db"))
            .is_ok_and(|file| file.try_lock().and_then(|()| file.unlock().map_err(fs::TryLockError::Error)).is_err())
    };
    while is_held() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// An empty file is what a power cut leaves of one that was never synced.
fn read_number(path: &Path) -> Result<Option<u64>, Error> {
    let bytes = durable::read_if_there(path).map_err(Error::io(path))?.unwrap_or_default();
    if bytes.iter().all(|&byte| byte == 0) {
        return Ok(None);
    }
    let number = str::from_utf8(&bytes).ok().and_then(|text| text.trim().parse().ok());
    number.map(Some).ok_or_else(|| damaged(path, "it does not hold a number"))
}

fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::damaged(path, None, format!("the user database is damaged: {why}; restore it from a backup"))
}

fn sled_error(folder: &Path) -> impl Fn(sled::Error) -> Error {
    move |error| match error {
        sled::Error::Io(cause) => Error::Io { path: folder.into(), cause },
        other => damaged(folder, other),
    }
}
