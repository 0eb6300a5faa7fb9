//! A federated queue's link. It takes messages from the upstream's queue only while consumers here are idle, and only
//! those that no consumer there has room for.

use std::time::Duration;

use wardmq_access::Kind;
use wardmq_broker::{Declaration, QueueOptions};
use wardmq_protocol::client::Request;
use wardmq_protocol::{Table, Value};

use super::federation::{Federation, TRAIL};
use crate::connection::Connection;
use crate::failure::Failure;
use crate::headers::{self, Destination};
use crate::message::Message;
use crate::pump::{Plan, Source};

pub(crate) struct QueueLink(pub(crate) Federation);

impl QueueLink {
    fn name_there(&self) -> &str {
        self.0.upstream.queue.as_ref().unwrap_or(&self.0.name)
    }
}

impl Plan for QueueLink {
    const FOLLOWS_DEMAND: bool = true;

    fn reconnect_delay(&self) -> Option<Duration> {
        self.0.upstream.reconnect_delay
    }

    async fn open_source(&mut self) -> Result<Source, Failure> {
        let Some(Declaration::Queue(_, QueueOptions { durable, auto_delete, arguments, .. })) =
            self.0.declaration(Kind::Queues)
        else {
            return Err(Failure::new("the queue here is gone"));
        };
        let (mut connection, name) = (self.0.connect_upstream().await?, self.name_there());
        self.0.refuse_itself(&connection, name)?;
        // Its dead letters would go wherever its owner here says, with the rights of the upstream's user.
        let arguments = headers::with(
            headers::with(arguments.view(), "x-dead-letter-exchange", None).view(),
            "x-dead-letter-routing-key",
            None,
        );
        connection
            .find_or(
                Request::FindQueue(name),
                Request::DeclareQueue { name, durable, auto_delete, arguments: &arguments },
            )
            .await?;
        let mut last_in_line = Table::default();
        last_in_line.push("x-priority", Value::I64(-1));
        Ok(self.0.source(connection, name.into(), last_in_line))
    }

    async fn open_destination(&mut self) -> Result<Connection, Failure> {
        self.0.connect_here().await
    }

    fn forward(&mut self, message: &Message, from: &Connection, to: &Connection, out: &mut Vec<u8>) {
        let (given, queue) = (message.properties().headers().unwrap_or_default(), self.name_there());
        let mut changed = headers::without_cc(given);
        if given.get("x-original-routing-key").is_none() {
            changed.push("x-original-exchange", Value::Str(message.exchange()));
            changed.push("x-original-routing-key", Value::Str(message.routing_key()));
        }
        let is_this_hop =
            |hop: &_| headers::says(*hop, "uri", &from.address.shown) && headers::says(*hop, "queue", queue);
        let visits = headers::trail(given, TRAIL).find(is_this_hop).and_then(|hop| hop.get("visit-count")?.as_i64());
        let mut hop = Federation::hop(message, from, ("queue", queue));
        hop.push("visit-count", Value::I64(visits.unwrap_or(0).saturating_add(1)));
        let changed = headers::with_trail(
            changed.view(),
            TRAIL,
            &hop,
            headers::trail(given, TRAIL).filter(|hop| !is_this_hop(hop)),
        );
        self.0.publish(message, &changed, Destination::queue(&self.0.name), to, out);
    }

    fn has_demand(&self) -> bool {
        self.0.broker.has_demand(&self.0.namespace, &self.0.name)
    }

    async fn clean_up(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}
