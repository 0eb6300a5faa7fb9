//! What a node does for as long as Raft has it lead: it renews the lease, and it gives way when it should.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::lease::Phase;
use crate::member::{Member, Tenure};
use crate::settings::{HEARTBEAT, LEASE};
use crate::types::{LeaderId, NodeId};
use crate::uptime::{millis, now_ms};

/// After so long without a lease, the engine ends. From then on the node is quiet and speaks by turns of this length.
const LONGEST_LAPSE: Duration = Duration::from_secs(2);
/// How long an engine has to close its connections in good order, and a successor to take over.
const HANDOVER_STEP: Duration = Duration::from_secs(2);

/// Runs `duties` beside the lease for each tenure. It never ends.
pub(crate) async fn lead_when_elected<F: Future>(member: Arc<Member>, duties: impl Fn(LeaderId) -> F) {
    let (mut changes, mut known) = (member.raft.server_metrics(), None);
    loop {
        let followed = Some(changes.borrow_watched().vote.leader_id);
        member.followed.send_if_modified(|shown| std::mem::replace(shown, followed) != followed);
        // After a restart, Raft remembers a leader that may be long gone.
        let is_present = member.leadership().is_some() || member.since_contact().is_some();
        if let Some((leader, name)) = member.known_leader().filter(|(leader, _)| is_present && known != Some(*leader)) {
            known = Some(leader);
            member.elections.fetch_add(1, SeqCst);
            tracing::info!(leader = name, term = leader.term, "the cluster has elected a leader");
        }
        let Some(leader) = member.leadership() else {
            if changes.changed().await.is_err() {
                return std::future::pending().await;
            }
            continue;
        };
        let deposed = async { while changes.changed().await.is_ok() && member.leadership() == Some(leader) {} };
        tokio::select! {
            () = keep_lease(&member, leader) => {}
            () = give_way_when_unfit(&member) => {}
            _ = duties(leader) => {}
            () = deposed => {}
        }
        member.tenure.send_replace(None);
        member.replica.end_engine();
        member.answers.hush(false);
        member.brake.store(0, SeqCst);
        sleep(Duration::from_millis(1)).await;
    }
}

async fn keep_lease(member: &Member, leader: LeaderId) {
    let since_ms = now_ms();
    loop {
        let (lease_end, now) = (member.lease_end(leader), now_ms());
        member
            .replica
            .lease
            .lock()
            .iter()
            .filter(|lease| lease.leader == leader)
            .for_each(|lease| lease.renew(lease_end));
        let turn = now.saturating_sub(lease_end.max(since_ms)) / millis(LONGEST_LAPSE);
        if turn > 0 && member.replica.lease.lock().as_ref().is_some_and(|lease| lease.phase() != Phase::Ended) {
            tracing::warn!("a majority of the cluster does not answer, so this node stops serving");
            member.replica.end_engine();
        }
        member.answers.hush(turn % 2 == 1);
        let is_firm = now < lease_end && member.handing_over.try_lock().is_ok() && !member.is_stopping();
        let tenure = Some(Tenure { leader, since_ms, is_firm });
        member.tenure.send_if_modified(|shown| std::mem::replace(shown, tenure) != tenure);
        _ = timeout(HEARTBEAT, member.answers.first_answer.notified()).await;
    }
}

/// Heartbeats alone would keep a leader in office that can store nothing, or that can heal nobody.
async fn give_way_when_unfit(member: &Member) {
    loop {
        let why = match timeout(LEASE, member.answers.snapshot_refused.notified()).await {
            Ok(()) => "its store is damaged",
            Err(_) if member.log.is_stalled() => "its disk has stalled",
            Err(_) => continue,
        };
        if let Some(successor) = member.best_successor() {
            tracing::error!("this node hands leadership on, because {why}");
            _ = member.hand_over(successor).await;
        }
    }
}

impl Member {
    /// The voters that could take over now, with the best last.
    pub(crate) fn successors(&self) -> Vec<NodeId> {
        let (Some(leader), metrics, reports) = (self.leadership(), self.metrics(), self.peers.last()) else {
            return Vec::new();
        };
        let (seats, roster) = (metrics.membership_config.membership(), self.roster());
        let is_fit = |node: &NodeId| {
            let name = seats.get_node(node).filter(|name| roster.members.contains_key(*name));
            let is_stalled = |name| reports.get(name).is_some_and(|it| it.as_ref().is_ok_and(|it| it.is_stalled));
            let is_answering = now_ms() < self.answers.of(*node, leader) + millis(LEASE);
            *node != self.id && is_answering && name.is_some_and(|name| !is_stalled(name))
        };
        let mut fit: Vec<_> = seats.voter_ids().filter(is_fit).collect();
        fit.sort_by_key(|node| Self::matched_end(&metrics, *node));
        fit
    }

    pub(crate) fn best_successor(&self) -> Option<NodeId> {
        self.successors().pop()
    }

    /// Gives the engine a moment to close its connections. The caller sees to it that no new one begins.
    pub(crate) async fn wind_down(&self) {
        self.tenure.send_modify(|tenure| tenure.iter_mut().for_each(|tenure| tenure.is_firm = false));
        let lease = self.replica.lease.lock().clone();
        if let Some(lease) = lease {
            lease.enter(Phase::WindingDown);
            _ = timeout(HANDOVER_STEP, lease.reached(Phase::Ended)).await;
        }
        self.replica.end_engine();
    }

    /// Ends the engine first, since the successor does not wait for the lease to run out.
    pub(crate) async fn hand_over(&self, successor: NodeId) -> Result<(), Error> {
        let _handing_over = self.handing_over.lock().await;
        let leader = self.leadership().ok_or(Error::NotLeading)?;
        self.wind_down().await;
        self.raft.trigger().transfer_leader(successor).await.map_err(Error::fatal)?;
        let mut changes = self.raft.server_metrics();
        let is_replaced = || self.known_leader().is_some_and(|(known, _)| known != leader);
        let replaced = async { while !is_replaced() && changes.changed().await.is_ok() {} };
        timeout(HANDOVER_STEP, replaced).await.map_err(|_| Error::Conflict("no other member took over".into()))
    }
}
