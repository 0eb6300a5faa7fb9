//! Binding and unbinding, for queues and exchanges alike.

use wardmq_access::{Kind, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::types::ShortString;
use wardmq_protocol::{Refusal, Table};

use super::Session;
use super::declare::not_default;
use crate::binding::{Asker, BindRights, BindingName, Feed, UnbindRight};
use crate::refuse;
use crate::resource::Node;
use crate::route::Route;
use crate::topology::Topology;

/// A binding as a client names it.
#[derive(Clone, Copy)]
pub(crate) struct Ends<'a> {
    pub(crate) source: &'a str,
    pub(crate) kind: Kind,
    pub(crate) destination: &'a str,
    pub(crate) key: &'a str,
}

impl<'a> Ends<'a> {
    /// With neither a queue name nor a key given, the last declared queue's name is both.
    pub(super) fn to_queue(source: &'a ShortString, given: &ShortString, queue: &'a str, key: &'a ShortString) -> Self {
        let key = if given.as_str().is_empty() && key.as_str().is_empty() { queue } else { key.as_str() };
        Self { source: source.as_str(), kind: Kind::Queues, destination: queue, key }
    }

    pub(super) fn to_exchange(source: &'a ShortString, destination: &'a ShortString, key: &'a ShortString) -> Self {
        Self { source: source.as_str(), kind: Kind::Exchanges, destination: destination.as_str(), key: key.as_str() }
    }

    pub(crate) fn check_not_default(self) -> Result<(), Refusal> {
        not_default(self.source).and(not_default(self.destination)).map(drop)
    }
}

impl Session {
    pub(crate) fn bind(&self, ends: Ends, arguments: Table) -> Result<Lsn, Refusal> {
        ends.check_not_default()?;
        let (is_stored, lsn) = self.edit(|edit| {
            // The destination is always asked about first, so that the order of refusals tells nothing either.
            let Some(destination) = edit.node(ends.kind, ends.destination) else {
                self.probe_destination(edit, ends)?;
                return Err(refuse::not_found(&self.target(ends.kind, ends.destination)));
            };
            let Some(source) = edit.exchange(ends.source).cloned() else {
                Feed::check(self.asker(false), &destination).map_err(refuse::forbidden)?;
                return Err(self.missing::<op::Bind>(edit, Kind::Exchanges, ends.source));
            };
            let name = BindingName::new(&source, &destination, ends.key, arguments);
            let may_repeat = || self.core.access.check_quietly::<op::Touch, _>(&self.actor, &destination).is_ok();
            if let Some(existing) = edit.binding(&name).filter(|_| may_repeat()).cloned() {
                self.check_not_locked(&destination)?;
                if self.joins_authors {
                    edit.add_author(&Route::Binding(existing), &self.actor);
                }
            } else {
                let rights = BindRights::check(self.asker(false), &source, &destination).map_err(refuse::forbidden)?;
                self.check_not_locked(&destination)?;
                edit.bind(&rights, &self.actor, ends.key, name.arguments)?;
            }
            Ok(source.spec.durable && destination.is_stored())
        })?;
        Ok(if is_stored { lsn } else { Lsn::default() })
    }

    /// As in RabbitMQ, it is no error if the binding or one of its ends is gone already.
    pub(crate) fn unbind(&self, ends: Ends, arguments: Table) -> Result<Lsn, Refusal> {
        ends.check_not_default()?;
        let ((), lsn) = self.edit(|edit| {
            let Some(destination) = edit.node(ends.kind, ends.destination) else {
                return self.probe_destination(edit, ends);
            };
            let source = edit.exchange(ends.source).cloned();
            let right =
                UnbindRight::check(self.asker(false), source.as_ref(), &destination).map_err(refuse::forbidden)?;
            if !right.overrides_exclusivity() {
                self.check_not_locked(&destination)?;
            }
            let name = source.map(|source| BindingName::new(&source, &destination, ends.key, arguments));
            if let Some(binding) = name.and_then(|name| edit.binding(&name).cloned()) {
                edit.unbind(&right, &binding);
            }
            Ok(())
        })?;
        Ok(lsn)
    }

    fn probe_destination(&self, topology: &Topology, ends: Ends) -> Result<(), Refusal> {
        match ends.kind {
            Kind::Queues => self.probe::<op::Bind>(topology, ends.kind, ends.destination),
            _ => self.probe::<op::Publish>(topology, ends.kind, ends.destination),
        }
    }

    fn asker(&self, quietly: bool) -> Asker<'_> {
        Asker { access: &self.core.access, actor: &self.actor, quietly }
    }

    fn check_not_locked(&self, destination: &Node) -> Result<(), Refusal> {
        match destination {
            Node::Queue(queue) => queue.check_not_locked(self.id),
            Node::Exchange(_) => Ok(()),
        }
    }
}
