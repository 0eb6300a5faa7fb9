//! What a session without a socket does in place of reading and writing frames.

use std::sync::Arc;

use wardmq_access::{Action, Actor, Kind, Permit, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::write::Content;
use wardmq_protocol::{ChannelId, Publish, Refusal};

use super::channel::Channel;
use super::{Session, Wishes};
use crate::batch::WhenFull;
use crate::client::Message;
use crate::core::Core;
use crate::publish::Origin;
use crate::queue::Outcome;
use crate::refuse;
use crate::router::Router;
use crate::topology::Edit;

const CHANNEL: ChannelId = 1;
const MAX_GOT_BYTES: usize = 64 << 20;

impl Session {
    pub(crate) fn local(core: &Arc<Core>, permit: &Permit<op::Open, String>, actor: Actor) -> Result<Self, Refusal> {
        let mut session = Self::new(core, permit, actor, Wishes::default())?;
        session.channels.insert(CHANNEL, Channel::new(CHANNEL, &core.settings));
        Ok(session)
    }

    /// One operation, framed as a turn is.
    pub(crate) fn locally<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Refusal>) -> Result<T, Refusal> {
        self.now = self.core.clock.now();
        self.renew_standing()?;
        let result = work(self);
        self.followup.run(&self.core, self.now);
        result
    }

    pub(crate) fn publish_one(&mut self, publish: &Publish) -> Result<(bool, Lsn), Refusal> {
        let topology = self.namespace.read();
        self.check_standing()?;
        let router = Router { core: &self.core, topology: &topology };
        let (namespace, actor) = (&*self.namespace, &self.actor);
        let origin = Origin { router, namespace, actor, stamp: self.stamp, reply_address: None, now: self.now };
        self.publisher.begin(namespace.revision());
        let routed = self.publisher.stage(origin, publish).inspect_err(|_| self.publisher.batch.clear())?;
        let committed = self.publisher.batch.commit(router, self.now, WhenFull::TurnAway, &mut self.followup, |_| {});
        match committed.met_full_queue {
            true => Err(refuse::precondition("a queue is full, and refused the message")),
            false => Ok((routed, committed.lsn)),
        }
    }

    pub(crate) fn get_many(&mut self, queue: &str, count: usize, outcome: Outcome) -> Result<Vec<Message>, Refusal> {
        let (mut messages, mut bytes, mut more) = (Vec::new(), 0, Ok(true));
        while messages.len() < count && bytes < MAX_GOT_BYTES && matches!(more, Ok(true)) {
            more = self.get(CHANNEL, queue, false, |_, _, redelivered, remaining, content| {
                let Content { exchange, routing_key, properties, body } = *content;
                bytes += size_of::<Message>() + properties.len() + body.len();
                let [exchange, routing_key, properties, body] =
                    [exchange, routing_key, properties, body].map(<[u8]>::to_vec);
                messages.push(Message { exchange, routing_key, properties, body, redelivered, remaining });
            });
        }
        // After a refusal the caller sees none of them, so none may be lost.
        self.settle(CHANNEL, 0, true, if more.is_ok() { outcome } else { Outcome::Peeked })?;
        self.apply_settlements();
        more.map(|_| messages)
    }

    pub(crate) fn change_policy<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Edit, &Actor) -> Result<T, Refusal>,
    ) -> Result<(T, Lsn), Refusal> {
        self.edit(|edit| {
            let authority = self.core.access.authority(&self.actor);
            authority.may(Kind::Policies, Action::Update, &self.namespace.name, name).map_err(refuse::forbidden)?;
            change(edit, &self.actor)
        })
    }
}
