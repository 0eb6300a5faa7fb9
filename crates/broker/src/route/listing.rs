//! Routes as operators see them, and noticing when one is suspended or live again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use wardmq_access::{Access, Actor, Kind, Resource, Target};
use wardmq_protocol::Table;

use super::named::named_routes;
use crate::binding::Binding;
use crate::controls::{NamedRoute, Reach};
use crate::judge::Judge;
use crate::namespace::Namespace;
use crate::observer::{RouteInfo, RouteKind};
use crate::policy::ResourcePolicy;
use crate::queue::Followup;
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::services::Services;
use crate::topology::Topology;

/// How many routes are looked at in one hold of the topology's lock.
const REVIEWED_AT_ONCE: usize = 256;

impl RouteInfo {
    pub(crate) fn of_policy(access: &Access, policy: &ResourcePolicy, resource: &QueueOrExchange) -> Self {
        let governs = |author: &Actor| policy.may_govern(Judge::now(access), author, resource);
        Self {
            kind: RouteKind::Policy,
            source: ResourceRef::of(resource),
            target: ResourceRef::of(resource),
            key: None,
            arguments: Table::default(),
            policy: Some(policy.spec.name.clone()),
            authors: policy.authors().iter().cloned().collect(),
            reach: if policy.authors().iter().any(governs) { Reach::All } else { Reach::Nothing },
            waiting: 0,
            turned_away: 0,
        }
    }
}

impl Binding {
    /// The caller holds the topology's lock.
    pub(crate) fn info(&self, access: &Access, revision: u64) -> RouteInfo {
        RouteInfo {
            kind: RouteKind::Binding,
            source: ResourceRef::of(&QueueOrExchange::Exchange(Arc::clone(&self.source))),
            target: ResourceRef::of(&self.destination),
            key: Some(self.name.key.to_string()),
            arguments: self.name.arguments.clone(),
            policy: None,
            authors: self.authors().iter().cloned().collect(),
            reach: self.reach_at(access, revision),
            waiting: 0,
            turned_away: self.turned_away.load(Relaxed),
        }
    }
}

impl NamedRoute {
    pub(super) fn info(&self, services: &Services, topology: &Topology, source: &QueueOrExchange) -> RouteInfo {
        let (kind, name) = self.target_name().unwrap_or((Kind::Exchanges, ""));
        let (route_kind, waiting) = match source {
            QueueOrExchange::Queue(queue) => (RouteKind::DeadLetter, queue.lock(&services.store, 0).outbox().waiting()),
            QueueOrExchange::Exchange(_) => (RouteKind::Alternate, 0),
        };
        RouteInfo {
            kind: route_kind,
            source: ResourceRef::of(source),
            target: match self.target(topology) {
                Some(target) => ResourceRef::of(&target),
                None => ResourceRef::named(&Target::new(kind, source.namespace(), name)),
            },
            key: self.key.as_deref().map(String::from),
            arguments: Table::default(),
            policy: self.policy.as_deref().map(String::from),
            authors: self.authors.iter().cloned().collect(),
            reach: self.reach(Judge::now(&services.access), topology, source),
            waiting,
            turned_away: self.turned_away.load(Relaxed),
        }
    }
}

pub(crate) fn report(services: &Services, route: &RouteInfo) {
    let RouteInfo { kind, source, target, .. } = route;
    let authors: Vec<_> = route.authors.iter().map(Actor::name).collect();
    match route.is_live() {
        true => tracing::info!(?kind, ?source, ?target, ?authors, "a route is live again"),
        false => tracing::warn!(?kind, ?source, ?target, ?authors, "a route is suspended: no author holds the rights"),
    }
    if let Some(observer) = &services.settings.observer {
        observer.route_changed(route);
    }
}

/// All but the bindings. A policy that only sets limits is listed where it is suspended.
fn others<'a>(services: &'a Services, topology: &'a Topology) -> impl Iterator<Item = RouteInfo> {
    let limits_only = topology.resources().filter_map(|resource| {
        let name = resource.policy().filter(|name| resource.route_policy().as_ref() != Some(name))?;
        Some(RouteInfo::of_policy(&services.access, topology.policy(&name)?, &resource))
            .filter(|route| !route.is_live())
    });
    named_routes(topology).map(|(source, route)| route.info(services, topology, &source)).chain(limits_only)
}

pub(crate) fn list(services: &Services, namespace: &Namespace) -> Vec<RouteInfo> {
    let topology = namespace.read();
    let bindings = topology.bindings().map(|binding| binding.info(&services.access, namespace.revision()));
    bindings.chain(others(services, &topology)).collect()
}

pub(crate) fn suspended(services: &Services, namespace: &Namespace) -> Vec<RouteInfo> {
    let (topology, access) = (namespace.read(), &services.access);
    let revision = namespace.revision();
    let bindings = topology.bindings().filter(|binding| binding.reach_at(access, revision) == Reach::Nothing);
    let others = others(services, &topology).filter(|route| !route.is_live());
    bindings.map(|binding| binding.info(access, revision)).chain(others).collect()
}

fn review_binding(services: &Services, binding: &Binding, revision: u64) {
    let is_live = binding.reach_at(&services.access, revision) != Reach::Nothing;
    // A message may have found it suspended, even if it is live again by now.
    let was_cut = binding.was_suspended.swap(false, SeqCst) || !is_live;
    let was_live = binding.was_live.swap(is_live, SeqCst);
    if was_live && was_cut {
        report(services, &RouteInfo { reach: Reach::Nothing, ..binding.info(&services.access, revision) });
    }
    if is_live && (was_cut || !was_live) {
        report(services, &binding.info(&services.access, revision));
    }
}

/// After rights change: reports what was suspended or revived, and sends waiting dead letters on. Routing does not
/// depend on this, since it asks for itself.
pub(crate) fn review(services: &Services, namespace: &Namespace, now: u64, followup: &mut Followup) {
    namespace.letters_wait.store(false, SeqCst);
    let (bindings, named): (Vec<_>, Vec<_>) = {
        let topology = namespace.read();
        (topology.bindings().cloned().collect(), named_routes(&topology).collect())
    };
    for bindings in bindings.chunks(REVIEWED_AT_ONCE) {
        let _topology = namespace.read();
        bindings.iter().for_each(|binding| review_binding(services, binding, namespace.revision()));
    }
    for (source, route) in named {
        let topology = namespace.read();
        let live = route.reach(Judge::now(&services.access), &topology, &source) != Reach::Nothing;
        if route.was_live.swap(live, SeqCst) != live {
            report(services, &route.info(services, &topology, &source));
        }
        let QueueOrExchange::Queue(queue) = &source else { continue };
        let mut locked = queue.lock(&services.store, now);
        if locked.outbox().waiting() > 0 {
            namespace.letters_wait.store(true, SeqCst);
            if live && (route.target_name().is_none() || route.target(&topology).is_some()) {
                locked.outbox().retry_parked();
                followup.add_dead_letters(queue);
            }
        }
    }
}
