//! openraft's own suite for logs. It also drives a state machine, for which one that only counts stands in.

use openraft::storage::{EntryResponder, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StorageError};
use tempfile::TempDir;

use super::*;
use crate::types::{Command, LeaderId, StoredSeats};

type Meta = SnapshotMetaOf<Types>;

/// What is applied, and the last snapshot.
#[derive(Clone, Default)]
struct Counter(Arc<Mutex<(Meta, Option<Meta>)>>);

impl RaftStateMachine<Types> for Counter {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredSeats)> {
        let applied = self.0.lock().0.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        while let Some((entry, responder)) = entries.try_next().await? {
            let applied = &mut self.0.lock().0;
            applied.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(seats) = entry.payload {
                applied.last_membership = StoredSeats::new(Some(entry.log_id), seats);
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &Meta, (): ()) -> io::Result<()> {
        *self.0.lock() = (meta.clone(), Some(meta.clone()));
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(self.0.lock().1.clone().map(|meta| Snapshot { meta, snapshot: () }))
    }
}

impl RaftSnapshotBuilder<Types> for Counter {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        let (applied, snapshot) = &mut *self.0.lock();
        Ok(Snapshot { meta: snapshot.insert(applied.clone()).clone(), snapshot: () })
    }
}

fn open(folder: &TempDir) -> RaftLog {
    RaftLog::open(&folder.path().join("messages"), Options::default(), Failure::default()).unwrap()
}

struct Fresh;

impl StoreBuilder<Types, RaftLog, Counter, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, RaftLog, Counter), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let log = open(&folder);
        Ok((folder, log, Counter::default()))
    }
}

#[tokio::test]
async fn it_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test]
async fn entries_and_state_are_the_same_from_memory_from_the_disk_and_after_reopening() {
    let id = |term, index| LogId::new(LeaderId { term, node_id: 7 }, index);
    let batch = |index| Command::Batch(vec![index as u8; 300_000].into());
    let entry = |term, index| Entry { log_id: id(term, index), payload: EntryPayload::Normal(batch(index)) };
    let folder = tempfile::tempdir().unwrap();
    let mut log = open(&folder);
    for index in 0..60 {
        log.blocking_append([entry(1, index)]).await.unwrap();
    }
    log.truncate_after(Some(id(1, 49))).await.unwrap();
    log.blocking_append((50..55).map(|index| entry(2, index))).await.unwrap();
    log.purge(id(1, 9)).await.unwrap();
    log.save_vote(&Vote::new(3, 7)).await.unwrap();

    let (expected, node) = (Vec::from_iter((10..55).map(|index| entry(1 + index / 50, index))), log.state().node);
    for mut log in [log, open(&folder)] {
        assert!(log.try_get_log_entries(..).await.unwrap() == expected);
        assert!((1..10).contains(&log.limited_get_log_entries(10, 55).await.unwrap().len()));
        assert_eq!((log.read_vote().await.unwrap(), log.state().node), (Some(Vote::new(3, 7)), node));
    }
}
