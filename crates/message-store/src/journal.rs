//! Group commit: transactions gather in a pending batch while the one before it is written and synced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::body::Home;
use crate::buffer::Buffer;
use crate::hollowing::hollow;
use crate::image::CatalogChanges;
use crate::log::State;
use crate::member::Member;
use crate::op::Op;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::wakeup::Wakeup;
use crate::wal::{BATCH_HEADER, Tail, WalWriter};
use crate::{Body, Error, Log, Stats};

/// A pending batch of this size is written without waiting for anyone to ask.
const EAGER_BATCH: usize = 512 << 10;
/// A commit is expected to be quick if it has at most this size, and the one before it took less than this time.
const QUICK_BATCH: u64 = 64 << 10;
const QUICK_COMMIT: Duration = Duration::from_millis(1);
/// The bytes that a log takes in a layer of the snapshot.
const TYPICAL_LOG_IMAGE: u64 = 32;

/// A transaction's place in the order of commits. The default is before all of them: nothing to wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(u64);

/// What is to be written as one.
#[derive(Default)]
pub(crate) struct Batch {
    /// Empty, or room for a batch header and then ops.
    ops: Vec<u8>,
    /// With their bytes, unless those have to be read back.
    bodies: Vec<(Body, Option<Arc<Buffer>>)>,
    body_bytes: usize,
    count: u64,
}

impl Batch {
    pub(crate) fn push(&mut self, op: &Op) {
        if self.ops.is_empty() {
            self.ops.resize(BATCH_HEADER, 0);
        }
        op.encode(&mut self.ops);
        self.count += 1;
    }

    pub(crate) fn push_body(&mut self, body: &Body) {
        let bytes = if let Home::Memory(bytes, _) = body.home() { Some(bytes) } else { None };
        self.bodies.push((body.clone(), bytes));
        self.body_bytes += body.size() as usize;
    }

    pub(crate) fn size(&self) -> usize {
        self.ops.len() + self.body_bytes
    }

    fn take_from(&mut self, later: &mut Self) {
        if self.ops.is_empty() {
            return std::mem::swap(self, later);
        }
        self.ops.extend(later.ops.get(BATCH_HEADER..).unwrap_or_default());
        self.bodies.append(&mut later.bodies);
        self.body_bytes += later.body_bytes;
        self.count += later.count;
        later.clear();
    }

    fn clear(&mut self) {
        self.ops.clear();
        (self.bodies, self.body_bytes, self.count) = Default::default();
    }

    fn hollow(&mut self, least: usize, spare: &mut Vec<u8>) {
        spare.resize(BATCH_HEADER, 0);
        if hollow(self.ops.get(BATCH_HEADER..).unwrap_or_default(), least, spare) {
            std::mem::swap(&mut self.ops, spare);
        }
        spare.clear();
    }

    /// Brings the bodies into memory. A damaged one is left out, so its records are damaged after a restart too.
    fn read_bodies(&mut self, shared: &Shared) -> Result<(), Error> {
        for (body, bytes) in self.bodies.iter_mut().filter(|(_, bytes)| bytes.is_none()) {
            match body.to_vec() {
                Err(error) if error.is_damage() => {
                    tracing::error!(%error, "a body cannot be copied to the WAL");
                    shared.signals.note_read_error(&error);
                    shared.signals.check()?;
                }
                read => *bytes = Some(Arc::new(Buffer::new(read?, &shared.meter))),
            }
        }
        Ok(())
    }

    /// Each body with the op that goes before it.
    fn body_ops(bodies: &[(Body, Option<Arc<Buffer>>)]) -> Vec<(Vec<u8>, &[u8])> {
        let ops = bodies.iter().filter_map(|(body, bytes)| {
            let (mut op, bytes) = (Vec::new(), bytes.as_ref()?.bytes());
            Op::Body { id: body.image().id, bytes }.encode(&mut op);
            Some((op, bytes))
        });
        ops.collect()
    }

    fn append_to(&mut self, wal: &mut WalWriter) -> Result<u64, Error> {
        let bodies = Self::body_ops(&self.bodies);
        wal.append(&mut self.ops, &bodies.iter().flat_map(|(op, bytes)| [&op[..], bytes]).collect::<Vec<_>>())
    }

    fn to_bytes(&self) -> Bytes {
        let bodies = Self::body_ops(&self.bodies);
        let parts = bodies.iter().flat_map(|(op, bytes)| [&op[..], bytes]);
        parts.chain([&self.ops[BATCH_HEADER..]]).collect::<Vec<_>>().concat().into()
    }
}

/// What a transaction locks.
#[derive(Default)]
pub(crate) struct Pending {
    pub batch: Batch,
    pub logs: BTreeMap<u64, Log>,
    /// What has changed since the last checkpoint began.
    pub changed_logs: Vec<Log>,
    pub catalog_changes: CatalogChanges,
}

impl Pending {
    #[inline]
    pub(crate) fn note_change(&mut self, shared: &Shared, log: &Log, state: &mut State) {
        if !std::mem::replace(&mut state.is_changed, true) {
            shared.owed_snapshot.fetch_add(2 * TYPICAL_LOG_IMAGE, SeqCst);
            self.changed_logs.push(log.clone());
        }
    }

    /// The snapshot has everything twice.
    pub(crate) fn note_entry(&mut self, shared: &Shared, key: &[u8], value: Option<&[u8]>) {
        self.catalog_changes.insert(key.to_vec(), value.map(<[u8]>::to_vec));
        shared.owed_snapshot.fetch_add(2 * (key.len() + value.map_or(0, <[u8]>::len)) as u64, SeqCst);
    }
}

/// What lies before a cut of the WAL and after the snapshot.
#[derive(Clone, Copy)]
pub(crate) struct Covered {
    pub bytes: u64,
    pub ops: u64,
    /// In a cluster, the entries before this one.
    pub entries: u64,
}

struct Output {
    wal: WalWriter,
    /// The batch being written. It stays here while the disk is full.
    batch: Batch,
    /// Room for hollowing it.
    spare: Vec<u8>,
    /// What the transactions in it owe the disk.
    owed: u64,
    /// Nothing has been written since the last empty batch.
    ends_with_empty_batch: bool,
}

pub(crate) struct Journal {
    shared: Arc<Shared>,
    pub member: Option<Member>,
    output: Mutex<Output>,
    pub pending: Mutex<Pending>,
    pub wakeup: Wakeup,
    /// The last transaction. It changes only under the `pending` lock.
    latest: AtomicU64,
    /// The last transaction that is being written, or that the writer has been asked for.
    requested: AtomicU64,
    committed: AtomicU64,
    was_quick: AtomicBool,
    /// The bytes that a restart would replay.
    pub unsnapshotted: AtomicU64,
    /// The ops among them.
    pub unsnapshotted_ops: AtomicU64,
    pub stats: Mutex<Stats>,
    #[cfg(feature = "simulation")]
    pub flushes_each_txn: AtomicBool,
}

impl Journal {
    pub(crate) fn new(
        shared: Arc<Shared>,
        (wal, member): (WalWriter, Option<Member>),
        pending: Pending,
        (replayed, ops): (u64, u64),
    ) -> Self {
        shared.signals.is_member.store(member.is_some(), SeqCst);
        Self {
            shared,
            member,
            output: Mutex::new(Output {
                wal,
                batch: Batch::default(),
                spare: Vec::new(),
                owed: 0,
                ends_with_empty_batch: replayed == 0,
            }),
            pending: Mutex::new(pending),
            wakeup: Wakeup::default(),
            latest: AtomicU64::new(0),
            requested: AtomicU64::new(0),
            committed: AtomicU64::new(0),
            was_quick: AtomicBool::new(false),
            unsnapshotted: AtomicU64::new(replayed),
            unsnapshotted_ops: AtomicU64::new(ops),
            stats: Mutex::new(Stats::new()),
            #[cfg(feature = "simulation")]
            flushes_each_txn: false.into(),
        }
    }

    pub(crate) fn latest(&self) -> Lsn {
        Lsn(self.latest.load(SeqCst))
    }

    #[inline]
    pub(crate) fn committed(&self) -> Lsn {
        Lsn(self.committed.load(SeqCst))
    }

    /// Ends the transaction whose ops follow the first `start` bytes of the pending batch.
    pub(crate) fn commit(&self, pending: &mut Pending, start: usize) -> Lsn {
        let size = pending.batch.size();
        if size == start {
            return Lsn::default();
        }
        let lsn = Lsn(self.latest.fetch_add(1, SeqCst) + 1);
        self.shared.owed_wal.fetch_add((size - start) as u64, SeqCst);
        if self.shared.signals.is_raised(Flag::Failed) {
            pending.batch.clear();
        } else if size > self.shared.options.tuning.writer_lag {
            self.shared.signals.set(Flag::WriterBehind, true);
            self.wakeup.wake_now();
        } else if size >= EAGER_BATCH {
            self.wakeup.wake_now();
        } else if start == 0 {
            self.wakeup.wake_soon();
        }
        lsn
    }

    pub(crate) fn poll_committed(&self, lsn: Lsn, cx: &mut Context) -> Poll<Result<(), Error>> {
        if lsn > self.committed() {
            self.shared.signals.awaiting_commit.add(lsn.0, cx.waker());
            if self.requested.fetch_max(lsn.0, SeqCst) < lsn.0 {
                self.wakeup.wake_now();
            }
        }
        // The failure is read first: a clean close commits everything and only then marks the store as stopped.
        let health = self.shared.signals.check();
        match health {
            _ if lsn <= self.committed() => Poll::Ready(Ok(())),
            Err(error) => Poll::Ready(Err(error)),
            Ok(()) => Poll::Pending,
        }
    }

    pub(crate) fn is_free_and_quick(&self) -> bool {
        let is_free = self.requested.load(SeqCst) <= self.committed.load(SeqCst);
        let is_small = self.shared.owed_wal.load(SeqCst) <= QUICK_BATCH;
        is_free && is_small && self.was_quick.load(SeqCst) && self.shared.signals.pressure().is_none()
    }

    /// As [`flush`](Self::flush), unless another thread is writing. Returns whether it has committed.
    pub(crate) fn try_flush(&self) -> bool {
        self.output.try_lock().is_some_and(|mut output| self.flush_with(&mut output, |_| ()).is_ok())
    }

    /// Commits every transaction so far, and returns where the WAL then ends.
    pub(crate) fn flush(&self) -> Result<Tail, Error> {
        let mut output = self.output.lock();
        self.flush_with(&mut output, |_| ())?;
        Ok(output.wal.tail)
    }

    /// As [`flush`](Self::flush), and no later opening will be without those transactions.
    pub(crate) fn flush_for_good(&self) -> Result<(), Error> {
        self.flush()?;
        self.member.as_ref().map_or(Ok(()), |member| member.raise_floor(|_| ()))
    }

    /// Commits every transaction so far to the present file, and goes on in `next`. `capture` sees the state between
    /// the two files. On an error, `next` is left in place.
    pub(crate) fn rotate(&self, next: &mut WalWriter, capture: impl FnOnce(&mut Pending)) -> Result<Covered, Error> {
        let mut output = self.output.lock();
        self.flush_with(&mut output, capture)?;
        std::mem::swap(&mut output.wal, next);
        Ok(Covered {
            bytes: self.unsnapshotted.load(SeqCst),
            ops: self.unsnapshotted_ops.load(SeqCst),
            entries: self.member.as_ref().map_or(0, |member| member.next_entry.load(SeqCst)),
        })
    }

    /// Lets a follower `apply` one entry as a whole, and return how many ops it had, unless the store has it already.
    pub(crate) fn follow(
        &self,
        number: u64,
        size: usize,
        apply: impl FnOnce(&mut Pending) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        let (shared, _no_cut) = (&*self.shared, self.output.lock());
        shared.signals.check()?;
        let Some(member) = self.member.as_ref().filter(|member| number >= member.next_entry.load(SeqCst)) else {
            return Ok(());
        };
        let ops = apply(&mut self.pending.lock()).inspect_err(|error| shared.signals.fail(error.clone()))?;
        member.next_entry.store(number + 1, SeqCst);
        self.committed.store(self.latest.fetch_add(1, SeqCst) + 1, SeqCst);
        self.note_logged(size as u64, ops);
        shared.maintenance_wakeup.wake_soon();
        Ok(())
    }

    fn note_logged(&self, bytes: u64, ops: u64) {
        self.unsnapshotted.fetch_add(bytes, SeqCst);
        self.unsnapshotted_ops.fetch_add(ops, SeqCst);
        self.shared.note_written(bytes);
    }

    /// Commits everything, then records which records have been delivered. Nothing is committed after that.
    pub(crate) fn close(&self) -> Result<(), Error> {
        if self.member.is_some() {
            return self.flush_for_good().inspect(|()| self.shared.signals.fail(Error::Closed));
        }
        let mut output = self.output.lock();
        let mut last = Batch::default();
        last.push(&Op::Close);
        self.flush_with(&mut output, |pending| {
            for (&id, log) in &pending.logs {
                log.lock().ledger.delivered().ranges().for_each(|seqs| last.push(&Op::Delivered { log: id, seqs }));
            }
        })?;
        let written = last.append_to(&mut output.wal);
        self.shared.signals.fail(Error::Closed);
        written.map(drop)
    }

    /// Frees the buffers of an idle store, and writes an empty batch. With that after it, damage to the last real batch
    /// cannot be taken for a torn tail.
    pub(crate) fn go_idle(&self) {
        let mut output = self.output.lock();
        let lacks_mark = !output.ends_with_empty_batch && self.member.is_none();
        if lacks_mark && output.batch.size() == 0 && self.shared.signals.check().is_ok() {
            output.batch.ops.resize(BATCH_HEADER, 0);
            output.ends_with_empty_batch = self.write(&mut output).is_ok();
        }
        output.batch.ops.shrink_to_fit();
        output.spare = Vec::new();
        self.pending.lock().batch.ops.shrink_to_fit();
    }

    fn flush_with(&self, output: &mut Output, capture: impl FnOnce(&mut Pending)) -> Result<(), Error> {
        let signals = &self.shared.signals;
        let mut pending = self.pending.lock();
        signals.check()?;
        output.owed += pending.batch.size() as u64;
        output.batch.take_from(&mut pending.batch);
        let lsn = self.latest.load(SeqCst);
        self.requested.fetch_max(lsn, SeqCst);
        capture(&mut pending);
        signals.set(Flag::WriterBehind, false);
        drop(pending);
        if output.batch.size() > 0 {
            self.write(output)?;
            self.committed.store(lsn, SeqCst);
            signals.awaiting_commit.wake_through(lsn);
        }
        Ok(())
    }

    fn write(&self, output: &mut Output) -> Result<(), Error> {
        let shared = &*self.shared;
        let began = Instant::now();
        output.ends_with_empty_batch = false;
        shared.maintenance_wakeup.wake_soon();
        // It is tried again as on a full disk.
        output.batch.read_bodies(shared).inspect_err(|_| _ = shared.signals.set(Flag::WriterFull, true))?;
        output.batch.hollow(shared.options.tuning.smallest_hollowed, &mut output.spare);
        output.spare.shrink_to(2 * shared.options.tuning.writer_lag);
        let mut written = match &self.member {
            Some(member) => member.commit(output.batch.to_bytes()),
            None => output.batch.append_to(&mut output.wal),
        };
        if written.as_ref().is_err_and(Error::is_disk_full) && shared.spend_reserve() {
            written = output.batch.append_to(&mut output.wal);
        }
        match written {
            Ok(size) => {
                self.note_logged(size, output.batch.count);
                let took = began.elapsed();
                self.stats.lock().count_sync(took);
                self.was_quick.store(took < QUICK_COMMIT, SeqCst);
                output.batch.clear();
                shared.owed_wal.fetch_sub(std::mem::take(&mut output.owed), SeqCst);
                output.batch.ops.shrink_to(2 * shared.options.tuning.writer_lag);
                shared.signals.set(Flag::WriterFull, false);
                Ok(())
            }
            Err(error) if error.is_disk_full() => {
                shared.maintenance_wakeup.wake_soon();
                if shared.signals.set(Flag::WriterFull, true) {
                    tracing::error!(%error, "the disk is full; confirms wait until there is space again");
                }
                Err(error)
            }
            Err(error) => {
                shared.signals.fail(error.clone());
                Err(error)
            }
        }
    }
}
