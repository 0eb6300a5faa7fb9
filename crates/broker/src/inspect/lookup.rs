//! Finding resources, routes and policies. Nothing here asks for a right: callers show what their actor may see.

use std::sync::Arc;

use wardmq_access::{Access, Actor, Kind, Resource, SubjectId, Target};

use crate::binding::Binding;
use crate::broker::Broker;
use crate::namespace::VISITED_AT_ONCE;
use crate::observer::RouteInfo;
use crate::policy::{PolicyInfo, PolicySpec};
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::route;
use crate::route::RightsChange;
use crate::topology::Topology;

impl Broker {
    /// A queue or an exchange by name, whether it exists or not.
    pub fn resource(&self, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
        match self.services.namespace(namespace).and_then(|namespace| namespace.read().resource(kind, name)) {
            Some(resource) => ResourceRef::of(&resource),
            None => ResourceRef::named(&Target::new(kind, namespace, name)),
        }
    }

    /// Every queue and exchange of a namespace, in no order.
    pub fn resources(&self, namespace: &str) -> Vec<ResourceRef> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let resources: Vec<_> = namespace.read().resources().collect();
        resources.into_iter().map(ResourceRef::holding).collect()
    }

    /// Every queue or every exchange of a namespace, in no order. No lock is held while they are gone through.
    pub fn each_of_kind(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = ResourceRef> + use<> {
        let resources = self.services.namespace(namespace).map_or_else(Vec::new, |namespace| match kind {
            Kind::Queues => namespace.read().queues().cloned().map(QueueOrExchange::Queue).collect(),
            Kind::Exchanges => namespace.read().exchanges().cloned().map(QueueOrExchange::Exchange).collect(),
            _ => Vec::new(),
        });
        resources.into_iter().map(ResourceRef::holding)
    }

    /// The queues and exchanges of a namespace that went by themselves, and whose owners and grants are remembered.
    pub fn remembered(&self, namespace: &str) -> Vec<ResourceRef> {
        let Some(found) = self.services.namespace(namespace) else { return Vec::new() };
        found.read().all_remembered().map(|kept| ResourceRef::named(&kept.target(namespace))).collect()
    }

    /// As [`resource`](Self::resource), with the owner and grants that are remembered if it is not there.
    pub fn resource_or_remembered(&self, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
        let Some(found) = self.services.namespace(namespace) else { return self.resource(kind, namespace, name) };
        found.read().current(kind, name)
    }

    /// Whether deleting it would lose a message: one that is ready, unacknowledged, a dead letter, or delayed.
    pub fn holds_messages(&self, resource: &ResourceRef) -> bool {
        match resource.existing() {
            Some(QueueOrExchange::Queue(queue)) => {
                queue.lock(&self.services.store, self.services.clock.now()).waiting() + queue.unacked() > 0
            }
            Some(QueueOrExchange::Exchange(exchange)) => exchange.holds_messages(),
            None => false,
        }
    }

    /// The suspended routes of a namespace.
    pub fn suspended_routes(&self, namespace: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        route::suspended(&self.services, &namespace)
    }

    /// Whether `access` lets the actor open a namespace.
    pub fn may_open(&self, access: &Access, who: &Actor, name: &str) -> bool {
        let namespace = self.services.namespace(name);
        access.check_open(who, name, |subject| namespace.iter().any(|it| it.read().is_held_by(subject))).is_ok()
    }

    /// How many queues count against a user's limit.
    pub fn queues_made_by(&self, user: &SubjectId) -> u32 {
        self.services.queue_counts.of(user)
    }

    /// The live routes that a change would suspend, in one namespace or in all.
    pub fn would_suspend(&self, change: RightsChange, within: Option<&str>) -> Vec<RouteInfo> {
        let mut namespaces = self.services.namespaces();
        namespaces.retain(|namespace| change.rights.namespace(&namespace.name).is_some());
        namespaces.retain(|namespace| within.is_none_or(|name| *name == *namespace.name));
        namespaces.iter().flat_map(|namespace| route::would_suspend(&self.services, namespace, change)).collect()
    }

    /// Every route of a namespace.
    pub fn routes(&self, namespace: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        route::list(&self.services, &namespace)
    }

    /// A queue's dead-letter target, or an exchange's alternate exchange.
    pub fn named_route_from(&self, source: &ResourceRef) -> Option<RouteInfo> {
        route::named_from(&self.services, &*self.services.namespace(source.namespace())?, source.existing()?)
    }

    /// Those of them that lead to one queue or exchange.
    pub fn named_routes_to(&self, target: &ResourceRef) -> impl Iterator<Item = RouteInfo> + use<'_> {
        let namespace = self.services.namespace(target.namespace());
        let sources = namespace.as_ref().map(|namespace| route::named_to(namespace, (target.kind(), target.name())));
        sources
            .into_iter()
            .flatten()
            .filter_map(move |source| route::named_from(&self.services, namespace.as_ref()?, &source))
    }

    /// The bindings of a namespace, a few hundred at a time.
    pub fn bindings(&self, namespace: &str) -> impl Iterator<Item = Vec<RouteInfo>> + use<'_> {
        self.described(namespace, |topology| Some(topology.bindings().cloned().collect()))
    }

    /// Those that lead from one exchange.
    pub fn bindings_from(&self, namespace: &str, exchange: &str) -> impl Iterator<Item = Vec<RouteInfo>> {
        self.described(namespace, |topology| {
            Some(topology.bindings_from(topology.exchange(exchange)?).cloned().collect())
        })
    }

    /// The bindings that lead to one queue or exchange.
    pub fn bindings_to(&self, kind: Kind, namespace: &str, name: &str) -> Vec<RouteInfo> {
        let choose =
            |topology: &Topology| Some(topology.bindings_to(&topology.resource(kind, name)?).cloned().collect());
        self.described(namespace, choose).flatten().collect()
    }

    fn described<F: FnOnce(&Topology) -> Option<Vec<Arc<Binding>>>>(
        &self,
        namespace: &str,
        choose: F,
    ) -> impl Iterator<Item = Vec<RouteInfo>> + use<'_, F> {
        let namespace = self.services.namespace(namespace);
        let mut chosen =
            namespace.as_ref().and_then(|namespace| choose(&namespace.read())).unwrap_or_default().into_iter();
        std::iter::from_fn(move || {
            let namespace = namespace.as_ref().filter(|_| chosen.len() > 0)?;
            let _topology = namespace.read();
            let slice = chosen.by_ref().take(VISITED_AT_ONCE);
            Some(slice.map(|binding| binding.info(&self.services.access, namespace.revision())).collect())
        })
    }

    /// One policy as it was given, with its authors.
    pub fn policy(&self, namespace: &str, name: &str) -> Option<(PolicySpec, Vec<Actor>)> {
        let policy = self.services.namespace(namespace)?.read().policy(name).cloned()?;
        Some((policy.spec.clone(), policy.authors().iter().cloned().collect()))
    }

    /// A namespace's policies, the highest priority first. Suspensions are counted only where `viewer` holds a right, or a
    /// policy's pattern could be used to spell out other teams' names.
    pub fn policies(&self, namespace: &str, viewer: Option<&Actor>) -> Vec<PolicyInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let policies = namespace.read().policies().to_vec();
        if policies.is_empty() {
            return Vec::new();
        }
        let mut resources: Vec<_> = viewer.map(|_| namespace.read().resources().collect()).unwrap_or_default();
        let may_see = |who: &Actor, it: &QueueOrExchange| match it {
            QueueOrExchange::Queue(queue) => self.services.access.holds_any(who, queue),
            QueueOrExchange::Exchange(it) => self.services.access.holds_any(who, it),
        };
        resources.retain(|resource| viewer.is_some_and(|who| may_see(who, resource)));
        (1..).zip(&policies).map(|(next, it)| it.info(&policies[next..], &self.services.access, &resources)).collect()
    }
}
