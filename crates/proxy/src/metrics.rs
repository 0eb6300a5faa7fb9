//! Counters, in the Prometheus text format. No label holds a client's text.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wardmq_sasl::{Identity, LoginObserver, Outage, Peer, async_trait};

use crate::monitor::{Health, Monitor};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        if count > 0 {
            self.0.fetch_add(count as u64, Relaxed);
        }
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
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
}

impl Metrics {
    pub(crate) fn render(&self, connections: u32, monitor: &Monitor) -> String {
        let mut text = String::new();
        let mut family = |name: &str, help: &str, label: &str, samples: &[(&str, u64)]| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# HELP wardmq_proxy_{name} {help}\n# TYPE wardmq_proxy_{name} {kind}\n");
            for (case, value) in samples {
                let labels = if label.is_empty() { String::new() } else { format!("{{{label}=\"{case}\"}}") };
                text += &format!("wardmq_proxy_{name}{labels} {value}\n");
            }
        };
        let (is_ready, is_stale) = (monitor.health() == Health::Ready, monitor.is_behind_files());
        family(
            "upstream_ready",
            "Whether the broker answers and takes the proxy's login.",
            "",
            &[("", is_ready.into())],
        );
        family("credential_stale", "Whether a changed credential cannot be used.", "", &[("", is_stale.into())]);
        family("connections", "Clients that have logged in.", "", &[("", connections.into())]);
        family("connections_total", "Clients that were passed on to the broker.", "", &[("", self.opened.get())]);
        let refusals = [
            ("login", self.refused_by_chain.get()),
            ("broker", self.refused_by_broker.get()),
            ("connection_limit", self.over_connection_limit.get()),
            ("login_rate", self.over_login_rate.get()),
            ("unavailable", self.broker_unavailable.get()),
        ];
        family("refusals_total", "Clients that were turned away.", "reason", &refusals);
        let renewals = [("client", self.client_renewals.get()), ("proxy", self.proxy_renewals.get())];
        family("renewals_total", "Renewals that the broker accepted.", "party", &renewals);
        let bytes = [("broker", self.bytes_to_broker.get()), ("clients", self.bytes_to_clients.get())];
        family("relayed_bytes_total", "Bytes of relayed frames.", "to", &bytes);
        text
    }
}

#[async_trait]
impl LoginObserver for Metrics {
    async fn accepted(&self, _identity: &Identity, _peer: &Peer) -> Result<(), Outage> {
        Ok(())
    }

    fn refused(&self, _name: &str, _reason: &str, _peer: &Peer) {
        self.refused_by_chain.add(1);
    }
}
