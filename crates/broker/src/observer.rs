//! Routes as operators see them, and telling the audit log of them.

use wardmq_access::Actor;
use wardmq_protocol::Table;

use crate::controls::Reach;
use crate::resource::ResourceRef;

/// What a route does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RouteKind {
    /// From an exchange to a queue or another exchange.
    Binding,
    /// From a queue to its dead-letter target.
    DeadLetter,
    /// From an exchange to its alternate exchange.
    Alternate,
    /// A policy that sets limits on one resource, which is both source and target.
    Policy,
    /// A shovel with both ends on this broker. Its key is its name.
    Shovel,
}

/// One route, for listings and the audit log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteInfo {
    /// What it does.
    pub kind: RouteKind,
    /// Where messages come from.
    pub source: ResourceRef,
    /// Where they go. It may not exist; an exchange with an empty name is the default exchange.
    pub target: ResourceRef,
    /// The binding key, or the dead-letter routing key.
    pub key: Option<String>,
    /// A binding's arguments.
    pub arguments: Table,
    /// The policy that set it up, if one did.
    pub policy: Option<String>,
    /// Whose rights it acts with, the earliest first.
    pub authors: Vec<Actor>,
    /// How much their rights let through.
    pub reach: Reach,
    /// How many dead letters wait for it.
    pub waiting: u64,
    /// How many messages it has missed while suspended, since the broker started.
    pub turned_away: u64,
}

impl RouteInfo {
    /// False while it is suspended.
    pub fn is_live(&self) -> bool {
        self.reach != Reach::Nothing
    }
}

/// Hears of routes that were suspended or are live again.
pub trait RouteObserver: std::fmt::Debug + Send + Sync + 'static {
    /// It is called with the broker's locks held: it must be quick, and must not call the broker.
    fn route_changed(&self, route: &RouteInfo);
}
