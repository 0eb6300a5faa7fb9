//! Routes as operators see them, and noticing when one is suspended or live again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use wardmq_access::{Actor, Kind, Resource, Target};
use wardmq_protocol::Table;

use super::{Judge, NamedRoute, Reach, named_routes};
use crate::binding::Binding;
use crate::core::Core;
use crate::dead_letter::Followup;
use crate::namespace::Namespace;
use crate::policy::Policy;
use crate::resource::{Node, ResourceRef};
use crate::topology::Topology;

/// How many routes are looked at in one hold of the topology's lock.
const REVIEWED_AT_ONCE: usize = 256;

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

    pub(crate) fn of_policy(core: &Core, policy: &Policy, node: &Node) -> Self {
        let governs = |author: &Actor| policy.may_govern(Judge::now(&core.access), author, node);
        Self {
            kind: RouteKind::Policy,
            source: ResourceRef::of(node),
            target: ResourceRef::of(node),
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
    pub(crate) fn info(&self, core: &Core) -> RouteInfo {
        RouteInfo {
            kind: RouteKind::Binding,
            source: ResourceRef::of(&Node::Exchange(Arc::clone(&self.source))),
            target: ResourceRef::of(&self.destination),
            key: Some(self.name.key.to_string()),
            arguments: self.name.arguments.clone(),
            policy: None,
            authors: self.authors().iter().cloned().collect(),
            reach: self.reach(core),
            waiting: 0,
            turned_away: self.turned_away.load(Relaxed),
        }
    }
}

impl NamedRoute {
    pub(super) fn info(&self, core: &Core, topology: &Topology, source: &Node) -> RouteInfo {
        let (kind, name) = self.target_name().unwrap_or((Kind::Exchanges, ""));
        let (route_kind, waiting) = match source {
            Node::Queue(queue) => (RouteKind::DeadLetter, queue.lock(core, 0).outbox().waiting()),
            Node::Exchange(_) => (RouteKind::Alternate, 0),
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
            reach: self.reach(Judge::now(&core.access), topology, source),
            waiting,
            turned_away: self.turned_away.load(Relaxed),
        }
    }
}

pub(crate) fn report(core: &Core, route: &RouteInfo) {
    let RouteInfo { kind, source, target, .. } = route;
    let authors: Vec<_> = route.authors.iter().map(Actor::name).collect();
    match route.is_live() {
        true => tracing::info!(?kind, ?source, ?target, ?authors, "a route is live again"),
        false => tracing::warn!(?kind, ?source, ?target, ?authors, "a route is suspended: no author holds the rights"),
    }
    if let Some(observer) = &core.settings.observer {
        observer.route_changed(route);
    }
}

/// All but the bindings. A policy that only sets limits is listed where it is suspended.
fn others<'a>(core: &'a Core, topology: &'a Topology) -> impl Iterator<Item = RouteInfo> {
    let limits_only = topology.nodes().filter_map(|node| {
        let name = node.policy().filter(|name| node.route_policy().as_ref() != Some(name))?;
        Some(RouteInfo::of_policy(core, topology.policy(&name)?, &node)).filter(|route| !route.is_live())
    });
    named_routes(topology).map(|(source, route)| route.info(core, topology, &source)).chain(limits_only)
}

pub(crate) fn list(core: &Core, topology: &Topology) -> Vec<RouteInfo> {
    topology.bindings().map(|binding| binding.info(core)).chain(others(core, topology)).collect()
}

pub(crate) fn suspended(core: &Core, topology: &Topology) -> Vec<RouteInfo> {
    let bindings = topology.bindings().filter(|binding| !binding.is_live(core)).map(|binding| binding.info(core));
    bindings.chain(others(core, topology).filter(|route| !route.is_live())).collect()
}

/// After rights change: reports what was suspended or revived, and sends waiting dead letters on. Routing does not
/// depend on this, since it asks for itself.
pub(crate) fn review(core: &Core, namespace: &Namespace, now: u64, followup: &mut Followup) {
    namespace.letters_wait.store(false, SeqCst);
    let (bindings, named): (Vec<_>, Vec<_>) = {
        let topology = namespace.read();
        (topology.bindings().cloned().collect(), named_routes(&topology).collect())
    };
    for bindings in bindings.chunks(REVIEWED_AT_ONCE) {
        let _topology = namespace.read();
        bindings.iter().for_each(|binding| _ = binding.is_live(core));
    }
    for (source, route) in named {
        let topology = namespace.read();
        let live = route.reach(Judge::now(&core.access), &topology, &source) != Reach::Nothing;
        if route.was_live.swap(live, SeqCst) != live {
            report(core, &route.info(core, &topology, &source));
        }
        let Node::Queue(queue) = &source else { continue };
        let mut locked = queue.lock(core, now);
        if locked.outbox().waiting() > 0 {
            namespace.letters_wait.store(true, SeqCst);
            if live && (route.target_name().is_none() || route.target(&topology).is_some()) {
                locked.outbox().retry_parked();
                followup.add(queue);
            }
        }
    }
}
