//! Whether a routed publish may go now: rates, quotas, fairness, and a disk that is catching up.
//!
//! Each account is looked at once a batch. A publish that is held back or refused ends its batch, so nothing that was
//! counted for it has to be undone. Dead letters and delayed messages do not pass here.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Size};
use wardmq_message_store::{Body, Gauge, Pressure};

use super::pace::Pace;
use super::router::{Destination, Router};
use crate::account::{Account, Tenant};
use crate::fairness::{Shortage, shortage_for};
use crate::message::Envelope;
use crate::services::Services;

/// While the disk catches up, a publisher goes on for this many bytes, copies included.
const LIGHT_BYTES: u64 = 64 << 10;

/// Why a publish has to wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The disk is catching up, which clients need not hear of.
    Behind,
    /// Its turn under a rate comes at this [time](crate::Broker::now).
    Rate(u64),
    /// With the reason for `connection.blocked`.
    Blocked(Cow<'static, str>),
}

/// How a message is published, which decides what a quota does to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// Its publisher hears of a refusal.
    Confirmed,
    /// Its publisher would not, so it waits for room.
    Unconfirmed,
    /// It is added to a transaction. Quotas count at the commit.
    Pending,
    /// Its transaction is being committed. It has done its waiting.
    Committing,
}

/// What became of a publish. After the last two, the batch must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staged {
    /// It goes somewhere.
    Routed,
    /// It goes nowhere.
    Unroutable,
    /// A quota keeps it from some or all of its queues.
    OverQuota,
    /// It was not taken. Offer it again later; [`Publisher::hold`](crate::Publisher::hold) has the reason.
    Held,
}

#[derive(Default)]
pub(super) struct Admission {
    /// That of the rights for which `pace` and `namespace_bytes` hold.
    revision: u64,
    pace: Pace,
    namespace_bytes: Option<Size>,
    is_behind: bool,
    published_while_behind: u64,
    /// The quotas that this batch has met.
    rooms: Vec<Room>,
    /// The owners that it has met, by the address of their account, with their place in `rooms`.
    owners: HashMap<usize, Option<u32>>,
    last_owner: (usize, Option<u32>),
    /// The destinations of the current route that have quotas, with the rooms of their owner and the namespace.
    limited: Vec<(Destination, [Option<u32>; 2])>,
    singled_out: Option<(Arc<Account>, Shortage)>,
    /// Whether anything at all bears on the current route.
    pub(super) applies: bool,
    pub(super) hold: Option<Hold>,
    /// The room that the last publish did not fit.
    pub(super) full: Option<u32>,
}

struct Room {
    account: Arc<Account>,
    max: Size,
    left: u64,
    taken: u64,
}

impl Admission {
    /// Starts a batch.
    #[inline]
    pub(super) fn begin(&mut self, router: Router, actor: &Actor) {
        if self.revision != router.namespace.revision() {
            self.read_limits(router, actor);
        }
        self.is_behind = router.services.store.pressure() == Some(Pressure::Behind);
        if !self.is_behind {
            self.published_while_behind = 0;
        }
        self.rooms.clear();
        self.owners.clear();
        (self.last_owner, self.singled_out, self.full) = ((0, None), None, None);
        if let Some(max) = self.namespace_bytes {
            self.add_room(&router.topology.accounting.namespace, max);
        }
    }

    #[cold]
    fn read_limits(&mut self, Router { services, namespace, .. }: Router, actor: &Actor) {
        self.revision = namespace.revision();
        let (policy, here) = (services.access.policy(), Tenant::Namespace(Arc::clone(&namespace.name)));
        self.namespace_bytes = here.quota(&policy).bytes;
        let tenants = actor.holders(&policy).into_iter().map(Tenant::Subject).chain([here]);
        let limited = tenants.filter_map(|tenant| Some((tenant.quota(&policy).rate?, tenant)));
        self.pace.keep_to(limited.map(|(rate, tenant)| (services.accounts.open(tenant), rate)).collect());
    }

    fn add_room(&mut self, account: &Arc<Account>, max: Size) -> u32 {
        let left = max.0.saturating_sub(account.held.bytes());
        self.rooms.push(Room { account: Arc::clone(account), max, left, taken: 0 });
        self.rooms.len() as u32 - 1
    }

    /// Follows each new route.
    #[inline]
    pub(super) fn review(&mut self, router: Router, route: &[Destination]) {
        let (accounting, namespace_room) = (&router.topology.accounting, self.namespace_bytes.map(|_| 0));
        self.limited.clear();
        for &destination in route {
            let owner = match destination {
                Destination::Queue(slot) => accounting.of_queue(slot),
                Destination::Delay(slot) => accounting.of_exchange(slot),
                Destination::Reply(_) | Destination::Keys(_) => None,
            };
            let Some(owner) = owner else { continue };
            if self.last_owner.0 != Arc::as_ptr(owner).addr() {
                self.meet(router.services, owner);
            }
            if self.last_owner.1.or(namespace_room).is_some() {
                self.limited.push((destination, [self.last_owner.1, namespace_room]));
            }
        }
        self.applies =
            self.is_behind || self.pace.is_limited() || self.singled_out.is_some() || !self.limited.is_empty();
    }

    fn meet(&mut self, services: &Services, owner: &Arc<Account>) {
        let address = Arc::as_ptr(owner).addr();
        let room = self.owners.get(&address).copied().unwrap_or_else(|| {
            // A large message may pass a shortage of memory, which therefore must not hide one of disk.
            if let Some(shortage) = shortage_for(services, owner)
                && !matches!(self.singled_out, Some((_, Shortage::Disk)))
            {
                self.singled_out = Some((Arc::clone(owner), shortage));
            }
            let room = owner.tenant.quota(&services.access.policy()).bytes.map(|max| self.add_room(owner, max));
            self.owners.insert(address, room);
            room
        });
        self.last_owner = (address, room);
    }

    /// `None` if the message goes on as routed. Over a quota, `route` keeps the places that have room.
    #[inline(never)]
    pub(super) fn decide(
        &mut self,
        services: &Services,
        actor: &Actor,
        message: &Envelope,
        terms: Terms,
        route: &mut Vec<Destination>,
    ) -> Option<Staged> {
        let overhead = message.properties.len() + message.exchange.len() + message.routing_key.len();
        let (size, now) = (Gauge::size_of(message.body.len() as u64, overhead as u64), message.time);
        // A large body was admitted before it was read, and can leave memory only by way of its queues.
        let frees_memory = message.body.len() >= Body::SMALLEST && terms != Terms::Pending;
        if terms != Terms::Committing {
            self.hold =
                self.reason_to_wait(services, actor, frees_memory, size.saturating_mul(route.len() as u64), now);
        }
        if self.hold.is_none() && terms != Terms::Pending {
            self.take_room(services, size, now, route);
            if terms == Terms::Unconfirmed {
                self.hold = self.why_full(services, actor).map(|reason| Hold::Blocked(reason.into()));
            }
        }
        if self.hold.is_some() {
            self.full = None;
            return Some(Staged::Held);
        }
        if terms != Terms::Committing {
            self.pace.take_turn();
        }
        self.full.map(|_| Staged::OverQuota)
    }

    fn reason_to_wait(
        &mut self,
        services: &Services,
        actor: &Actor,
        frees_memory: bool,
        bytes: u64,
        now: u64,
    ) -> Option<Hold> {
        if let Some((owner, shortage)) = &self.singled_out
            && !(frees_memory && *shortage == Shortage::Memory)
        {
            let (short_of, owner) = (shortage.word(), name_for(services, actor, &owner.tenant));
            return Some(Hold::Blocked(format!("low on {short_of}, and the queues of {owner} hold the most").into()));
        }
        let turn = self.pace.next_turn(now);
        if turn > now {
            return Some(Hold::Rate(turn));
        }
        if self.is_behind {
            self.published_while_behind = self.published_while_behind.saturating_add(bytes);
        }
        (self.published_while_behind > LIGHT_BYTES && !frees_memory).then_some(Hold::Behind)
    }

    fn take_room(&mut self, services: &Services, size: u64, now: u64, route: &mut Vec<Destination>) {
        let mut turned_away = Vec::new();
        for (destination, places) in &self.limited {
            let places = places.iter().flatten().copied();
            let Some(full) = places.clone().find(|&place| self.rooms[place as usize].lacks(size)) else {
                places.for_each(|place| self.rooms[place as usize].taken += size);
                continue;
            };
            turned_away.push(*destination);
            if self.full.replace(full) != Some(full) {
                self.rooms[full as usize].note_refusal(services, size, now);
            }
        }
        if !turned_away.is_empty() {
            turned_away.sort_unstable();
            route.retain(|destination| turned_away.binary_search(destination).is_err());
        }
    }

    /// Which quota the last publish met, as far as its publisher may know.
    pub(super) fn why_full(&self, services: &Services, actor: &Actor) -> Option<String> {
        let tenant = &self.rooms[self.full? as usize].account.tenant;
        Some(format!("the max-bytes quota of {} is reached", name_for(services, actor, tenant)))
    }

    pub(super) fn shrink(&mut self) {
        (self.rooms, self.owners, self.limited) = Default::default();
    }
}

impl Room {
    fn lacks(&self, size: u64) -> bool {
        self.taken + size > self.left
    }

    #[cold]
    fn note_refusal(&self, services: &Services, size: u64, now: u64) {
        if self.account.note_refusal(now, self.taken + size) {
            let (of, max_bytes) = (self.account.tenant.name(&services.access.policy()), self.max.0);
            tracing::warn!(?of, max_bytes, "a quota is reached; publishes are refused or held back");
        }
    }
}

/// A publisher can reach the queues of an owner whom they may not know of.
fn name_for(services: &Services, actor: &Actor, tenant: &Tenant) -> String {
    let policy = services.access.policy();
    let is_known = |owner| {
        let target = policy.name_of(owner).as_target();
        actor.holders(&policy).contains(owner)
            || services.access.authority(actor).allows(Kind::Users, Action::Get, ALL_NAMESPACES, &target)
    };
    match tenant {
        Tenant::Subject(owner) if !is_known(owner) => "a recipient".to_owned(),
        _ => tenant.name(&policy),
    }
}
