//! Reading a client's frames. Publishes and acks gather into a batch; anything else ends it.

use wardmq_broker::{Backpressure, Broker, Event as Counted, Outcome, OwnedPublish, Publishing, Staged, Terms, refuse};
use wardmq_message_store::Body;
use wardmq_protocol::methods::{AMQPClass, channel, confirm};
use wardmq_protocol::write::{self, Content};
use wardmq_protocol::{ChannelId, Connection as Wire, Event, MethodId, Publish, Refusal, WholeMessages, is_same};
use zeroize::Zeroizing;

use super::channel::{Channel, Channels, Mode, not_open};
use super::confirms::Confirms;
use super::names::strip_line_breaks;
use super::{Pause, Phase, Session, unexpected_method};
use crate::outgoing::Outgoing;

/// How much work one turn may take on before other connections go next, in appends and steps of routing.
const TURN_BUDGET: usize = 32_768;
/// What a method, such as a declare, is taken to cost.
const METHOD_COST: usize = 256;

/// What ends a batch.
enum Interruption {
    OutOfInput,
    /// With whether the last message awaits a confirm.
    BatchDue(bool),
    Pause(Pause),
    /// The last message has to wait, and the caller to keep it.
    Held,
    Method(ChannelId, Box<AMQPClass>),
    ChannelOpen(ChannelId),
    ChannelClose(ChannelId),
    Close,
    Fault(ChannelId, MethodId, Refusal),
    Finished,
}

impl Interruption {
    fn keeping(self, channel: ChannelId, message: impl FnOnce() -> OwnedPublish) -> Self {
        match self {
            Self::Held => Self::Pause(Pause::Backpressure(channel, message())),
            other => other,
        }
    }
}

/// One batch in the making, with the parts of the session that it touches.
struct Gathering<'a, 'b> {
    batch: &'a mut Publishing<'b>,
    channels: &'a mut Channels,
    out: &'a mut Outgoing,
    broker: &'a Broker,
    frame_max: u32,
}

impl<'b> Gathering<'_, 'b> {
    #[inline(never)]
    fn gather(&mut self, wire: &mut Wire, input: &mut &[u8]) -> Interruption {
        let is_held_back = matches!(self.broker.backpressure(), Some(Backpressure::Alarm(_)));
        let largest_copied = wire.largest_frame().max(Body::SMALLEST);
        loop {
            while !is_held_back
                && let Some((id, mut messages)) = wire.whole_messages(input)
                && let Some(channel) = self.on_channel(id)
            {
                let interruption = channel.publish_all(&mut messages);
                let before = std::mem::replace(input, messages.rest());
                if let Some(interruption) = interruption {
                    return interruption;
                } else if input.len() == before.len() {
                    break;
                }
            }
            let (used, event) = wire.step(input, self.out.bytes());
            *input = &input[used..];
            let (channel, tag, multiple, outcome, cause) = match event {
                Some(Event::Publish(channel, publish)) if publish.body.len() > largest_copied => {
                    return self.publish_assembled(channel, wire, is_held_back);
                }
                Some(Event::Publish(channel, publish)) if is_held_back => {
                    return Interruption::Pause(Pause::Backpressure(channel, OwnedPublish::of(&publish)));
                }
                Some(Event::Publish(channel, publish)) => match self.publish(channel, &publish) {
                    None => continue,
                    Some(interruption) => return interruption.keeping(channel, || OwnedPublish::of(&publish)),
                },
                Some(Event::Ack { channel, tag, multiple }) => (channel, tag, multiple, Outcome::Acked, MethodId::ACK),
                Some(Event::Nack { channel, tag, multiple, requeue, cause }) => {
                    let returned = if cause == MethodId::REJECT { Outcome::Failed } else { Outcome::Requeued };
                    (channel, tag, multiple, if requeue { returned } else { Outcome::Rejected }, cause)
                }
                Some(Event::Method(channel, method)) => return Interruption::Method(channel, method),
                Some(Event::UpdateSecret(secret)) => {
                    return Interruption::Pause(Pause::Renewal(Zeroizing::new(secret.expose().to_vec())));
                }
                Some(Event::ChannelOpen(channel)) => return Interruption::ChannelOpen(channel),
                Some(Event::ChannelClose(channel)) => return Interruption::ChannelClose(channel),
                Some(Event::Close) => return Interruption::Close,
                Some(Event::Fault { channel, cause, refusal }) => return Interruption::Fault(channel, cause, refusal),
                Some(Event::Finished) => return Interruption::Finished,
                None => return Interruption::OutOfInput,
            };
            if let Err(refusal) = self.channels.settle(channel, tag, multiple, outcome) {
                return Interruption::Fault(channel, cause, refusal);
            }
        }
    }

    /// For a large message, which is never copied: its buffer goes to the store, or waits, as it is.
    #[inline(never)]
    fn publish_assembled(&mut self, id: ChannelId, wire: &mut Wire, is_held_back: bool) -> Interruption {
        let (head, body) = wire.take_large_message().expect("a body of several frames has a buffer of its own");
        let waits = is_held_back && !self.channels.intake.as_mut().is_some_and(|intake| intake.lets_pass(body.len()));
        let kept = OwnedPublish::with_body(&head, body);
        if waits { Interruption::Held.keeping(id, || kept) } else { self.publish_kept(id, kept) }
    }

    fn publish_kept(&mut self, id: ChannelId, mut kept: OwnedPublish) -> Interruption {
        let Self { batch, channels, out, broker, frame_max } = self;
        let offered = batch.adopting(&mut kept, |batch, publish| {
            Gathering { batch, channels, out, broker, frame_max: *frame_max }.publish(id, publish)
        });
        match offered {
            Ok(interruption) => interruption.unwrap_or(Interruption::BatchDue(false)).keeping(id, || kept),
            Err(refusal) => Interruption::Fault(id, MethodId::PUBLISH, refusal),
        }
    }

    #[inline(never)]
    fn publish(&mut self, id: ChannelId, publish: &Publish) -> Option<Interruption> {
        match self.on_channel(id) {
            Some(mut publisher) => publisher.publish(publish),
            None => Some(Interruption::Fault(id, MethodId::PUBLISH, not_open())),
        }
    }

    #[inline(always)]
    fn on_channel(&mut self, id: ChannelId) -> Option<OnChannel<'_, 'b>> {
        let Self { batch, channels, out, broker, frame_max } = self;
        let Channels { open, confirms, transaction_bytes, .. } = channels;
        let channel = open.get_mut(&id)?;
        Some(OnChannel { id, channel, batch, confirms, transaction_bytes, out, broker, frame_max: *frame_max })
    }
}

/// The same, while the publishes of one channel follow each other.
struct OnChannel<'a, 'b> {
    id: ChannelId,
    channel: &'a mut Channel,
    batch: &'a mut Publishing<'b>,
    confirms: &'a mut Confirms,
    transaction_bytes: &'a mut usize,
    out: &'a mut Outgoing,
    broker: &'a Broker,
    frame_max: u32,
}

impl OnChannel<'_, '_> {
    #[inline(never)]
    fn publish_all(mut self, messages: &mut WholeMessages) -> Option<Interruption> {
        let mut last_properties = &[][..];
        while let Some(publish) = messages.next_message() {
            if let Some(interruption) = self.publish(&publish) {
                return Some(interruption.keeping(self.id, || OwnedPublish::of(&publish)));
            }
            let properties = publish.properties.as_bytes();
            if is_same(std::mem::replace(&mut last_properties, properties), properties)
                && self.batch.takes_alike()
                && let Some(interruption) = self.publish_alike(publish, messages)
            {
                return Some(interruption);
            }
        }
        None
    }

    /// A busy publisher mostly gives all its messages the same properties, which then need one check for all.
    #[inline(never)]
    fn publish_alike(&mut self, model: Publish, messages: &mut WholeMessages) -> Option<Interruption> {
        let Channel { mode, reply_consumer, .. } = &mut *self.channel;
        if matches!(mode, Mode::Transactional(_)) {
            return None;
        }
        let reply_address = reply_consumer.as_ref().map(|consumer| &consumer.address);
        let (count, outcome) = self.batch.stage_alike(&model, reply_address, messages);
        if let Mode::Confirming { published } = mode {
            *published += count;
            self.confirms.add(self.id, *published);
        }
        match outcome {
            Err(refusal) => Some(Interruption::Fault(self.id, MethodId::PUBLISH, refusal)),
            Ok(()) => self.batch.is_due().then(|| Interruption::BatchDue(matches!(mode, Mode::Confirming { .. }))),
        }
    }

    #[inline(always)]
    fn publish(&mut self, publish: &Publish) -> Option<Interruption> {
        let (id, channel) = (self.id, &mut *self.channel);
        let fault = |refusal| Some(Interruption::Fault(id, MethodId::PUBLISH, refusal));
        let reply_address = channel.reply_consumer.as_ref().map(|consumer| &consumer.address);
        let terms = match channel.mode {
            Mode::Plain => Terms::Unconfirmed,
            Mode::Confirming { .. } => Terms::Confirmed,
            Mode::Transactional(_) => Terms::Pending,
        };
        let staged = match self.batch.stage(publish, reply_address, terms) {
            Ok(Staged::Held) => return Some(Interruption::Held),
            Ok(staged) => staged,
            Err(refusal) => return fault(refusal),
        };
        if !channel.has_published {
            channel.has_published = true;
            self.batch.client().count(Counted::PublisherCame, 1);
        }
        if staged == Staged::Unroutable && terms != Terms::Pending {
            send_back(self.out.bytes(), id, self.frame_max, publish);
        }
        match &mut channel.mode {
            Mode::Plain => {}
            Mode::Confirming { published } => {
                *published += 1;
                self.confirms.add(id, *published);
            }
            Mode::Transactional(transaction) => {
                let limit = self.broker.settings().max_transaction_size;
                if let Err(refusal) = transaction.add(publish, self.transaction_bytes, limit) {
                    return fault(refusal);
                }
            }
        }
        if staged == Staged::OverQuota || self.batch.is_due() {
            return Some(Interruption::BatchDue(terms == Terms::Confirmed));
        }
        None
    }
}

impl Session {
    pub(super) fn read(&mut self, wire: &mut Wire, input: &[u8]) -> usize {
        let (mut rest, mut cost) = (input, 0);
        self.is_cut_short = false;
        let may_go_on = self.may_try_again();
        let mut held = self.pause.take_if(|_| may_go_on);
        while held.is_some() || (self.takes_input() && (!rest.is_empty() || wire.is_closing())) {
            cost += self.client.take_dead_letter_steps();
            // A publish that was held back is only in `held`, so it has to be offered.
            if cost >= TURN_BUDGET && held.is_none() {
                self.is_cut_short = true;
                break;
            }
            match self.read_batch(wire, &mut rest, &mut held, &mut cost) {
                None => _ = self.recheck_if_rights_changed(wire),
                Some(interruption) => {
                    self.apply_settlements();
                    if !self.handle(wire, interruption) {
                        break;
                    }
                }
            }
        }
        input.len() - rest.len()
    }

    /// `None` if rights have changed, and nothing was read.
    fn read_batch(
        &mut self,
        wire: &mut Wire,
        input: &mut &[u8],
        held: &mut Option<Pause>,
        cost: &mut usize,
    ) -> Option<Interruption> {
        let mut batch = self.client.publishing(&mut self.publisher)?;
        let (broker, frame_max) = (&self.shared.broker, self.capabilities.frame_max);
        let mut gathering =
            Gathering { batch: &mut batch, channels: &mut self.channels, out: &mut self.out, broker, frame_max };
        let interruption = match held.take() {
            Some(Pause::Backpressure(channel, kept)) if wire.is_channel_open(channel) => {
                gathering.publish_kept(channel, kept)
            }
            _ => gathering.gather(wire, input),
        };
        *cost += batch.cost() + usize::from(matches!(interruption, Interruption::Method(..))) * METHOD_COST;
        self.client.count(Counted::ConfirmAsked, self.channels.confirms.in_batch());
        self.channels.confirms.close_batch(batch.commit(), matches!(interruption, Interruption::BatchDue(true)));
        Some(interruption)
    }

    /// Returns whether there may be more to read.
    fn handle(&mut self, wire: &mut Wire, interruption: Interruption) -> bool {
        match interruption {
            Interruption::OutOfInput => return false,
            Interruption::BatchDue(_) | Interruption::Held => {}
            Interruption::Pause(pause) => self.pause = Some(pause),
            Interruption::Method(channel, mut method) => {
                strip_line_breaks(&mut method);
                let cause = MethodId::of(&method);
                let (reply, after) = (self.call(channel, *method), self.client.take_unsynced());
                match reply {
                    Ok(None) => {}
                    Ok(Some(reply)) if after <= self.shared.broker.store().committed() => self.send(channel, reply),
                    Ok(Some(reply)) => self.pause = Some(Pause::Sync(after, channel, Box::new(reply))),
                    Err(refusal) => self.refuse(wire, channel, cause, &refusal),
                }
            }
            Interruption::ChannelOpen(channel) => match self.open_channel(channel) {
                Ok(()) => wire.confirm_channel_open(channel, self.out.bytes()),
                Err(refusal) => self.refuse(wire, channel, MethodId::CHANNEL_OPEN, &refusal),
            },
            Interruption::ChannelClose(channel) => {
                self.send_confirms();
                self.close_channel(channel);
                wire.confirm_channel_close(channel, self.out.bytes());
            }
            Interruption::Close => {
                self.send_confirms();
                self.let_go();
                wire.confirm_close(self.out.bytes());
            }
            Interruption::Fault(channel, cause, refusal) => self.refuse(wire, channel, cause, &refusal),
            Interruption::Finished => {
                self.let_go();
                self.phase = Phase::Finished;
            }
        }
        true
    }

    /// Returns the reply, which leaves once what the method did is synced.
    fn call(&mut self, id: ChannelId, method: AMQPClass) -> Result<Option<AMQPClass>, Refusal> {
        match method {
            AMQPClass::Basic(method) => self.call_basic(id, method),
            AMQPClass::Queue(method) => self.call_queue(id, method),
            AMQPClass::Exchange(method) => self.call_exchange(method),
            AMQPClass::Tx(method) => self.call_tx(id, method),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => {
                let channel = self.channels.get(id)?;
                match channel.mode {
                    Mode::Plain => channel.mode = Mode::Confirming { published: 0 },
                    Mode::Confirming { .. } => {}
                    Mode::Transactional(_) => {
                        return Err(refuse::precondition("cannot switch from tx to confirm mode"));
                    }
                }
                Ok(Some(AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})))
                    .filter(|_| !select.nowait))
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active })) => match active {
                true => Ok(Some(AMQPClass::Channel(channel::AMQPMethod::FlowOk(channel::FlowOk { active })))),
                false => Err(refuse::not_implemented("active=false")),
            },
            _ => Err(unexpected_method()),
        }
    }
}

/// `basic.return`, with the message as it was published, if its publisher asked for that.
#[cold]
pub(super) fn send_back(out: &mut Vec<u8>, channel: ChannelId, frame_max: u32, publish: &Publish) {
    let Publish { exchange, routing_key, properties, body, mandatory: true, .. } = *publish else { return };
    write::unroutable(
        out,
        channel,
        frame_max,
        &Content { exchange, routing_key, properties: properties.as_bytes(), body, more: 0 },
    );
}
