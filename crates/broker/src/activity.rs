//! What clients have done since the broker opened.
//!
//! Each client counts in memory of its own, so that connections share no cache line. A reader adds them up.

use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::sparse::shrink_if_sparse;

/// The upper ends of the classes of body sizes. They are RabbitMQ's. One more class has what is larger.
pub const SIZE_BOUNDS: [u64; 8] = [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
pub(crate) const SIZE_CLASSES: usize = SIZE_BOUNDS.len() + 1;
const EVENTS: usize = Event::QueueDeleted as usize + 1;

/// Something that is counted.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A byte of a published body.
    ByteReceived,
    /// A publish on a channel in confirm mode.
    ConfirmAsked,
    /// One that was answered with `basic.ack`.
    Confirmed,
    /// A publish, once for each queue that it was routed to.
    Routed,
    /// A publish that had nowhere to go.
    UnroutableDropped,
    /// The same with `mandatory`.
    UnroutableReturned,
    /// A delivery to a consumer that has to acknowledge it.
    DeliveredManualAck,
    /// One to a consumer that does not.
    DeliveredAutoAck,
    /// The same two for `basic.get`.
    FetchedManualAck,
    /// See above.
    FetchedAutoAck,
    /// A `basic.get` that found nothing.
    FetchedNothing,
    /// A delivery of any of the four kinds that was flagged as redelivered.
    Redelivered,
    /// A message that was acknowledged.
    Acked,
    /// An AMQP connection that opened its namespace.
    ConnectionOpened,
    /// Its end.
    ConnectionClosed,
    /// A new channel.
    ChannelOpened,
    /// Its end.
    ChannelClosed,
    /// A channel's first publish.
    PublisherCame,
    /// The end of a channel that has published.
    PublisherLeft,
    /// A declare, whether or not the queue was there.
    QueueDeclared,
    /// One that made a queue.
    QueueCreated,
    /// The end of a queue, for any reason.
    QueueDeleted,
}

/// The counts of the whole broker, indexed by [`Event`]. None ever falls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    events: [u64; EVENTS],
    /// The publishes in each class of [`SIZE_BOUNDS`].
    pub sizes: [u64; SIZE_CLASSES],
}

impl Activity {
    /// How many messages were published.
    pub fn received(&self) -> u64 {
        self.sizes.iter().sum()
    }

    fn add(&mut self, counts: &Counts) {
        let sums = self.events.iter_mut().chain(&mut self.sizes);
        sums.zip(counts.events.iter().chain(&counts.sizes)).for_each(|(sum, count)| *sum += count.load(Relaxed));
    }
}

impl Index<Event> for Activity {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.events[event as usize]
    }
}

/// One client's counts. A client is used by one task at a time, so adding needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counts {
    events: [AtomicU64; EVENTS],
    sizes: [AtomicU64; SIZE_CLASSES],
}

impl Counts {
    #[inline]
    pub(crate) fn add(&self, event: Event, count: u64) {
        add_alone(&self.events[event as usize], count);
    }

    #[inline]
    pub(crate) fn add_sizes(&self, sizes: &[u64; SIZE_CLASSES]) {
        self.sizes.iter().zip(sizes).for_each(|(sum, &count)| add_alone(sum, count));
    }
}

#[inline]
fn add_alone(sum: &AtomicU64, count: u64) {
    sum.store(sum.load(Relaxed) + count, Relaxed);
}

/// The counts of all clients, present and past.
#[derive(Default)]
pub(crate) struct AllCounts(Mutex<(HashMap<u64, Arc<Counts>>, Activity)>);

impl AllCounts {
    pub(crate) fn join(&self, client: u64) -> Arc<Counts> {
        Arc::clone(self.0.lock().0.entry(client).or_default())
    }

    pub(crate) fn leave(&self, client: u64) {
        let (present, past) = &mut *self.0.lock();
        present.remove(&client).inspect(|counts| past.add(counts));
        shrink_if_sparse(present);
    }

    /// For what is no client's doing.
    pub(crate) fn count(&self, event: Event) {
        self.0.lock().1.events[event as usize] += 1;
    }

    pub(crate) fn read(&self) -> Activity {
        let (present, mut sum) = {
            let (present, past) = &*self.0.lock();
            (present.values().cloned().collect::<Vec<_>>(), *past)
        };
        present.iter().for_each(|counts| sum.add(counts));
        sum
    }
}
