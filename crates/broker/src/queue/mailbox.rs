//! What queues leave for a client to pick up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use wardmq_message_store::Run;
use wardmq_protocol::ChannelId;

use super::consumers::Consumer;
use super::dispatch::Dealt;

/// How far queues may run ahead of a connection's socket. Past it, their messages stay queued.
const WINDOW_BYTES: usize = 256 << 10;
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
}

/// One client's parcels, and the signal that it has something to do.
#[derive(Default)]
pub struct Mailbox(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    /// Consumers that found no room, in the order in which they get the next.
    starved_order: VecDeque<u64>,
    /// Those of them that have not been cancelled since.
    starved: HashMap<u64, Arc<Consumer>>,
    signalled: bool,
    waker: Option<Waker>,
}

fn signal(mut contents: MutexGuard<Contents>) {
    contents.signalled = true;
    let waker = contents.waker.take();
    drop(contents);
    waker.into_iter().for_each(Waker::wake);
}

impl Mailbox {
    /// The bytes that still fit. With none, the consumer is remembered until [`Self::next_starved`].
    pub(crate) fn room_for(&self, consumer: &Arc<Consumer>) -> Option<usize> {
        let mut contents = self.0.lock();
        if contents.bytes < WINDOW_BYTES {
            return Some(WINDOW_BYTES - contents.bytes);
        }
        if contents.starved.insert(consumer.id, Arc::clone(consumer)).is_none() {
            contents.starved_order.push_back(consumer.id);
        }
        None
    }

    pub(crate) fn takes_replies(&self) -> bool {
        self.0.lock().bytes < MAX_REPLY_BYTES
    }

    pub(crate) fn post(&self, parcel: Parcel) {
        let mut contents = self.0.lock();
        contents.bytes += parcel.bytes();
        contents.parcels.push_back(parcel);
        signal(contents);
    }

    /// Makes the connection take a turn, in which it sees whether rights have changed.
    pub fn nudge(&self) {
        signal(self.0.lock());
    }

    /// Ready once there is a parcel or a nudge.
    pub fn poll_signal(&self, cx: &Context) -> Poll<()> {
        let mut contents = self.0.lock();
        if contents.signalled {
            return Poll::Ready(());
        }
        if !contents.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            contents.waker = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Clears the signal, and the waker with it: a running connection need not wake itself.
    pub fn begin_turn(&self) {
        let mut contents = self.0.lock();
        contents.signalled = false;
        contents.waker = None;
    }

    /// Swaps all parcels into `empty`, unless `still_allowed` says no. That is asked under the lock, so that it is
    /// asked after each of the parcels was posted.
    pub(crate) fn collect(&self, empty: &mut VecDeque<Parcel>, still_allowed: impl FnOnce() -> bool) {
        let mut contents = self.0.lock();
        if still_allowed() {
            contents.bytes = 0;
            std::mem::swap(&mut contents.parcels, empty);
        }
    }

    /// A consumer that waits for room, if there is room now.
    pub(crate) fn next_starved(&self) -> Option<Arc<Consumer>> {
        let mut contents = self.0.lock();
        while contents.bytes < WINDOW_BYTES {
            let id = contents.starved_order.pop_front()?;
            if let Some(consumer) = contents.starved.remove(&id) {
                return Some(consumer);
            }
        }
        None
    }

    /// Takes out everything about one consumer, and returns its deliveries.
    pub(crate) fn recall(&self, consumer_id: u64) -> Vec<Dealt> {
        let Contents { parcels, bytes, starved_order, starved, .. } = &mut *self.0.lock();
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
        its.into_iter()
            .filter_map(|parcel| if let Parcel::Delivery(_, it) = parcel { Some(it) } else { None })
            .collect()
    }
}
