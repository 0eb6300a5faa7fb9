//! Queues and exchanges as the access decision sees them.

use std::ops::Deref;
use std::sync::Arc;

use wardmq_access::{Acl, Kind, Resource};

use crate::controls::{Controls, NamedRoute};
use crate::exchange::Exchange;
use crate::queue::Queue;
use crate::refuse::describe;

/// A queue or an exchange that exists.
#[derive(Clone)]
pub(crate) enum QueueOrExchange {
    Queue(Arc<Queue>),
    Exchange(Arc<Exchange>),
}

impl QueueOrExchange {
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

    pub(crate) fn controls(&self) -> &Controls {
        match self {
            Self::Queue(queue) => &queue.controls,
            Self::Exchange(exchange) => &exchange.controls,
        }
    }

    /// The dead-letter route or alternate exchange that its own arguments set up.
    pub(crate) fn declared_route(&self) -> Option<Arc<NamedRoute>> {
        self.controls().route.load_full().filter(|route| route.policy.is_none())
    }

    /// The policy that set up its dead-letter route or alternate exchange, if one did.
    pub(crate) fn route_policy(&self) -> Option<Arc<str>> {
        self.controls().route.load().as_ref()?.policy.clone()
    }

    /// The policy that governs it, even if that is suspended.
    pub(crate) fn policy(&self) -> Option<Arc<str>> {
        self.controls().policy.lock().governed_by.clone()
    }
}

impl Deref for QueueOrExchange {
    type Target = dyn Resource;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Queue(queue) => queue,
            Self::Exchange(exchange) => exchange,
        }
    }
}

/// A queue or an exchange, or the name of one that does not exist, with its owner and grants at the time of the
/// look-up.
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", describe(self).to_string())]
pub struct ResourceRef {
    referent: Referent,
    acl: Option<Arc<Acl>>,
}

#[derive(Clone)]
enum Referent {
    Existing(QueueOrExchange),
    Name(Arc<Name>),
}

struct Name {
    kind: Kind,
    namespace: Box<str>,
    name: Box<str>,
}

impl ResourceRef {
    /// Whether it stays until someone deletes it: it outlives a restart, and neither expires nor is auto-delete.
    pub fn is_lasting(&self) -> bool {
        self.existing().is_some_and(|resource| {
            let goes_by_itself = match resource {
                QueueOrExchange::Queue(queue) => queue.spec.auto_delete || queue.declared.expires.is_some(),
                QueueOrExchange::Exchange(exchange) => exchange.spec.auto_delete,
            };
            resource.is_stored() && !goes_by_itself
        })
    }

    /// False for a bare name, and for one whose owner and grants are only remembered.
    pub fn exists(&self) -> bool {
        self.existing().is_some()
    }

    pub(crate) fn of(resource: &QueueOrExchange) -> Self {
        Self::holding(resource.clone())
    }

    pub(crate) fn holding(resource: QueueOrExchange) -> Self {
        Self { acl: resource.acl(), referent: Referent::Existing(resource) }
    }

    /// This very resource, and not a later one of the same name. It may have been deleted since.
    pub(crate) fn existing(&self) -> Option<&QueueOrExchange> {
        match &self.referent {
            Referent::Existing(resource) => Some(resource),
            Referent::Name(_) => None,
        }
    }

    pub(crate) fn named(resource: &impl Resource) -> Self {
        let name = Name { kind: resource.kind(), namespace: resource.namespace().into(), name: resource.name().into() };
        Self { referent: Referent::Name(Arc::new(name)), acl: resource.acl() }
    }
}

impl Resource for ResourceRef {
    fn kind(&self) -> Kind {
        match &self.referent {
            Referent::Existing(resource) => resource.kind(),
            Referent::Name(name) => name.kind,
        }
    }

    fn namespace(&self) -> &str {
        match &self.referent {
            Referent::Existing(resource) => resource.namespace(),
            Referent::Name(name) => &name.namespace,
        }
    }

    fn name(&self) -> &str {
        match &self.referent {
            Referent::Existing(resource) => resource.name(),
            Referent::Name(name) => &name.name,
        }
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        self.acl.clone()
    }
}
