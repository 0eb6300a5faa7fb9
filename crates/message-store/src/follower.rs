//! The store of a member that does not lead. It applies what the cluster has committed, and so is ready to take over.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::body::{Attachment, Home, WeakBody};
use crate::buffer::Buffer;
use crate::disk::SystemDisk;
use crate::engine::Engine;
use crate::floor::{Cut, Floor};
use crate::folder::Folder;
use crate::image::{BodyImage, Catalog};
use crate::journal::Pending;
use crate::log::State;
use crate::member::Member;
use crate::op::Op;
use crate::replay::each_op;
use crate::snapshot::Snapshot;
use crate::twin::TwinFile;
use crate::{Body, Damage, EntryLog, Error, Log, Mark, Options, Recovered, Replicator, Run, Store, recovery};

/// A member's store, which only committed entries change.
#[derive(derive_more::Debug)]
#[debug("Follower({store:?})")]
pub struct Follower {
    store: Store,
    catalog: Catalog,
    bodies: HashMap<u64, WeakBody>,
}

/// Whether the store in `dir` is that of a cluster's member.
pub fn is_member(dir: &Path) -> Result<bool, Error> {
    Ok(Floor::read(&Folder::new(Arc::new(SystemDisk), dir))?.is_some())
}

/// Makes the store in `dir`, or a new one, a member's. What it holds stands for all entries before `first_entry`.
/// It must not be open.
pub fn make_member(dir: &Path, first_entry: u64, note: &[u8]) -> Result<(), Error> {
    make_member_in(&Folder::new(Arc::new(SystemDisk), dir), first_entry, note)
}

pub(crate) fn make_member_in(folder: &Folder, first_entry: u64, note: &[u8]) -> Result<(), Error> {
    recovery::initialize_if_new(folder)?;
    let cut = Cut { wal: Snapshot::read(folder, &mut Vec::new())?.0.counters.wal, entry: first_entry };
    TwinFile::create(folder, &folder.floor(), &Floor { end: first_entry, cuts: [cut; 2], note: note.to_vec() }.encode())
}

impl Follower {
    /// Opens a member's store with at least the entries before `committed`, which must be committed and in `log`.
    pub fn open(dir: &Path, options: Options, log: EntryLog, committed: u64) -> Result<Self, Error> {
        let folder = Folder::new(Arc::new(SystemDisk), dir);
        let follower = Self::open_without_threads(folder, options.fitted_to(dir), log, committed)?;
        follower.store.start_threads().map(|()| follower)
    }

    pub(crate) fn open_without_threads(
        folder: Folder,
        options: Options,
        log: EntryLog,
        committed: u64,
    ) -> Result<Self, Error> {
        let member = Member::open(&folder, log, committed)?;
        let (store, Recovered { catalog, logs }) = Store::recover(folder, options, Some(member))?;
        let mut bodies = HashMap::new();
        for log in logs {
            let state = log.lock();
            bodies.extend(state.ledger.bodies.values().map(|it| (it.body.image().id, it.body.downgrade())));
        }
        Ok(Self { store, catalog, bodies })
    }

    /// For its figures, its pressure and backups. A transaction on it stops it.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The first entry that it lacks.
    pub fn next_entry(&self) -> u64 {
        self.store.engine().journal.member.as_ref().map_or(0, |member| member.next_entry.load(SeqCst))
    }

    /// Every entry of the catalog.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Applies a committed entry that is in the log, unless the store has it already. An error has stopped the store.
    pub fn apply(&mut self, number: u64, ops: &[u8]) -> Result<(), Error> {
        let engine = self.store.engine();
        let (catalog, bodies) = (&mut self.catalog, &mut self.bodies);
        let mut change = Change { engine, catalog, bodies, arriving: Vec::new(), last: None };
        engine.journal.follow(number, ops.len(), |pending| {
            let mut count = 0;
            let outcome = each_op(ops, |op, end| change.apply(pending, op, end).inspect(|()| count += 1));
            let log = engine.shared.folder.cluster();
            outcome.map(|()| count).ok_or_else(|| Error::damaged(log.root(), 0, "an entry does not fit the store"))
        })?;
        engine.shared.check_debt();
        Ok(())
    }

    /// Makes it the leader's store, as if opened after a crash. Every committed entry must have been applied.
    pub fn lead(self, replicator: impl Replicator) -> (Store, Recovered) {
        let journal = &self.store.engine().journal;
        journal.member.iter().take(1).zip([replicator]).for_each(|(it, to)| _ = it.replicator.set(Box::new(to)));
        let logs: Vec<_> = journal.pending.lock().logs.values().cloned().collect();
        logs.iter().for_each(|log| log.lock().ledger.doubt_deliveries());
        (self.store, Recovered { catalog: self.catalog, logs })
    }

    /// Turns it into a store that stands alone, and closes it. If this is interrupted, it is still a member's.
    pub fn leave(self) -> Result<(), Error> {
        let engine = self.store.engine();
        self.store.maintenance().lock().checkpoint(engine)?;
        self.store.close()?;
        engine.shared.folder.remove(&engine.shared.folder.floor())?;
        engine.shared.folder.sync_dir(engine.shared.folder.root())
    }
}

/// One entry that is being applied.
struct Change<'a> {
    engine: &'a Engine,
    catalog: &'a mut Catalog,
    bodies: &'a mut HashMap<u64, WeakBody>,
    /// Bodies come before the records that hold them.
    arriving: Vec<Body>,
    /// The run that was last appended, and where its bytes are in the entry.
    last: Option<(*const u8, Run)>,
}

impl Change<'_> {
    fn apply(&mut self, pending: &mut Pending, op: Op, end: Mark) -> Option<()> {
        let Engine { shared, lists, next_log, .. } = self.engine;
        match op {
            Op::Put { key, value } => {
                self.catalog.insert(key.to_vec(), value.to_vec());
                pending.note_entry(shared, key, Some(value));
            }
            Op::Delete { key } => {
                self.catalog.remove(key);
                pending.note_entry(shared, key, None);
            }
            Op::CreateLog { log: id } => {
                next_log.fetch_max(id + 1, SeqCst);
                let log = Log::new(id, true, shared, lists, State::default());
                pending.note_change(shared, &log, &mut log.lock());
                pending.logs.insert(id, log).is_none().then_some(())?;
            }
            Op::Body { id, bytes } => {
                let known = self.bodies.get(&id).and_then(WeakBody::upgrade);
                let known = known.filter(|body| !matches!(body.home(), Home::Missing(_)));
                let body = known.unwrap_or_else(|| self.engine.add_body(id, bytes.to_vec()));
                if self.bodies.len() == self.bodies.capacity() {
                    self.bodies.retain(|_, body| body.upgrade().is_some());
                    self.bodies.reserve(self.bodies.len());
                }
                self.bodies.insert(id, body.downgrade());
                self.arriving.push(body);
            }
            op => {
                let log = pending.logs.get(&op.log()?)?.clone();
                let state = &mut *log.lock();
                self.apply_to(&log, state, op, end)?;
                pending.note_change(shared, &log, state);
                log.touch(state);
                if state.dropped {
                    pending.logs.remove(&log.id());
                }
            }
        }
        Some(())
    }

    fn apply_to(&mut self, log: &Log, state: &mut State, op: Op, end: Mark) -> Option<()> {
        let shared = &*self.engine.shared;
        match op {
            Op::Append { first, records, .. } if first >= state.ledger.next => {
                let repeated = self.last.take().filter(|(bytes, _)| *bytes == records.as_ptr());
                let repeated = repeated.map(|(_, run)| run).inspect(Run::mark_shared);
                let run = repeated.unwrap_or_else(|| Run::new(Buffer::new(records.to_vec(), &shared.meter), end));
                state.ledger.next = first;
                state.append(&run, true, &shared.meter);
                log.check_memory(state);
                self.last = Some((records.as_ptr(), run));
            }
            Op::Attach { seq, body, .. } if state.ledger.next == seq + 1 => {
                state.ledger.bodies.insert(seq, Attachment::new(&self.body(body), true));
            }
            Op::Remove { seqs, weight, .. } => {
                state.ledger.remove_ready(seqs.clone(), weight);
                state.storage.drop_dead(&seqs, &state.ledger.live, &shared.meter);
                // The leader's consumers keep up, so these records need not spill either.
                (state.activity.unswept, state.activity.read_credit) = (true, shared.options.tuning.idle);
            }
            Op::Return { seqs, .. } => state.ledger.count_return(seqs),
            Op::Skip { next, .. } => state.ledger.skip_to(next),
            Op::DropLog { .. } => {
                state.drop_all(&shared.meter);
                state.activity.unswept = true;
            }
            _ => return None,
        }
        Some(())
    }

    fn body(&self, image: BodyImage) -> Body {
        let log = self.engine.shared.folder.cluster();
        let missing = || Home::Missing(Box::new(Damage::new(log.root(), 0, "a body is in no entry")));
        self.engine.shared.note_number(image.id);
        self.bodies.get(&image.id).and_then(WeakBody::upgrade).unwrap_or_else(|| Body::new(image, missing()))
    }
}
