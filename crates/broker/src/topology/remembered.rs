//! The owners and grants of shared queues and exchanges that went by themselves, kept for their return.

use std::sync::Arc;

use wardmq_access::{Acl, Kind, Resource, SubjectId, Target};
use wardmq_protocol::Refusal;

use super::Topology;
use super::capacity::Load;
use crate::controls::Authors;
use crate::exchange::ExchangeOptions;
use crate::queue::QueueSpec;
use crate::refuse;
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::sparse::shrink_if_sparse;

const REMEMBERED_MS: u64 = 30 * 24 * 3_600_000;

/// How a resource was declared.
#[derive(Clone)]
pub(crate) enum Spec {
    Queue(QueueSpec),
    Exchange(ExchangeOptions),
}

#[derive(Clone)]
pub(crate) struct Remembered {
    /// That of the resource that it was.
    pub(crate) id: u64,
    pub(crate) name: Arc<str>,
    pub(crate) spec: Spec,
    pub(crate) acl: Arc<Acl>,
    /// Whose limit on queues it goes on counting against.
    pub(crate) creator: Option<SubjectId>,
    /// Those of its dead-letter route or alternate exchange.
    pub(crate) authors: Option<Authors>,
    /// `None` while the resource is there, and only a restart would end it.
    pub(crate) gone_at: Option<u64>,
}

impl Spec {
    pub(crate) fn of(resource: &QueueOrExchange) -> Self {
        match resource {
            QueueOrExchange::Queue(queue) => Self::Queue(queue.spec.clone()),
            QueueOrExchange::Exchange(exchange) => Self::Exchange(exchange.spec.clone()),
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        if matches!(self, Self::Queue(_)) { Kind::Queues } else { Kind::Exchanges }
    }

    pub(crate) fn check_repeats(&self, was: &Self, of: &impl Resource) -> Result<(), Refusal> {
        match (self, was) {
            (Self::Queue(asked), Self::Queue(was)) => asked.check_repeats(was, of),
            (Self::Exchange(asked), Self::Exchange(was)) => asked.check_repeats(was, of),
            _ => Err(refuse::inequivalent("type", of)),
        }
    }
}

impl Remembered {
    /// What would be kept of a resource, if anything.
    pub(crate) fn of(resource: &QueueOrExchange) -> Option<Self> {
        let acl = resource.acl().filter(|acl| acl.is_shared())?;
        let (name, spec) = match resource {
            QueueOrExchange::Queue(queue) if queue.spec.exclusive_to.is_some() || queue.spec.server_named => {
                return None;
            }
            QueueOrExchange::Queue(queue) => (&queue.name, Spec::Queue(queue.spec.clone())),
            QueueOrExchange::Exchange(exchange) => (&exchange.name, Spec::Exchange(exchange.spec.clone())),
        };
        let authors = resource.declared_route().map(|route| route.authors.clone());
        let creator = if let QueueOrExchange::Queue(queue) = resource { queue.creator.clone() } else { None };
        Some(Self { id: resource.id(), name: Arc::clone(name), spec, acl, creator, authors, gone_at: None })
    }

    pub(crate) fn with(self, acl: Acl) -> Self {
        Self { acl: Arc::new(acl), ..self }
    }

    pub(crate) fn target<'a>(&'a self, namespace: &'a str) -> Target<'a> {
        Target::new(self.spec.kind(), namespace, &self.name).with_acl(Arc::clone(&self.acl))
    }

    pub(crate) fn load(&self) -> Load {
        match &self.spec {
            Spec::Queue(spec) => Load::of_queue(&self.name, &spec.arguments, 0),
            Spec::Exchange(spec) => Load::of_exchange(&self.name, &spec.arguments),
        }
    }

    pub(crate) fn forgotten_at(&self) -> u64 {
        self.gone_at.map_or(u64::MAX, |at| at.saturating_add(REMEMBERED_MS))
    }
}

impl Topology {
    pub(crate) fn remembered(&self, kind: Kind, name: &str) -> Option<&Remembered> {
        self.remembered.get(&kind)?.get(name)
    }

    pub(crate) fn all_remembered(&self) -> impl Iterator<Item = &Remembered> {
        self.remembered.values().flat_map(|by_name| by_name.values())
    }

    /// A name under which nothing exists, with the owner and grants that are remembered for it.
    pub(crate) fn absent<'a>(&'a self, kind: Kind, name: &'a str) -> Target<'a> {
        let namespace = &*self.namespace;
        self.remembered(kind, name).map_or_else(|| Target::new(kind, namespace, name), |kept| kept.target(namespace))
    }

    /// What is there under a name, or else what is remembered of it.
    pub(crate) fn current(&self, kind: Kind, name: &str) -> ResourceRef {
        self.resource(kind, name)
            .map_or_else(|| ResourceRef::named(&self.absent(kind, name)), |found| ResourceRef::of(&found))
    }

    /// It counts against the limits as it did while it was there. Nothing may be remembered under its name yet.
    pub(crate) fn add_remembered(&mut self, kept: Remembered) {
        self.count_holders(&kept.acl);
        self.load += kept.load();
        self.remembered.entry(kept.spec.kind()).or_default().insert(Arc::clone(&kept.name), kept);
    }

    pub(crate) fn remove_remembered(&mut self, kind: Kind, name: &str) -> Option<Remembered> {
        let by_name = self.remembered.get_mut(&kind)?;
        let kept = by_name.remove(name)?;
        shrink_if_sparse(by_name);
        self.charges.remove(&kept.id);
        self.discount_holders(&kept.acl);
        self.load -= kept.load();
        Some(kept)
    }
}
