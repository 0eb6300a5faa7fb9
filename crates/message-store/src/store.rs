//! The handle to an open store, and its threads.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use parking_lot::Mutex;

use crate::disk::SystemDisk;
use crate::engine::Engine;
use crate::floor::Floor;
use crate::folder::Folder;
use crate::maintenance::Maintenance;
use crate::member::Member;
use crate::signals::Flag;
use crate::wakeup::Wakeup;
use crate::{Backup, Body, Error, Lsn, Options, Pressure, Recovered, Reservation, Stats, Txn, recovery};

/// A transaction that nobody waits for is committed within this time. One that is waited for is committed at once.
const UNASKED_COMMIT: Duration = Duration::from_millis(10);

/// The time between rounds of maintenance, and before failed work is tried again.
const TICK: Duration = Duration::from_millis(100);

/// An open store. Clones refer to the same store, and dropping the last one closes it.
#[derive(Clone, derive_more::Debug)]
#[debug("Store({:?})", self.engine().shared.folder.root())]
pub struct Store(Arc<Handle>);

struct Handle {
    engine: Arc<Engine>,
    maintenance: Arc<Mutex<Maintenance>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Store {
    /// Opens the store in `dir`, or makes one. The caller sees to it that no other process has it open.
    ///
    /// A torn tail is cut off and logged. With a damaged WAL or a newer format it fails, and changes nothing.
    pub fn open(dir: &Path, options: Options) -> Result<(Store, Recovered), Error> {
        let folder = Folder::new(Arc::new(SystemDisk), dir);
        let (store, recovered) = Self::open_without_threads(folder, options.fitted_to(dir))?;
        store.start_threads()?;
        Ok((store, recovered))
    }

    pub(crate) fn open_without_threads(folder: Folder, options: Options) -> Result<(Store, Recovered), Error> {
        Floor::require_none(&folder)?;
        Self::recover(folder, options, None)
    }

    pub(crate) fn recover(
        folder: Folder,
        options: Options,
        member: Option<Member>,
    ) -> Result<(Store, Recovered), Error> {
        let (engine, maintenance, recovered) = recovery::open(folder, options, member)?;
        let (engine, maintenance) = (Arc::new(engine), Arc::new(Mutex::new(maintenance)));
        Ok((Store(Arc::new(Handle { engine, maintenance, threads: Mutex::default() })), recovered))
    }

    pub(crate) fn start_threads(&self) -> Result<(), Error> {
        // A failed flush has been dealt with: it has stopped the store, or maintenance will ask for another.
        self.spawn("store-writer", |it| &it.journal.wakeup, UNASKED_COMMIT, |it| drop(it.journal.flush()))?;
        self.spawn("store-spiller", |it| &it.shared.spiller_wakeup, TICK, |it| it.spiller.spill_excess(&it.lists))?;
        let maintenance = Arc::clone(&self.0.maintenance);
        // Linux shows 15 bytes of a thread's name.
        self.spawn("store-maintain", |it| &*it.shared.maintenance_wakeup, TICK, move |it| maintenance.lock().tick(it))
    }

    fn spawn(
        &self,
        name: &str,
        wakeup: fn(&Engine) -> &Wakeup,
        delay: Duration,
        turn: impl Fn(&Engine) + Send + 'static,
    ) -> Result<(), Error> {
        let engine = Arc::clone(&self.0.engine);
        let work = move || {
            loop {
                wakeup(&engine).wait(delay);
                if engine.shared.signals.pressure() == Some(Pressure::Failed) {
                    return;
                }
                if catch_unwind(AssertUnwindSafe(|| turn(&engine))).is_err() {
                    engine.shared.signals.fail(Error::Panicked);
                }
            }
        };
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
        let root = self.engine().shared.folder.root();
        self.0.threads.lock().push(thread.map_err(|error| Error::io("start a thread for", root, error))?);
        Ok(())
    }

    /// Starts a transaction. This is free: nothing is locked before the first durable step.
    pub fn begin(&self) -> Txn<'_> {
        Txn::new(self.engine())
    }

    /// The last transaction that is on the disk, as are all before it.
    #[inline]
    pub fn committed(&self) -> Lsn {
        self.engine().journal.committed()
    }

    /// The last transaction that has ended, whether it is on the disk yet or not.
    pub fn latest(&self) -> Lsn {
        self.engine().journal.latest()
    }

    /// Asks for `lsn` to be committed, and is ready when it is. On a full disk it stays pending until there is room.
    /// After an error it never will be committed, though a restart may still find the transaction.
    pub fn poll_committed(&self, lsn: Lsn, cx: &mut Context) -> Poll<Result<(), Error>> {
        self.engine().journal.poll_committed(lsn, cx)
    }

    /// Whether nobody waits for a commit, and [`commit_here`](Self::commit_here) should be over in a moment.
    #[inline]
    pub fn is_free_and_quick(&self) -> bool {
        self.engine().journal.is_free_and_quick()
    }

    /// Commits on this thread, which spares waking the writer and being woken by it. If it returns `false`, waiting
    /// tells why.
    pub fn commit_here(&self) -> bool {
        let Engine { shared, journal, .. } = self.engine();
        let outcome = catch_unwind(AssertUnwindSafe(|| journal.try_flush()));
        outcome.inspect_err(|_| shared.signals.fail(Error::Panicked)).unwrap_or(false)
    }

    /// Waits as [`poll_committed`](Self::poll_committed) does.
    pub async fn wait(&self, lsn: Lsn) -> Result<(), Error> {
        poll_fn(|cx| self.poll_committed(lsn, cx)).await
    }

    /// Blocks the thread as [`poll_committed`](Self::poll_committed) would a task.
    pub fn wait_blocking(&self, lsn: Lsn) -> Result<(), Error> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match self.poll_committed(lsn, &mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// Why publishers should wait, if they should. Appending works regardless, but then memory has no bound.
    #[inline]
    pub fn pressure(&self) -> Option<Pressure> {
        self.engine().shared.signals.pressure()
    }

    /// Ready when there is no [`pressure`](Self::pressure). The task is also woken when one kind gives way to another.
    pub fn poll_relief(&self, cx: &mut Context) -> Poll<()> {
        self.engine().shared.signals.poll_relief(cx)
    }

    /// Whether the disk has room for records that only move, such as dead letters. This holds well into a disk alarm,
    /// so that they can reach consumers, and ends before they would take half of what was free when it began.
    #[inline]
    pub fn has_room_to_move(&self) -> bool {
        !self.engine().shared.is_overdrawn(0)
    }

    /// The bytes that may still be written while there is [room to move](Self::has_room_to_move).
    #[inline]
    pub fn room_to_move(&self) -> u64 {
        self.engine().shared.room_above_floor()
    }

    /// Whether the disk has not kept up. During a disk alarm, [`pressure`](Self::pressure) does not tell.
    #[inline]
    pub fn is_behind(&self) -> bool {
        let behind = [Flag::WriterBehind, Flag::SpillerBehind, Flag::CheckpointBehind, Flag::WriterFull];
        behind.into_iter().any(|flag| self.engine().shared.signals.is_raised(flag))
    }

    /// Whether the disk is short even of the room that the store keeps for itself.
    pub fn is_disk_full(&self) -> bool {
        let shared = &self.engine().shared;
        shared.is_overdrawn(0) || !shared.has_whole_reserve()
    }

    /// Sets aside the disk space that appending `bytes` at once may take, if there is so much.
    pub fn reserve(&self, bytes: u64) -> Option<Reservation> {
        Reservation::new(&self.engine().shared, bytes)
    }

    /// The bytes that can still be taken on before the disk alarm.
    pub fn room_before_alarm(&self) -> u64 {
        self.engine().shared.room_before_alarm()
    }

    /// Measures the disk. An idle store does not, so call this now and then to notice that others have filled it.
    pub fn check_space(&self) {
        self.engine().shared.check_space();
    }

    /// Makes a body for [`Run::with_body`](crate::Run::with_body). It counts against the memory budget until it spills.
    pub fn new_body(&self, bytes: Vec<u8>) -> Body {
        self.engine().add_body(self.engine().shared.next_body_number(), bytes)
    }

    /// Waits until the store fails, after which it commits nothing. A clean close is no failure.
    pub async fn failed(&self) -> Error {
        poll_fn(|cx| self.engine().shared.signals.poll_failure(cx)).await
    }

    /// Commits all transactions, records which records were delivered, and stops. Closing again does nothing.
    pub fn close(&self) -> Result<(), Error> {
        self.0.close()
    }

    /// Stops without committing more, as a member must when it stops leading. Its files are then free to be opened again.
    pub fn abandon(&self) {
        self.engine().shared.signals.fail(Error::Closed);
        _ = self.close();
    }

    /// Whether it has failed, or was closed or abandoned.
    pub fn has_stopped(&self) -> bool {
        self.pressure() == Some(Pressure::Failed)
    }

    /// What a member has last [saved](Self::save_note) with its store.
    pub fn note(&self) -> Vec<u8> {
        self.engine().journal.member.as_ref().map(|member| member.floor().note).unwrap_or_default()
    }

    /// Durably keeps up to 16,000 bytes with a member's store, which from then on opens with at least the entries before
    /// `committed`. Those must be committed, and in its log.
    pub fn save_note(&self, note: &[u8], committed: u64) -> Result<(), Error> {
        let edit = |floor: &mut Floor| (floor.note, floor.end) = (note.to_vec(), floor.end.max(committed));
        self.engine().journal.member.as_ref().map_or(Ok(()), |member| member.raise_floor(edit))
    }

    /// Tells the leader's store how much disk is free on the others that it needs for a majority.
    pub fn set_free_elsewhere(&self, bytes: u64) {
        self.engine().shared.free_elsewhere.store(bytes, SeqCst);
    }

    /// Fixes the present moment for a backup. It blocks while the WAL is synced and a checkpoint in hand ends.
    pub fn begin_backup(&self) -> Result<Backup<'_>, Error> {
        Backup::begin(self.engine(), self.maintenance())
    }

    /// Figures for monitoring.
    pub fn stats(&self) -> Stats {
        let Engine { shared, journal, .. } = self.engine();
        Stats {
            memory_bytes: shared.meter.used() as u64,
            wal_bytes: journal.unsnapshotted.load(SeqCst),
            free_disk_bytes: shared.free_space.load(SeqCst),
            min_free_disk_bytes: shared.options.min_free_disk,
            ..journal.stats.lock().clone()
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(crate) fn maintenance(&self) -> &Mutex<Maintenance> {
        &self.0.maintenance
    }
}

impl Handle {
    fn close(&self) -> Result<(), Error> {
        let Engine { shared, journal, .. } = &*self.engine;
        let mut threads = self.threads.lock();
        if !shared.signals.set(Flag::Closed, true) {
            return Ok(());
        }
        [&journal.wakeup, &shared.spiller_wakeup, &*shared.maintenance_wakeup].into_iter().for_each(Wakeup::wake_now);
        // Waking a task can drop the last handle on one of the store's own threads, which cannot join itself.
        let others = threads.drain(..).filter(|other| other.thread().id() != thread::current().id());
        others.for_each(|other| drop(other.join()));
        journal.close().inspect_err(|error| shared.signals.fail(error.clone()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "the message store did not close cleanly");
        }
    }
}
