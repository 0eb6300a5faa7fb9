//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::mailbox::Mailbox;
use super::stream::Reader;
use super::window::ChannelWindow;
use super::{Locked, Queue, QueueConfig};

/// How to consume.
#[derive(Clone)]
pub struct Subscription {
    /// The consumer's name on its channel.
    pub tag: Arc<str>,
    /// The limit that it shares with the other consumers of its channel.
    pub window: Arc<ChannelWindow>,
    /// Whether messages are removed as they are handed out.
    pub no_ack: bool,
    /// Whether it keeps all other consumers out.
    pub exclusive: bool,
    /// The highest that has room gets the next message.
    pub priority: i64,
}

/// One subscription, shared by its queue and its client.
#[derive(derive_more::Deref)]
pub struct Consumer {
    pub(crate) id: u64,
    pub(crate) client: u64,
    pub(crate) queue: Arc<Queue>,
    #[deref]
    pub(crate) subscription: Subscription,
    /// 0 is no limit.
    pub(crate) prefetch: AtomicU16,
    pub(crate) mailbox: Arc<Mailbox>,
    /// Of a stream's consumer. It is locked only under the queue's lock.
    pub(crate) reader: Option<Box<Mutex<Reader>>>,
}

impl Locked<'_> {
    /// Under the queue's lock, so that the limit never moves in the middle of a turn.
    pub(crate) fn set_prefetch(&mut self, consumer: &Consumer, prefetch: u16) {
        consumer.prefetch.store(prefetch, SeqCst);
        self.state.consumers.review_credit(consumer.id);
    }
}

impl Consumer {
    /// What it takes from.
    #[inline]
    pub fn queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    /// Takes up to `wanted` places in the channel's window.
    pub(super) fn reserve_window(&self, wanted: u32) -> u32 {
        if self.no_ack { wanted } else { self.window.reserve(wanted) }
    }

    pub(crate) fn refund_window(&self, count: impl Into<u64>) {
        if !self.no_ack {
            self.window.refund(count.into(), &self.mailbox);
        }
    }
}

/// Why a consumer is not being handed messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// It has room, and is in line for the next message.
    Empty,
    /// It, or its channel, holds as many unacked messages as it asked for.
    PrefetchFull,
    /// It does not read its socket fast enough.
    SocketFull,
    /// Another is the single active consumer, or is about to be.
    Standby,
}

#[derive(Clone)]
pub(crate) struct Seat {
    pub(crate) consumer: Arc<Consumer>,
    pub(crate) unacked: u64,
    pub(crate) wait: Wait,
    /// Its place in line, while it waits for a message.
    ticket: u64,
}

impl Seat {
    pub(super) fn credit(&self) -> u32 {
        match self.consumer.prefetch.load(SeqCst) {
            0 => u32::MAX,
            prefetch => u64::from(prefetch).saturating_sub(self.unacked) as u32,
        }
    }
}

/// Highest first.
type Rank = Reverse<i64>;

/// Only those with room stand in line, so a message costs the same however many consumers are full.
#[derive(Default)]
pub(super) struct Consumers {
    seats: BTreeMap<u64, Seat>,
    line: Line,
    /// The single active consumer, and those who would follow it, in their order.
    active: Option<u64>,
    standby: BTreeSet<(Rank, u64)>,
    /// Whether the active one gives way to one of a higher priority.
    gives_way: bool,
    pub(super) recent: RecentCount,
}

/// The messages that were dealt of late. It halves every 64 ms.
#[derive(Default)]
pub(super) struct RecentCount {
    count: u32,
    period: u32,
}

impl RecentCount {
    pub(super) fn at(&self, now: u64) -> u64 {
        self.count.unbounded_shr(Self::period_of(now).wrapping_sub(self.period)).into()
    }

    pub(super) fn add(&mut self, count: u32, now: u64) {
        (self.count, self.period) = ((self.at(now) as u32).saturating_add(count), Self::period_of(now));
    }

    fn period_of(now: u64) -> u32 {
        (now / 64) as u32
    }
}

/// The seats that wait for a message: by priority, and then in the order in which they joined.
#[derive(Default)]
struct Line {
    ids: BTreeMap<(Rank, u64), u64>,
    /// How many there are of each priority. None is 0.
    lengths: BTreeMap<Rank, usize>,
    last_ticket: u64,
}

impl Line {
    /// The one way to change what a seat waits for. One that waits for a message again goes to the back.
    fn set_wait(&mut self, seat: &mut Seat, wait: Wait) {
        let rank = Reverse(seat.consumer.priority);
        if seat.wait == Wait::Empty
            && let Entry::Occupied(mut length) = self.lengths.entry(rank)
        {
            self.ids.remove(&(rank, seat.ticket));
            *length.get_mut() -= 1;
            if *length.get() == 0 {
                length.remove();
            }
        }
        seat.wait = wait;
        if wait == Wait::Empty {
            self.last_ticket += 1;
            seat.ticket = self.last_ticket;
            self.ids.insert((rank, seat.ticket), seat.consumer.id);
            *self.lengths.entry(rank).or_default() += 1;
        }
    }
}

impl Consumers {
    pub(super) fn len(&self) -> usize {
        self.seats.len()
    }

    pub(super) fn has(&self, id: u64) -> bool {
        self.seats.contains_key(&id)
    }

    pub(super) fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.seats.values()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Consumer>> {
        self.seats.values().map(|seat| &seat.consumer)
    }

    pub(super) fn into_all(self) -> impl Iterator<Item = Arc<Consumer>> {
        self.seats.into_values().map(|seat| seat.consumer)
    }

    fn is_exclusive(&self) -> bool {
        self.all().next().is_some_and(|consumer| consumer.exclusive)
    }

    pub(super) fn admits(&self, exclusive: bool) -> bool {
        self.seats.is_empty() || !(exclusive || self.is_exclusive())
    }

    pub(super) fn add(&mut self, consumer: Arc<Consumer>, config: &QueueConfig) {
        let (id, rank) = (consumer.id, Reverse(consumer.priority));
        self.seats.insert(id, Seat { consumer, unacked: 0, wait: Wait::Standby, ticket: 0 });
        if !config.single_active_consumer || *self.active.get_or_insert(id) == id {
            self.join_line(id);
        } else {
            self.standby.insert((rank, id));
            self.gives_way = config.is_quorum();
            self.review_active();
        }
    }

    /// An active consumer that is outranked gets no more, and is replaced once it has settled all that it holds.
    fn review_active(&mut self) {
        let Some(seat) = self.active.filter(|_| self.gives_way).and_then(|id| self.seats.get_mut(&id)) else { return };
        let own = (Reverse(seat.consumer.priority), seat.consumer.id);
        match self.standby.first().copied().filter(|(rank, _)| *rank < own.0) {
            None if seat.wait == Wait::Standby => self.line.set_wait(seat, Wait::Empty),
            None => {}
            Some(next) => {
                self.line.set_wait(seat, Wait::Standby);
                if seat.unacked == 0 {
                    self.standby.remove(&next);
                    self.standby.insert(own);
                    self.active = Some(next.1);
                    self.join_line(next.1);
                }
            }
        }
    }

    pub(super) fn remove(&mut self, id: u64) {
        let Some(mut seat) = self.seats.remove(&id) else { return };
        self.line.set_wait(&mut seat, Wait::Standby);
        self.standby.remove(&(Reverse(seat.consumer.priority), id));
        if self.active == Some(id) {
            self.active = self.standby.pop_first().map(|(_, next)| next);
            self.active.into_iter().for_each(|next| self.join_line(next));
        }
        self.review_active();
    }

    pub(super) fn resume(&mut self, id: u64, settled: u64) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        seat.unacked = seat.unacked.saturating_sub(settled);
        if matches!(seat.wait, Wait::PrefetchFull | Wait::SocketFull) && seat.credit() > 0 {
            self.line.set_wait(seat, Wait::Empty);
        }
        self.review_active();
    }

    /// Whoever stands in line must have room.
    fn review_credit(&mut self, id: u64) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        if seat.wait == Wait::Empty && seat.credit() == 0 {
            self.line.set_wait(seat, Wait::PrefetchFull);
        } else if seat.wait == Wait::PrefetchFull {
            self.resume(id, 0);
        }
    }

    pub(super) fn join_line(&mut self, id: u64) {
        if let Some(seat) = self.seats.get_mut(&id) {
            self.line.set_wait(seat, Wait::Empty);
        }
    }

    /// Whose turn it is, and how many of the same priority stand in line.
    pub(super) fn next(&self) -> Option<(&Seat, usize)> {
        Some((self.seats.get(self.line.ids.first_key_value()?.1)?, *self.line.lengths.first_key_value()?.1))
    }

    /// Ends the turn of [`Self::next`], who was handed `count` messages and now waits for `wait`.
    pub(super) fn end_turn(&mut self, count: u32, wait: Wait) {
        let Some(seat) = self.line.ids.first_key_value().and_then(|(_, id)| self.seats.get_mut(id)) else { return };
        if !seat.consumer.no_ack {
            seat.unacked += u64::from(count);
        }
        self.line.set_wait(seat, if seat.credit() == 0 { Wait::PrefetchFull } else { wait });
    }
}
