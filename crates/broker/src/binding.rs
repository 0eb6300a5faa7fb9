//! A binding, which carries messages only while its author may still make it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::{ArcSwap, ArcSwapOption};
use wardmq_access::{Access, Action, Actor, Denied, Operation, Permit, Resource, op};
use wardmq_protocol::Table;

use crate::core::Core;
use crate::exchange::{Exchange, Pattern};
use crate::queue::Queue;
use crate::resource::{Node, ResourceRef};
use crate::standing::{self, RouteInfo, RouteKind};

/// What makes two bindings the same one. The ends are ids.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct BindingName {
    pub(crate) source: u64,
    pub(crate) destination: u64,
    pub(crate) key: Arc<str>,
    pub(crate) arguments: Table,
}

impl BindingName {
    pub(crate) fn new(source: &Exchange, destination: &Node, key: &str, arguments: Table) -> Self {
        Self { source: source.id, destination: destination.id(), key: key.into(), arguments }
    }
}

pub(crate) struct Binding {
    pub(crate) id: u64,
    pub(crate) name: BindingName,
    pub(crate) source: Arc<Exchange>,
    pub(crate) destination: Node,
    pub(crate) pattern: Pattern,
    author: ArcSwap<Actor>,
    /// The last [`Verdict`] in the low bits, and above them the revision that it holds for.
    verdict: AtomicU64,
    /// The author's rights, kept only where they depend on each message's key.
    keyed_rights: ArcSwapOption<BindRights>,
}

const VERDICT_BITS: u32 = 2;
const VERDICT_MASK: u64 = (1 << VERDICT_BITS) - 1;

type Verdict = u64;
const LIVE: Verdict = 0;
const LIVE_FOR_SOME_KEYS: Verdict = 1;
const SUSPENDED: Verdict = 2;

impl Binding {
    pub(crate) fn new(
        id: u64,
        source: Arc<Exchange>,
        destination: Node,
        key: &str,
        arguments: Table,
        pattern: Pattern,
        author: Actor,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            name: BindingName::new(&source, &destination, key, arguments),
            source,
            destination,
            pattern,
            author: ArcSwap::from_pointee(author),
            // No namespace is ever at revision 0, so the first use decides.
            verdict: AtomicU64::new(LIVE),
            keyed_rights: ArcSwapOption::empty(),
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.source.spec.durable && self.destination.is_stored()
    }

    pub(crate) fn author(&self) -> Actor {
        Actor::clone(&self.author.load())
    }

    pub(crate) fn set_author(&self, author: Actor) {
        self.author.store(Arc::new(author));
    }

    /// What the author needs for it.
    pub(crate) fn needs(&self) -> [(Action, &dyn Resource); 2] {
        let on_destination = if matches!(self.destination, Node::Queue(_)) { Action::Bind } else { Action::Publish };
        [(Action::Bind, &self.source), (on_destination, &self.destination)]
    }

    /// The caller holds the topology's lock, under which `revision` cannot move. `key` is the one of the message's
    /// `keys` that matched.
    #[inline]
    pub(crate) fn carries(&self, core: &Core, revision: u64, key: &[u8], keys: &[&[u8]]) -> bool {
        match self.verdict_at(core, revision) {
            LIVE => true,
            LIVE_FOR_SOME_KEYS => {
                let rights = self.keyed_rights.load();
                rights.as_ref().is_some_and(|rights| rights.allow_key(&core.access, &self.author.load(), key, keys))
            }
            _ => false,
        }
    }

    /// The caller holds the topology's lock.
    pub(crate) fn is_live(&self, core: &Core) -> bool {
        self.verdict_at(core, self.source.namespace.revision()) != SUSPENDED
    }

    #[inline]
    fn verdict_at(&self, core: &Core, revision: u64) -> Verdict {
        let known = self.verdict.load(SeqCst);
        if known >> VERDICT_BITS == revision { known & VERDICT_MASK } else { self.decide(core, revision) }
    }

    #[cold]
    fn decide(&self, core: &Core, revision: u64) -> Verdict {
        let asker = Asker { access: &core.access, actor: &self.author.load(), quietly: true };
        let verdict = match BindRights::check(asker, &self.source, &self.destination) {
            Ok(rights) if rights.allow_any_key() => LIVE,
            Ok(rights) => {
                self.keyed_rights.store(Some(Arc::new(rights)));
                LIVE_FOR_SOME_KEYS
            }
            Err(_) => SUSPENDED,
        };
        let before = self.verdict.swap(revision << VERDICT_BITS | verdict, SeqCst) & VERDICT_MASK;
        if (before == SUSPENDED) != (verdict == SUSPENDED) {
            standing::report(core, &self.info(verdict != SUSPENDED));
        }
        verdict
    }

    pub(crate) fn info(&self, live: bool) -> RouteInfo {
        RouteInfo {
            kind: RouteKind::Binding,
            source: ResourceRef::of(&Node::Exchange(Arc::clone(&self.source))),
            target: ResourceRef::of(&self.destination),
            key: Some(self.name.key.to_string()),
            arguments: self.name.arguments.clone(),
            policy: None,
            author: self.author(),
            live,
            waiting: 0,
        }
    }
}

/// Someone asking for rights. A quiet refusal is not recorded as an attempt.
#[derive(Clone, Copy)]
pub(crate) struct Asker<'a> {
    pub(crate) access: &'a Access,
    pub(crate) actor: &'a Actor,
    pub(crate) quietly: bool,
}

impl Asker<'_> {
    fn check<A: Operation, R: Resource>(self, target: &Arc<R>) -> Result<Permit<A, Arc<R>>, Denied> {
        match self.quietly {
            true => self.access.check_quietly(self.actor, Arc::clone(target)),
            false => self.access.check(self.actor, Arc::clone(target)),
        }
    }
}

/// The right to feed a destination.
pub(crate) enum Feed {
    Queue(Permit<op::Bind, Arc<Queue>>),
    Exchange(Permit<op::Publish, Arc<Exchange>>),
}

impl Feed {
    pub(crate) fn check(asker: Asker, destination: &Node) -> Result<Self, Denied> {
        match destination {
            Node::Queue(queue) => asker.check(queue).map(Self::Queue),
            Node::Exchange(exchange) => asker.check(exchange).map(Self::Exchange),
        }
    }
}

/// Proof that someone may bind one destination to one exchange.
pub(crate) struct BindRights {
    source: Permit<op::Bind, Arc<Exchange>>,
    destination: Feed,
}

impl BindRights {
    pub(crate) fn check(asker: Asker, source: &Arc<Exchange>, destination: &Node) -> Result<Self, Denied> {
        Ok(Self { destination: Feed::check(asker, destination)?, source: asker.check(source)? })
    }

    pub(crate) fn source(&self) -> &Arc<Exchange> {
        self.source.target()
    }

    pub(crate) fn destination(&self) -> Node {
        match &self.destination {
            Feed::Queue(permit) => Node::Queue(Arc::clone(permit.target())),
            Feed::Exchange(permit) => Node::Exchange(Arc::clone(permit.target())),
        }
    }

    fn allow_any_key(&self) -> bool {
        self.source.any_key()
            && match &self.destination {
                Feed::Queue(permit) => permit.any_key(),
                Feed::Exchange(permit) => permit.any_key(),
            }
    }

    fn allow_key(&self, access: &Access, author: &Actor, key: &[u8], keys: &[&[u8]]) -> bool {
        access.check_key_quietly(author, &self.source, key).is_ok()
            && match &self.destination {
                Feed::Queue(permit) => access.check_key_quietly(author, permit, key).is_ok(),
                // The next exchange routes by all of them.
                Feed::Exchange(permit) => keys.iter().all(|key| access.check_key_quietly(author, permit, key).is_ok()),
            }
    }
}

/// Proof that someone may remove the bindings between one exchange and one destination.
pub(crate) struct UnbindRight {
    as_source_owner: bool,
}

impl UnbindRight {
    pub(crate) fn check(asker: Asker, source: Option<&Arc<Exchange>>, destination: &Node) -> Result<Self, Denied> {
        let quiet = Asker { quietly: true, ..asker };
        let as_source_owner = Feed::check(quiet, destination).is_err()
            && source.is_some_and(|source| quiet.check::<op::Own, _>(source).is_ok());
        if !as_source_owner {
            Feed::check(asker, destination)?;
        }
        Ok(Self { as_source_owner })
    }

    /// An exchange's owner can cut off any queue, an exclusive one too.
    pub(crate) fn overrides_exclusivity(&self) -> bool {
        self.as_source_owner
    }
}
