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

fn all_bindings(topology: &Topology) -> Vec<Arc<Binding>> {
    topology.bindings().cloned().collect()
}

/// Adds the wanted ones of all but the bindings. A policy that only sets limits is listed where it is suspended.
fn add_others(services: &Services, namespace: &Namespace, routes: &mut Vec<RouteInfo>, wanted: fn(&RouteInfo) -> bool) {
    namespace.visit(
        |topology| topology.resources().collect(),
        |topology, resource| {
            let named = resource.controls().route.load();
            routes.extend(named.as_ref().map(|route| route.info(services, topology, &resource)).filter(wanted));
            let limits_only = resource.policy().filter(|name| resource.route_policy().as_ref() != Some(name));
            let policy = limits_only.and_then(|name| topology.policy(&name));
            let route = policy.map(|policy| RouteInfo::of_policy(&services.access, policy, &resource));
            routes.extend(route.filter(|route| !route.is_live()));
        },
    );
}

pub(crate) fn list(services: &Services, namespace: &Namespace) -> Vec<RouteInfo> {
    let mut routes = Vec::new();
    namespace.visit(all_bindings, |_, binding| routes.push(binding.info(&services.access, namespace.revision())));
    add_others(services, namespace, &mut routes, |_| true);
    routes
}

/// Its dead-letter target or its alternate exchange.
pub(crate) fn named_from(services: &Services, namespace: &Namespace, source: &QueueOrExchange) -> Option<RouteInfo> {
    let topology = namespace.read();
    source.controls().route.load_full().map(|route| route.info(services, &topology, source))
}

/// Those whose dead-letter target or alternate exchange it is.
pub(crate) fn named_to(namespace: &Namespace, target: (Kind, &str)) -> Vec<QueueOrExchange> {
    let mut sources = Vec::new();
    namespace.visit(
        |topology| topology.resources().collect(),
        |_, source| {
            let leads_there =
                source.controls().route.load().as_ref().is_some_and(|it| it.target_name() == Some(target));
            sources.extend(leads_there.then_some(source));
        },
    );
    sources
}

pub(crate) fn shovels(services: &Services, namespace: &Namespace) -> Vec<RouteInfo> {
    let mut routes = Vec::new();
    let all = |topology: &Topology| topology.parameters.values().cloned().collect();
    namespace.visit(all, |topology, parameter| routes.extend(parameter.info(&services.access, topology)));
    routes
}

pub(crate) fn suspended(services: &Services, namespace: &Namespace) -> Vec<RouteInfo> {
    let (mut routes, access) = (Vec::new(), &services.access);
    namespace.visit(all_bindings, |_, binding| {
        if binding.reach_at(access, namespace.revision()) == Reach::Nothing {
            routes.push(binding.info(access, namespace.revision()));
        }
    });
    add_others(services, namespace, &mut routes, |route| !route.is_live());
    routes.extend(shovels(services, namespace).into_iter().filter(|route| !route.is_live()));
    routes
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
    namespace.visit(all_bindings, |_, binding| review_binding(services, &binding, namespace.revision()));
    namespace.visit(
        |topology| topology.parameters.values().cloned().collect(),
        |topology, shovel| {
            let route = shovel.info(&services.access, topology);
            route
                .filter(|it| shovel.was_live.swap(it.is_live(), SeqCst) != it.is_live())
                .inspect(|it| report(services, it));
        },
    );
    let named: Vec<_> = named_routes(&namespace.read()).collect();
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
