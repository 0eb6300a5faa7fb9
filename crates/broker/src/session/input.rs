//! Reading a client's frames. Publishes and acks gather into a batch; anything else ends it.

use std::sync::Arc;

use wardmq_message_store::Lsn;
use wardmq_protocol::methods::{AMQPClass, channel, confirm};
use wardmq_protocol::write::{self, Content};
use wardmq_protocol::{ChannelId, Connection as Wire, Event, MethodId, Publish, Refusal};
use zeroize::Zeroizing;

use super::channel::{Channel, Mode, not_open};
use super::{Pause, Phase, Session};
use crate::batch::WhenFull;
use crate::publish::{KeptPublish, Origin};
use crate::queue::Outcome;
use crate::refuse;
use crate::router::Router;
use crate::topology::Topology;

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
    Method(ChannelId, Box<AMQPClass>),
    ChannelOpened(ChannelId),
    ChannelClose(ChannelId),
    Close,
    Fault(ChannelId, MethodId, Refusal),
    Finished,
}

/// The answer to a method.
#[derive(Default)]
pub(super) struct Reply {
    method: Option<AMQPClass>,
    after: Lsn,
}

impl Reply {
    pub(super) fn with(method: AMQPClass) -> Self {
        Self { method: Some(method), ..Self::default() }
    }

    pub(super) fn unless(self, nowait: bool) -> Self {
        if nowait { Self::default() } else { self }
    }

    /// It leaves only once the log is synced up to here.
    pub(super) fn after(self, lsn: Lsn) -> Self {
        Self { after: lsn, ..self }
    }
}

impl Session {
    pub(super) fn read(&mut self, wire: &mut Wire, input: &[u8]) -> usize {
        let (core, namespace) = (Arc::clone(&self.core), Arc::clone(&self.namespace));
        let (mut rest, mut cost) = (input, 0);
        self.is_cut_short = false;
        let mut held = self.pause.take_if(|pause| matches!(pause, Pause::Holdup(..)) && core.holdup().is_none());
        while held.is_some() || (self.takes_input() && (!rest.is_empty() || wire.is_closing())) {
            if cost >= TURN_BUDGET {
                self.is_cut_short = true;
                break;
            }
            let topology = namespace.read();
            if namespace.revision() != self.revision {
                drop(topology);
                self.recheck_if_rights_changed(wire);
                continue;
            }
            let router = Router { core: &core, topology: &topology };
            self.publisher.begin(self.revision);
            let interruption = match held.take() {
                Some(Pause::Holdup(Some((channel, kept)))) if wire.is_channel_open(channel) => match kept.get() {
                    Ok(publish) => self.publish(&topology, channel, &publish).unwrap_or(Interruption::BatchDue(false)),
                    Err(refusal) => Interruption::Fault(channel, MethodId::PUBLISH, refusal),
                },
                _ => self.gather(&topology, wire, &mut rest),
            };
            cost += self.publisher.batch.cost()
                + usize::from(matches!(interruption, Interruption::Method(..))) * METHOD_COST;
            let committed =
                self.publisher.batch.commit(router, self.now, WhenFull::TurnAway, &mut self.followup, |_| {});
            drop(topology);
            self.confirms.close_batch(committed, matches!(interruption, Interruption::BatchDue(true)));
            self.apply_settlements();
            if !self.handle(wire, interruption) {
                break;
            }
        }
        input.len() - rest.len()
    }

    #[inline(never)]
    fn gather(&mut self, topology: &Topology, wire: &mut Wire, input: &mut &[u8]) -> Interruption {
        let is_held_back = self.core.holdup().is_some();
        loop {
            while !is_held_back && let Some((used, channel, publish)) = wire.whole_message(input) {
                *input = &input[used..];
                if let Some(interruption) = self.publish_inline(topology, channel, &publish) {
                    return interruption;
                }
            }
            let (used, event) = wire.step(input, self.out.bytes());
            *input = &input[used..];
            let (channel, tag, multiple, outcome, cause) = match event {
                Some(Event::Publish(channel, publish)) if is_held_back => {
                    return Interruption::Pause(Pause::Holdup(Some((channel, KeptPublish::of(&publish)))));
                }
                Some(Event::Publish(channel, publish)) => match self.publish(topology, channel, &publish) {
                    None => continue,
                    Some(interruption) => return interruption,
                },
                Some(Event::Ack { channel, tag, multiple }) => (channel, tag, multiple, Outcome::Acked, MethodId::ACK),
                Some(Event::Nack { channel, tag, multiple, requeue, cause }) => {
                    (channel, tag, multiple, if requeue { Outcome::Requeued } else { Outcome::Rejected }, cause)
                }
                Some(Event::Method(channel, method)) => return Interruption::Method(channel, method),
                Some(Event::UpdateSecret(secret)) => {
                    return Interruption::Pause(Pause::Renewal(Zeroizing::new(secret.expose().to_vec())));
                }
                Some(Event::ChannelOpened(channel)) => return Interruption::ChannelOpened(channel),
                Some(Event::ChannelClose(channel)) => return Interruption::ChannelClose(channel),
                Some(Event::Close) => return Interruption::Close,
                Some(Event::Fault { channel, cause, refusal }) => return Interruption::Fault(channel, cause, refusal),
                Some(Event::Finished) => return Interruption::Finished,
                None => return Interruption::OutOfInput,
            };
            if let Err(refusal) = self.settle(channel, tag, multiple, outcome) {
                return Interruption::Fault(channel, cause, refusal);
            }
        }
    }

    /// Apart from the loop over whole messages, to keep that small.
    #[inline(never)]
    fn publish(&mut self, topology: &Topology, id: ChannelId, publish: &Publish) -> Option<Interruption> {
        self.publish_inline(topology, id, publish)
    }

    #[inline(always)]
    fn publish_inline(&mut self, topology: &Topology, id: ChannelId, publish: &Publish) -> Option<Interruption> {
        let fault = |refusal| Some(Interruption::Fault(id, MethodId::PUBLISH, refusal));
        let Some(channel) = self.channels.get_mut(&id) else { return fault(not_open()) };
        let origin = Origin {
            router: Router { core: &self.core, topology },
            namespace: &self.namespace,
            actor: &self.actor,
            stamp: self.stamp,
            reply_address: channel.reply_consumer.as_ref().map(|consumer| consumer.address.as_str()),
            now: self.now,
        };
        if let Mode::Transactional(transaction) = &mut channel.mode {
            let checked = self.publisher.check(origin, publish);
            let limit = self.core.settings.max_transaction_size;
            return match checked.and_then(|()| transaction.add(publish, &mut self.transaction_bytes, limit)) {
                Ok(()) => self.publisher.batch.is_due().then_some(Interruption::BatchDue(false)),
                Err(refusal) => fault(refusal),
            };
        }
        match self.publisher.stage(origin, publish) {
            Ok(false) if publish.mandatory => send_back(self.out.bytes(), id, self.wishes.frame_max, publish),
            Ok(_) => {}
            Err(refusal) => return fault(refusal),
        }
        let mut confirmed = false;
        if let Mode::Confirming { published } = &mut channel.mode {
            *published += 1;
            self.confirms.add(id, *published);
            confirmed = true;
        }
        self.publisher.batch.is_due().then_some(Interruption::BatchDue(confirmed))
    }

    /// Returns whether there may be more to read.
    fn handle(&mut self, wire: &mut Wire, interruption: Interruption) -> bool {
        match interruption {
            Interruption::OutOfInput => return false,
            Interruption::BatchDue(_) => {}
            Interruption::Pause(pause) => self.pause = Some(pause),
            Interruption::Method(channel, mut method) => {
                super::names::strip_line_breaks(&mut method);
                let cause = MethodId::of(&method);
                match self.call(channel, *method) {
                    Ok(Reply { method: None, .. }) => {}
                    Ok(Reply { method: Some(reply), after }) if after <= self.core.store.committed() => {
                        self.send(channel, reply)
                    }
                    Ok(Reply { method: Some(reply), after }) => {
                        self.pause = Some(Pause::Sync(after, channel, Box::new(reply)))
                    }
                    Err(refusal) => self.refuse(wire, channel, cause, &refusal),
                }
            }
            Interruption::ChannelOpened(channel) => {
                self.channels.insert(channel, Channel::new(channel, &self.core.settings));
                self.publish_channel_count();
            }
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

    fn call(&mut self, id: ChannelId, method: AMQPClass) -> Result<Reply, Refusal> {
        match method {
            AMQPClass::Basic(method) => self.call_basic(id, method),
            AMQPClass::Queue(method) => self.call_queue(id, method),
            AMQPClass::Exchange(method) => self.call_exchange(method),
            AMQPClass::Tx(method) => self.call_tx(id, method),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => {
                let channel = self.channel(id)?;
                match channel.mode {
                    Mode::Plain => channel.mode = Mode::Confirming { published: 0 },
                    Mode::Confirming { .. } => {}
                    Mode::Transactional(_) => {
                        return Err(refuse::precondition("cannot switch from tx to confirm mode"));
                    }
                }
                Ok(Reply::with(AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})))
                    .unless(select.nowait))
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(channel::Flow { active })) => match active {
                true => Ok(Reply::with(AMQPClass::Channel(channel::AMQPMethod::FlowOk(channel::FlowOk { active })))),
                false => Err(refuse::not_implemented("active=false")),
            },
            _ => Err(refuse::unexpected_method()),
        }
    }
}

/// `basic.return`, with the message as it was published.
pub(super) fn send_back(out: &mut Vec<u8>, channel: ChannelId, frame_max: u32, publish: &Publish) {
    let Publish { exchange, routing_key, properties, body, .. } = *publish;
    write::unroutable(
        out,
        channel,
        frame_max,
        &Content { exchange, routing_key, properties: properties.as_bytes(), body },
    );
}
