//! The methods of the classes `queue` and `exchange`.

use std::sync::Arc;

use wardmq_audit::Event;
use wardmq_broker::{BindingSpec, DeclaredQueue, DeleteIf, ExchangeOptions, QueueOptions, Removed, Repeat};
use wardmq_protocol::methods::{AMQPClass, exchange, queue};
use wardmq_protocol::types::{FieldTable, ShortString};
use wardmq_protocol::{ChannelId, Refusal, ReplyCode, Table, short};

use super::{Session, unexpected_method};

/// As AMQP carries it.
pub(super) fn count(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

/// Between two exchanges. `names` are the source, the destination and the key.
fn binding(names: [ShortString; 3], arguments: &FieldTable) -> BindingSpec {
    let [source, destination, key] = names.map(|name| name.to_string());
    BindingSpec { source, to_exchange: true, destination, key, arguments: Table::from_fields(arguments) }
}

impl Session {
    pub(super) fn call_queue(
        &mut self,
        id: ChannelId,
        method: queue::AMQPMethod,
    ) -> Result<Option<AMQPClass>, Refusal> {
        use queue::AMQPMethod as Method;
        let (reply, nowait) = match method {
            Method::Declare(declare) => (Method::DeclareOk(self.declare_queue(id, &declare)?), declare.nowait),
            Method::Purge(purge) => {
                let name = self.queue_name(id, purge.queue.as_str())?;
                let removed = self.client.purge(&self.client.queue(&name)?)?;
                if removed.messages > 0 {
                    self.record("queue", "purge", &name, removed);
                }
                (Method::PurgeOk(queue::PurgeOk { message_count: count(removed.messages) }), purge.nowait)
            }
            Method::Delete(delete) => {
                let name = self.queue_name(id, delete.queue.as_str())?;
                let removed = self.client.delete_queue(
                    &name,
                    DeleteIf { unused: delete.if_unused, empty: delete.if_empty, lossless: false },
                )?;
                self.record("queue", "delete", &name, removed);
                (Method::DeleteOk(queue::DeleteOk { message_count: count(removed.messages) }), delete.nowait)
            }
            Method::Bind(bind) => {
                let given = binding([bind.exchange, bind.queue, bind.routing_key], &bind.arguments);
                let binding = self.for_queue(id, given)?;
                self.client.bind(&binding, Repeat::AsAuthor)?;
                (Method::BindOk(queue::BindOk {}), bind.nowait)
            }
            Method::Unbind(unbind) => {
                let given = binding([unbind.exchange, unbind.queue, unbind.routing_key], &unbind.arguments);
                let binding = self.for_queue(id, given)?;
                self.client.unbind(&binding)?;
                (Method::UnbindOk(queue::UnbindOk {}), false)
            }
            _ => return Err(unexpected_method()),
        };
        Ok((!nowait).then_some(AMQPClass::Queue(reply)))
    }

    pub(super) fn call_exchange(&mut self, method: exchange::AMQPMethod) -> Result<Option<AMQPClass>, Refusal> {
        use exchange::AMQPMethod as Method;
        let (reply, nowait) = match method {
            Method::Declare(declare) => {
                let exchange::Declare { ref exchange, durable, auto_delete, internal, .. } = declare;
                if declare.passive {
                    self.client.touch_exchange(exchange.as_str())?;
                } else {
                    let (kind, arguments) = (declare.kind.to_string(), Table::from_fields(&declare.arguments));
                    let options = ExchangeOptions { kind, durable, auto_delete, internal, arguments };
                    self.client.declare_exchange(exchange.as_str(), &options, Repeat::AsAuthor)?;
                }
                (Method::DeclareOk(exchange::DeclareOk {}), declare.nowait)
            }
            Method::Delete(delete) => {
                let name = delete.exchange.as_str();
                let removed =
                    self.client.delete_exchange(name, DeleteIf { unused: delete.if_unused, ..DeleteIf::default() })?;
                self.record("exchange", "delete", name, removed);
                (Method::DeleteOk(exchange::DeleteOk {}), delete.nowait)
            }
            Method::Bind(bind) => {
                let given = binding([bind.source, bind.destination, bind.routing_key], &bind.arguments);
                self.client.bind(&given, Repeat::AsAuthor)?;
                (Method::BindOk(exchange::BindOk {}), bind.nowait)
            }
            Method::Unbind(unbind) => {
                let names = [unbind.source, unbind.destination, unbind.routing_key];
                self.client.unbind(&binding(names, &unbind.arguments))?;
                (Method::UnbindOk(exchange::UnbindOk {}), unbind.nowait)
            }
            _ => return Err(unexpected_method()),
        };
        Ok((!nowait).then_some(AMQPClass::Exchange(reply)))
    }

    /// An empty name stands for the channel's last declared queue.
    pub(super) fn queue_name(&mut self, id: ChannelId, given: &str) -> Result<Arc<str>, Refusal> {
        if !given.is_empty() {
            return Ok(given.into());
        }
        let last = self.channels.get(id)?.last_declared.clone();
        last.ok_or_else(|| Refusal::new(ReplyCode::NotFound, "no previously declared queue"))
    }

    /// Makes it lead to a queue. With neither a queue name nor a key given, the last declared queue's name is both.
    fn for_queue(&mut self, id: ChannelId, given: BindingSpec) -> Result<BindingSpec, Refusal> {
        let destination = self.queue_name(id, &given.destination)?.to_string();
        let key = if given.destination.is_empty() && given.key.is_empty() { destination.clone() } else { given.key };
        Ok(BindingSpec { to_exchange: false, destination, key, ..given })
    }

    fn declare_queue(&mut self, id: ChannelId, declare: &queue::Declare) -> Result<queue::DeclareOk, Refusal> {
        let queue::Declare { ref queue, durable, auto_delete, exclusive, .. } = *declare;
        let given = queue.as_str();
        if self.client.is_reply_address(given)? {
            return Ok(queue::DeclareOk { queue: short(given), message_count: 0, consumer_count: 1 });
        }
        let DeclaredQueue { name, ready, consumers, .. } = if declare.passive {
            let name = self.queue_name(id, given)?;
            self.client.touch_queue(&self.client.queue(&name)?)?
        } else {
            let options =
                QueueOptions { durable, auto_delete, exclusive, arguments: Table::from_fields(&declare.arguments) };
            self.client.declare_queue(Some(given).filter(|name| !name.is_empty()), &options, Repeat::AsAuthor)?
        };
        let declared = queue::DeclareOk {
            queue: short(&name),
            message_count: count(ready),
            consumer_count: count(consumers as u64),
        };
        self.channels.get(id)?.last_declared = Some(name);
        Ok(declared)
    }

    fn record(&self, kind: &str, action: &str, name: &str, removed: Removed) {
        let Some(audit) = self.shared.audit.as_ref().filter(|_| removed.was_stored) else { return };
        let event = Event::change(self.client.actor(), &format!("{kind}.{action}")).on(kind, name);
        let details = (kind == "queue").then(|| serde_json::json!({"messages": removed.messages}));
        audit.record(event.in_namespace(self.client.namespace()).with_details(details.into()));
    }
}
