//! What the links of federated exchanges and of federated queues share.

use wardmq_access::Kind;
use wardmq_broker::{Broker, Declaration};
use wardmq_protocol::{Table, Value};

use crate::address::Address;
use crate::connection::{Caller, Connection};
use crate::definition::Upstream;
use crate::failure::Failure;
use crate::headers::{self, Destination};
use crate::message::Message;
use crate::pump::Source;

pub(super) const TRAIL: &str = "x-received-from";

pub(crate) struct Federation {
    pub(crate) broker: Broker,
    pub(crate) caller: Caller,
    pub(crate) namespace: String,
    /// Of the queue or exchange here.
    pub(crate) name: String,
    pub(crate) upstream_name: String,
    pub(crate) upstream: Upstream,
}

impl Federation {
    pub(super) fn declaration(&self, kind: Kind) -> Option<Declaration> {
        self.broker.resource(kind, &self.namespace, &self.name).declaration()
    }

    pub(super) async fn connect_upstream(&self) -> Result<Connection, Failure> {
        self.caller.connect(&self.upstream.addresses).await
    }

    pub(super) async fn connect_here(&self) -> Result<Connection, Failure> {
        self.caller
            .connect(&[Address { shown: "this broker".into(), vhost: self.namespace.clone(), remote: None }])
            .await
    }

    pub(super) fn refuse_itself(&self, upstream: &Connection, name_there: &str) -> Result<(), Failure> {
        let there = (&*upstream.cluster_name, &*upstream.address.vhost, name_there);
        if there == (&self.broker.cluster_name(), &self.namespace, &self.name) {
            return Err(Failure::new(
                "it would be its own upstream; if that is another broker, give one of them another cluster_name",
            ));
        }
        Ok(())
    }

    pub(super) fn source(&self, connection: Connection, queue: String, arguments: Table) -> Source {
        let tag =
            self.upstream.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{}", self.upstream_name));
        Source {
            is_on_trial: false,
            connection,
            queue,
            tag,
            arguments,
            prefetch: self.upstream.prefetch,
            limit: None,
            companions: Default::default(),
        }
    }

    /// The start of a message's entry in the trail. `place` says what it came from.
    pub(super) fn hop(message: &Message, from: &Connection, place: (&str, &str)) -> Table {
        let mut hop = headers::of_texts([("uri", &*from.address.shown), place]);
        hop.push("redelivered", Value::Bool(message.redelivered));
        hop
    }

    pub(super) fn publish(
        &self,
        message: &Message,
        headers: &Table,
        at: Destination,
        to: &Connection,
        out: &mut Vec<u8>,
    ) {
        let mut fields = message.properties().fields();
        (fields.headers, fields.user_id) =
            (Some(headers.view()), fields.user_id.filter(|_| self.upstream.trusts_user_id));
        at.publish(message, Some(fields), to, out);
    }
}
