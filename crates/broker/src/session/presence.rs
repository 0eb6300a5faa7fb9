//! A connection's place among the others: joining its namespace within the limits, and taking operators' orders.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use wardmq_access::{Actor, Permit, op};
use wardmq_protocol::methods::connection;
use wardmq_protocol::{Connection as Wire, MethodId, Refusal};

use super::channel::Mode;
use super::{Session, Wishes};
use crate::core::Core;
use crate::inspect::{ChannelInfo, ConnectionDetails, ConnectionRef, Handshake, Link};
use crate::mailbox::Order;
use crate::refuse;

impl Session {
    pub(crate) fn open(
        core: &Arc<Core>,
        permit: &Permit<op::Open, String>,
        actor: Actor,
        wishes: Wishes,
        handshake: Handshake,
    ) -> Result<Self, Refusal> {
        let mut session = Self::new(core, permit, actor, wishes)?;
        session.join(handshake)?;
        // Asked after joining, so that a shutdown either is seen here or sees this connection.
        if core.stopping.load(Ordering::SeqCst) {
            return Err(refuse::shutting_down());
        }
        session.send_to_connection(connection::AMQPMethod::OpenOk(connection::OpenOk {}));
        Ok(session)
    }

    fn join(&mut self, handshake: Handshake) -> Result<(), Refusal> {
        let (namespace, policy) = (&self.namespace, self.core.access.policy());
        let link = Arc::new(Link {
            id: self.id,
            namespace: Arc::clone(&namespace.name),
            actor: ArcSwap::from_pointee(self.actor.clone()),
            handshake,
            mailbox: Arc::clone(&self.mailbox),
            channels: AtomicUsize::new(0),
        });
        let limit = policy.namespace(&namespace.name).and_then(|settings| settings.limits.connections);
        namespace.join(ConnectionRef(Arc::clone(&link)), limit)?;
        if let Some(user) = self.actor.subject()
            && let Err(limit) = self.core.quotas.connections.take(user, policy.limits_of(user).connections)
        {
            namespace.leave(self.id);
            let name = self.actor.name();
            return Err(refuse::not_allowed(format_args!("connection limit ({limit}) of user '{name}' is reached")));
        }
        self.link = Some(link);
        Ok(())
    }

    pub(super) fn part(&mut self) {
        if self.link.take().is_some() {
            self.namespace.leave(self.id);
            self.actor.subject().into_iter().for_each(|user| self.core.quotas.connections.give_back(user));
        }
    }

    pub(super) fn publish_channel_count(&self) {
        self.link.iter().for_each(|link| link.channels.store(self.channels.len(), Ordering::Relaxed));
    }

    pub(super) fn obey(&mut self, wire: &mut Wire, order: Order) {
        match order {
            Order::Close(channel, why) => self.refuse(wire, channel, MethodId::NONE, &why),
            Order::Describe(asker) => _ = asker.send(self.describe()),
        }
    }

    fn describe(&self) -> ConnectionDetails {
        let channels = self.channels.iter().map(|(&number, channel)| ChannelInfo {
            number,
            confirm: matches!(channel.mode, Mode::Confirming { .. }),
            transactional: matches!(channel.mode, Mode::Transactional(_)),
            prefetch: channel.prefetch,
            global_prefetch: channel.window.prefetch(),
            consumers: channel.consumers.len() + usize::from(channel.reply_consumer.is_some()),
            unacked: channel.held_count(),
            unconfirmed: self.confirms.waiting_on(number),
            uncommitted: match &channel.mode {
                Mode::Transactional(transaction) => transaction.publish_count(),
                _ => 0,
            },
        });
        let mut channels: Vec<_> = channels.collect();
        channels.sort_unstable_by_key(|channel| channel.number);
        ConnectionDetails {
            blocked: self.is_held_back(),
            bytes_in: self.bytes_in,
            bytes_out: self.out.total_sent(),
            channels,
        }
    }
}
