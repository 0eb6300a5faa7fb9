//! The owners and grants of shared queues and exchanges that went by themselves, kept for their return.

use std::sync::Arc;

use wardmq_access::{Acl, Actor, Kind, Permit, Resource, SubjectId, Target, op};
use wardmq_protocol::Refusal;

use super::edit::{Change, Edit};
use super::{Load, Topology};
use crate::exchange::ExchangeSpec;
use crate::queue::QueueSpec;
use crate::resource::Node;
use crate::route::{Authors, Route};
use crate::{catalog, refuse};

const REMEMBERED_MS: u64 = 30 * 24 * 3_600_000;

/// How a resource was declared.
#[derive(Clone)]
pub(crate) enum Spec {
    Queue(QueueSpec),
    Exchange(ExchangeSpec),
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
    pub(crate) fn kind(&self) -> Kind {
        if matches!(self, Self::Queue(_)) { Kind::Queues } else { Kind::Exchanges }
    }

    fn check_repeats(&self, was: &Self, of: &impl Resource) -> Result<(), Refusal> {
        match (self, was) {
            (Self::Queue(asked), Self::Queue(was)) => asked.check_repeats(was, of),
            (Self::Exchange(asked), Self::Exchange(was)) => asked.check_repeats(was, of),
            _ => Err(refuse::inequivalent("type", of)),
        }
    }
}

impl Remembered {
    /// What would be kept of a resource, if anything.
    pub(crate) fn of(node: &Node) -> Option<Self> {
        let acl = node.acl().filter(|acl| acl.is_shared())?;
        let (name, spec) = match node {
            Node::Queue(queue) if queue.spec.exclusive_to.is_some() || queue.spec.server_named => return None,
            Node::Queue(queue) => (&queue.name, Spec::Queue(queue.spec.clone())),
            Node::Exchange(exchange) => (&exchange.name, Spec::Exchange(exchange.spec.clone())),
        };
        let authors = Route::declared_by(node.clone()).map(|route| route.authors());
        let creator = if let Node::Queue(queue) = node { queue.creator.clone() } else { None };
        Some(Self { id: node.id(), name: Arc::clone(name), spec, acl, creator, authors, gone_at: None })
    }

    pub(crate) fn with(self, acl: Acl) -> Self {
        Self { acl: Arc::new(acl), ..self }
    }

    pub(crate) fn target<'a>(&'a self, namespace: &'a str) -> Target<'a> {
        Target::new(self.spec.kind(), namespace, &self.name).with_acl(Arc::clone(&self.acl))
    }

    fn load(&self) -> Load {
        match &self.spec {
            Spec::Queue(spec) => Load::of_queue(&self.name, &spec.arguments, 0),
            Spec::Exchange(spec) => Load::of_exchange(&self.name, &spec.arguments),
        }
    }

    fn forgotten_at(&self) -> u64 {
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
    pub(crate) fn absent<'a>(&'a self, kind: Kind, namespace: &'a str, name: &'a str) -> Target<'a> {
        self.remembered(kind, name).map_or_else(|| Target::new(kind, namespace, name), |kept| kept.target(namespace))
    }
}

impl Edit<'_> {
    /// It counts against the limits as it did while it was there.
    pub(crate) fn insert_remembered(&mut self, kept: Remembered) {
        self.take_remembered(kept.spec.kind(), &kept.name);
        self.count_holders(&kept.acl);
        self.load += kept.load();
        kept.creator.iter().for_each(|creator| _ = self.core.quotas.queues.take(creator, None));
        self.remembered.entry(kept.spec.kind()).or_default().insert(Arc::clone(&kept.name), kept);
    }

    pub(super) fn take_remembered(&mut self, kind: Kind, name: &str) -> Option<Remembered> {
        let kept = self.remembered.get_mut(&kind)?.remove(name)?;
        self.discount_holders(&kept.acl);
        self.load -= kept.load();
        kept.creator.iter().for_each(|creator| self.core.quotas.queues.give_back(creator));
        Some(kept)
    }

    /// Runs a check of the limits as if nothing were remembered under the name.
    pub(super) fn in_place_of_remembered<T>(&mut self, name: &Target, check: impl FnOnce(&Self) -> T) -> T {
        let kept = self.take_remembered(name.kind(), name.name());
        let outcome = check(self);
        kept.into_iter().for_each(|kept| self.insert_remembered(kept));
        outcome
    }

    /// Adds or replaces one.
    pub(crate) fn remember(&mut self, mut kept: Remembered) {
        kept.gone_at.get_or_insert(self.core.clock.now());
        self.changes.push(Change::Put(catalog::remembered_entry(&self.namespace.name, &kept)));
        self.namespace.forget_at(self.core, kept.forgotten_at());
        self.insert_remembered(kept);
    }

    pub(crate) fn forget_remembered(&mut self, kind: Kind, name: &str) {
        if let Some(kept) = self.take_remembered(kind, name) {
            self.changes.push(Change::Delete(catalog::remembered_key(kept.id)));
        }
    }

    pub(crate) fn forget_overdue(&mut self, now: u64) {
        let overdue: Vec<_> = self.all_remembered().filter(|kept| kept.forgotten_at() <= now).cloned().collect();
        overdue.iter().for_each(|kept| self.forget_remembered(kept.spec.kind(), &kept.name));
        if let Some(next) = self.all_remembered().map(Remembered::forgotten_at).min() {
            self.namespace.forget_at(self.core, next);
        }
    }

    /// The right to declare `name`, which does not exist. If its owner is remembered, it returns as it was, unless the
    /// actor could have deleted it and created another.
    pub(crate) fn check_may_declare<'t>(
        &self,
        actor: &Actor,
        name: Target<'t>,
        spec: &Spec,
    ) -> Result<Permit<op::Create, Target<'t>>, Refusal> {
        let access = &self.core.access;
        let Some(kept) = self.remembered(name.kind(), name.name()) else {
            return access.check(actor, name).map_err(refuse::forbidden);
        };
        let permit =
            access.check_return(actor, name.clone().with_acl(Arc::clone(&kept.acl))).map_err(refuse::forbidden)?;
        if access.check_quietly::<op::Delete, _>(actor, permit.target()).is_err()
            || access.check_quietly::<op::Create, _>(actor, name).is_err()
        {
            spec.check_repeats(&kept.spec, permit.target())?;
        }
        Ok(permit)
    }

    /// The authors that the route of a resource had, if that returns as it was.
    pub(super) fn returning_authors(&self, name: &Target, spec: impl FnOnce() -> Spec) -> Option<Authors> {
        let kept = self.remembered(name.kind(), name.name())?;
        kept.authors.clone().filter(|_| spec().check_repeats(&kept.spec, name).is_ok())
    }
}
