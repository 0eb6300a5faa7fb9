//! Counters, in the Prometheus text format. No label holds a client's text.

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use wardmq_sasl::{Identity, LoginObserver, Logins, Outage, Peer, async_trait};

use crate::monitor::{Health, Monitor};

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) struct Metrics {
    upstream_ready: Gauge,
    credential_stale: Gauge,
    connections: Gauge,
    users_in_grace: Gauge,
    pub(crate) opened: Counter,
    refused_by_chain: Counter,
    pub(crate) refused_by_broker: Counter,
    pub(crate) over_connection_limit: Counter,
    pub(crate) over_login_rate: Counter,
    pub(crate) broker_unavailable: Counter,
    pub(crate) client_renewals: Counter,
    pub(crate) proxy_renewals: Counter,
    pub(crate) bytes_to_broker: Counter,
    pub(crate) bytes_to_clients: Counter,
    registry: Registry,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("wardmq_proxy");
        let refusals: Labelled = add(&mut registry, "refusals", "Clients that were turned away");
        let renewals: Labelled = add(&mut registry, "renewals", "Renewals that the broker accepted");
        let bytes: Labelled = add(&mut registry, "relayed_bytes", "Bytes of relayed frames");
        let refused = |reason| refusals.get_or_create_owned(&[("reason", reason)]);
        Self {
            upstream_ready: add(
                &mut registry,
                "upstream_ready",
                "Whether the broker answers and takes the proxy's login",
            ),
            credential_stale: add(&mut registry, "credential_stale", "Whether a changed credential cannot be used"),
            connections: add(&mut registry, "connections", "Clients that have logged in"),
            users_in_grace: add(&mut registry, "recheck_users_in_grace", "Users whose source fails to re-check them"),
            opened: add(&mut registry, "connections", "Clients that were passed on to the broker"),
            refused_by_chain: refused("login"),
            refused_by_broker: refused("broker"),
            over_connection_limit: refused("connection_limit"),
            over_login_rate: refused("login_rate"),
            broker_unavailable: refused("unavailable"),
            client_renewals: renewals.get_or_create_owned(&[("party", "client")]),
            proxy_renewals: renewals.get_or_create_owned(&[("party", "proxy")]),
            bytes_to_broker: bytes.get_or_create_owned(&[("to", "broker")]),
            bytes_to_clients: bytes.get_or_create_owned(&[("to", "clients")]),
            registry,
        }
    }

    pub(crate) fn render(&self, connections: u32, monitor: &Monitor, logins: Option<&Logins>) -> String {
        let sources = logins.map(Logins::recheck_figures).unwrap_or_default();
        self.users_in_grace.set(sources.iter().map(|source| source.in_grace.cast_signed()).sum());
        self.upstream_ready.set((monitor.health() == Health::Ready).into());
        self.credential_stale.set(monitor.is_behind_files().into());
        self.connections.set(connections.into());
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("text can be written to memory");
        text
    }
}

/// A counter's name gets `_total` on its end.
fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

#[async_trait]
impl LoginObserver for Metrics {
    async fn accepted(&self, _identity: &Identity, _peer: &Peer) -> Result<(), Outage> {
        Ok(())
    }

    fn refused(&self, _name: &str, _reason: &str, _peer: &Peer) {
        self.refused_by_chain.inc();
    }
}
