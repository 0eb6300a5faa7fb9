//! The replica as openraft's state machine.
//!
//! A snapshot is only a claim that the store reaches some entry. The copy is made when a follower needs one.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{RaftSnapshotBuilder, SnapshotMeta};
use tokio::sync::OwnedMutexGuard;

use crate::encoding::convert;
use crate::error::Failure;
use crate::replica::Replica;
use crate::types::{LogId, StoredSeats, Types, ops_of};
use crate::wire::Applied;

/// The most that is read ahead to be applied in one go.
const BYTES_AT_ONCE: usize = 2 << 20;
const ENTRIES_AT_ONCE: usize = 256;

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Snapshot = SnapshotOf<Types, Option<Received>>;

/// A whole copy in the folder for incoming snapshots, which is locked for as long as this lives.
pub(crate) struct Received {
    pub applied: Applied,
    pub _folder: OwnedMutexGuard<()>,
}

#[derive(Clone)]
pub(crate) struct Machine {
    pub replica: Arc<Replica>,
    pub failure: Failure,
}

pub(crate) fn describe(applied: &Applied) -> SnapshotMetaOf<Types> {
    let last_membership = applied.seats.clone().since(applied.seats_since);
    SnapshotMeta { last_log_id: convert(applied.last), last_membership }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Option<Received>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredSeats)> {
        let meta = describe(&self.replica.applied.borrow());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut stream: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut is_at_end = false;
        while !is_at_end {
            let (mut entries, mut responders, mut bytes) = (Vec::new(), Vec::new(), 0);
            while !is_at_end && bytes < BYTES_AT_ONCE && entries.len() < ENTRIES_AT_ONCE {
                let next = stream.try_next().await?;
                is_at_end = next.is_none();
                if let Some((entry, responder)) = next {
                    bytes += ops_of(&entry).len();
                    entries.push(entry);
                    responders.extend(responder);
                }
            }
            if !entries.is_empty() {
                self.replica.apply(entries).await.map_err(|error| self.failure.raise(error))?;
            }
            responders.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, received: Option<Received>) -> io::Result<()> {
        let received = received.ok_or_else(|| io::Error::other("a snapshot has no copy"))?;
        self.replica.install(received.applied.clone()).await.map_err(|error| self.failure.raise(error))
    }

    /// The store always reaches as far as what is applied, and the log holds all that a restart would need for that.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let meta = describe(&self.replica.applied.borrow());
        Ok(meta.last_log_id.is_some().then_some(Snapshot { meta, snapshot: None }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Option<Received>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let noted = self.replica.save_note().await.map_err(|error| self.failure.raise(error))?;
        Ok(Snapshot { meta: describe(&noted), snapshot: None })
    }
}
