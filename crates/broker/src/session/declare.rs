//! Declaring, purging and deleting queues and exchanges.

use std::sync::Arc;

use wardmq_access::{Action, Kind, op};
use wardmq_message_store::Lsn;
use wardmq_protocol::methods::{AMQPClass, exchange, queue};
use wardmq_protocol::{ChannelId, Refusal, ReplyCode, Table, short};

use super::Session;
use super::bindings::Ends;
use super::input::Reply;
use crate::core::random_name;
use crate::exchange::ExchangeSpec;
use crate::queue::{Queue, QueueSpec, purge};
use crate::topology::{DeleteIf, Spec, Topology};
use crate::{refuse, reply};

/// As AMQP carries it.
pub(super) fn count(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

impl Session {
    pub(super) fn call_queue(&mut self, id: ChannelId, method: queue::AMQPMethod) -> Result<Reply, Refusal> {
        use queue::AMQPMethod as Method;
        let (reply, lsn, nowait) = match method {
            Method::Declare(declare) => {
                let (declared, lsn) = self.declare_queue(id, &declare)?;
                (Method::DeclareOk(declared), lsn, declare.nowait)
            }
            Method::Purge(request) => {
                let name = self.queue_name(id, request.queue.as_str())?;
                let (purged, lsn) = self.purge(&name)?;
                (Method::PurgeOk(queue::PurgeOk { message_count: count(purged) }), lsn, request.nowait)
            }
            Method::Delete(delete) => {
                let name = self.queue_name(id, delete.queue.as_str())?;
                let (deleted, lsn) =
                    self.delete_queue(&name, DeleteIf { unused: delete.if_unused, empty: delete.if_empty })?;
                (Method::DeleteOk(queue::DeleteOk { message_count: count(deleted) }), lsn, delete.nowait)
            }
            Method::Bind(bind) => {
                let name = self.queue_name(id, bind.queue.as_str())?;
                let ends = Ends::to_queue(&bind.exchange, &bind.queue, &name, &bind.routing_key);
                (Method::BindOk(queue::BindOk {}), self.bind(ends, Table::from_fields(&bind.arguments))?, bind.nowait)
            }
            Method::Unbind(unbind) => {
                let name = self.queue_name(id, unbind.queue.as_str())?;
                let ends = Ends::to_queue(&unbind.exchange, &unbind.queue, &name, &unbind.routing_key);
                (Method::UnbindOk(queue::UnbindOk {}), self.unbind(ends, Table::from_fields(&unbind.arguments))?, false)
            }
            _ => return Err(refuse::unexpected_method()),
        };
        Ok(Reply::with(AMQPClass::Queue(reply)).after(lsn).unless(nowait))
    }

    pub(super) fn call_exchange(&mut self, method: exchange::AMQPMethod) -> Result<Reply, Refusal> {
        use exchange::AMQPMethod as Method;
        let (reply, lsn, nowait) = match method {
            Method::Declare(declare) => {
                let spec = (!declare.passive).then(|| ExchangeSpec {
                    kind: declare.kind.to_string(),
                    durable: declare.durable,
                    auto_delete: declare.auto_delete,
                    internal: declare.internal,
                    arguments: Table::from_fields(&declare.arguments),
                });
                let (_, lsn) = self.declare_exchange(declare.exchange.as_str(), spec)?;
                (Method::DeclareOk(exchange::DeclareOk {}), lsn, declare.nowait)
            }
            Method::Delete(delete) => {
                let lsn = self.delete_exchange(delete.exchange.as_str(), delete.if_unused)?;
                (Method::DeleteOk(exchange::DeleteOk {}), lsn, delete.nowait)
            }
            Method::Bind(bind) => {
                let ends = Ends::to_exchange(&bind.source, &bind.destination, &bind.routing_key);
                (
                    Method::BindOk(exchange::BindOk {}),
                    self.bind(ends, Table::from_fields(&bind.arguments))?,
                    bind.nowait,
                )
            }
            Method::Unbind(unbind) => {
                let ends = Ends::to_exchange(&unbind.source, &unbind.destination, &unbind.routing_key);
                (
                    Method::UnbindOk(exchange::UnbindOk {}),
                    self.unbind(ends, Table::from_fields(&unbind.arguments))?,
                    unbind.nowait,
                )
            }
            _ => return Err(refuse::unexpected_method()),
        };
        Ok(Reply::with(AMQPClass::Exchange(reply)).after(lsn).unless(nowait))
    }

    /// An empty name stands for the channel's last declared queue.
    pub(super) fn queue_name(&mut self, id: ChannelId, given: &str) -> Result<Arc<str>, Refusal> {
        if !given.is_empty() {
            return Ok(given.into());
        }
        let last = self.channel(id)?.last_declared.clone();
        last.ok_or_else(|| Refusal::new(ReplyCode::NotFound, "no previously declared queue"))
    }

    fn declare_queue(&mut self, id: ChannelId, declare: &queue::Declare) -> Result<(queue::DeclareOk, Lsn), Refusal> {
        let given = declare.queue.as_str();
        if given == reply::DIRECT || given.starts_with(reply::DIRECT_PREFIX) {
            if given != reply::DIRECT && self.namespace.reply_addresses.get(given.as_bytes()).is_none() {
                return Err(refuse::not_found(&self.target(Kind::Queues, given)));
            }
            return Ok((queue::DeclareOk { queue: short(given), message_count: 0, consumer_count: 1 }, Lsn::default()));
        }
        let (queue, lsn) = match declare.passive {
            true => {
                let name = self.queue_name(id, given)?;
                (self.queue_permit::<op::Touch>(&self.namespace.read(), &name)?.into_target(), Lsn::default())
            }
            false => {
                let spec = QueueSpec {
                    durable: declare.durable,
                    auto_delete: declare.auto_delete,
                    exclusive_to: declare.exclusive.then_some(self.id),
                    server_named: given.is_empty(),
                    arguments: Table::from_fields(&declare.arguments),
                };
                let name = if spec.server_named { random_name("amq.gen-")? } else { given.into() };
                let ((queue, _), lsn) = self.find_or_create_queue(&name, spec)?;
                (queue, lsn)
            }
        };
        if queue.spec.exclusive_to.is_some() {
            self.remember_exclusive(&queue);
        }
        self.channel(id)?.last_declared = Some(Arc::clone(&queue.name));
        let consumer_count = count(self.count_as_use(&queue) as u64);
        let message_count = count(queue.ready());
        let lsn = if queue.spec.is_stored() { lsn } else { Lsn::default() };
        Ok((queue::DeclareOk { queue: short(&queue.name), message_count, consumer_count }, lsn))
    }

    /// Puts off `x-expires`, and returns how many consumers it has.
    pub(crate) fn count_as_use(&mut self, queue: &Arc<Queue>) -> usize {
        let mut locked = queue.lock(&self.core, self.now);
        locked.touch();
        locked.advance(&mut self.followup);
        locked.consumer_count()
    }

    /// Also returns whether it is new.
    pub(crate) fn find_or_create_queue(
        &self,
        name: &str,
        spec: QueueSpec,
    ) -> Result<((Arc<Queue>, bool), Lsn), Refusal> {
        let find = |topology: &Topology, spec: &QueueSpec| {
            topology.queue(name).map(|queue| {
                self.may_declare_again(queue)?;
                spec.check_repeats(&queue.spec, queue).map(|()| (Arc::clone(queue), false))
            })
        };
        // Many clients declare before every use, which should not cost the write lock.
        let topology = self.namespace.read();
        if !self.would_join_authors(&topology, Kind::Queues, name)
            && let Some(found) = find(&topology, &spec)
        {
            return Ok((found?, topology.stored_at));
        }
        drop(topology);
        self.edit(|edit| match find(edit, &spec) {
            Some(found) => found.inspect(|_| self.join_authors(edit, Kind::Queues, name)),
            None => {
                let asked = Spec::Queue(spec.clone());
                let permit = edit.check_may_declare(&self.actor, self.target(Kind::Queues, name), &asked)?;
                Ok((edit.declare_queue(&permit, &self.actor, spec)?, true))
            }
        })
    }

    pub(crate) fn purge(&self, name: &str) -> Result<(u64, Lsn), Refusal> {
        let topology = self.namespace.read();
        let permit = self.queue_permit(&topology, name)?;
        let (purged, lsn) = purge(&self.core, &permit, self.now);
        if purged > 0 && permit.target().spec.is_stored() {
            self.report_removal(Action::Purge, permit.target(), purged);
        }
        Ok((purged, lsn))
    }

    fn remember_exclusive(&mut self, queue: &Arc<Queue>) {
        // Those that have gone by themselves are swept out whenever the map would grow.
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            let topology = self.namespace.read();
            self.exclusive_queues.retain(|_, queue| topology.has_queue(queue));
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
        self.exclusive_queues.insert(queue.id, Arc::clone(queue));
    }

    pub(crate) fn delete_queue(&self, name: &str, only: DeleteIf) -> Result<(u64, Lsn), Refusal> {
        self.edit(|edit| match edit.queue(name) {
            Some(_) => {
                let permit = self.queue_permit(edit, name)?;
                let messages = edit.delete_queue(&permit, only)?;
                if permit.target().spec.is_stored() {
                    self.report_removal(Action::Delete, permit.target(), messages);
                }
                Ok(messages)
            }
            None => self.delete_absent(edit, Kind::Queues, name).map(|()| 0),
        })
    }

    /// Without a `spec` it is passive. Returns whether the exchange is new.
    pub(crate) fn declare_exchange(&self, name: &str, spec: Option<ExchangeSpec>) -> Result<(bool, Lsn), Refusal> {
        not_default(name)?;
        let find = |topology: &Topology, spec: Option<&ExchangeSpec>| {
            topology.exchange(name).map(|exchange| {
                match spec {
                    Some(spec) => {
                        self.may_declare_again(exchange).and_then(|()| spec.check_repeats(&exchange.spec, exchange))?
                    }
                    None => _ = self.permit::<op::Touch, _>(exchange)?,
                }
                Ok(false)
            })
        };
        let is_stored = spec.as_ref().is_some_and(|spec| spec.durable);
        let topology = self.namespace.read();
        let joins = spec.is_some() && self.would_join_authors(&topology, Kind::Exchanges, name);
        let found = if joins { None } else { find(&topology, spec.as_ref()) };
        let (created, lsn) = match (found, spec) {
            (Some(found), _) => (found?, topology.stored_at),
            (None, None) => return Err(self.missing::<op::Touch>(&topology, Kind::Exchanges, name)),
            (None, Some(spec)) => {
                drop(topology);
                self.edit(|edit| match find(edit, Some(&spec)) {
                    Some(found) => found.inspect(|_| self.join_authors(edit, Kind::Exchanges, name)),
                    None => {
                        let asked = Spec::Exchange(spec.clone());
                        let permit = edit.check_may_declare(&self.actor, self.target(Kind::Exchanges, name), &asked)?;
                        edit.declare_exchange(&permit, &self.actor, spec).map(|()| true)
                    }
                })?
            }
        };
        Ok((created, if is_stored { lsn } else { Lsn::default() }))
    }

    pub(crate) fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<Lsn, Refusal> {
        not_default(name)?;
        let ((), lsn) = self.edit(|edit| match edit.exchange(name).cloned() {
            Some(exchange) => {
                let permit = self.permit(exchange)?;
                edit.delete_exchange(&permit, DeleteIf { unused: if_unused, empty: false })?;
                if permit.target().spec.durable {
                    self.report_removal(Action::Delete, permit.target(), 0);
                }
                Ok(())
            }
            None => self.delete_absent(edit, Kind::Exchanges, name),
        })?;
        Ok(lsn)
    }
}

pub(crate) fn not_default(exchange: &str) -> Result<&str, Refusal> {
    if exchange.is_empty() {
        Err(refuse::forbidden("operation not permitted on the default exchange"))
    } else {
        Ok(exchange)
    }
}
