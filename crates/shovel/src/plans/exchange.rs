//! A federated exchange's link. It makes at the upstream what RabbitMQ's does, under the same names: a durable queue,
//! and an exchange in front of it that has a copy of each binding here.

use std::time::Duration;

use wardmq_access::Kind;
use wardmq_broker::{Declaration, ExchangeOptions};
use wardmq_protocol::client::Request;
use wardmq_protocol::{ReplyCode, Table, Value};

use super::bindings::BindingCopier;
use super::federation::{Federation, TRAIL};
use crate::connection::Connection;
use crate::failure::Failure;
use crate::headers::{self, Destination};
use crate::message::Message;
use crate::pump::{Plan, Source};

const PURPOSE: (&str, &str) = ("x-internal-purpose", "federation");
const LONGEST_QUEUE_NAME: usize = 253;

pub(crate) struct ExchangeLink {
    link: Federation,
    cluster_name: String,
    /// RabbitMQ without its plugin lacks the type that stops loops there. They are stopped here anyway.
    uses_fanout: bool,
}

impl ExchangeLink {
    pub(crate) fn new(link: Federation) -> Self {
        Self { cluster_name: link.broker.cluster_name(), link, uses_fanout: false }
    }

    fn name_there(&self) -> &str {
        self.link.upstream.exchange.as_ref().unwrap_or(&self.link.name)
    }

    fn queue_name(&self, upstream: &Connection) -> Result<String, Failure> {
        let Federation { namespace, name, .. } = &self.link;
        let suffix = match (upstream.address.vhost == *namespace, self.name_there() == name) {
            (false, _) => format!(":{namespace}:{name}"),
            (true, false) => format!(":{name}"),
            (true, true) => String::new(),
        };
        let queue = format!("federation: {} -> {}{suffix}", self.name_there(), self.cluster_name);
        Some(queue)
            .filter(|name| name.len() <= LONGEST_QUEUE_NAME)
            .ok_or_else(|| Failure::new("the names are too long for that of the link's queue"))
    }

    async fn declare_ends(&self, upstream: &mut Connection, queue: &str) -> Result<(), Failure> {
        let Some(Declaration::Exchange(_, ExchangeOptions { kind, durable, auto_delete, arguments, .. })) =
            self.link.declaration(Kind::Exchanges)
        else {
            return Err(Failure::new("the exchange here is gone"));
        };
        let (name, arguments) = (self.name_there(), &headers::with(arguments.view(), "alternate-exchange", None));
        let declaration =
            Request::DeclareExchange { name, kind: &kind, durable, auto_delete, internal: false, arguments };
        upstream.find_or(Request::FindExchange(name), declaration).await?;

        let settings = &self.link.upstream;
        let mut arguments = headers::of_texts([PURPOSE, ("x-queue-type", settings.queue_type)]);
        for (key, ms) in [("x-expires", settings.expires), ("x-message-ttl", settings.message_ttl)] {
            ms.into_iter().for_each(|ms| arguments.push(key, Value::I64(ms.cast_signed())));
        }
        let declaration =
            Request::DeclareQueue { name: queue, durable: true, auto_delete: false, arguments: &arguments };
        upstream.find_or(Request::FindQueue(queue), declaration).await.map(drop)
    }

    /// Makes one afresh, with the bindings as they are now.
    async fn make_collector(
        &mut self,
        upstream: &mut Connection,
        queue: &str,
        name: &str,
    ) -> Result<BindingCopier, Failure> {
        let mut arguments = headers::of_texts([
            PURPOSE,
            ("x-downstream-name", &self.cluster_name),
            ("x-downstream-vhost", &self.link.namespace),
        ]);
        arguments.push("x-max-hops", Value::I64(self.link.upstream.max_hops.cast_signed()));
        let kind = if self.uses_fanout { "fanout" } else { "x-federation-upstream" };
        upstream.call(Request::DeleteExchange(name)).await?;
        let declaration = Request::DeclareExchange {
            name,
            kind,
            durable: true,
            auto_delete: true,
            internal: true,
            arguments: &arguments,
        };
        let lacks_type =
            |failure: &Failure| failure.is(ReplyCode::CommandInvalid) || failure.is(ReplyCode::PreconditionFailed);
        upstream.call(declaration).await.inspect_err(|failure| self.uses_fanout |= lacks_type(failure))?;
        upstream.call(Request::BindQueue { queue, exchange: name, key: "" }).await?;
        let mut copier = self.copier(name);
        copier.catch_up(upstream).await.map(|()| copier)
    }

    fn copier(&self, collector: &str) -> BindingCopier {
        BindingCopier {
            broker: self.link.broker.clone(),
            namespace: self.link.namespace.clone(),
            exchange: self.link.name.clone(),
            exchange_there: self.name_there().into(),
            collector: collector.into(),
            max_hops: self.link.upstream.max_hops.cast_signed(),
            copied: Default::default(),
        }
    }

    /// The bindings of the last start may be out of date, and cannot be listed. So a new collector replaces the old
    /// one, which goes on until then.
    async fn set_up(&mut self) -> Result<(Connection, String, BindingCopier), Failure> {
        let mut upstream = self.link.connect_upstream().await?;
        self.link.refuse_itself(&upstream, self.name_there())?;
        let queue = self.queue_name(&upstream)?;
        self.declare_ends(&mut upstream, &queue).await?;
        let [mut new, mut old] = ["A", "B"].map(|letter| format!("{queue} {letter}"));
        if upstream.find(Request::FindExchange(&new)).await?.is_some() {
            std::mem::swap(&mut new, &mut old);
            if upstream.find(Request::FindExchange(&new)).await?.is_some() {
                // The last start was cut short, so the one that stays for now may be the unfinished one.
                upstream.call(Request::BindQueue { queue: &queue, exchange: &old, key: "" }).await?;
                self.copier(&old).catch_up(&mut upstream).await?;
            }
        }
        let copier = self.make_collector(&mut upstream, &queue, &new).await?;
        upstream.call(Request::DeleteExchange(&old)).await?;
        Ok((upstream, queue, copier))
    }
}

impl Plan for ExchangeLink {
    fn reconnect_delay(&self) -> Option<Duration> {
        self.link.upstream.reconnect_delay
    }

    async fn open_source(&mut self) -> Result<Source, Failure> {
        let (changes, used_fanout) = (self.link.broker.watch_links(), self.uses_fanout);
        let (upstream, queue, copier) = match self.set_up().await {
            Err(_) if self.uses_fanout != used_fanout => self.set_up().await?,
            set_up => set_up?,
        };
        // Bindings have a connection of their own, since the answers to them must not wait behind messages.
        let connection = self.link.caller.connect(std::slice::from_ref(&upstream.address)).await?;
        let mut source = self.link.source(connection, queue, Table::default());
        source.companions.spawn(async move {
            let Err(failure) = copier.keep_up(upstream, changes).await;
            failure
        });
        Ok(source)
    }

    async fn open_destination(&mut self) -> Result<Connection, Failure> {
        self.link.connect_here().await
    }

    fn forward(&mut self, message: &Message, from: &Connection, to: &Connection, out: &mut Vec<u8>) {
        let given = message.properties().headers().unwrap_or_default();
        let is_here = |hop| {
            headers::says(hop, "cluster-name", &self.cluster_name) && headers::says(hop, "vhost", &self.link.namespace)
        };
        let trail = || headers::trail(given, TRAIL);
        if trail().count() as u64 >= self.link.upstream.max_hops || trail().any(is_here) {
            return;
        }
        let mut hop = Federation::hop(message, from, ("exchange", self.name_there()));
        hop.push("cluster-name", Value::Str(from.cluster_name.as_bytes()));
        hop.push("vhost", Value::Str(from.address.vhost.as_bytes()));
        let at =
            Destination { exchange: self.link.name.as_bytes(), routing_key: message.routing_key(), is_queue: false };
        self.link.publish(message, &headers::with_trail(given, TRAIL, &hop, trail()), at, to, out);
    }

    async fn clean_up(&mut self) -> Result<(), Failure> {
        if self.link.upstream.cleans_up {
            let mut upstream = self.link.connect_upstream().await?;
            // The collector is auto-delete, and goes with it.
            upstream.call(Request::DeleteQueue(&self.queue_name(&upstream)?)).await?;
        }
        Ok(())
    }
}
