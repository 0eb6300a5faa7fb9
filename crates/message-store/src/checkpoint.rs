//! Checkpoints, which let old WAL files go.
//!
//! A checkpoint *cuts* the WAL, going on in a new file, and captures the state of the logs that have changed since the
//! last. A little later, when consumers have settled most of those records, it spills the rest, syncs their segments and
//! adds a layer to the snapshot.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::body::WeakBody;
use crate::engine::Engine;
use crate::image::{Counters, Layer};
use crate::journal::{Covered, Pending};
use crate::listing::Listing;
use crate::member::Member;
use crate::segment::Extent;
use crate::signals::Flag;
use crate::snapshot::Snapshot;
use crate::wal::WalWriter;
use crate::{Error, Log, Lsn, Txn, floor};

/// Replaced extents start a checkpoint after this many idle times at the latest.
const SUPERSEDED_WAIT: u32 = 10;

/// A checkpoint that has begun.
struct Cut {
    covered: Covered,
    /// What those changes owe the snapshot.
    owed: u64,
    /// Ticks left to wait.
    grace: u32,
    _superseded: Vec<Arc<Extent>>,
}

/// The changes up to the last cut. A cut that fails leaves its own here for the next.
#[derive(Default)]
struct Captured {
    layer: Layer,
    logs: BTreeMap<u64, Log>,
    bodies: Vec<WeakBody>,
    listing: Listing,
}

pub(crate) struct Checkpointer {
    pub snapshot: Snapshot,
    captured: Captured,
    cut: Option<Cut>,
    /// The first WAL file that is still there.
    oldest_wal: u64,
    current_wal: u64,
    /// A WAL file that was made for a cut that failed.
    prepared: Option<WalWriter>,
    /// Extents that have been rewritten, and that the snapshot may name until their logs are in it again.
    pub superseded: Vec<Arc<Extent>>,
    superseded_ticks: u32,
    /// WAL files are being reused, so they take more room than their contents.
    recycling: bool,
    /// The last transaction at the last tick, and the ticks since it changed.
    quiet: (Lsn, u32),
    busy: bool,
}

impl Checkpointer {
    pub(crate) fn new(snapshot: Snapshot, current_wal: u64) -> Self {
        Self {
            oldest_wal: snapshot.counters().wal,
            snapshot,
            captured: Captured::default(),
            cut: None,
            current_wal,
            prepared: None,
            superseded: Vec::new(),
            superseded_ticks: 0,
            recycling: false,
            quiet: Default::default(),
            busy: true,
        }
    }

    /// Whether a later tick may have work even if the store is left alone.
    pub(crate) fn is_busy(&self) -> bool {
        self.busy
    }

    /// Begins or finishes a checkpoint if one is due. Files that it makes needless are added to `obsolete`.
    pub(crate) fn tick(&mut self, engine: &Engine, obsolete: &mut Vec<PathBuf>) -> Result<(), Error> {
        let (shared, journal) = (&*engine.shared, &engine.journal);
        let tuning = &shared.options.tuning;
        let latest = journal.latest();
        self.quiet = (latest, if latest == self.quiet.0 { self.quiet.1.saturating_add(1) } else { 0 });
        self.superseded_ticks = if self.superseded.is_empty() { 0 } else { self.superseded_ticks.saturating_add(1) };
        let idle = self.quiet.1 >= tuning.idle;
        let short_of_space = shared.signals.is_raised(Flag::LowSpace);
        // The WAL keeps to half of the room that there is, so that it alone never brings on the alarm.
        let room = shared.room_before_alarm() + journal.unsnapshotted.load(SeqCst);
        let limit =
            (room / 8).max(4 * tuning.idle_checkpoint).max(2 * self.snapshot.last_size()).min(tuning.checkpoint);
        let has_reached = |times: u64| {
            journal.unsnapshotted.load(SeqCst) >= times * limit
                || journal.unsnapshotted_ops.load(SeqCst) * tuning.op_size >= times * tuning.checkpoint
        };
        shared.signals.set(Flag::CheckpointBehind, has_reached(4));
        self.busy = true;

        if let Some(cut) = &mut self.cut {
            cut.grace = cut.grace.saturating_sub(1);
            if cut.grace == 0 {
                self.finish(engine)?;
                shared.signals.set(Flag::CheckpointBehind, has_reached(4));
                self.retire(engine, obsolete)?;
            }
            return Ok(());
        }
        let size = journal.unsnapshotted.load(SeqCst);
        // Scattered acknowledgements can make a layer larger than the WAL that it frees.
        let smallest = tuning.idle_checkpoint.max(if idle { 0 } else { 2 * self.snapshot.last_size() });
        let wastes_space = size >= smallest || self.recycling || !self.superseded.is_empty();
        if has_reached(1) {
            self.recycling = !short_of_space && limit == tuning.checkpoint;
        } else if wastes_space && (idle || short_of_space) {
            shared.folder.remove(&shared.folder.spare_wal())?;
            self.recycling = false;
        } else if self.superseded_ticks < SUPERSEDED_WAIT * tuning.idle {
            self.busy = !idle;
            return Ok(());
        }
        self.begin(engine)
    }

    /// Brings the snapshot up to the present, due or not.
    pub(crate) fn run(&mut self, engine: &Engine) -> Result<(), Error> {
        self.finish(engine)?;
        self.begin(engine)?;
        self.finish(engine)
    }

    /// Folding forgets the extents that no layer names, so it waits for the layer in hand.
    pub(crate) fn fold(&mut self, engine: &Engine) -> Result<(), Error> {
        if self.cut.is_none() { self.snapshot.fold(&engine.shared) } else { Ok(()) }
    }

    fn begin(&mut self, engine: &Engine) -> Result<(), Error> {
        let shared = &*engine.shared;
        let number = self.current_wal + 1;
        let mut next = self.prepared.take().map_or_else(|| WalWriter::create(&shared.folder, number), Ok)?;
        let (mut catalog, mut logs, mut owed) = Default::default();
        let capture = |pending: &mut Pending| {
            let image_of = |log: Log| (log.capture(), log);
            logs = std::mem::take(&mut pending.changed_logs).into_iter().map(image_of).collect::<Vec<_>>();
            (catalog, owed) = (std::mem::take(&mut pending.catalog_changes), shared.owed_snapshot.load(SeqCst));
        };
        let rotated = engine.journal.rotate(&mut next, capture);
        let Captured { layer, logs: captured_logs, bodies, .. } = &mut self.captured;
        layer.catalog.append(&mut catalog);
        for (captured, log) in logs {
            let image = layer.logs.entry(log.id()).or_default();
            match captured {
                Some((later, its_bodies)) => {
                    image.get_or_insert_default().update(later);
                    bodies.extend(its_bodies);
                }
                None => *image = None,
            }
            captured_logs.insert(log.id(), log);
        }
        let covered = rotated.inspect_err(|_| self.prepared = Some(next))?;
        self.current_wal = number;
        let (grace, _superseded) = (shared.options.tuning.checkpoint_grace, std::mem::take(&mut self.superseded));
        self.cut = Some(Cut { covered, owed, grace, _superseded });
        Ok(())
    }

    /// Adds the layer. After an error it can be called again.
    fn finish(&mut self, engine: &Engine) -> Result<(), Error> {
        let (shared, Captured { layer, logs, bodies, listing }) = (&*engine.shared, &mut self.captured);
        let Some(Cut { covered, owed, .. }) = self.cut else { return Ok(()) };
        let images = logs.values().zip(layer.logs.values_mut());
        listing.add_logs(&engine.spiller, images.filter_map(|(log, image)| Some((log, image.as_mut()?))).collect())?;
        // A body whose records have all been removed is written to the WAL again if it gets another.
        for body in bodies.iter().filter_map(WeakBody::upgrade).filter(|body| body.is_kept()) {
            listing.add_body(&engine.spiller, &body)?;
        }
        layer.extents = listing.sync(shared)?;
        let (member, cut) =
            (engine.journal.member.as_ref(), floor::Cut { wal: self.current_wal, entry: covered.entries });
        if member.is_some_and(Member::is_leading) {
            logs.values().for_each(|log| Txn::new(engine).skip_transient(log));
        }
        // The extents lack records that were removed after the cut, so recovery must find those removals.
        engine.journal.flush()?;
        member.map_or(Ok(()), |member| member.announce(cut))?;
        let (next_log, next_number) = (engine.next_log.load(SeqCst), shared.next_number());
        layer.counters = Counters { wal: self.current_wal, next_log, next_number };
        self.snapshot.add(shared, layer)?;
        member.inspect(|member| member.adopt(cut));
        engine.journal.unsnapshotted.fetch_sub(covered.bytes, SeqCst);
        engine.journal.unsnapshotted_ops.fetch_sub(covered.ops, SeqCst);
        shared.owed_snapshot.fetch_sub(owed, SeqCst);
        (self.captured, self.cut) = Default::default();
        Ok(())
    }

    /// Lets go of the WAL files that only the former snapshot needed.
    fn retire(&mut self, engine: &Engine, obsolete: &mut Vec<PathBuf>) -> Result<(), Error> {
        let folder = &engine.shared.folder;
        let oldest = std::mem::replace(&mut self.oldest_wal, self.current_wal);
        obsolete.extend((oldest..self.current_wal).map(|number| folder.wal(number)));
        match engine.deletions.try_write() {
            Some(_no_backup) if self.recycling => folder.rename(&folder.wal(oldest), &folder.spare_wal()),
            _ => Ok(()),
        }
    }
}
