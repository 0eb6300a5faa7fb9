//! Looking at the cluster and changing its members, on the node that leads it.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::OwnedRwLockReadGuard;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind};
use wardmq_audit::Event;
use wardmq_cluster::{Cluster, Error as ClusterError, Figures, Office, Status};

use crate::error::{Error, Problem, Result};
use crate::service::{Admin, Seat};

/// A request to a cluster's leader that may change something.
pub struct Pending {
    office: Office,
    _in_hand: OwnedRwLockReadGuard<()>,
}

impl Pending {
    /// Returns once what the request has done, or has found to be done already, holds on every node.
    pub async fn confirm(self) -> Result<()> {
        Ok(self.office.confirm().await?)
    }
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Invalid(_) => Self::invalid(error),
            ClusterError::NoSuchMember(_) => Self::new(Problem::NotFound, error).hint("see `wardmq cluster status`"),
            ClusterError::Conflict(_) => Self::new(Problem::Conflict, error),
            ClusterError::NotLeading => Self::new(Problem::Unavailable, error),
            _ => Self::internal("the cluster failed", error),
        }
    }
}

impl Admin {
    /// Tells the service, once, that its engine holds `office`.
    pub fn set_cluster(&self, cluster: Cluster, office: Office) {
        _ = self.0.seat.set(Seat { cluster, office, answering: Arc::default() });
    }

    /// `None` on a node that stands alone.
    pub async fn begin_request(&self) -> Option<Pending> {
        let seat = self.0.seat.get()?;
        Some(Pending { office: seat.office.clone(), _in_hand: seat.answering.clone().read_owned().await })
    }

    pub(crate) fn cluster_figures(&self) -> Option<Figures> {
        self.0.seat.get().map(|seat| seat.cluster.figures())
    }

    fn seat(&self) -> Result<&Seat> {
        let alone =
            || Error::new(Problem::Conflict, "this broker stands alone").hint("a [cluster] table makes it a member");
        self.0.seat.get().ok_or_else(alone)
    }

    pub fn leader(&self, who: &Actor) -> Result<String> {
        self.access().authority(who).may(Kind::Metrics, Action::Get, ALL_NAMESPACES, "")?;
        Ok(self.seat()?.office.holder().into())
    }

    pub async fn cluster_status(&self, who: &Actor) -> Result<Status> {
        self.leader(who)?;
        Ok(self.seat()?.cluster.status().await)
    }

    /// Decides, and returns the record to make.
    fn change_cluster(&self, who: &Actor, action: &str) -> Result<(&Office, Event)> {
        let rule = self.access().authority(who).may_change_cluster()?;
        Ok((&self.seat()?.office, Event::change(who, action).with_rule(rule)))
    }

    pub async fn add_member(&self, who: &Actor, name: &str, address: &str) -> Result<()> {
        let (office, event) = self.change_cluster(who, "cluster.add")?;
        let event = event.on("member", name).with_details(json!({ "address": address }));
        if let Some(change) = office.plan_adding(name, address).await? {
            self.record(event).await?;
            change.commit().await?;
        }
        Ok(())
    }

    pub async fn remove_member(&self, who: &Actor, name: &str) -> Result<()> {
        let (office, event) = self.change_cluster(who, "cluster.remove")?;
        let change = office.plan_removing(name).await?;
        self.record(event.on("member", name)).await?;
        Ok(change.commit().await?)
    }

    /// Returns the member that is about to take over.
    pub async fn transfer_leadership(&self, who: &Actor, to: Option<&str>) -> Result<String> {
        let (office, event) = self.change_cluster(who, "cluster.transfer")?;
        let (successor, hand_over) = office.hand_over(to)?;
        self.record(event.on("member", &successor)).await?;
        tokio::spawn(hand_over);
        Ok(successor)
    }
}
