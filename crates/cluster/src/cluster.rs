//! The handle to a running node.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use wardmq_audit::Audit;
use wardmq_message_store::{Recovered, Store};
use wardmq_transport::{Listener, ListenerSettings};

use crate::error::Failure;
use crate::lobby::{self, Conversion};
use crate::node::Node;
use crate::office::{self, Office};
use crate::peers::{Peers, leader_among};
use crate::relay::{DIALS_AT_ONCE, Way, find_way};
use crate::settings::{SILENCE, STALL};
use crate::status::{self, Figures, Status};
use crate::wire::Caller;
use crate::{Error, Settings, folder, housekeeping, leading, port, reconcile, snapshots};

/// How long a client waits for there to be a leader.
pub const WAIT_FOR_A_LEADER: Duration = Duration::from_secs(5);

/// One node of a cluster. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster({:?})", node.settings.name)]
pub struct Cluster {
    node: Arc<Node>,
    threads: Arc<Mutex<Option<Threads>>>,
}

impl Cluster {
    /// Opens the cluster port, and goes on to found or join a cluster. Changes that others make go to `audit`.
    pub fn start(settings: Settings, audit: Audit, convert: Conversion) -> Result<Self, Error> {
        let listener = Listener::bind(ListenerSettings::new(settings.bind)).map_err(Error::fatal)?;
        let (settings, failure) = (Arc::new(settings), Failure::default());
        let log = folder::open_log(&settings, &failure)?;
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("cluster").enable_all().build();
        let runtime = runtime.map_err(Error::fatal)?;
        let node = Arc::new(Node {
            peers: Peers::new(settings.clone(), log.clone()),
            destination: watch::Sender::new(log.state().cluster),
            runtime: runtime.handle().clone(),
            settings,
            started: std::time::Instant::now(),
            log,
            failure,
            member: watch::Sender::default(),
            open: watch::Sender::default(),
            dials: DIALS_AT_ONCE.map(Semaphore::new),
            digests: Mutex::default(),
        });
        tracing::info!(name = node.settings.name, address = %listener.local_addr(), "listening for the cluster");
        let (mut tasks, failure) = (JoinSet::new(), node.failure.clone());
        tasks.spawn(port::serve(node.clone(), listener));
        let life = runtime.spawn(live(node.clone(), audit, convert));
        tasks.spawn(async move { _ = failure.raise(life.await.unwrap_or_else(Error::fatal)) });
        Ok(Self { node, threads: Arc::new(Mutex::new(Some(Threads { runtime: Some(runtime), tasks }))) })
    }

    /// Sets the digests, by name, of the parts of the configuration that all members should agree on.
    pub fn set_digests(&self, digests: BTreeMap<String, String>) {
        *self.node.digests.lock() = digests;
    }

    /// Replaces the addresses in [`Settings::members`].
    pub fn set_addresses(&self, members: BTreeMap<String, String>) {
        *self.node.peers.configured.lock() = members;
    }

    /// Whether this node has joined a cluster.
    pub fn is_member(&self) -> bool {
        self.node.member().is_some()
    }

    /// Waits until the node cannot go on.
    pub async fn failed(&self) -> Error {
        self.node.failure.raised().await
    }

    /// Waits until this node should run the engine, and hands it the store, as if that had been opened after a crash.
    pub async fn take_office(&self) -> Result<(Office, Store, Recovered), Error> {
        office::take(&self.node).await
    }

    /// Finds the engine for a client, unless there is none within `patience`.
    pub async fn find_way(&self, caller: &Caller, patience: Duration) -> Option<Way> {
        timeout(patience, find_way(&self.node, caller)).await.ok()
    }

    /// Asks every member how it is.
    pub async fn status(&self) -> Status {
        status::gather(&self.node).await
    }

    /// This node's numbers.
    pub fn figures(&self) -> Figures {
        status::figures(&self.node)
    }

    /// Why clients should be sent to another node, if they should.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let Some(member) = self.node.member() else { return Some("this node has not joined its cluster yet") };
        if member.is_stopping() {
            Some("this node is stopping")
        } else if member.log.is_stalled() {
            Some("this node's disk is full, or has stalled")
        } else if !member.replica.applied.borrow().seats.is_voter(member.id) || !member.has_caught_up.load(SeqCst) {
            Some("this node has not caught up with a leader yet")
        } else if member.leadership().is_none() && member.since_contact().is_none_or(|time| time > SILENCE) {
            Some("no leader reaches this node")
        } else {
            None
        }
    }

    /// Writes a standalone copy of the store to the folder `to`, and returns its catalog. It has all that was confirmed
    /// before the call, or without a leader all that this node has. It blocks.
    pub fn copy_store(&self, to: &Path) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Error> {
        self.back_up_store(|backup| backup.write_to(to))
    }

    /// As [`copy_store`](Self::copy_store), for a copy that `write` makes.
    pub fn back_up_store<T>(
        &self,
        write: impl FnOnce(wardmq_message_store::Backup) -> Result<T, wardmq_message_store::Error>,
    ) -> Result<T, Error> {
        let behind = || Error::Conflict("this node has not caught up with the leader; try later, or on another".into());
        let (member, runtime) = (self.node.member().ok_or_else(behind)?, &self.node.runtime);
        let caught_up = async {
            let reports = member.peers.poll().await;
            let goal = leader_among(&reports, member.log.state().cluster).map_or(1, |(_, report, _)| report.applied);
            timeout(STALL, member.replica.reach(goal)).await
        };
        runtime.block_on(caught_up).map_err(|_| behind())?;
        let store = member.replica.store();
        let written = snapshots::begin_copy(&member.replica, &store, runtime).and_then(|(copy, _)| Ok(write(copy)?));
        if store.has_stopped() {
            return Err(Error::Conflict("this node's role changed meanwhile; run the command again".into()));
        }
        written
    }

    /// Ends this node's engine in good order, has another member take over, and stands in no more elections.
    pub async fn resign(&self) {
        let Some(member) = self.node.member() else { return };
        member.is_stopping.store(true, SeqCst);
        member.raft.runtime_config().elect(false);
        match member.best_successor() {
            Some(successor) => _ = member.hand_over(successor).await,
            None => member.wind_down().await,
        }
    }

    /// Stops the node. All that it has answered for is on its disk already.
    pub async fn close(&self) -> Result<(), Error> {
        let Some(mut threads) = self.threads.lock().take() else { return Ok(()) };
        threads.tasks.shutdown().await;
        self.node.log.begin_closing();
        let Some(member) = self.node.member() else { return Ok(()) };
        member.replica.end_engine();
        member.replica.begin_closing();
        _ = member.raft.shutdown().await;
        let closed = member.replica.close().await;
        _ = self.node.log.settle().await;
        closed
    }
}

/// Raft's runtime, and the tasks on the caller's.
struct Threads {
    runtime: Option<Runtime>,
    tasks: JoinSet<()>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        // An ordinary drop would block, which async code must not.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Returns why the node must stop.
async fn live(node: Arc<Node>, audit: Audit, convert: Conversion) -> Error {
    let member = match lobby::join(&node, audit, convert).await {
        Ok(member) => member,
        Err(error) => return error,
    };
    node.member.send_replace(Some(member.clone()));
    tokio::select! {
        () = leading::lead_when_elected(member.clone(), |leader| reconcile::reconcile(&member, leader)) => Error::NotLeading,
        error = housekeeping::run(&member) => error,
    }
}
