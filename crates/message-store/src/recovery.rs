//! Opening a store: all is read and checked before any file is changed.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::checkpoint::Checkpointer;
use crate::engine::Engine;
use crate::floor::Cut;
use crate::folder::Folder;
use crate::image::{FIRST_WAL, Image};
use crate::journal::{Journal, Pending};
use crate::log::{State, WorkLists};
use crate::maintenance::Maintenance;
use crate::member::Member;
use crate::replay::Replay;
use crate::revival::Revived;
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::wal::{Item, WalReader, WalWriter};
use crate::{Error, Log, Options};

/// What a store held when it was opened.
#[non_exhaustive]
pub struct Recovered {
    /// Every entry of the catalog.
    pub catalog: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Every durable log, by rising id. All their records are ready.
    pub logs: Vec<Log>,
}

impl fmt::Debug for Recovered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recovered").field("catalog", &self.catalog.len()).field("logs", &self.logs.len()).finish()
    }
}

/// Makes an empty store, unless there is one.
pub(crate) fn initialize_if_new(folder: &Folder) -> Result<(), Error> {
    if !is_new(folder)? {
        return Ok(());
    }
    folder.create()?;
    WalWriter::create(folder, FIRST_WAL)?;
    Snapshot::write(folder, &Image::first()).map(drop)
}

/// Whether there is no store yet, or only one that a crash left half made. A store that lost its snapshot is not new.
fn is_new(folder: &Folder) -> Result<bool, Error> {
    if folder.list(folder.root())?.iter().any(|name| folder.root().join(name) == folder.snapshot()) {
        return Ok(false);
    }
    let unused_wal = match folder.wal_numbers()?[..] {
        [] => true,
        [FIRST_WAL] => matches!(WalReader::open(folder, FIRST_WAL)?.next()?.1, Item::End),
        _ => false,
    };
    Ok(unused_wal && folder.segment_files()?.is_empty())
}

pub(crate) fn open(
    folder: Folder,
    options: Options,
    member: Option<Member>,
) -> Result<(Engine, Maintenance, Recovered), Error> {
    if member.is_none() {
        initialize_if_new(&folder)?;
    }
    let mut replay = Replay::with_log(&folder, member.as_ref().map(|member| member.log.clone()))?.sound()?;
    if let Some((member, sequel)) = member.as_ref().zip(replay.sequel.as_ref()) {
        member.adopt(Cut { wal: replay.image.counters.wal, entry: sequel.entries.start });
        member.log.keep_from(sequel.entries.start);
    }
    for damage in &replay.survived {
        tracing::warn!(%damage, "the snapshot was read from what is whole of it; check the disk");
    }
    if let Some(torn) = &replay.torn {
        tracing::warn!(file = ?torn.path, offset = torn.offset, "cutting off a torn tail: a write that a crash interrupted");
    }

    // After a crash of the process alone, what was just read may not be on the disk yet.
    folder.create()?;
    folder.sync_dir(&folder.wal_dir())?;
    folder.remove(&folder.reserve())?;
    let snapshot = replay.snapshot_end.map_or_else(|| upgrade(&folder), |end| Snapshot::resume(&folder, end))?;
    let wal = WalWriter::resume(&folder, &folder.wal(replay.tail.number), replay.tail, replay.last_batch)?;
    delete_leftovers(&folder, &replay)?;

    let shared = Arc::new(Shared::new(folder, options, replay.image.counters.next_number));
    shared.check_space();
    let revived = Revived::new(&shared, &replay);
    let loaded = revived.load_unspilled(&shared, &replay);
    let Revived { logs, lists, spiller, .. } = revived;
    let pending = unsnapshotted(&shared, &lists, &replay, logs);
    let catalog = std::mem::take(&mut replay.image.catalog);
    let recovered = Recovered { catalog, logs: pending.logs.values().cloned().collect() };
    let journal = Journal::new(Arc::clone(&shared), (wal, member), pending, (replay.size, replay.ops));
    let maintenance = Maintenance::new(Checkpointer::new(snapshot, replay.tail.number));
    shared.maintenance_wakeup.wake_soon();
    let next_log = replay.image.counters.next_log.into();
    let engine = Engine { shared, lists, next_log, journal, spiller, deletions: RwLock::new(()) };
    loaded.map(|()| (engine, maintenance, recovered))
}

/// Writes a snapshot of format 1 in the present format. That is one atomic step, and all that changes.
fn upgrade(folder: &Folder) -> Result<Snapshot, Error> {
    let needed = 2 * folder.open_expected(&folder.snapshot())?.size()?;
    let snapshot = Snapshot::write(folder, &Snapshot::read(folder, &mut Vec::new())?.0).map_err(|error| {
        if error.is_disk_full() { Error::NoRoomToUpgrade { path: folder.root().to_owned(), needed } } else { error }
    })?;
    tracing::warn!("upgraded the message store to format 2, which an older WardMQ cannot open");
    Ok(snapshot)
}

/// What the WAL has changed, for the next checkpoint.
fn unsnapshotted(shared: &Arc<Shared>, lists: &Arc<WorkLists>, replay: &Replay, logs: BTreeMap<u64, Log>) -> Pending {
    let mut pending = Pending::default();
    for key in &replay.changed_keys {
        pending.note_entry(shared, key, replay.image.catalog.get(key).map(Vec::as_slice));
    }
    for (&id, &listed_end) in &replay.changed_logs {
        let dropped = || Log::new(id, true, shared, lists, State { dropped: true, ..State::default() });
        let log = logs.get(&id).cloned().unwrap_or_else(dropped);
        let state = &mut *log.lock();
        state.bodies_listed = listed_end;
        pending.note_change(shared, &log, state);
    }
    pending.logs = logs;
    pending
}

/// Deletes all that the state does not need.
pub(crate) fn delete_leftovers(folder: &Folder, replay: &Replay) -> Result<(), Error> {
    let needed_wal = replay.image.counters.wal..=replay.tail.number;
    for number in folder.wal_numbers()?.into_iter().rev().filter(|number| !needed_wal.contains(number)) {
        folder.remove(&folder.wal(number))?;
        // If a power cut undid this and kept the next removal, the gap would look like a lost file.
        if number > replay.tail.number {
            folder.sync_dir(&folder.wal_dir())?;
        }
    }
    folder.remove(&folder.spare_wal())?;
    let needed: HashSet<_> = replay.image.segments().into_keys().map(|id| folder.segment(id)).collect();
    folder.segment_files()?.iter().filter(|path| !needed.contains(*path)).try_for_each(|path| folder.remove(path))
}
