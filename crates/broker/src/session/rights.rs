//! A connection's rights: asking for permits, and asking again whenever anything changes.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashSet;
use wardmq_access::{Action, Actor, Kind, Operation, Permit, Resource, Target, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::methods::connection;
use wardmq_protocol::{Connection as Wire, MethodId, Refusal};
use zeroize::Zeroizing;

use super::{Pause, Phase, Session};
use crate::clock::millis;
use crate::core::Core;
use crate::publish::Publisher;
use crate::queue::Queue;
use crate::refuse;
use crate::route::Route;
use crate::topology::{Edit, Topology};

/// Expiry goes by the wall clock, which can be set while a timer runs. It is looked at this often at least.
const EXPIRY_CHECK_MS: u64 = 60_000;

pub(crate) fn open_namespace(core: &Core, actor: &Actor, name: &str) -> Result<Permit<op::Open, String>, Refusal> {
    let namespace = core.namespace(name);
    let holds_resource = |subject: &_| namespace.as_ref().is_some_and(|namespace| namespace.read().is_held_by(subject));
    core.access.check_open(actor, name, holds_resource).map_err(refuse::not_allowed)
}

impl Session {
    pub(super) fn target<'a>(&'a self, kind: Kind, name: &'a str) -> Target<'a> {
        Target::new(kind, &self.namespace.name, name)
    }

    pub(super) fn permit<A: Operation, R: Resource>(&self, target: R) -> Result<Permit<A, R>, Refusal> {
        self.core.access.check(&self.actor, target).map_err(refuse::forbidden)
    }

    pub(super) fn missing<A: Operation>(&self, topology: &Topology, kind: Kind, name: &str) -> Refusal {
        refuse::missing::<A>(&self.core.access, &self.actor, topology.absent(kind, &self.namespace.name, name))
    }

    pub(super) fn probe<A: Operation>(&self, topology: &Topology, kind: Kind, name: &str) -> Result<(), Refusal> {
        refuse::probe::<A>(&self.core.access, &self.actor, &topology.absent(kind, &self.namespace.name, name))
    }

    /// For declaring what exists. Whoever could not have created it either is told only that.
    pub(super) fn may_declare_again(&self, resource: &impl Resource) -> Result<(), Refusal> {
        let Err(refusal) = self.permit::<op::Touch, _>(resource) else { return Ok(()) };
        let as_new = self.target(resource.kind(), resource.name());
        Err(self
            .core
            .access
            .check_quietly::<op::Create, _>(&self.actor, as_new)
            .map_or_else(refuse::forbidden, |_| refusal))
    }

    fn declared_route(&self, topology: &Topology, kind: Kind, name: &str) -> Option<Route> {
        topology.node(kind, name).filter(|_| self.joins_authors).and_then(Route::declared_by)
    }

    /// Whether declaring this again would add an author to its dead-letter route or alternate exchange.
    pub(super) fn would_join_authors(&self, topology: &Topology, kind: Kind, name: &str) -> bool {
        let route = self.declared_route(topology, kind, name);
        route.and_then(|route| route.repeated_by(&self.core.access, topology, &self.actor)).is_some()
    }

    /// Only for a declare that has repeated the resource's arguments, and so has asked for that very route.
    pub(super) fn join_authors(&self, edit: &mut Edit, kind: Kind, name: &str) {
        if let Some(route) = self.declared_route(edit, kind, name) {
            edit.add_author(&route, &self.actor);
        }
    }

    /// Deleting what is not there is no error. It ends a remembered owner, for whoever may delete.
    pub(super) fn delete_absent(&self, edit: &mut Edit, kind: Kind, name: &str) -> Result<(), Refusal> {
        let Some(kept) = edit.remembered(kind, name) else { return self.probe::<op::Delete>(edit, kind, name) };
        self.permit::<op::Delete, _>(kept.target(&self.namespace.name))?;
        self.report_removal(Action::Delete, &kept.target(&self.namespace.name), 0);
        edit.forget_remembered(kind, name);
        Ok(())
    }

    /// What comes over HTTP is recorded there.
    pub(super) fn report_removal(&self, action: Action, resource: &dyn Resource, messages: u64) {
        if let Some(observer) = self.core.settings.observer.as_ref().filter(|_| self.link.is_some()) {
            observer.removed(&self.actor, action, resource, messages);
        }
    }

    /// 403 comes before 405, so that strangers learn nothing of a queue.
    pub(super) fn queue_permit<A: Operation>(
        &self,
        topology: &Topology,
        name: &str,
    ) -> Result<Permit<A, Arc<Queue>>, Refusal> {
        let queue = topology.queue(name).ok_or_else(|| self.missing::<A>(topology, Kind::Queues, name))?;
        let permit = self.permit(Arc::clone(queue))?;
        queue.check_not_locked(self.id)?;
        Ok(permit)
    }

    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T, Refusal>) -> Result<(T, Lsn), Refusal> {
        let (result, lsn) = self.namespace.edit(&self.core, |edit| {
            // A credential may have been revoked while this waited for the lock.
            if self.namespace.revision() != self.revision {
                self.check_standing()?;
            }
            change(edit)
        });
        Ok((result?, lsn))
    }

    pub(super) fn check_standing(&self) -> Result<Option<SystemTime>, Refusal> {
        self.core.standing(&self.actor).map_err(refuse::forced)
    }

    pub(super) fn until_expiry_check(&self) -> Option<u64> {
        let left = self.expires?.duration_since(SystemTime::now()).unwrap_or_default();
        Some(millis(left).min(EXPIRY_CHECK_MS) + 1)
    }

    pub(super) fn check_expiry(&mut self, wire: &mut Wire) {
        if self.expires.is_some_and(|at| at <= SystemTime::now()) {
            self.recheck(wire);
        }
    }

    /// Returns whether they had.
    #[inline]
    pub(super) fn recheck_if_rights_changed(&mut self, wire: &mut Wire) -> bool {
        let changed = self.namespace.revision() != self.revision;
        if changed {
            self.recheck(wire);
        }
        changed
    }

    pub(super) fn renew_standing(&mut self) -> Result<(), Refusal> {
        // Read first: a change that comes during the check then moves it again.
        self.revision = self.namespace.revision();
        self.expires = None;
        let (policy, name) = (self.core.access.policy(), &self.namespace.name);
        self.stamp = policy.namespace(name).ok_or_else(|| refuse::namespace_deleted(name))?.stamp;
        self.expires = self.check_standing()?;
        Ok(())
    }

    /// Ends the connection if its login has lapsed, and each channel that holds messages which it may not consume.
    fn recheck(&mut self, wire: &mut Wire) {
        if let Err(refusal) = self.renew_standing() {
            return self.refuse(wire, 0, MethodId::NONE, &refusal);
        }
        let mut lost = Vec::new();
        let mut allowed = HashSet::default();
        for (&id, channel) in &self.channels {
            let consumed = channel.consumers.values().map(|consumer| consumer.queue());
            for queue in consumed.chain(channel.held_spans().map(|span| span.via.queue())) {
                if allowed.contains(&queue.id) {
                    continue;
                }
                match self.permit::<op::Consume, _>(queue) {
                    Ok(_) => _ = allowed.insert(queue.id),
                    Err(refusal) => {
                        lost.push((id, refusal));
                        break;
                    }
                }
            }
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
        let Some(actor) = renewed.filter(|actor| actor.subject() == self.actor.subject()) else {
            return self.refuse(wire, 0, cause, &refuse::not_allowed("the new secret was refused"));
        };
        if let Err(refusal) = open_namespace(&self.core, &actor, &self.namespace.name) {
            return self.refuse(wire, 0, cause, &refusal);
        }
        self.link.iter().for_each(|link| link.actor.store(Arc::new(actor.clone())));
        self.actor = actor;
        self.publisher = Publisher::default();
        self.recheck(wire);
        if self.phase == Phase::Open {
            self.send_to_connection(connection::AMQPMethod::UpdateSecretOk(connection::UpdateSecretOk {}));
        }
    }
}
