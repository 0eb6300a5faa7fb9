//! What a node has from its start on, whether it has joined a cluster or not.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use wardmq_transport::Socket;

use crate::Settings;
use crate::error::Failure;
use crate::lease::{Lease, Phase};
use crate::member::Member;
use crate::peers::Peers;
use crate::raft_log::RaftLog;
use crate::uptime::millis;
use crate::wire::{Caller, Door, Lead, Report};

/// How clients reach the engine of the leader.
pub trait Entrance: Send + Sync + 'static {
    /// Takes a client over. It waits while too many others are logging in.
    fn admit(&self, caller: Caller, stream: Box<dyn Socket>) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}

/// An engine that takes clients.
#[derive(Clone)]
pub(crate) struct Open {
    pub entrance: Arc<dyn Entrance>,
    pub lease: Arc<Lease>,
}

pub(crate) struct Node {
    pub settings: Arc<Settings>,
    pub started: std::time::Instant,
    pub log: RaftLog,
    pub peers: Arc<Peers>,
    pub failure: Failure,
    /// Raft has threads of its own, so that busy clients cannot make it miss a heartbeat.
    pub runtime: Handle,
    pub member: watch::Sender<Option<Arc<Member>>>,
    /// The cluster whose leader has asked this node in, or that it has decided to found. The first stands.
    pub destination: watch::Sender<Option<u64>>,
    pub open: watch::Sender<Option<Open>>,
    /// Turns to connect to the leader for a client.
    pub dials: [Semaphore; Door::KINDS],
    pub digests: Mutex<BTreeMap<String, String>>,
}

impl Node {
    pub(crate) fn member(&self) -> Option<Arc<Member>> {
        self.member.borrow().clone()
    }

    pub(crate) async fn joined(&self) -> Arc<Member> {
        let member = self.member.subscribe().wait_for(Option::is_some).await.ok().and_then(|member| member.clone());
        member.expect("the sender is in `self`")
    }

    /// Returns whether `cluster` is where this node goes.
    pub(crate) fn head_for(&self, cluster: u64) -> bool {
        self.destination.send_modify(|destination| _ = destination.get_or_insert(cluster));
        *self.destination.borrow() == Some(cluster)
    }

    /// The engine on this node, if it takes clients just now.
    pub(crate) fn engine(&self) -> Option<Open> {
        self.open.borrow().clone().filter(|open| open.lease.phase() == Phase::Running && open.lease.is_held())
    }

    pub(crate) fn report(&self) -> Report {
        let (state, member) = (self.log.state(), self.member());
        let mut report = Report {
            node: state.node,
            cluster: *self.destination.borrow(),
            version: env!("CARGO_PKG_VERSION").into(),
            has_standalone_data: self.settings.has_standalone_data && member.is_none(),
            configured: self.settings.members.keys().cloned().collect(),
            digests: self.digests.lock().clone(),
            wall_ms: millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            is_stalled: self.log.is_stalled(),
            free_disk: u64::MAX,
            ..Report::default()
        };
        let Some(member) = member else { return report };
        let applied = member.replica.applied.borrow().clone();
        (report.term, report.applied) = (member.metrics().current_term, applied.end());
        report.free_disk = member.replica.store().stats().free_disk_bytes;
        report.lead = member.tenure.borrow().filter(|tenure| tenure.is_firm).map(|_| Lead {
            is_serving: self.engine().is_some(),
            roster: applied.roster,
            seats: applied.seats,
            first_needed: member.first_needed.load(SeqCst),
            broker_ms: member.broker_ms(),
        });
        report
    }
}
