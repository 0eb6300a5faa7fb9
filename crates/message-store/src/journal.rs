//! Group commit: transactions gather in a pending batch while the one before it is written and synced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Instant;

use parking_lot::Mutex;

use crate::op::Op;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::wakeup::Wakeup;
use crate::wal::{BATCH_HEADER, Tail, WalWriter};
use crate::{Error, Log, Stats};

/// A pending batch of this size is written without waiting for anyone to ask.
const EAGER_BATCH: usize = 512 << 10;

/// A transaction's place in the order of commits. The default is before all of them: nothing to wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(u64);

/// What a transaction locks.
#[derive(Default)]
pub(crate) struct Pending {
    /// Empty, or room for a batch header and then ops.
    batch: Vec<u8>,
    pub logs: BTreeMap<u64, Log>,
    /// The catalog's changes since the last checkpoint began; `None` deletes.
    pub catalog_changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Pending {
    pub(crate) fn push(&mut self, op: &Op) {
        if self.batch.is_empty() {
            self.batch.resize(BATCH_HEADER, 0);
        }
        op.encode(&mut self.batch);
    }

    pub(crate) fn size(&self) -> usize {
        self.batch.len()
    }
}

struct Output {
    wal: WalWriter,
    /// The batch being written. It stays here while the disk is full.
    batch: Vec<u8>,
    /// Nothing has been written since the last empty batch.
    ends_with_empty_batch: bool,
}

pub(crate) struct Journal {
    shared: Arc<Shared>,
    output: Mutex<Output>,
    pub pending: Mutex<Pending>,
    pub wakeup: Wakeup,
    /// The last transaction. It changes only under the `pending` lock.
    latest: AtomicU64,
    /// The last transaction that is being written, or that the writer has been asked for.
    requested: AtomicU64,
    committed: AtomicU64,
    /// The bytes that a restart would replay.
    pub unsnapshotted: AtomicU64,
    pub stats: Mutex<Stats>,
    #[cfg(feature = "simulation")]
    pub flushes_each_txn: std::sync::atomic::AtomicBool,
}

impl Journal {
    pub(crate) fn new(shared: Arc<Shared>, wal: WalWriter, logs: BTreeMap<u64, Log>, replayed: u64) -> Self {
        Self {
            shared,
            output: Mutex::new(Output { wal, batch: Vec::new(), ends_with_empty_batch: replayed == 0 }),
            pending: Mutex::new(Pending { logs, ..Pending::default() }),
            wakeup: Wakeup::default(),
            latest: AtomicU64::new(0),
            requested: AtomicU64::new(0),
            committed: AtomicU64::new(0),
            unsnapshotted: AtomicU64::new(replayed),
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
        if pending.size() == start {
            return Lsn::default();
        }
        let lsn = Lsn(self.latest.fetch_add(1, SeqCst) + 1);
        if self.shared.signals.is_raised(Flag::Failed) {
            pending.batch.clear();
        } else if pending.size() > self.shared.options.tuning.writer_lag {
            self.shared.signals.set(Flag::WriterBehind, true);
            self.wakeup.wake_now();
        } else if pending.size() >= EAGER_BATCH {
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

    /// Commits every transaction so far, and returns where the WAL then ends.
    pub(crate) fn flush(&self) -> Result<Tail, Error> {
        let mut output = self.output.lock();
        self.flush_with(&mut output, |_| ())?;
        Ok(output.wal.tail)
    }

    /// Commits every transaction so far to the present file, and goes on in `next`. `capture` sees the state between
    /// the two files. Returns also the bytes of WAL before that point. On an error, `next` is left in place.
    pub(crate) fn rotate<T>(
        &self,
        next: &mut WalWriter,
        capture: impl FnOnce(&mut Pending) -> T,
    ) -> Result<(T, u64), Error> {
        let mut output = self.output.lock();
        let captured = self.flush_with(&mut output, capture)?;
        std::mem::swap(&mut output.wal, next);
        Ok((captured, self.unsnapshotted.load(SeqCst)))
    }

    /// Commits everything, then records which records have been delivered. Nothing is committed after that.
    pub(crate) fn close(&self) -> Result<(), Error> {
        let mut output = self.output.lock();
        let mut last = Pending::default();
        last.push(&Op::Close);
        self.flush_with(&mut output, |pending| {
            for (&id, log) in &pending.logs {
                log.lock().ledger.delivered().ranges().for_each(|seqs| last.push(&Op::Delivered { log: id, seqs }));
            }
        })?;
        let written = output.wal.append(&mut last.batch);
        self.shared.signals.fail(Error::Closed);
        written.map(drop)
    }

    /// Frees the buffers of an idle store, and writes an empty batch. With that after it, damage to the last real batch
    /// cannot be taken for a torn tail.
    pub(crate) fn go_idle(&self) {
        let mut output = self.output.lock();
        if !output.ends_with_empty_batch && output.batch.is_empty() && self.shared.signals.check().is_ok() {
            output.batch.resize(BATCH_HEADER, 0);
            output.ends_with_empty_batch = self.write(&mut output).is_ok();
        }
        output.batch.shrink_to_fit();
        self.pending.lock().batch.shrink_to_fit();
    }

    fn flush_with<T>(&self, output: &mut Output, capture: impl FnOnce(&mut Pending) -> T) -> Result<T, Error> {
        let signals = &self.shared.signals;
        let mut pending = self.pending.lock();
        signals.check()?;
        if output.batch.is_empty() {
            std::mem::swap(&mut output.batch, &mut pending.batch);
        } else {
            output.batch.extend(pending.batch.get(BATCH_HEADER..).unwrap_or_default());
            pending.batch.clear();
        }
        let lsn = self.latest.load(SeqCst);
        self.requested.fetch_max(lsn, SeqCst);
        let captured = capture(&mut pending);
        signals.set(Flag::WriterBehind, false);
        drop(pending);
        if !output.batch.is_empty() {
            self.write(output)?;
            self.committed.store(lsn, SeqCst);
            signals.awaiting_commit.wake_through(lsn);
        }
        Ok(captured)
    }

    fn write(&self, output: &mut Output) -> Result<(), Error> {
        let shared = &*self.shared;
        let began = Instant::now();
        output.ends_with_empty_batch = false;
        let mut written = output.wal.append(&mut output.batch);
        if written.as_ref().is_err_and(Error::is_disk_full) && shared.spend_reserve() {
            written = output.wal.append(&mut output.batch);
        }
        shared.maintenance_wakeup.wake_soon();
        match written {
            Ok(size) => {
                self.unsnapshotted.fetch_add(size, SeqCst);
                self.stats.lock().count_sync(began.elapsed());
                output.batch.clear();
                output.batch.shrink_to(2 * shared.options.tuning.writer_lag);
                shared.signals.set(Flag::WriterFull, false);
                Ok(())
            }
            Err(error) if error.is_disk_full() => {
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
