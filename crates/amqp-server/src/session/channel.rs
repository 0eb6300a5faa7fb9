//! The state of a connection's channels, their start and their end.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_broker::{ChannelWindow, Consumer, Event, Outcome, ReplyAddress, Settings, Settlement};
use wardmq_protocol::{ChannelId, Refusal, ReplyCode};

use super::Session;
use super::confirms::Confirms;
use super::intake::Intake;
use super::transaction::Transaction;
use super::unacked::{Span, Unacked};

#[derive(Default)]
pub(super) struct Channels {
    pub(super) open: HashMap<ChannelId, Channel>,
    pub(super) confirms: Confirms,
    /// The acks of the current read, from all channels.
    pub(super) settlements: Vec<Settlement>,
    pub(super) consumer_count: usize,
    pub(super) transaction_bytes: usize,
    /// While their unfinished publishes are large.
    pub(super) intake: Option<Box<Intake>>,
}

impl Channels {
    pub(super) fn has_consumer(&self) -> bool {
        self.consumer_count > 0 || self.open.values().any(|channel| channel.reply_consumer.is_some())
    }

    #[inline]
    pub(super) fn get(&mut self, id: ChannelId) -> Result<&mut Channel, Refusal> {
        self.open.get_mut(&id).ok_or_else(not_open)
    }
}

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
    /// It is being closed because a delivery was not acknowledged in time.
    pub(super) has_timed_out: bool,
    pub(super) has_published: bool,
}

pub(super) enum Mode {
    Plain,
    Confirming { published: u64 },
    Transactional(Transaction),
}

/// A consumer of direct replies.
pub(super) struct ReplyConsumer {
    pub(super) tag: Arc<str>,
    pub(super) address: ReplyAddress,
}

impl Channel {
    fn new(id: ChannelId, settings: &Settings) -> Self {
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
            has_timed_out: false,
            has_published: false,
        }
    }

    /// Every message that it holds, those whose acks await a commit included.
    pub(super) fn held_spans(&self) -> impl Iterator<Item = &Span> {
        let uncommitted = match &self.mode {
            Mode::Transactional(transaction) => transaction.settlements.as_slice(),
            _ => &[],
        };
        self.unacked.iter().chain(uncommitted.iter().map(|(span, _)| span))
    }

    /// How many messages those are.
    pub(super) fn held_count(&self) -> u64 {
        self.unacked.count() + if let Mode::Transactional(transaction) = &self.mode { transaction.settled } else { 0 }
    }
}

/// The protocol lets nothing through on a channel that is not open, so this is never sent.
pub(super) fn not_open() -> Refusal {
    Refusal::new(ReplyCode::ChannelError, "expected 'channel.open'")
}

impl Session {
    pub(super) fn open_channel(&mut self, id: ChannelId) -> Result<(), Refusal> {
        let broker = &self.shared.broker;
        self.shared.connections.count_channel(self.client.actor(), broker.access())?;
        self.channels.open.insert(id, Channel::new(id, broker.settings()));
        self.client.count(Event::ChannelOpened, 1);
        self.publish_channel_count();
        Ok(())
    }

    pub(super) fn close_channel(&mut self, id: ChannelId) {
        self.close_channels(&[id]);
    }

    pub(super) fn close_channels(&mut self, ids: &[ChannelId]) {
        let (mut consumers, mut messages, mut has_timed_out) = (Vec::new(), Vec::new(), false);
        for id in ids {
            let Some(mut channel) = self.channels.open.remove(id) else { continue };
            self.shared.connections.forget_channel(self.client.actor());
            self.client.count(Event::ChannelClosed, 1);
            self.client.count(Event::PublisherLeft, channel.has_published.into());
            channel.roll_back(&mut self.channels.transaction_bytes);
            messages.extend(channel.unacked.take_all().map(|span| span.held));
            has_timed_out |= channel.has_timed_out;
            consumers.extend(channel.consumers.into_values());
        }
        let Channels { open, confirms, consumer_count, .. } = &mut self.channels;
        confirms.keep_only(|id| open.contains_key(&id));
        *consumer_count -= consumers.len();
        self.publish_channel_count();
        self.client.release(consumers, messages, if has_timed_out { Outcome::Requeued } else { Outcome::Failed });
    }

    /// Its unacked messages stay with the channel.
    pub(super) fn cancel_consumer(&mut self, consumer: Arc<Consumer>) {
        self.channels.consumer_count -= 1;
        self.client.release(vec![consumer], Vec::new(), Outcome::Failed);
    }
}
