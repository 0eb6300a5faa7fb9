//! A binding, which carries messages only while one of its authors may still make it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::{ArcSwap, ArcSwapOption};
use wardmq_access::{Access, Action, Actor, Denied, Operation, Permit, Resource, op};
use wardmq_protocol::Table;

use crate::controls::{Authors, Reach};
use crate::exchange::Exchange;
use crate::judge::Judge;
use crate::queue::Queue;
use crate::resource::QueueOrExchange;

/// What makes two bindings the same one. The ends are ids.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct BindingName {
    pub(crate) source: u64,
    pub(crate) destination: u64,
    pub(crate) key: Arc<str>,
    pub(crate) arguments: Table,
}

impl BindingName {
    pub(crate) fn new(source: &Exchange, destination: &QueueOrExchange, key: &str, arguments: Table) -> Self {
        Self { source: source.id, destination: destination.id(), key: key.into(), arguments }
    }
}

pub(crate) struct Binding {
    pub(crate) id: u64,
    pub(crate) name: BindingName,
    pub(crate) source: Arc<Exchange>,
    pub(crate) destination: QueueOrExchange,
    authors: ArcSwap<Authors>,
    /// The last [`Reach`] in the low bits, and above them the revision that it holds for.
    verdict: AtomicU64,
    /// The authors' rights, kept only where they depend on each message's key.
    keyed_rights: ArcSwapOption<Vec<(Actor, BindRights)>>,
    /// Whether it has been found suspended since the last review, and whether that review found it live.
    pub(crate) was_suspended: AtomicBool,
    pub(crate) was_live: AtomicBool,
    pub(crate) turned_away: AtomicU64,
}

const VERDICT_BITS: u32 = 2;
const VERDICT_MASK: u64 = (1 << VERDICT_BITS) - 1;

impl Binding {
    pub(crate) fn new(
        id: u64,
        source: Arc<Exchange>,
        destination: QueueOrExchange,
        key: &str,
        arguments: Table,
        authors: Authors,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            name: BindingName::new(&source, &destination, key, arguments),
            source,
            destination,
            authors: ArcSwap::from_pointee(authors),
            // No namespace is ever at revision 0, so the first use decides.
            verdict: AtomicU64::new(0),
            was_suspended: AtomicBool::new(false),
            was_live: AtomicBool::new(true),
            turned_away: AtomicU64::new(0),
            keyed_rights: ArcSwapOption::empty(),
        })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.source.spec.durable && self.destination.is_stored()
    }

    pub(crate) fn authors(&self) -> Authors {
        Authors::clone(&self.authors.load())
    }

    /// The caller holds the topology's write lock.
    pub(crate) fn set_authors(&self, authors: Authors) {
        self.authors.store(Arc::new(authors));
        self.verdict.store(0, SeqCst);
    }

    pub(crate) fn action_on_destination(&self) -> Action {
        if matches!(self.destination, QueueOrExchange::Queue(_)) { Action::Bind } else { Action::Publish }
    }

    pub(crate) fn reach_of(&self, judge: Judge, author: &Actor) -> Reach {
        let source = QueueOrExchange::Exchange(Arc::clone(&self.source));
        match judge.may_feed(author, self.action_on_destination(), &self.destination, None) {
            Reach::Nothing => Reach::Nothing,
            reach => reach.min(judge.holds(author, Action::Bind, &judge.see(&source), None)),
        }
    }

    /// The caller holds the topology's lock, under which `revision` cannot move. `key` is the one of the message's
    /// `keys` that matched.
    #[inline]
    pub(crate) fn carries(&self, access: &Access, revision: u64, key: &[u8], keys: &[&[u8]]) -> bool {
        match self.reach_at(access, revision) {
            Reach::All => true,
            Reach::Some => self.keyed_rights.load().as_deref().is_some_and(|rights| {
                rights.iter().any(|(author, rights)| rights.allow_key(access, author, key, keys))
            }),
            Reach::Nothing => false,
        }
    }

    /// The caller holds the topology's lock, under which `revision` cannot move.
    #[inline]
    pub(crate) fn reach_at(&self, access: &Access, revision: u64) -> Reach {
        let known = self.verdict.load(SeqCst);
        match known & VERDICT_MASK {
            _ if known >> VERDICT_BITS != revision => self.decide(access, revision),
            reach if reach == Reach::All as u64 => Reach::All,
            reach if reach == Reach::Some as u64 => Reach::Some,
            _ => Reach::Nothing,
        }
    }

    #[cold]
    fn decide(&self, access: &Access, revision: u64) -> Reach {
        let (mut reach, mut keyed) = (Reach::Nothing, Vec::new());
        for actor in self.authors.load().iter().filter(|author| author.may_lead_to(&self.destination)) {
            let asker = Asker { access, actor, quietly: true };
            let Ok(rights) = BindRights::check(asker, &self.source, &self.destination) else { continue };
            reach = Reach::all_if(rights.allow_any_key());
            if reach == Reach::All {
                break;
            }
            keyed.push((actor.clone(), rights));
        }
        if reach == Reach::Some {
            self.keyed_rights.store(Some(Arc::new(keyed)));
        }
        self.was_suspended.fetch_or(reach == Reach::Nothing, SeqCst);
        self.verdict.store(revision << VERDICT_BITS | reach as u64, SeqCst);
        reach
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
    pub(crate) fn check(asker: Asker, destination: &QueueOrExchange) -> Result<Self, Denied> {
        match destination {
            QueueOrExchange::Queue(queue) => asker.check(queue).map(Self::Queue),
            QueueOrExchange::Exchange(exchange) => asker.check(exchange).map(Self::Exchange),
        }
    }
}

/// Proof that someone may bind one destination to one exchange.
pub(crate) struct BindRights {
    source: Permit<op::Bind, Arc<Exchange>>,
    destination: Feed,
}

impl BindRights {
    pub(crate) fn check(asker: Asker, source: &Arc<Exchange>, destination: &QueueOrExchange) -> Result<Self, Denied> {
        Ok(Self { destination: Feed::check(asker, destination)?, source: asker.check(source)? })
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

/// Proof that someone may make a binding, be it live or not.
pub(crate) struct BindingRight(Arc<Exchange>, QueueOrExchange);

impl BindingRight {
    pub(crate) fn check(asker: Asker, source: &Arc<Exchange>, destination: &QueueOrExchange) -> Result<Self, Denied> {
        let Asker { access, actor, .. } = asker;
        // It waits for the owner, so nobody may make it whose own messages would be turned away meanwhile.
        let is_for_owner = access.declares_for_owner(actor, source)
            && access.declares_for_owner(actor, destination)
            && source.acl().map(|acl| acl.owner().clone()) == destination.acl().map(|acl| acl.owner().clone())
            && !access.explain(actor, Action::Publish, source, None).allowed;
        if !is_for_owner {
            BindRights::check(asker, source, destination)?;
        }
        Ok(Self(Arc::clone(source), destination.clone()))
    }

    pub(crate) fn ends(&self) -> (Arc<Exchange>, QueueOrExchange) {
        (Arc::clone(&self.0), self.1.clone())
    }
}

/// Proof that someone may remove the bindings between one exchange and one destination.
pub(crate) struct UnbindRight {
    as_source_owner: bool,
}

impl UnbindRight {
    pub(crate) fn check(
        asker: Asker,
        source: Option<&Arc<Exchange>>,
        destination: &QueueOrExchange,
    ) -> Result<Self, Denied> {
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
