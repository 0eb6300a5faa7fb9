//! What the journal does in a cluster: the leader's batches go to a majority, and the floor rises before files go.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::floor::{Cut, Floor};
use crate::folder::Folder;
use crate::twin::TwinFile;
use crate::{EntryLog, Error};

/// How the leader's store reaches the cluster.
pub trait Replicator: Send + Sync + 'static {
    /// Makes `ops` the next entry, and blocks until that is committed and in this member's [`EntryLog`]. Returns its
    /// number. `None` stops the store: this member has stopped leading, and the entry may yet be committed or not.
    fn commit(&self, ops: Bytes) -> Option<u64>;
}

pub(crate) struct Member {
    pub log: EntryLog,
    /// Past the last entry whose ops the store has. It changes only under the journal's lock on its output.
    pub next_entry: AtomicU64,
    /// Where the snapshot ends.
    first_entry: AtomicU64,
    pub replicator: OnceLock<Box<dyn Replicator>>,
    floor: Mutex<(TwinFile, Floor)>,
}

impl Member {
    /// All entries before `committed` are committed, and in `log`.
    pub(crate) fn open(folder: &Folder, log: EntryLog, committed: u64) -> Result<Self, Error> {
        let (file, bytes) = TwinFile::open(folder, &folder.floor())?;
        let floor = Floor::decode(folder, &bytes)?;
        let (next_entry, first_entry) = (floor.end.max(committed).into(), 0.into());
        let member =
            Self { log, next_entry, first_entry, replicator: OnceLock::new(), floor: Mutex::new((file, floor)) };
        member.raise_floor(|_| ()).map(|()| member)
    }

    pub(crate) fn floor(&self) -> Floor {
        self.floor.lock().1.clone()
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.replicator.get().is_some()
    }

    pub(crate) fn commit(&self, ops: Bytes) -> Result<u64, Error> {
        let size = ops.len() as u64;
        let number = self.replicator.get().and_then(|replicator| replicator.commit(ops)).ok_or(Error::Closed)?;
        self.next_entry.store(number + 1, SeqCst);
        Ok(size)
    }

    /// Makes every later opening replay all that the store has now.
    pub(crate) fn raise_floor(&self, edit: impl FnOnce(&mut Floor)) -> Result<(), Error> {
        let (file, stored) = &mut *self.floor.lock();
        let mut floor = Floor { end: stored.end.max(self.next_entry.load(SeqCst)), ..stored.clone() };
        edit(&mut floor);
        if floor != *stored {
            // Half a write, and another after it, could spoil both copies.
            file.write(&floor.encode()).map_err(Error::into_fatal)?;
            *stored = floor;
        }
        Ok(())
    }

    /// Comes before a layer that ends at `cut` is added to the snapshot.
    pub(crate) fn announce(&self, cut: Cut) -> Result<(), Error> {
        self.raise_floor(|floor| floor.cuts[1] = cut)
    }

    /// The snapshot ends at `cut` for good.
    pub(crate) fn adopt(&self, cut: Cut) {
        self.floor.lock().1.cuts = [cut; 2];
        self.first_entry.store(cut.entry, SeqCst);
    }

    pub(crate) fn first_entry(&self) -> u64 {
        self.first_entry.load(SeqCst)
    }
}
