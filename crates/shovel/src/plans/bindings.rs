//! Copying a federated exchange's bindings to its upstream, so that only messages that someone wants cross the link.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use wardmq_broker::Broker;
use wardmq_protocol::client::Request;
use wardmq_protocol::{Table, Value};

use crate::connection::Connection;
use crate::failure::Failure;
use crate::headers;
use crate::socket::Event;

const TRAIL: &str = "x-bound-from";
/// Bindings are compared no more often than this.
const INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct BindingCopier {
    pub(super) broker: Broker,
    pub(super) namespace: String,
    pub(super) exchange: String,
    pub(super) exchange_there: String,
    /// The exchange there that leads to the link's queue. Its name ends in one of two letters.
    pub(super) collector: String,
    pub(super) max_hops: i64,
    pub(super) copied: BTreeSet<(String, Table)>,
}

impl BindingCopier {
    /// `None` for a binding that has come far enough, or from this very upstream.
    fn arguments_there(&self, arguments: &Table, upstream: &Connection) -> Option<Table> {
        let trail = || headers::trail(arguments.view(), TRAIL);
        let is_upstream = |hop| {
            headers::says(hop, "cluster-name", &upstream.cluster_name)
                && headers::says(hop, "vhost", &upstream.address.vhost)
        };
        let left =
            trail().next().map(|last| last.get("hops").and_then(|hops| hops.as_i64()).unwrap_or(0).saturating_sub(1));
        let hops = Some(left.unwrap_or(self.max_hops).min(self.max_hops))
            .filter(|&hops| hops > 0 && !trail().any(is_upstream))?;
        let (cluster, letter) = (self.broker.cluster_name(), &self.collector[self.collector.len() - 1..]);
        let exchange = format!("{}:{} {letter}", self.namespace, self.exchange);
        let mut hop =
            headers::of_texts([("cluster-name", &*cluster), ("vhost", &self.namespace), ("exchange", &exchange)]);
        hop.push("hops", Value::I16(hops as i16));
        Some(headers::with_trail(arguments.view(), TRAIL, &hop, trail()))
    }

    pub(super) async fn catch_up(&mut self, upstream: &mut Connection) -> Result<(), Failure> {
        let live =
            self.broker.bindings_from(&self.namespace, &self.exchange).flatten().filter(|binding| binding.is_live());
        let wanted: BTreeSet<_> = live
            .filter_map(|it| Some((it.key.unwrap_or_default(), self.arguments_there(&it.arguments, upstream)?)))
            .collect();
        let added = wanted.difference(&self.copied).map(|binding| (binding, false));
        let changes: Vec<_> = added.chain(self.copied.difference(&wanted).map(|binding| (binding, true))).collect();
        for ((key, arguments), undo) in changes {
            upstream
                .call(Request::BindExchange {
                    source: &self.exchange_there,
                    destination: &self.collector,
                    key,
                    arguments,
                    undo,
                })
                .await?;
        }
        self.copied = wanted;
        Ok(())
    }

    pub(super) async fn keep_up(
        mut self,
        mut upstream: Connection,
        mut changes: watch::Receiver<()>,
    ) -> Result<Infallible, Failure> {
        loop {
            tokio::select! {
                changed = changes.changed() => changed.map_err(Failure::new)?,
                event = upstream.next() => if let Event::Failed(failure) = event { return Err(failure) },
            }
            self.catch_up(&mut upstream).await?;
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
