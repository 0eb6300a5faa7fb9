//! A node that has joined a cluster: Raft, and all that it runs on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use openraft::{Config, Instant, LogIdOptionExt, RaftMetrics, ServerState, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use wardmq_audit::Audit;

use crate::answers::Answers;
use crate::error::{Failure, blocking};
use crate::machine::{Machine, Raft};
use crate::network::Network;
use crate::peers::Peers;
use crate::raft_log::RaftLog;
use crate::replica::Replica;
use crate::settings::{ELECTION, HEARTBEAT, LEASE};
use crate::snapshots::Inbox;
use crate::types::{Command, LeaderId, NodeId, Roster, Types};
use crate::uptime::{millis, now_ms};
use crate::{Error, Settings};

const RETRY_REFUSED_WRITE: Duration = Duration::from_millis(10);

/// The time for which Raft has this node as its leader. Engines may come and go within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenure {
    pub leader: LeaderId,
    /// By [`now_ms`], and not before the votes were cast.
    pub since_ms: u64,
    /// A majority answers, and no successor is being sought.
    pub is_firm: bool,
}

pub(crate) struct Member {
    pub id: NodeId,
    pub settings: Arc<Settings>,
    pub raft: Raft,
    pub log: RaftLog,
    pub replica: Arc<Replica>,
    pub peers: Arc<Peers>,
    pub answers: Arc<Answers>,
    pub inbox: Inbox,
    pub failure: Failure,
    pub tenure: watch::Sender<Option<Tenure>>,
    /// The leadership that this node has last voted for or followed. Raft's own signal wakes at every entry.
    pub followed: watch::Sender<Option<LeaderId>>,
    /// Held while leadership is being handed on.
    pub handing_over: tokio::sync::Mutex<()>,
    /// Held while the roster is read and changed.
    pub changing_roster: tokio::sync::Mutex<()>,
    /// How long the leader pauses for each MiB, in microseconds, so that a follower can gain ground.
    pub brake: AtomicU64,
    /// The first entry that this node keeps for the others.
    pub first_needed: AtomicU64,
    /// The broker's time, and [`now_ms`] at that moment.
    broker_time: Mutex<Option<(u64, u64)>>,
    /// Since it started, it has once had all that the leader had.
    pub has_caught_up: AtomicBool,
    pub is_stopping: AtomicBool,
    /// How many leaderships it has seen begin.
    pub elections: AtomicU64,
}

fn raft_config() -> Config {
    Config {
        heartbeat_interval: millis(HEARTBEAT),
        election_timeout_min: millis(ELECTION[0]),
        election_timeout_max: millis(ELECTION[1]),
        enable_pre_vote: Some(true),
        // Housekeeping decides when to purge, since it knows sizes and not just counts.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 4,
        max_payload_entries: 1024,
        // The leader sends an entry while it syncs it.
        broadcast_submitted_on_append: Some(true),
        // Otherwise a follower that comes back with an older disk would stop the leader, and each next one.
        allow_log_reversion: Some(true),
        // A leader that restarts has lost its lease, so it must be elected again.
        enable_leader_restore: Some(false),
        ..Config::default()
    }
}

impl Member {
    pub(crate) async fn start(
        settings: Arc<Settings>,
        log: RaftLog,
        peers: Arc<Peers>,
        audit: Audit,
        failure: Failure,
    ) -> Result<Arc<Self>, Error> {
        let (for_store, its_log) = (settings.clone(), log.clone());
        let replica = blocking(move || Replica::open(&for_store, its_log, audit)).await?;
        let (id, answers) = (log.state().node, Arc::<Answers>::default());
        // Two nodes with one id would look healthy, and count as one.
        if let Some(owner) = replica.applied.borrow().seats.names.get(&id).filter(|owner| **owner != settings.name) {
            let own = &settings.name;
            return Err(Error::Fatal(format!(
                "this data folder is {owner}'s, and the configuration names the node {own}; correct `name`, or if this is \
                 a copy of {owner}'s folder, empty it"
            )));
        }
        let network = Network { peers: peers.clone(), answers: answers.clone(), replica: replica.clone() };
        let machine = Machine { replica: replica.clone(), failure: failure.clone() };
        let config = Arc::new(raft_config().validate().map_err(Error::fatal)?);
        let raft = Raft::new(id, config, network, log.clone(), machine).await;
        let raft =
            raft.map_err(|error| Error::Damaged(format!("the cluster's log does not fit the store: {error}")))?;
        // Raft takes all that it has just applied to be in a snapshot, and may purge it.
        replica.save_note().await?;
        peers.enrol(replica.applied.borrow().addresses());
        Ok(Arc::new(Self {
            id,
            settings,
            raft,
            first_needed: log.state().first_kept().into(),
            log,
            replica,
            peers,
            answers,
            inbox: Inbox::default(),
            failure,
            tenure: watch::Sender::default(),
            followed: watch::Sender::default(),
            handing_over: Default::default(),
            changing_roster: Default::default(),
            brake: AtomicU64::default(),
            broker_time: Mutex::default(),
            has_caught_up: AtomicBool::default(),
            is_stopping: AtomicBool::default(),
            elections: AtomicU64::default(),
        }))
    }

    pub(crate) fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub(crate) fn roster(&self) -> Roster {
        self.replica.applied.borrow().roster.clone()
    }

    /// The leadership that Raft gives this node just now.
    pub(crate) fn leadership(&self) -> Option<LeaderId> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.state == ServerState::Leader && metrics.vote.committed).then_some(metrics.vote.leader_id)
    }

    /// The leader that this node knows of, with its name.
    pub(crate) fn known_leader(&self) -> Option<(LeaderId, String)> {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let name = metrics.membership_config.membership().get_node(&metrics.current_leader?)?;
        Some((metrics.vote.leader_id, name.clone()))
    }

    /// How long ago a follower last heard from the leader that it knows of, if it has since it started.
    pub(crate) fn since_contact(&self) -> Option<Duration> {
        self.raft.server_metrics().borrow_watched().last_leader_contact.map(|at| at.elapsed())
    }

    /// Until when `leader`, which is this node, may send to clients.
    pub(crate) fn lease_end(&self, leader: LeaderId) -> u64 {
        let seats = self.raft.server_metrics().borrow_watched().membership_config.clone();
        match self.answers.of_majority(seats.membership(), leader) {
            0 => 0,
            answered_ms => answered_ms + millis(LEASE),
        }
    }

    /// How many entries the leader knows `node` to have.
    pub(crate) fn matched_end(metrics: &RaftMetrics<Types>, node: NodeId) -> Option<u64> {
        let matched = metrics.replication.as_ref()?.get(&node)?;
        matched.is_some().then(|| matched.next_index())
    }

    /// Appends `command` as `leader`, and returns its index once it is committed and applied here.
    pub(crate) async fn propose(&self, leader: LeaderId, command: Command) -> Result<u64, Error> {
        loop {
            let (responder, response) = ProgressResponder::complete_only();
            let sent = self.raft.write(command.clone()).with_leader(leader).responder(responder).await;
            sent.map_err(|_| Error::NotLeading)?;
            match response.await {
                Ok(Ok(written)) => return Ok(written.log_id.index),
                // Raft takes nothing while its own lease has lapsed. The entry is in no log, so it can go again.
                Ok(Err(ClientWriteError::ForwardToLeader(_))) if self.leadership() == Some(leader) => {
                    sleep(RETRY_REFUSED_WRITE).await;
                }
                _ => return Err(Error::NotLeading),
            }
        }
    }

    pub(crate) fn broker_ms(&self) -> Option<u64> {
        self.broker_time.lock().map(|(broker_ms, at_ms)| broker_ms + now_ms().saturating_sub(at_ms))
    }

    pub(crate) fn set_broker_ms(&self, broker_ms: u64) {
        *self.broker_time.lock() = Some((broker_ms, now_ms()));
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}
