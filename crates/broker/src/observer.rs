//! What the broker tells the audit log.

use wardmq_access::{Action, Actor, Resource};

use crate::route::RouteInfo;

/// It is called with the broker's locks held: it must be quick, and must not call the broker.
pub trait Observer: Send + Sync + 'static {
    /// A route was suspended, or is live again.
    fn route_changed(&self, route: &RouteInfo);

    /// An AMQP client deleted or purged something durable, in which this many messages were ready.
    fn removed(&self, who: &Actor, action: Action, resource: &dyn Resource, messages: u64);
}
