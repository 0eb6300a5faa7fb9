//! The state of one channel, and its end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use wardmq_protocol::{ChannelId, Refusal, ReplyCode};

use super::Session;
use super::transaction::Transaction;
use super::unacked::{Span, Unacked};
use crate::queue::{ChannelWindow, Consumer, Outcome, Queue};
use crate::settings::Settings;

pub(super) struct Channel {
    pub(super) mode: Mode,
    pub(super) last_tag: u64,
    pub(super) unacked: Unacked,
    pub(super) consumers: BTreeMap<Arc<str>, Arc<Consumer>>,
    pub(super) reply_consumer: Option<Box<ReplyConsumer>>,
    /// For consumers yet to come.
    pub(super) prefetch: u16,
    pub(super) window: Arc<ChannelWindow>,
    /// The consumer that was last offered room in the window.
    pub(super) last_offered: Option<Arc<str>>,
    /// What an empty queue name stands for.
    pub(super) last_declared: Option<Arc<str>>,
}

pub(super) enum Mode {
    Plain,
    Confirming { published: u64 },
    Transactional(Transaction),
}

/// A consumer of direct replies.
pub(super) struct ReplyConsumer {
    pub(super) id: u64,
    pub(super) tag: Arc<str>,
    pub(super) address: String,
}

impl Channel {
    pub(super) fn new(id: ChannelId, settings: &Settings) -> Self {
        Self {
            mode: Mode::Plain,
            last_tag: 0,
            unacked: Unacked::default(),
            consumers: BTreeMap::new(),
            reply_consumer: None,
            prefetch: 0,
            window: Arc::new(ChannelWindow::new(id, settings.max_unacked)),
            last_offered: None,
            last_declared: None,
        }
    }

    /// Every message that it holds, those whose acks await a commit included.
    pub(super) fn held_spans(&self) -> impl Iterator<Item = &Span> {
        let uncommitted = match &self.mode {
            Mode::Transactional(transaction) => transaction.settlements.as_slice(),
            _ => &[],
        };
        self.unacked.iter().chain(uncommitted.iter().map(|settlement| &settlement.span))
    }

    /// How many messages those are.
    pub(super) fn held_count(&self) -> u64 {
        self.unacked.count() + if let Mode::Transactional(transaction) = &self.mode { transaction.settled } else { 0 }
    }
}

/// What a closing channel has from one queue.
struct Leaving {
    queue: Arc<Queue>,
    consumers: Vec<Arc<Consumer>>,
    unacked: Vec<Span>,
}

/// The protocol lets nothing through on a channel that is not open, so this is never sent.
pub(super) fn not_open() -> Refusal {
    Refusal::new(ReplyCode::ChannelError, "expected 'channel.open'")
}

impl Session {
    pub(super) fn channel(&mut self, id: ChannelId) -> Result<&mut Channel, Refusal> {
        self.channels.get_mut(&id).ok_or_else(not_open)
    }

    pub(super) fn close_channel(&mut self, id: ChannelId) {
        self.close_channels(&[id]);
    }

    pub(super) fn close_channels(&mut self, ids: &[ChannelId]) {
        let mut by_queue = BTreeMap::new();
        for id in ids {
            let Some(mut channel) = self.channels.remove(id) else { continue };
            self.roll_back(&mut channel);
            if let Some(reply_consumer) = channel.reply_consumer {
                self.namespace.reply_addresses.remove(&reply_consumer.address);
            }
            for span in channel.unacked.take_all() {
                leaving(&mut by_queue, span.via.queue()).unacked.push(span);
            }
            for consumer in channel.consumers.into_values() {
                leaving(&mut by_queue, consumer.queue()).consumers.push(consumer);
            }
        }
        self.confirms.keep_only(|id| self.channels.contains_key(&id));
        self.publish_channel_count();
        by_queue.into_values().for_each(|leaving| self.leave(leaving));
    }

    /// Its unacked messages stay with the channel.
    pub(super) fn cancel_consumer(&mut self, consumer: Arc<Consumer>) {
        self.leave(Leaving { queue: Arc::clone(consumer.queue()), consumers: vec![consumer], unacked: Vec::new() });
    }

    /// All under one hold of the lock, so that the next consumer gets the messages in their order.
    fn leave(&mut self, Leaving { queue, consumers, unacked }: Leaving) {
        self.consumer_count -= consumers.len();
        queue.unacked.fetch_sub(unacked.iter().map(Span::count).sum(), Ordering::Relaxed);
        let mut locked = queue.lock(&self.core, self.now);
        consumers.iter().for_each(|consumer| locked.remove_consumer(consumer));
        let mut txn = self.core.store.begin();
        unacked.into_iter().for_each(|span| locked.settle(&mut txn, span.priority, span.seqs, Outcome::Requeued));
        txn.commit();
        locked.advance(&mut self.followup);
        let was_last = !consumers.is_empty() && locked.consumer_count() == 0;
        drop(locked);
        self.followup.run(&self.core, self.now);
        // A restart is not the consumers' choice, so it must not cost them a durable queue.
        if was_last && queue.spec.auto_delete && !self.core.stopping.load(Ordering::SeqCst) {
            self.namespace.tidy(&self.core, |edit| edit.delete_queue_if(&queue, |locked| locked.consumer_count() == 0));
        }
    }
}

fn leaving<'a>(by_queue: &'a mut BTreeMap<u64, Leaving>, queue: &Arc<Queue>) -> &'a mut Leaving {
    by_queue.entry(queue.id).or_insert_with(|| Leaving {
        queue: Arc::clone(queue),
        consumers: Vec::new(),
        unacked: Vec::new(),
    })
}
