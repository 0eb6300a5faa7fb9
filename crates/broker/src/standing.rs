//! Standing routes: bindings, dead-letter targets and alternate exchanges, which act with the current rights of
//! whoever set them up.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use wardmq_access::{Actor, Denied, Kind, Resource, Target, op};
use wardmq_protocol::Table;

use crate::core::Core;
use crate::dead_letter::Followup;
use crate::namespace::Namespace;
use crate::resource::{Node, ResourceRef};
use crate::topology::Topology;

/// How many routes are looked at in one hold of the topology's lock.
const REVIEWED_AT_ONCE: usize = 256;

/// How a standing route moves messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RouteKind {
    /// From an exchange to a queue or another exchange.
    Binding,
    /// From a queue to its dead-letter target.
    DeadLetter,
    /// From an exchange to its alternate exchange.
    Alternate,
}

/// One standing route, for listings and the audit log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteInfo {
    /// How it moves messages.
    pub kind: RouteKind,
    /// Where they come from.
    pub source: ResourceRef,
    /// Where they go. It may not exist; an exchange with an empty name is the default exchange.
    pub target: ResourceRef,
    /// The binding key, or the dead-letter routing key.
    pub key: Option<String>,
    /// A binding's arguments.
    pub arguments: Table,
    /// The policy that set it up, if one did.
    pub policy: Option<String>,
    /// Whose rights it acts with.
    pub author: Actor,
    /// False while it is suspended.
    pub live: bool,
    /// How many dead letters wait for it.
    pub waiting: u64,
}

/// Hears of standing routes that were suspended or are live again.
pub trait RouteObserver: Send + Sync + 'static {
    /// Called with the broker's locks held: it must be quick, and must not call the broker.
    fn changed(&self, route: &RouteInfo);
}

pub(crate) fn report(core: &Core, route: &RouteInfo) {
    let RouteInfo { kind, source, target, live, .. } = route;
    let author = route.author.name();
    match live {
        true => tracing::info!(?kind, ?source, ?target, ?author, "a route is live again"),
        false => tracing::warn!(?kind, ?source, ?target, ?author, "a route is suspended: its author lacks the right"),
    }
    if let Some(observer) = &core.settings.route_observer {
        observer.changed(route);
    }
}

/// A dead-letter target or an alternate exchange. It holds a name, so what it leads to can come and go.
pub(crate) struct NamedRoute {
    pub(crate) author: Actor,
    /// Empty for the default exchange.
    pub(crate) exchange: Arc<str>,
    /// Replaces each message's own keys.
    pub(crate) key: Option<Arc<str>>,
    /// The policy that set it up, if one did.
    pub(crate) policy: Option<Arc<str>>,
    /// False while that policy's author may not take messages from the source.
    pub(crate) entitled: bool,
    /// For a declared route: whether its author may take messages from the source in the low bit, and above it the
    /// revision that this holds for. No namespace is ever at revision 0.
    source_verdict: AtomicU64,
    was_live: AtomicBool,
}

impl PartialEq for NamedRoute {
    fn eq(&self, other: &Self) -> bool {
        (&self.author, &self.exchange, &self.key, &self.policy, self.entitled)
            == (&other.author, &other.exchange, &other.key, &other.policy, other.entitled)
    }
}

impl NamedRoute {
    pub(crate) fn new(author: Actor, exchange: Arc<str>, key: Option<Arc<str>>) -> Self {
        Self {
            author,
            exchange,
            key,
            policy: None,
            entitled: true,
            source_verdict: AtomicU64::new(0),
            was_live: AtomicBool::new(true),
        }
    }

    /// The same declared route, acting with the rights of `author`.
    pub(crate) fn by(&self, author: Actor) -> Self {
        Self::new(author, Arc::clone(&self.exchange), self.key.clone()).replacing(Some(self))
    }

    /// Whether its author may take messages from `source`. The caller holds the topology's lock, under which
    /// `revision` cannot move.
    #[inline]
    pub(crate) fn is_entitled(&self, core: &Core, revision: u64, source: &dyn Resource) -> bool {
        if self.policy.is_some() {
            return self.entitled;
        }
        let known = self.source_verdict.load(SeqCst);
        if known >> 1 == revision { known & 1 == 1 } else { self.decide_on_source(core, revision, source) }
    }

    #[cold]
    fn decide_on_source(&self, core: &Core, revision: u64, source: &dyn Resource) -> bool {
        let (access, author) = (&core.access, &self.author);
        let entitled = match source.kind() {
            Kind::Queues => access.check_quietly::<op::Consume, _>(author, source).is_ok(),
            // An alternate exchange gets messages of every key.
            _ => access.check_quietly::<op::Bind, _>(author, source).is_ok_and(|permit| permit.any_key()),
        };
        self.source_verdict.store(revision << 1 | u64::from(entitled), SeqCst);
        entitled
    }

    pub(crate) fn of_policy(self, policy: &str, entitled: bool) -> Self {
        Self { policy: Some(policy.into()), entitled, ..self }
    }

    /// Carries on from `old`, so that the next review reports a change from it.
    pub(crate) fn replacing(self, old: Option<&Self>) -> Self {
        Self { was_live: old.is_none_or(|old| old.was_live.load(SeqCst)).into(), ..self }
    }

    /// All that it may publish to now.
    pub(crate) fn reachable(&self, core: &Core, topology: &Topology) -> Vec<Node> {
        let mut targets: Vec<Node> = match self.target_name() {
            Some(_) => self.target(topology).into_iter().collect(),
            None => topology.queues().cloned().map(Node::Queue).collect(),
        };
        targets.retain(|target| self.reaches(core, target));
        targets
    }

    /// What `publish` is needed on, unless that differs with each message's key.
    fn target_name(&self) -> Option<(Kind, &str)> {
        match self.exchange.is_empty() {
            true => self.key.as_deref().map(|queue| (Kind::Queues, queue)),
            false => Some((Kind::Exchanges, &self.exchange)),
        }
    }

    fn target(&self, topology: &Topology) -> Option<Node> {
        self.target_name().and_then(|(kind, name)| topology.node(kind, name))
    }

    pub(crate) fn check_at_declare(&self, core: &Core, topology: &Topology, actor: &Actor) -> Result<(), Denied> {
        let Some(target) = self.target(topology) else { return Ok(()) };
        let permit = core.access.check::<op::Publish, _>(actor, &target)?;
        match (&target, &self.key) {
            (Node::Exchange(_), Some(key)) => core.access.check_key(actor, &permit, key.as_bytes()),
            _ => Ok(()),
        }
    }

    fn reaches(&self, core: &Core, target: &Node) -> bool {
        core.access.check_quietly::<op::Publish, _>(&self.author, target).is_ok_and(|permit| {
            match (target, &self.key) {
                (Node::Exchange(_), Some(key)) => {
                    core.access.check_key_quietly(&self.author, &permit, key.as_bytes()).is_ok()
                }
                _ => true,
            }
        })
    }

    pub(crate) fn is_live(&self, core: &Core, topology: &Topology, source: &Node) -> bool {
        self.is_entitled(core, source.revision(), source)
            && self.target(topology).is_none_or(|target| self.reaches(core, &target))
    }

    /// Whether any message could get through now.
    pub(crate) fn may_be_open(&self, core: &Core, topology: &Topology, source: &Node) -> bool {
        self.is_entitled(core, source.revision(), source)
            && (self.target_name().is_none() || self.target(topology).is_some_and(|target| self.reaches(core, &target)))
    }

    fn info(&self, core: &Core, topology: &Topology, source: &Node) -> RouteInfo {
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
            author: self.author.clone(),
            live: self.is_live(core, topology, source),
            waiting,
        }
    }
}

pub(crate) fn named_routes(topology: &Topology) -> impl Iterator<Item = (Node, Arc<NamedRoute>)> {
    topology.nodes().filter_map(|node| node.named_route().load_full().map(|route| (node, route)))
}

pub(crate) fn list(core: &Core, topology: &Topology) -> Vec<RouteInfo> {
    let bindings = topology.bindings().map(|binding| binding.info(binding.is_live(core)));
    bindings.chain(named_routes(topology).map(|(source, route)| route.info(core, topology, &source))).collect()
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
        let live = route.is_live(core, &topology, &source);
        if route.was_live.swap(live, SeqCst) != live {
            report(core, &route.info(core, &topology, &source));
        }
        let Node::Queue(queue) = &source else { continue };
        let mut locked = queue.lock(core, now);
        if locked.outbox().waiting() > 0 {
            namespace.letters_wait.store(true, SeqCst);
            if route.may_be_open(core, &topology, &source) {
                locked.outbox().retry_parked();
                followup.add(queue);
            }
        }
    }
}
