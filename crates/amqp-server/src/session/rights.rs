//! A connection's rights: checked again whenever anything changes, and renewing its credential.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashSet;
use wardmq_access::Actor;
use wardmq_broker::{Publisher, refuse};
use wardmq_protocol::methods::connection;
use wardmq_protocol::{Connection as Wire, MethodId, Refusal};
use zeroize::Zeroizing;

use super::{Pause, Phase, Session};

/// Expiry goes by the wall clock, which can be set while a timer runs. It is looked at this often at least.
const EXPIRY_CHECK_MS: u64 = 60_000;

impl Session {
    pub(super) fn until_expiry_check(&self) -> Option<u64> {
        let left = self.expires?.duration_since(SystemTime::now()).unwrap_or_default();
        Some(left.as_millis().min(EXPIRY_CHECK_MS.into()) as u64 + 1)
    }

    pub(super) fn check_expiry(&mut self, wire: &mut Wire) {
        if self.expires.is_some_and(|at| at <= SystemTime::now()) {
            self.recheck(wire);
        }
    }

    /// Returns whether they had.
    #[inline]
    pub(super) fn recheck_if_rights_changed(&mut self, wire: &mut Wire) -> bool {
        let changed = self.client.is_stale();
        if changed {
            self.recheck(wire);
        }
        changed
    }

    /// Ends the connection if its login has lapsed, and each channel that holds messages which it may not consume.
    fn recheck(&mut self, wire: &mut Wire) {
        self.expires = None;
        if let Err(refusal) = self.client.renew().map(|until| self.expires = until) {
            return self.refuse(wire, 0, MethodId::NONE, &refusal);
        }
        let mut lost = Vec::new();
        let mut allowed = HashSet::default();
        for (&id, channel) in &self.channels.open {
            let consumed = channel.consumers.values().map(|consumer| consumer.queue());
            let checked = consumed.chain(channel.held_spans().map(|span| span.held.queue())).try_for_each(|queue| {
                if !allowed.contains(&queue.id()) {
                    self.client.check_consume(queue)?;
                    allowed.insert(queue.id());
                }
                Ok::<_, Refusal>(())
            });
            lost.extend(checked.err().map(|refusal| (id, refusal)));
        }
        lost.into_iter().for_each(|(id, refusal)| self.refuse(wire, id, MethodId::CONSUME, &refusal));
    }

    /// The secret of a `connection.update-secret` that waits for [`Self::finish_renewal`].
    pub(crate) fn take_renewal(&mut self) -> Option<Zeroizing<Vec<u8>>> {
        match self.pause.take_if(|pause| matches!(pause, Pause::Renewal(_))) {
            Some(Pause::Renewal(secret)) => Some(secret),
            _ => None,
        }
    }

    /// `renewed` is `None` if the login chain refused.
    pub(crate) fn finish_renewal(&mut self, wire: &mut Wire, renewed: Option<Actor>) {
        let cause = MethodId::UPDATE_SECRET;
        let Some(actor) = renewed.filter(|actor| actor.subject() == self.client.actor().subject()) else {
            return self.refuse(wire, 0, cause, &refuse::not_allowed("the new secret was refused"));
        };
        if let Err(refusal) = self.become_actor(wire, actor) {
            return self.refuse(wire, 0, cause, &refusal);
        }
        if self.phase == Phase::Open {
            self.send_to_connection(connection::AMQPMethod::UpdateSecretOk(connection::UpdateSecretOk {}));
        }
    }

    /// A re-check has changed the login's groups, or ended it.
    pub(crate) fn follow_login(&mut self, wire: &mut Wire, actor: Result<Actor, Refusal>) {
        if self.phase == Phase::Open
            && let Err(refusal) = actor.and_then(|actor| self.become_actor(wire, actor))
        {
            self.refuse(wire, 0, MethodId::NONE, &refusal);
        }
    }

    fn become_actor(&mut self, wire: &mut Wire, actor: Actor) -> Result<(), Refusal> {
        self.client.replace_actor(actor.clone())?;
        self.link.0.actor.store(Arc::new(actor));
        self.publisher = Publisher::default();
        self.recheck(wire);
        Ok(())
    }
}
