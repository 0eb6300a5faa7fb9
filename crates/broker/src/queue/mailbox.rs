//! What queues leave for a client to pick up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use wardmq_message_store::Run;
use wardmq_protocol::ChannelId;

use super::consumers::Consumer;
use super::dispatch::Dealt;
use crate::memory::{InFlight, Part};

/// How far queues may run ahead of a connection's socket. Past it, their messages stay queued.
const WINDOW_BYTES: usize = 256 << 10;
/// The same once deliveries have used up their share of memory. It opens only when the client has taken all before.
const TIGHT_WINDOW_BYTES: usize = 32 << 10;
/// What a parcel costs besides its messages, so that the window also bounds the number of parcels.
const PARCEL_OVERHEAD: usize = 128;
/// Direct replies have no queue to stay in. Past this they are refused.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// One thing in a mailbox.
pub enum Parcel {
    /// Messages for a consumer.
    Delivery(Arc<Consumer>, Dealt),
    /// Direct replies, for the address with this id.
    Replies(ChannelId, u64, Run),
    /// The consumer's queue was deleted.
    Cancelled(Arc<Consumer>),
    /// The consumer's queue is damaged.
    Unreadable(Arc<Consumer>),
    /// The channel's consumers have room again, and are to be woken in turn.
    WindowOpened(ChannelId),
}

impl Parcel {
    fn consumer_id(&self) -> Option<u64> {
        match self {
            Self::Delivery(consumer, _) | Self::Cancelled(consumer) | Self::Unreadable(consumer) => Some(consumer.id),
            _ => None,
        }
    }

    fn bytes(&self) -> usize {
        PARCEL_OVERHEAD
            + match self {
                Self::Delivery(_, dealt) => dealt.run().size(),
                Self::Replies(_, _, run) => run.size(),
                _ => 0,
            }
    }

    /// A large body is not in it: that stays with the store.
    fn memory(&self) -> usize {
        match self {
            Self::Delivery(_, dealt) => PARCEL_OVERHEAD + dealt.run().bytes(),
            Self::Replies(_, _, run) => PARCEL_OVERHEAD + run.bytes(),
            _ => PARCEL_OVERHEAD,
        }
    }
}

/// One client's parcels, and the signal that it has something to do.
pub struct Mailbox(Mutex<Contents>);

struct Contents {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    memory: usize,
    /// The memory of what has left the mailbox, and not yet the connection.
    unsent: usize,
    in_flight: Part,
    /// Consumers that found no room, in the order in which they get the next.
    starved_order: VecDeque<u64>,
    /// Those of them that have not been cancelled since.
    starved: HashMap<u64, Arc<Consumer>>,
    signalled: bool,
    waker: Option<Waker>,
}

impl Contents {
    fn room(&self) -> Option<usize> {
        if self.in_flight.is_tight() {
            return (self.bytes + self.unsent == 0).then_some(TIGHT_WINDOW_BYTES);
        }
        WINDOW_BYTES.checked_sub(self.bytes).filter(|&room| room > 0)
    }

    fn count(&mut self, memory: usize, unsent: usize) {
        (self.memory, self.unsent) = (memory, unsent);
        self.in_flight.set(memory + unsent);
    }
}

fn signal(mut contents: MutexGuard<Contents>) {
    contents.signalled = true;
    let waker = contents.waker.take();
    drop(contents);
    waker.into_iter().for_each(Waker::wake);
}

impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.nudge();
    }
}

impl Mailbox {
    pub(crate) fn new(all: &Arc<InFlight>) -> Self {
        let (parcels, bytes, memory, unsent, starved_order, starved, signalled, waker) = Default::default();
        let in_flight = Part::of(all);
        Self(Mutex::new(Contents {
            parcels,
            bytes,
            memory,
            unsent,
            in_flight,
            starved_order,
            starved,
            signalled,
            waker,
        }))
    }

    /// The bytes that still fit. With none, the consumer is remembered until [`Self::next_starved`].
    pub(crate) fn room_for(&self, consumer: &Arc<Consumer>) -> Option<usize> {
        let mut contents = self.0.lock();
        if let Some(room) = contents.room() {
            return Some(room);
        }
        if contents.starved.insert(consumer.id, Arc::clone(consumer)).is_none() {
            contents.starved_order.push_back(consumer.id);
        }
        None
    }

    pub(crate) fn takes_replies(&self) -> bool {
        let contents = self.0.lock();
        contents.bytes < MAX_REPLY_BYTES && (contents.memory < WINDOW_BYTES || !contents.in_flight.is_tight())
    }

    pub(crate) fn post(&self, parcel: Parcel) {
        let mut contents = self.0.lock();
        contents.bytes += parcel.bytes();
        let (memory, unsent) = (contents.memory + parcel.memory(), contents.unsent);
        contents.count(memory, unsent);
        contents.parcels.push_back(parcel);
        signal(contents);
    }

    /// Makes the connection take a turn, in which it sees whether rights have changed.
    pub fn nudge(&self) {
        signal(self.0.lock());
    }

    /// Ready once there is a parcel, a nudge, or room for a consumer that waits. `unsent` is the memory of what the
    /// connection has yet to write.
    pub fn poll_signal(&self, cx: &Context, unsent: usize) -> Poll<()> {
        let mut contents = self.0.lock();
        contents.signalled |= unsent == 0 && contents.unsent > 0 && !contents.starved.is_empty();
        let memory = contents.memory;
        contents.count(memory, unsent);
        if contents.signalled {
            return Poll::Ready(());
        }
        if !contents.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            contents.waker = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Clears the signal, and the waker with it: a running connection need not wake itself.
    pub fn begin_turn(&self, unsent: usize) {
        let mut contents = self.0.lock();
        let memory = contents.memory;
        contents.count(memory, unsent);
        contents.signalled = false;
        contents.waker = None;
    }

    /// Swaps all parcels into `empty`, unless `still_allowed` says no. That is asked under the lock, so that it is
    /// asked after each of the parcels was posted.
    pub(crate) fn collect(&self, empty: &mut VecDeque<Parcel>, still_allowed: impl FnOnce() -> bool) {
        let mut contents = self.0.lock();
        if still_allowed() {
            contents.bytes = 0;
            contents.unsent += std::mem::take(&mut contents.memory);
            std::mem::swap(&mut contents.parcels, empty);
        }
    }

    /// A consumer that waits for room, if there is room now.
    pub(crate) fn next_starved(&self) -> Option<Arc<Consumer>> {
        let mut contents = self.0.lock();
        while contents.room().is_some() {
            let id = contents.starved_order.pop_front()?;
            if let Some(consumer) = contents.starved.remove(&id) {
                return Some(consumer);
            }
        }
        None
    }

    /// Takes out everything about one consumer, and returns its deliveries.
    pub(crate) fn recall(&self, consumer_id: u64) -> Vec<Dealt> {
        let Contents { parcels, bytes, memory, starved_order, starved, .. } = &mut *self.0.lock();
        if starved.remove(&consumer_id).is_some() && starved_order.len() > 2 * starved.len() {
            starved_order.retain(|id| starved.contains_key(id));
        }
        let is_its = |parcel: &Parcel| parcel.consumer_id() == Some(consumer_id);
        if !parcels.iter().any(is_its) {
            return Vec::new();
        }
        let (its, others): (VecDeque<_>, _) = parcels.drain(..).partition(is_its);
        *parcels = others;
        *bytes -= its.iter().map(Parcel::bytes).sum::<usize>();
        *memory -= its.iter().map(Parcel::memory).sum::<usize>();
        its.into_iter()
            .filter_map(|parcel| if let Parcel::Delivery(_, it) = parcel { Some(it) } else { None })
            .collect()
    }
}
