//! The thread that writes the log. What has gathered while it synced goes into one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use openraft::storage::IOFlushed;
use tokio::sync::{oneshot, watch};
use wardmq_message_store::{Entry, EntryLog, Error};

use crate::error::Failure;
use crate::settings::STALL;
use crate::types::Types;
use crate::uptime::{millis, now_ms};

const RETRY_ON_FULL_DISK: Duration = Duration::from_millis(100);
/// A batch is read back whole, so entries join one only up to this size.
const LARGEST_GROUP: usize = 4 << 20;

pub(crate) enum Job {
    /// Replaces the entries from `first` on.
    Write {
        first: u64,
        entries: Vec<Entry>,
        flushed: Option<IOFlushed<Types>>,
    },
    /// `first_kept` is the first entry after those that the state says are purged.
    SaveState {
        state: Vec<u8>,
        first_kept: u64,
    },
    Trim {
        is_thrifty: bool,
    },
    Answer(oneshot::Sender<()>),
}

/// What others can see of the writer, and tell it.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Past the last entry that is on the disk.
    pub synced_end: watch::Sender<u64>,
    pub is_closing: AtomicBool,
    /// When the job in hand began, or 0.
    busy_since: AtomicU64,
}

impl Progress {
    pub(crate) fn is_stalled(&self) -> bool {
        let since = self.busy_since.load(SeqCst);
        since != 0 && now_ms().saturating_sub(since) > millis(STALL)
    }
}

pub(crate) struct LogWriter {
    pub log: EntryLog,
    pub progress: Arc<Progress>,
    pub failure: Failure,
    pub first_kept: u64,
}

impl LogWriter {
    /// Ends at the first failure. Whoever waits then finds that its job was dropped.
    pub(crate) fn run(mut self, jobs: Receiver<Job>) {
        let mut next = None;
        while let Some(job) = next.take().or_else(|| jobs.recv().ok()) {
            self.progress.busy_since.store(now_ms(), SeqCst);
            let outcome = match job {
                Job::Write { first, mut entries, flushed } => {
                    let mut waiting = Vec::from_iter(flushed);
                    while next.is_none() && entries.iter().map(|it| it.ops.len()).sum::<usize>() < LARGEST_GROUP {
                        match jobs.try_recv() {
                            Ok(Job::Write { first: at, entries: more, flushed })
                                if at == first + entries.len() as u64 =>
                            {
                                entries.extend(more);
                                waiting.extend(flushed);
                            }
                            Ok(other) => next = Some(other),
                            Err(_) => break,
                        }
                    }
                    self.persist(|log| log.write(first, &entries)).map(|()| {
                        self.progress.synced_end.send_replace(first + entries.len() as u64);
                        waiting.into_iter().for_each(|flushed| flushed.io_completed(Ok(())));
                    })
                }
                Job::SaveState { state, first_kept } => {
                    self.log.save_state(&state).map(|()| self.first_kept = first_kept)
                }
                Job::Trim { is_thrifty } => match self.log.trim(self.first_kept, is_thrifty) {
                    Err(error) if error.is_disk_full() => Ok(()),
                    outcome => outcome,
                },
                Job::Answer(answer) => {
                    _ = answer.send(());
                    Ok(())
                }
            };
            self.progress.busy_since.store(0, SeqCst);
            if let Err(error) = outcome {
                self.failure.raise(error);
                return;
            }
        }
    }

    /// Waits out a full disk. Meanwhile the node counts as stalled, and the others go on without it.
    fn persist(&self, write: impl Fn(&EntryLog) -> Result<(), Error>) -> Result<(), Error> {
        let mut has_warned = false;
        loop {
            match write(&self.log) {
                Err(error) if error.is_disk_full() && !self.progress.is_closing.load(SeqCst) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::error!(%error, "the disk is full, so this node takes no more entries; make room, or empty its data folder and restart it");
                    }
                    std::thread::sleep(RETRY_ON_FULL_DISK);
                    _ = self.log.trim(self.first_kept, true);
                }
                outcome => return outcome,
            }
        }
    }
}
