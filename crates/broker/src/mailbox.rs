//! What queues and administrators leave for a connection to pick up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashSet;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use wardmq_message_store::{Run, Taken};
use wardmq_protocol::{ChannelId, Refusal};

use crate::inspect::ConnectionDetails;
use crate::queue::Consumer;

/// How far queues may run ahead of a connection's socket. Past it, their messages stay queued.
const WINDOW_BYTES: usize = 256 << 10;
/// Direct replies have no queue to stay in. Past this they are refused.
const MAX_REPLY_BYTES: usize = 64 << 20;

pub(crate) struct Delivery {
    pub(crate) consumer: Arc<Consumer>,
    pub(crate) priority: u8,
    pub(crate) taken: Taken,
}

pub(crate) enum Parcel {
    Delivery(Delivery),
    /// Direct replies, for the reply consumer with this id.
    Replies(ChannelId, u64, Run),
    /// Its queue was deleted.
    Cancelled(Arc<Consumer>),
    /// Its queue is damaged.
    Unreadable(Arc<Consumer>),
    WindowOpened(ChannelId),
}

impl Parcel {
    fn bytes(&self) -> usize {
        match self {
            Self::Delivery(delivery) => delivery.taken.run.bytes(),
            Self::Replies(_, _, run) => run.bytes(),
            _ => 0,
        }
    }
}

/// Unlike a parcel, it does not wait for room in the socket.
pub(crate) enum Order {
    /// Channel 0 is the connection.
    Close(ChannelId, Refusal),
    Describe(oneshot::Sender<ConnectionDetails>),
}

#[derive(Default)]
pub(crate) struct Mailbox(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    parcels: VecDeque<Parcel>,
    bytes: usize,
    /// Consumers that found no room, in the order in which they get the next.
    starved: VecDeque<Arc<Consumer>>,
    starved_ids: HashSet<u64>,
    orders: Vec<Order>,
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
        if contents.starved_ids.insert(consumer.id) {
            contents.starved.push_back(Arc::clone(consumer));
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
    pub(crate) fn nudge(&self) {
        signal(self.0.lock());
    }

    pub(crate) fn order(&self, order: Order) {
        let mut contents = self.0.lock();
        contents.orders.push(order);
        signal(contents);
    }

    pub(crate) fn poll_signal(&self, cx: &Context) -> Poll<()> {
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
    pub(crate) fn begin_turn(&self) -> Vec<Order> {
        let mut contents = self.0.lock();
        contents.signalled = false;
        contents.waker = None;
        std::mem::take(&mut contents.orders)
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
        let consumer = if contents.bytes < WINDOW_BYTES { contents.starved.pop_front()? } else { return None };
        contents.starved_ids.remove(&consumer.id);
        Some(consumer)
    }

    /// Takes out everything about one consumer, and returns its deliveries.
    pub(crate) fn recall(&self, consumer_id: u64) -> Vec<Delivery> {
        let mut contents = self.0.lock();
        if contents.starved_ids.remove(&consumer_id) {
            contents.starved.retain(|consumer| consumer.id != consumer_id);
        }
        let mut recalled = Vec::new();
        for parcel in std::mem::take(&mut contents.parcels) {
            match parcel {
                Parcel::Delivery(delivery) if delivery.consumer.id == consumer_id => {
                    contents.bytes -= delivery.taken.run.bytes();
                    recalled.push(delivery);
                }
                Parcel::Cancelled(consumer) | Parcel::Unreadable(consumer) if consumer.id == consumer_id => {}
                other => contents.parcels.push_back(other),
            }
        }
        recalled
    }
}
