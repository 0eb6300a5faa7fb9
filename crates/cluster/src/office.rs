//! What the engine on the leader has of the cluster.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::sleep;
use wardmq_audit::Outbox;
use wardmq_message_store::{Recovered, Replicator, Store};

use crate::Error;
use crate::enrolment::RosterChange;
use crate::lease::{Lease, Phase};
use crate::member::Member;
use crate::node::{Entrance, Node, Open};
use crate::settings::LEASE;
use crate::types::Command;
use crate::uptime::{millis, now_ms};

/// Allows for clocks that run at different speeds.
const LEASE_MARGIN: Duration = Duration::from_millis(100);

/// The right to run one engine. Clones share it. Once it has ended, a node must take office anew.
#[derive(Clone, derive_more::Debug)]
#[debug("Office({lease:?})")]
pub struct Office {
    node: Arc<Node>,
    member: Arc<Member>,
    lease: Arc<Lease>,
    /// From then on, no earlier leader has a lease.
    alone_from_ms: u64,
}

struct Proposer {
    member: Arc<Member>,
    lease: Arc<Lease>,
    runtime: Handle,
}

impl Replicator for Proposer {
    fn commit(&self, ops: Bytes) -> Option<u64> {
        let pause = Duration::from_micros((self.member.brake.load(SeqCst) * ops.len() as u64) >> 20);
        self.runtime.block_on(async {
            let index = propose(&self.member, &self.lease, Command::Batch(ops)).await.ok()?;
            if !pause.is_zero() {
                sleep(pause).await;
            }
            Some(index)
        })
    }
}

async fn propose(member: &Member, lease: &Lease, command: Command) -> Result<u64, Error> {
    tokio::select! {
        biased;
        () = lease.reached(Phase::Ended) => Err(Error::NotLeading),
        outcome = member.propose(lease.leader, command) => outcome.inspect_err(|_| lease.enter(Phase::Ended)),
    }
}

/// Waits until this node leads a formed cluster, and has applied all that was ever committed.
pub(crate) async fn take(node: &Arc<Node>) -> Result<(Office, Store, Recovered), Error> {
    let member = node.joined().await;
    loop {
        member.replica.step_down().await?;
        _ = member.replica.applied.subscribe().wait_for(|applied| applied.roster.is_formed).await;
        _ = member.tenure.subscribe().wait_for(|tenure| tenure.is_some_and(|tenure| tenure.is_firm)).await;
        let (tenure, lease) = {
            // Whoever ends a tenure says so first and takes this lock next, so no lease escapes them.
            let mut current = member.replica.lease.lock();
            let Some(tenure) = member.tenure.borrow().filter(|tenure| tenure.is_firm) else { continue };
            (tenure, current.insert(Lease::new(tenure.leader, member.lease_end(tenure.leader))).clone())
        };
        let proposer = Proposer { member: member.clone(), lease: lease.clone(), runtime: node.runtime.clone() };
        if propose(&member, &lease, Command::Barrier).await.is_ok()
            && let Some((store, recovered)) = member.replica.lead(lease.clone(), proposer).await?
        {
            let alone_from_ms = tenure.since_ms + millis(LEASE + LEASE_MARGIN);
            return Ok((Office { node: node.clone(), member, lease, alone_from_ms }, store, recovered));
        }
        lease.enter(Phase::Ended);
        sleep(Duration::from_millis(1)).await;
    }
}

impl Office {
    /// The time by the last leader's broker, if this node has heard it since it started.
    pub fn broker_ms(&self) -> Option<u64> {
        self.member.broker_ms()
    }

    /// Lets clients in, from every node. `broker_ms` is the engine's time.
    pub fn open(&self, entrance: impl Entrance, broker_ms: u64) {
        self.member.set_broker_ms(broker_ms);
        self.node.open.send_replace(Some(Open { entrance: Arc::new(entrance), lease: self.lease.clone() }));
    }

    /// Ready when the engine should close, and takes no more clients.
    pub async fn closing(&self) {
        self.lease.reached(Phase::WindingDown).await;
    }

    /// Whether nothing more is sent to clients or committed.
    pub fn has_ended(&self) -> bool {
        self.lease.phase() == Phase::Ended
    }

    /// Ends the office. The store stops, and follows the log again.
    pub async fn leave(&self) -> Result<(), Error> {
        self.lease.enter(Phase::Ended);
        self.node.open.send_replace(None);
        self.member.replica.step_down().await
    }

    /// Ends the office in good order, and has a member take over: the one that is named, or the fittest. It returns that
    /// one's name, and the hand-over to run.
    pub fn hand_over(&self, to: Option<&str>) -> Result<(String, impl Future<Output = ()> + use<>), Error> {
        let (member, seats) = (self.member.clone(), self.member.metrics().membership_config);
        let named = |node| Some((node, seats.get_node(&node)?.clone()));
        let mut fit = member.successors().into_iter().chain(to.map(|_| member.id)).rev().filter_map(named);
        let (successor, name) = fit.find(|(_, name)| to.is_none_or(|to| to == name)).ok_or_else(|| match to {
            Some(to) if !member.roster().members.contains_key(to) => Error::NoSuchMember(to.into()),
            Some(to) => Error::Conflict(format!("{to} cannot take over: it does not answer, or has no vote yet")),
            None => Error::Conflict("no other voter can take over".into()),
        })?;
        Ok((name, async move {
            if successor != member.id
                && let Err(error) = member.hand_over(successor).await
            {
                tracing::warn!(%error, "cannot hand leadership on");
            }
        }))
    }

    /// Returns once it is certain that this node still led after the call, and that no earlier leader can send to any
    /// client. An answer to an administrator's change waits for this.
    pub async fn confirm(&self) -> Result<(), Error> {
        propose(&self.member, &self.lease, Command::Barrier).await?;
        while let Some(rest) = self.alone_from_ms.checked_sub(now_ms()) {
            sleep(Duration::from_millis(rest + 1)).await;
        }
        Ok(())
    }

    /// Has every member append the changes in `outbox` to its audit log, until that is closed.
    pub async fn share_changes(self, mut outbox: Outbox) {
        while let Some(parcel) = outbox.next().await {
            let outcome = match parcel.json() {
                Some(json) => propose(&self.member, &self.lease, Command::Records(json)).await.map(drop),
                None => Ok(()),
            };
            if outcome.is_ok() { parcel.delivered() } else { parcel.undelivered() }
        }
    }

    /// Checks that the node at `address` can become a member, which gets its vote once it has caught up. `None` if it is one.
    pub async fn plan_adding(&self, name: &str, address: &str) -> Result<Option<RosterChange<'_>>, Error> {
        RosterChange::begin(&self.member, self.lease.leader).await.add(name, address).await
    }

    /// Checks that a member can leave the cluster. If it runs, it then stops.
    pub async fn plan_removing(&self, name: &str) -> Result<RosterChange<'_>, Error> {
        RosterChange::begin(&self.member, self.lease.leader).await.remove(name)
    }

    /// The name of the node that holds it.
    pub fn holder(&self) -> &str {
        &self.node.settings.name
    }
}
