//! Queues and exchanges as the access decision sees them.

use std::fmt::{self, Display};
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use wardmq_access::{Acl, Kind, Resource};

use crate::exchange::Exchange;
use crate::policy::PolicyState;
use crate::queue::Queue;
use crate::route::NamedRoute;

/// A queue or an exchange that exists.
#[derive(Clone)]
pub(crate) enum Node {
    Queue(Arc<Queue>),
    Exchange(Arc<Exchange>),
}

impl Node {
    pub(crate) fn id(&self) -> u64 {
        match self {
            Self::Queue(queue) => queue.id,
            Self::Exchange(exchange) => exchange.id,
        }
    }

    /// Whether it outlives a restart.
    pub(crate) fn is_stored(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.spec.is_stored(),
            Self::Exchange(exchange) => exchange.spec.durable,
        }
    }

    pub(crate) fn acl_cell(&self) -> &ArcSwap<Acl> {
        match self {
            Self::Queue(queue) => &queue.acl,
            Self::Exchange(exchange) => &exchange.acl,
        }
    }

    /// Its dead-letter target or alternate exchange.
    pub(crate) fn named_route(&self) -> &ArcSwapOption<NamedRoute> {
        match self {
            Self::Queue(queue) => &queue.dead_letter_route,
            Self::Exchange(exchange) => &exchange.alternate,
        }
    }

    /// The policy that set that route up, if one did.
    pub(crate) fn route_policy(&self) -> Option<Arc<str>> {
        self.named_route().load().as_ref()?.policy.clone()
    }

    /// The policy that governs it, even if that is suspended.
    pub(crate) fn policy(&self) -> Option<Arc<str>> {
        self.policy_cell().lock().governed_by.clone()
    }

    pub(crate) fn policy_cell(&self) -> &Mutex<PolicyState> {
        match self {
            Self::Queue(queue) => &queue.policy,
            Self::Exchange(exchange) => &exchange.policy,
        }
    }

    fn as_resource(&self) -> &dyn Resource {
        match self {
            Self::Queue(queue) => queue,
            Self::Exchange(exchange) => exchange,
        }
    }
}

impl Resource for Node {
    fn kind(&self) -> Kind {
        self.as_resource().kind()
    }

    fn namespace(&self) -> &str {
        self.as_resource().namespace()
    }

    fn name(&self) -> &str {
        self.as_resource().name()
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        self.as_resource().acl()
    }
}

/// A queue or an exchange, or the name of one that does not exist, with its owner and grants at the time of the
/// look-up.
#[derive(Clone)]
pub struct ResourceRef {
    kind: Kind,
    namespace: Arc<str>,
    name: Arc<str>,
    acl: Option<Arc<Acl>>,
    is_durable: bool,
    id: Option<u64>,
}

impl ResourceRef {
    /// Whether it stays until someone deletes it: it outlives a restart, and is neither exclusive nor auto-delete.
    pub fn is_durable(&self) -> bool {
        self.is_durable
    }

    /// False for a bare name, and for one whose owner and grants are only remembered.
    pub fn exists(&self) -> bool {
        self.id.is_some()
    }

    pub(crate) fn of(node: &Node) -> Self {
        let auto_delete = match node {
            Node::Queue(queue) => queue.spec.auto_delete,
            Node::Exchange(exchange) => exchange.spec.auto_delete,
        };
        Self { is_durable: node.is_stored() && !auto_delete, id: Some(node.id()), ..Self::named(node) }
    }

    /// Whether it is this very resource, and not a later one of the same name.
    pub(crate) fn is(&self, node: &Node) -> bool {
        self.id == Some(node.id())
    }

    pub(crate) fn named(resource: &impl Resource) -> Self {
        Self {
            is_durable: false,
            id: None,
            kind: resource.kind(),
            namespace: resource.namespace().into(),
            name: resource.name().into(),
            acl: resource.acl(),
        }
    }
}

impl Resource for ResourceRef {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        self.acl.clone()
    }
}

impl fmt::Debug for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", describe(self).to_string())
    }
}

/// `queue 'orders' in vhost '/'`: clients match on this wording.
pub(crate) fn describe(resource: &impl Resource) -> impl Display {
    fmt::from_fn(move |f| {
        let noun = if resource.kind() == Kind::Queues { "queue" } else { "exchange" };
        write!(f, "{noun} '{}' in vhost '{}'", resource.name(), resource.namespace())
    })
}
