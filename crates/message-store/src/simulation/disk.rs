//! A disk in memory that knows what has been synced, and can show what a power cut might leave of the rest.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::Rng;
use crate::disk::{Disk, DiskFile, Mode};

/// Writes tear at these boundaries, which are far closer than on a real disk.
const SECTOR: usize = 16;

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Change::Write(offset, data) => {
                bytes.resize(bytes.len().max(offset + data.len()), 0);
                bytes[*offset..offset + data.len()].copy_from_slice(data);
            }
            Change::Resize(size) => bytes.resize(*size, 0),
        }
    }
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Inode {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    fn after_power_cut(&self, rng: &mut Rng) -> Vec<u8> {
        let mut bytes = self.synced.clone();
        for change in &self.unsynced {
            match (change, rng.below(3)) {
                (_, 0) => {}
                (Change::Write(offset, data), 1) => {
                    let mut start = 0;
                    while start < data.len() {
                        let end = ((offset + start + 1).next_multiple_of(SECTOR) - offset).min(data.len());
                        if !rng.one_in(3) {
                            Change::Write(offset + start, data[start..end].to_vec()).apply(&mut bytes);
                        }
                        start = end;
                    }
                }
                _ => change.apply(&mut bytes),
            }
        }
        bytes
    }
}

/// A file's inode, or `None` for a folder.
type Entry = Option<usize>;

/// An atomic change to one folder: a creation, a deletion or a renaming.
#[derive(Clone)]
struct Relink {
    remove: Option<String>,
    add: Option<(String, Entry)>,
}

impl Relink {
    fn apply(&self, entries: &mut BTreeMap<String, Entry>) {
        self.remove.iter().for_each(|path| _ = entries.remove(path));
        entries.extend(self.add.clone());
    }

    fn folder(&self) -> &str {
        parent(self.remove.as_ref().or(self.add.as_ref().map(|(path, _)| path)).unwrap())
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}

type Hook = Arc<dyn Fn() + Send + Sync>;

/// What a disk holds, the faults that a test sets on it, and its counters.
#[derive(Default)]
pub struct DiskState {
    inodes: Vec<Inode>,
    entries: BTreeMap<String, Entry>,
    synced_entries: BTreeMap<String, Entry>,
    unsynced_entries: Vec<Relink>,
    /// Writes past this total size fail.
    pub capacity: Option<usize>,
    /// The next sync fails, and like Linux the disk then forgets to write what it could not.
    pub fail_next_sync: bool,
    /// All writes fail with this.
    pub write_error: Option<ErrorKind>,
    /// Syncs of paths that end so do nothing, as if the call had been removed.
    pub skip_sync: Option<&'static str>,
    /// Runs after each change and each sync.
    pub hook: Option<Hook>,
    /// The changes and syncs so far.
    pub changes: u64,
    /// The reads from segment files so far.
    pub segment_reads: u64,
    /// The segment files made so far.
    pub segments_created: u64,
    /// The syncs so far.
    pub syncs: u64,
    /// The bytes written so far.
    pub bytes_written: usize,
}

impl DiskState {
    fn relink(&mut self, remove: Option<String>, add: Option<(String, Entry)>) {
        let relink = Relink { remove, add };
        relink.apply(&mut self.entries);
        self.unsynced_entries.push(relink);
    }

    /// The bytes in all files.
    pub fn used(&self) -> usize {
        self.entries.values().flatten().map(|&inode| self.inodes[inode].cached.len()).sum()
    }

    fn room(&self) -> usize {
        self.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used()))
    }

    fn has_folder(&self, path: &str) -> bool {
        path == "/data" || self.entries.get(path) == Some(&None)
    }
}

/// A disk in memory. Clones are the same disk. It starts with one folder, `/data`.
#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<DiskState>>);

impl SimDisk {
    /// Locks the disk.
    pub fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock()
    }

    /// A new disk with all that was synced here, and a random choice of the rest.
    pub fn after_power_cut(&self, rng: &mut Rng) -> SimDisk {
        let state = self.state();
        let mut entries = state.synced_entries.clone();
        state.unsynced_entries.iter().filter(|_| rng.one_in(2)).for_each(|relink| relink.apply(&mut entries));
        let mut next = DiskState { skip_sync: state.skip_sync, ..DiskState::default() };
        for (path, entry) in entries {
            if next.has_folder(parent(&path)) {
                let bytes = entry.map(|inode| state.inodes[inode].after_power_cut(rng));
                next.entries.insert(path, entry.map(|_| next.inodes.len()));
                next.inodes.extend(bytes.map(|bytes| Inode {
                    synced: bytes.clone(),
                    cached: bytes,
                    unsynced: Vec::new(),
                }));
            }
        }
        next.synced_entries = next.entries.clone();
        SimDisk(Arc::new(Mutex::new(next)))
    }

    /// The contents of each file, by path.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        state
            .entries
            .iter()
            .filter_map(|(path, entry)| Some((path.clone(), state.inodes[(*entry)?].cached.clone())))
            .collect()
    }

    /// A copy of this disk, with all synced and one file changed.
    pub fn edited(&self, path: &str, edit: impl FnOnce(&mut Vec<u8>)) -> SimDisk {
        let state = self.state();
        let mut contents: Vec<Vec<u8>> = state.inodes.iter().map(|inode| inode.cached.clone()).collect();
        edit(&mut contents[state.entries[path].unwrap()]);
        let inodes =
            contents.into_iter().map(|bytes| Inode { synced: bytes.clone(), cached: bytes, unsynced: Vec::new() });
        let (entries, synced_entries) = (state.entries.clone(), state.entries.clone());
        SimDisk(Arc::new(Mutex::new(DiskState {
            inodes: inodes.collect(),
            entries,
            synced_entries,
            ..DiskState::default()
        })))
    }

    fn change<T>(&self, change: impl FnOnce(&mut DiskState) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.state();
        let outcome = change(&mut state);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return outcome;
        }
        state.changes += 1;
        let hook = state.hook.clone();
        drop(state);
        hook.iter().for_each(|hook| hook());
        outcome
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn DiskFile>> {
        let path = text(path);
        let existing = self.state().entries.get(&path).copied().flatten();
        let entry = match mode {
            Mode::Folder if self.state().has_folder(&path) => None,
            Mode::Create => self.change(|state| {
                if !state.has_folder(parent(&path)) {
                    return Err(ErrorKind::NotFound.into());
                }
                if let Some(inode) = existing {
                    state.inodes[inode].change(Change::Resize(0));
                    return Ok(existing);
                }
                let entry = Some(state.inodes.len());
                state.segments_created += u64::from(path.ends_with(".seg"));
                state.inodes.push(Inode::default());
                state.relink(None, Some((path.clone(), entry)));
                Ok(entry)
            })?,
            _ => Some(existing.ok_or(ErrorKind::NotFound)?),
        };
        Ok(Box::new(SimFile { disk: self.clone(), path, entry }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        if !state.has_folder(&text(path)) {
            state.relink(None, Some((text(path), None)));
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let (state, folder) = (self.state(), text(path));
        let names =
            state.entries.keys().filter(|path| parent(path) == folder).map(|path| path[folder.len() + 1..].to_owned());
        if state.has_folder(&folder) { Ok(names.collect()) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|state| {
            let entry = *state.entries.get(&text(from)).ok_or(ErrorKind::NotFound)?;
            state.relink(Some(text(from)), Some((text(to), entry)));
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(|state| {
            state.entries.get(&text(path)).ok_or(ErrorKind::NotFound)?;
            state.relink(Some(text(path)), None);
            Ok(())
        })
    }

    fn free_space(&self, _: &Path) -> io::Result<u64> {
        Ok(self.state().room() as u64)
    }
}

struct SimFile {
    disk: SimDisk,
    path: String,
    entry: Entry,
}

impl DiskFile for SimFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.segment_reads += u64::from(self.path.ends_with(".seg"));
        let bytes = state.inodes[self.entry.unwrap()].cached.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.disk.change(|state| {
            if let Some(error) = state.write_error {
                return Err(error.into());
            }
            let room = state.room();
            state.bytes_written += bytes.len();
            let inode = &mut state.inodes[self.entry.unwrap()];
            let fits = bytes.len().min((inode.cached.len() + room).saturating_sub(offset as usize));
            if fits > 0 {
                inode.change(Change::Write(offset as usize, bytes[..fits].to_vec()));
            }
            if fits < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().inodes[self.entry.unwrap()].cached.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.change(|state| {
            state.inodes[self.entry.unwrap()].change(Change::Resize(size as usize));
            Ok(())
        })
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.write_at(&vec![0; size as usize], 0)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change(|state| {
            state.syncs += 1;
            if std::mem::take(&mut state.fail_next_sync) {
                if let Some(inode) = self.entry {
                    state.inodes[inode].unsynced.retain(|change| matches!(change, Change::Resize(_)));
                }
                return Err(io::Error::other("the disk failed"));
            }
            if state.skip_sync.is_some_and(|ending| self.path.ends_with(ending)) {
                return Ok(());
            }
            match self.entry.map(|inode| &mut state.inodes[inode]) {
                Some(inode) => inode.unsynced.drain(..).for_each(|change| change.apply(&mut inode.synced)),
                None => {
                    let here = state.unsynced_entries.extract_if(.., |relink| relink.folder() == self.path);
                    here.for_each(|relink| relink.apply(&mut state.synced_entries));
                }
            }
            Ok(())
        })
    }
}
