//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicU64};

use wardmq_access::{Permit, op};
use wardmq_protocol::ChannelId;

use super::Queue;
use crate::core::Core;
use crate::dead_letter::Followup;
use crate::mailbox::Mailbox;

/// One subscription, shared by its queue and its connection.
pub(crate) struct Consumer {
    pub(crate) id: u64,
    pub(crate) tag: Arc<str>,
    pub(crate) connection: u64,
    pub(crate) channel: ChannelId,
    /// Asked for anew whenever rights change, before anything more leaves for the socket.
    pub(crate) permit: Permit<op::Consume, Arc<Queue>>,
    pub(crate) no_ack: bool,
    pub(crate) exclusive: bool,
    pub(crate) priority: i64,
    /// 0 is no limit.
    pub(crate) prefetch: AtomicU16,
    pub(crate) window: Arc<ChannelWindow>,
    pub(crate) mailbox: Arc<Mailbox>,
}

impl Consumer {
    pub(crate) fn queue(&self) -> &Arc<Queue> {
        self.permit.target()
    }

    /// Under the queue's lock, so that the limit never moves in the middle of a turn.
    pub(crate) fn set_prefetch(&self, prefetch: u16, core: &Core, now: u64, followup: &mut Followup) {
        let mut locked = self.queue().lock(core, now);
        self.prefetch.store(prefetch, SeqCst);
        locked.state.consumers.review_credit(self.id);
        locked.advance(followup);
    }

    /// Puts it back in line, now that its socket or its channel has room.
    pub(crate) fn wake(&self, core: &Core, now: u64, followup: &mut Followup) {
        let mut locked = self.queue().lock(core, now);
        locked.resume(self.id, 0);
        locked.advance(followup);
    }

    /// Takes up to `wanted` places in the channel's window.
    pub(super) fn reserve_window(&self, wanted: u32) -> u32 {
        if self.no_ack { wanted } else { self.window.reserve(wanted) }
    }

    pub(crate) fn refund_window(&self, count: impl Into<u64>) {
        if !self.no_ack {
            self.window.used.fetch_sub(count.into(), SeqCst);
        }
    }
}

/// The prefetch limit that all consumers of a channel share, whichever queues they read.
#[derive(Default)]
pub(crate) struct ChannelWindow {
    limit: AtomicU64,
    used: AtomicU64,
}

impl ChannelWindow {
    pub(crate) fn set_limit(&self, limit: u16) {
        self.limit.store(limit.into(), SeqCst);
    }

    pub(crate) fn limit(&self) -> u16 {
        self.limit.load(SeqCst) as u16
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.limit.load(SeqCst) != 0
    }

    fn reserve(&self, wanted: u32) -> u32 {
        let limit = self.limit.load(SeqCst);
        let share = |used: u64| if limit == 0 { wanted } else { limit.saturating_sub(used).min(wanted.into()) as u32 };
        let (Ok(before) | Err(before)) =
            self.used.fetch_update(SeqCst, SeqCst, |used| Some(used + u64::from(share(used))));
        share(before)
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
    /// Another is the single active consumer.
    Standby,
}

#[derive(Clone)]
pub(crate) struct Seat {
    pub(crate) consumer: Arc<Consumer>,
    pub(crate) unacked: u64,
    pub(crate) wait: Wait,
}

impl Seat {
    pub(super) fn credit(&self) -> u32 {
        match self.consumer.prefetch.load(SeqCst) {
            0 => u32::MAX,
            prefetch => u64::from(prefetch).saturating_sub(self.unacked) as u32,
        }
    }
}

/// Only those with room stand in line, so a message costs the same however many consumers are full.
#[derive(Default)]
pub(super) struct Consumers {
    seats: BTreeMap<u64, Seat>,
    /// One line for each priority that a seat has, highest first.
    lines: BTreeMap<Reverse<i64>, Line>,
    /// The single active consumer.
    active: Option<u64>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<u64>,
    seats: usize,
}

impl Consumers {
    pub(super) fn len(&self) -> usize {
        self.seats.len()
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

    pub(super) fn admits(&self, consumer: &Consumer) -> bool {
        self.seats.is_empty() || !(consumer.exclusive || self.is_exclusive())
    }

    pub(super) fn add(&mut self, consumer: Arc<Consumer>, single_active: bool) {
        let id = consumer.id;
        self.lines.entry(Reverse(consumer.priority)).or_default().seats += 1;
        self.seats.insert(id, Seat { consumer, unacked: 0, wait: Wait::Standby });
        if !single_active || *self.active.get_or_insert(id) == id {
            self.join_line(id);
        }
    }

    pub(super) fn remove(&mut self, id: u64) {
        let Some(seat) = self.seats.remove(&id) else { return };
        let priority = Reverse(seat.consumer.priority);
        if let Some(line) = self.lines.get_mut(&priority) {
            line.waiting.retain(|&other| other != id);
            line.seats -= 1;
            if line.seats == 0 {
                self.lines.remove(&priority);
            }
        }
        if self.active == Some(id) {
            self.active = self.all().min_by_key(|next| (Reverse(next.priority), next.id)).map(|next| next.id);
            self.active.into_iter().for_each(|next| self.join_line(next));
        }
    }

    pub(super) fn resume(&mut self, id: u64, settled: u64) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        seat.unacked = seat.unacked.saturating_sub(settled);
        if matches!(seat.wait, Wait::PrefetchFull | Wait::SocketFull) && seat.credit() > 0 {
            self.join_line(id);
        }
    }

    /// Whoever stands in line must have room.
    fn review_credit(&mut self, id: u64) {
        let Some(seat) = self.seats.get_mut(&id) else { return };
        if seat.wait == Wait::Empty && seat.credit() == 0 {
            seat.wait = Wait::PrefetchFull;
            if let Some(line) = self.lines.get_mut(&Reverse(seat.consumer.priority)) {
                line.waiting.retain(|&other| other != id);
            }
        } else if seat.wait == Wait::PrefetchFull {
            self.resume(id, 0);
        }
    }

    fn join_line(&mut self, id: u64) {
        if let Some(seat) = self.seats.get_mut(&id) {
            seat.wait = Wait::Empty;
            self.lines.entry(Reverse(seat.consumer.priority)).or_default().waiting.push_back(id);
        }
    }

    /// Whose turn it is, and how many stand in that line.
    pub(super) fn next(&self) -> Option<(&Seat, usize)> {
        let line = self.lines.values().find(|line| !line.waiting.is_empty())?;
        Some((self.seats.get(line.waiting.front()?)?, line.waiting.len()))
    }

    /// Ends the turn of [`Self::next`], who was handed `count` messages and now waits for `wait`.
    pub(super) fn end_turn(&mut self, count: u32, wait: Wait) {
        let Some(line) = self.lines.values_mut().find(|line| !line.waiting.is_empty()) else { return };
        let Some(seat) = line.waiting.pop_front().and_then(|id| self.seats.get_mut(&id)) else { return };
        if !seat.consumer.no_ack {
            seat.unacked += u64::from(count);
        }
        seat.wait = if seat.credit() == 0 { Wait::PrefetchFull } else { wait };
        if seat.wait == Wait::Empty {
            line.waiting.push_back(seat.consumer.id);
        }
    }
}
