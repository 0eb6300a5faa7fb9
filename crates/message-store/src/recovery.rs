//! Opening a store: all is read and checked before any file is changed.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::checkpoint::Checkpointer;
use crate::disk::Mode;
use crate::engine::Engine;
use crate::folder::Folder;
use crate::journal::Journal;
use crate::ledger::Ledger;
use crate::log::{State, WorkLists};
use crate::maintenance::Maintenance;
use crate::ranges::RangeSet;
use crate::replay::Replay;
use crate::shared::Shared;
use crate::snapshot::{FIRST_WAL, Image};
use crate::spill::Spiller;
use crate::storage::Segment;
use crate::wal::{Item, WalReader, WalWriter};
use crate::{Error, Log, Options, Run};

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

/// Makes an empty store.
fn initialize(folder: &Folder) -> Result<(), Error> {
    folder.create()?;
    WalWriter::create(folder, FIRST_WAL)?;
    Image::first().write(folder).map(drop)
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

pub(crate) fn open(folder: Folder, options: Options) -> Result<(Engine, Maintenance, Recovered), Error> {
    if is_new(&folder)? {
        initialize(&folder)?;
    }
    let mut replay = Replay::run(&folder)?.sound()?;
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
    let wal = WalWriter::resume(&folder, replay.tail, replay.last_batch)?;
    delete_leftovers(&folder, &replay)?;

    let (shared, lists) = (Arc::new(Shared::new(folder, options)), Arc::default());
    shared.make_reserve();
    shared.check_space();
    let logs = revive_logs(&shared, &lists, &replay);
    let spiller = Spiller::new(Arc::clone(&shared), replay.image.next_segment);
    let loaded = load_unspilled(&shared, &spiller, &replay, &logs);

    replay.image.logs.clear();
    let recovered = Recovered { catalog: replay.image.catalog.clone(), logs: logs.values().cloned().collect() };
    let journal = Journal::new(Arc::clone(&shared), wal, logs, replay.size);
    let next_log = replay.image.next_log.into();
    let maintenance = Maintenance::new(Checkpointer::new(replay.image, replay.tail.number));
    shared.maintenance_wakeup.wake_soon();
    let engine = Engine { shared, lists, next_log, journal, spiller, deletions: RwLock::new(()) };
    loaded.map(|()| (engine, maintenance, recovered))
}

/// Deletes all that the state does not need, and trims what was spilled after the snapshot.
pub(crate) fn delete_leftovers(folder: &Folder, replay: &Replay) -> Result<(), Error> {
    let needed_wal = replay.image.wal..=replay.tail.number;
    for number in folder.wal_numbers()?.into_iter().rev().filter(|number| !needed_wal.contains(number)) {
        folder.remove(&folder.wal(number))?;
        // If a power cut undid this and kept the next removal, the gap would look like a lost file.
        if number > replay.tail.number {
            folder.sync_dir(&folder.wal_dir())?;
        }
    }
    folder.remove(&folder.spare_wal())?;
    folder.remove(&folder.next_snapshot())?;
    let mut needed = HashSet::new();
    for (&id, log) in &replay.image.logs {
        needed.extend(log.live_segments().map(|extent| folder.segment(id, extent.number)));
        // A file that cannot be opened is reported when it is read, and stops no other log.
        if let Some(last) = log.segments.last()
            && let Ok(file) = folder.open(&folder.segment(id, last.number), Mode::Write)
            && file.size()? > last.size
        {
            file.truncate(last.size)?;
        }
    }
    folder.segment_files()?.iter().filter(|path| !needed.contains(*path)).try_for_each(|path| folder.remove(path))
}

fn revive_logs(shared: &Arc<Shared>, lists: &Arc<WorkLists>, replay: &Replay) -> BTreeMap<u64, Log> {
    let (mut logs, none) = (BTreeMap::new(), RangeSet::default());
    for (&id, image) in &replay.image.logs {
        let delivered = replay.delivered.as_ref().map(|delivered| delivered.get(&id).unwrap_or(&none));
        let mut state = State { ledger: Ledger::recover(image, delivered), ..State::default() };
        state.storage.segments = image.live_segments().cloned().map(Segment::recovered).collect();
        let log = Log::new(id, true, shared, lists, state);
        if !image.kept.is_empty() {
            log.touch(&mut log.lock());
        }
        logs.insert(id, log);
    }
    logs
}

/// Brings back the records that are in the WAL alone, spilling as it goes so that memory stays small.
fn load_unspilled(shared: &Shared, spiller: &Spiller, replay: &Replay, logs: &BTreeMap<u64, Log>) -> Result<(), Error> {
    let (mut last, mut can_spill) = (None::<Run>, true);
    replay.each_unspilled(&shared.folder, |id, seqs, records| {
        let same = last.take().filter(|run| run.as_bytes() == records);
        last = same.or_else(|| Run::parse(records.into(), (seqs.end - seqs.start) as u32, &shared.meter));
        let (log, Some(run)) = (&logs[&id], &last) else { return Ok(()) };
        let mut state = log.lock();
        state.storage.push(seqs.start, run.clone());
        let too_much = state.storage.memory_cost() > shared.options.tuning.unread_memory
            || shared.meter.used() > shared.options.memory_budget;
        drop(state);
        // On a full disk the records stay in memory: the store must open for consumers to make room.
        if too_much && can_spill {
            can_spill = spiller.spill(log, u64::MAX).is_ok();
        }
        Ok(())
    })
}
