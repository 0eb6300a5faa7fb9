//! Running an edge proxy: starting, signals and stopping.

use anyhow::anyhow;
use tokio::task::JoinSet;
use wardmq_proxy::Proxy;
use wardmq_transport::{Listener, serve_amqp};

use crate::config::{Config, Protocol};
use crate::descriptors;
use crate::listeners::{self, ListenerPlan, Speaks};
use crate::logging::Logging;
use crate::signals::Signals;

pub(crate) async fn run(
    proxy: Proxy,
    plans: Vec<ListenerPlan>,
    config: &Config,
    mut signals: Signals,
) -> anyhow::Result<()> {
    Logging::start(config.log.format, &config.log.level);
    warnings(&plans, &proxy, config).iter().for_each(|warning| tracing::warn!("{warning}"));
    descriptors::raise_limit();
    let certificates = listeners::certificates(&plans);
    let mut tasks = JoinSet::new();
    tasks.spawn(proxy.clone().run());
    // Each client has a socket to the broker too.
    for (listener, speaks) in listeners::bind_all(plans, config, descriptors::Needs::PROXY, Listener::bind)?.listeners {
        let proxy = proxy.clone();
        match speaks {
            Speaks::Http(_) => tasks.spawn(proxy.serve_status(listener)),
            Speaks::Amqp(greeting) => {
                tasks.spawn(serve_amqp(listener, greeting, move |client| proxy.clone().serve(client)))
            }
        };
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
    let outcome = loop {
        tokio::select! {
            name = signals.stop.next() => {
                tracing::info!(signal = name, "stopping");
                break Ok(());
            }
            _ = signals.hangup.recv() => for error in certificates.iter().filter_map(|tls| tls.reload().err()) {
                tracing::error!("cannot reload a certificate, so the one in use stays: {error}");
            },
            Some(ended) = tasks.join_next() => break Err(anyhow!("a task of the proxy ended: {ended:?}")),
        }
    };
    tasks.shutdown().await;
    proxy.shutdown().await;
    outcome
}

pub(crate) fn warnings(plans: &[ListenerPlan], proxy: &Proxy, config: &Config) -> Vec<String> {
    let of_listener = |plan: &ListenerPlan| match plan.protocol {
        Protocol::Amqp => plan.warning(),
        Protocol::Http if plan.is_loopback() => None,
        Protocol::Http => Some(format!("anyone who reaches {} can read health and metrics", plan.settings.bind)),
    };
    let exposed = "the proxy's credential and all messages go to the broker in the clear; use amqps://";
    plans
        .iter()
        .filter_map(of_listener)
        .chain(proxy.is_upstream_exposed().then(|| exposed.into()))
        .chain(config.chain_warnings())
        .collect()
}
