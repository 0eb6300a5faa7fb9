//! From an exchange to the places where a message is kept, across exchange bindings and alternate exchanges.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use smallvec::SmallVec;
use wardmq_access::{Actor, Permit, op};
use wardmq_protocol::Refusal;

use crate::controls::{NamedRoute, Reach};
use crate::exchange::Exchange;
use crate::message::{Routable, requested_delay};
use crate::namespace::Namespace;
use crate::queue::Queue;
use crate::refuse;
use crate::resource::QueueOrExchange;
use crate::services::Services;
use crate::topology::Topology;
use crate::turn::Turn;

/// Many keys times many bindings can name the same few queues over and over. From here on, repeats are dropped early.
const MANY_FOUND: usize = 65_536;
/// A publish whose routing takes more steps is refused with 406: it holds up every change to its namespace meanwhile.
/// A dead letter or a delayed message that does is parked.
const MAX_ROUTING_STEPS: usize = 10_000_000;

/// Slots hold only while the topology stays locked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Destination {
    Queue(u32),
    /// A delayed-message exchange, by its slot.
    Delay(u32),
    /// A direct reply's recipient, by its index in the batch.
    Reply(u32),
    /// The key memory of a deduplicating exchange on the way, by its slot. No route has only such places.
    Keys(u32),
}

impl Destination {
    pub(super) fn key_memory(self) -> Option<u32> {
        if let Self::Keys(slot) = self { Some(slot) } else { None }
    }
}

/// Why a message cannot take its route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closed {
    Missing,
    Suspended,
    TooManySteps,
}

pub(crate) struct Walked {
    /// Whether the keys alone decided, so that the next message with the same ones goes the same way.
    pub(crate) keys_decide: bool,
    /// So many bytes at the end of a lone key, or all, mattered to no binding and to none of their authors' rights.
    pub(crate) unread: usize,
    /// The steps that it took: about one for each binding, and for each word of a topic pattern, that it looked at.
    pub(crate) cost: usize,
    /// Whether a suspended binding or alternate exchange would have taken the message.
    met_suspended: bool,
}

impl Walked {
    fn charged_to(self, turn: &mut Turn) -> Result<Self, Closed> {
        turn.spend(self.cost);
        if self.cost > MAX_ROUTING_STEPS { Err(Closed::TooManySteps) } else { Ok(self) }
    }
}

/// Whether the suspended routes that a message meets count it as turned away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    Real,
    Trial,
}

#[derive(Clone, Copy)]
pub(crate) struct Router<'a> {
    pub(crate) services: &'a Services,
    pub(crate) namespace: &'a Arc<Namespace>,
    pub(crate) topology: &'a Topology,
}

impl Router<'_> {
    pub(crate) fn publish(
        self,
        permit: &Permit<op::Publish, Arc<Exchange>>,
        message: &Routable,
        attempt: Attempt,
        found: &mut Vec<Destination>,
    ) -> Result<Walked, Refusal> {
        let walked = self.walk(permit.target(), message, attempt, found);
        match walked.cost > MAX_ROUTING_STEPS {
            true => Err(refuse::precondition(format_args!(
                "routing this message takes over {MAX_ROUTING_STEPS} steps; use fewer keys or bindings"
            ))),
            false => Ok(walked),
        }
    }

    /// For a message whose delay is over. It was let in when it was published.
    pub(crate) fn release(
        self,
        exchange: &Exchange,
        message: &Routable,
        turn: &mut Turn,
        found: &mut Vec<Destination>,
    ) -> Result<(), Closed> {
        let walked = self.walk(exchange, message, Attempt::Real, found);
        // It saw the key when the message came.
        found.retain(|destination| *destination != Destination::Keys(exchange.slot));
        walked.charged_to(turn).map(drop)
    }

    /// Where a message goes if the exchanges `closed` drop it. It starts at `start`, or else at the exchange `named`.
    pub(super) fn walk_around(
        self,
        start: Option<u32>,
        named: &[u8],
        message: &Routable,
        closed: &[u32],
    ) -> Vec<Destination> {
        let start = start.or_else(|| Some(self.topology.exchange(str::from_utf8(named).ok()?)?.slot));
        let mut found = Vec::new();
        if let Some(start) = start.filter(|start| !closed.contains(start)) {
            let mut visits = Visits::starting_at(start);
            closed.iter().for_each(|&slot| _ = visits.onward.get_or_insert_default().is_new(slot));
            self.visit_all(&mut visits, message, Attempt::Trial, &mut found);
        }
        found
    }

    /// For a dead letter of `source`.
    pub(crate) fn follow(
        self,
        route: &NamedRoute,
        source: &Arc<Queue>,
        message: &Routable,
        turn: &mut Turn,
        found: &mut Vec<Destination>,
    ) -> Result<(), Closed> {
        let (revision, source) = (self.namespace.revision(), || QueueOrExchange::Queue(Arc::clone(source)));
        let Some(slot) = self.enter(route, revision, source, message, found)? else {
            each_once(found);
            return Ok(());
        };
        let exchange = self.topology.exchange_at(slot).0;
        if self.walk(exchange, message, Attempt::Trial, found).charged_to(turn)?.met_suspended {
            // A letter with nowhere to go waits, and so is not turned away.
            if found.is_empty() {
                return Err(Closed::Suspended);
            }
            turn.spend(self.walk(exchange, message, Attempt::Real, found).cost);
        }
        Ok(())
    }

    /// Finds an author with the rights at both ends, and returns the exchange to go on from. The default exchange ends
    /// at once.
    fn enter(
        self,
        route: &NamedRoute,
        revision: u64,
        source: impl FnOnce() -> QueueOrExchange,
        message: &Routable,
        found: &mut Vec<Destination>,
    ) -> Result<Option<u32>, Closed> {
        let access = &self.services.access;
        let mut authors = route.entitled_authors(access, revision, source).peekable();
        authors.peek().ok_or(Closed::Suspended)?;
        if route.exchange.is_empty() {
            let queues = || message.keys.iter().filter_map(|key| self.topology.queue_by_key(key));
            queues().next().ok_or(Closed::Missing)?;
            let may_publish = |author: &Actor| {
                queues().all(|queue| {
                    author.may_lead_to(queue) && access.check_quietly::<op::Publish, _>(author, queue).is_ok()
                })
            };
            authors.find(|author| may_publish(author)).ok_or(Closed::Suspended)?;
            found.extend(queues().map(|queue| Destination::Queue(queue.slot)));
            return Ok(None);
        }
        let exchange = self.topology.exchange(&route.exchange).ok_or(Closed::Missing)?;
        let may_publish = |author: &Actor| {
            access.check_quietly::<op::Publish, _>(author, exchange).is_ok_and(|permit| {
                message.keys.iter().all(|key| access.check_key_quietly(author, &permit, key).is_ok())
            })
        };
        authors.find(|author| author.may_lead_to(exchange) && may_publish(author)).ok_or(Closed::Suspended)?;
        Ok(Some(exchange.slot))
    }

    #[inline(always)]
    fn walk(self, start: &Exchange, message: &Routable, attempt: Attempt, found: &mut Vec<Destination>) -> Walked {
        self.visit_all(&mut Visits::starting_at(start.slot), message, attempt, found)
    }

    /// Gives up once it has taken more than [`MAX_ROUTING_STEPS`].
    fn visit_all(
        self,
        visits: &mut Visits,
        message: &Routable,
        attempt: Attempt,
        found: &mut Vec<Destination>,
    ) -> Walked {
        let revision = self.namespace.revision();
        let (mut keys_decide, mut met_suspended) = (true, false);
        let counted = u64::from(attempt == Attempt::Real);
        let (mut cost, mut unread, mut thin_out_at) = (0, usize::MAX, MANY_FOUND);
        while let Some(slot) = visits.next().filter(|_| cost <= MAX_ROUTING_STEPS) {
            let (exchange, table) = self.topology.exchange_at(slot);
            keys_decide &= !table.reads_properties() && exchange.delay.is_none();
            if exchange.deduplicates.load(Relaxed) {
                found.push(Destination::Keys(slot));
            }
            if exchange.delay.is_some() && requested_delay(message.properties).is_some() {
                found.push(Destination::Delay(slot));
            } else {
                let mut taken = false;
                let matched = table.matches(message, MAX_ROUTING_STEPS - cost, |binding, key| {
                    let reach = binding.reach_at(&self.services.access, revision);
                    let carries = reach == Reach::All || {
                        unread = 0;
                        binding.carries(&self.services.access, revision, key, message.keys)
                    };
                    match &binding.destination {
                        _ if !carries && reach != Reach::Nothing => {}
                        _ if !carries => {
                            met_suspended = true;
                            binding.turned_away.fetch_add(counted, Relaxed);
                        }
                        QueueOrExchange::Queue(queue) => found.push(Destination::Queue(queue.slot)),
                        QueueOrExchange::Exchange(onward) => visits.plan(onward.slot),
                    }
                    if found.len() >= thin_out_at {
                        each_once(found);
                        thin_out_at = MANY_FOUND + 2 * found.len();
                    }
                    taken |= carries;
                    carries
                });
                (cost, unread) = (cost + matched.steps, unread.min(matched.unread));
                if !taken && let Some(alternate) = exchange.controls.route.load().as_deref() {
                    unread = 0;
                    let source = || QueueOrExchange::Exchange(Arc::clone(exchange));
                    match self.enter(alternate, revision, source, message, found) {
                        Ok(Some(onward)) => visits.plan(onward),
                        Err(Closed::Suspended) => {
                            met_suspended = true;
                            alternate.turned_away.fetch_add(counted, Relaxed);
                        }
                        Ok(None) | Err(_) => {}
                    }
                }
            }
        }
        each_once(found);
        if let Some(Destination::Keys(_)) = found.first() {
            found.clear();
        }
        if met_suspended {
            self.namespace.turned_away.fetch_add(counted, Relaxed);
        }
        // Each message that is turned away has to come here to be counted.
        Walked { keys_decide: keys_decide && !met_suspended, unread, cost, met_suspended }
    }
}

#[inline]
pub(crate) fn each_once(found: &mut Vec<Destination>) {
    if found.len() > 1 {
        found.sort_unstable();
        found.dedup();
    }
}

/// Each exchange is visited once, which ends cycles. The first few need no allocation.
struct Visits {
    start: u32,
    has_started: bool,
    /// Most messages never get past their first exchange.
    onward: Option<Onward>,
}

#[derive(Default)]
struct Onward {
    planned: SmallVec<[u32; 8]>,
    first: SmallVec<[u32; 16]>,
    others: Option<HashSet<u32>>,
}

impl Visits {
    fn starting_at(start: u32) -> Self {
        Self { start, has_started: false, onward: None }
    }

    #[inline]
    fn next(&mut self) -> Option<u32> {
        if std::mem::replace(&mut self.has_started, true) {
            self.onward.as_mut()?.planned.pop()
        } else {
            Some(self.start)
        }
    }

    #[inline(never)]
    fn plan(&mut self, slot: u32) {
        let onward = self.onward.get_or_insert_default();
        if slot != self.start && onward.is_new(slot) {
            onward.planned.push(slot);
        }
    }
}

impl Onward {
    fn is_new(&mut self, slot: u32) -> bool {
        if self.first.contains(&slot) {
            return false;
        }
        if self.first.len() < self.first.inline_size() {
            self.first.push(slot);
            return true;
        }
        self.others.get_or_insert_default().insert(slot)
    }
}
