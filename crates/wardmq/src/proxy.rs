//! `wardmq proxy`: starting, signals and stopping.

use anyhow::{Context as _, anyhow, ensure};
use serde_json::json;
use tokio::task::JoinSet;
use wardmq_proxy::Proxy;
use wardmq_transport::{Greeting, Listener, Tls, serve_amqp};

use crate::cli::{Context, note};
use crate::config::{self, Address, Config, Protocol};
use crate::descriptors;
use crate::listeners::{self, Plan};
use crate::logging::Logging;
use crate::serve::{Signals, raise_descriptor_limit};

/// Run an edge proxy, which logs clients in and relays them to a broker
#[derive(clap::Args)]
#[command(after_help = "The configuration is ./proxy.toml unless --config names another.

Examples:
  wardmq proxy --config proxy.toml
  wardmq proxy --config proxy.toml --check")]
pub(crate) struct ProxyArgs {
    /// The address of the first AMQP listener
    #[arg(long, value_name = "ADDR")]
    amqp: Option<Address>,
    /// The address of the first HTTP listener, which serves health and metrics
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Check the configuration and the files that it names, without starting anything
    #[arg(long)]
    check: bool,
}

pub(crate) async fn run(args: ProxyArgs, cli: &Context) -> anyhow::Result<()> {
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let (mut config, logins, proxy) = config::proxy::load(cli.config_file(), cli.registry())?;
    for (protocol, address) in [(Protocol::Amqp, args.amqp), (Protocol::Http, args.http)] {
        address.into_iter().try_for_each(|address| config.listen_at(protocol, address))?;
    }
    let plans = listeners::plan(&config, &logins)?;
    ensure!(plans.iter().any(|plan| plan.protocol == Protocol::Amqp), "a proxy needs a [[listener]] for AMQP");
    let warnings = warnings(&plans, &proxy);
    if args.check {
        warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        let listeners: Vec<_> =
            plans.iter().map(|plan| format!("{} on {}", plan.protocol, plan.settings.bind)).collect();
        let answer = json!({"valid": true, "listeners": listeners, "warnings": warnings});
        return cli.out.done(&answer, format_args!("The configuration is valid: {}.", listeners.join(", ")));
    }

    Logging::start(config.log.format, &config.log.level);
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    raise_descriptor_limit();
    let certificates: Vec<Tls> = plans.iter().filter_map(|plan| plan.settings.tls.clone()).collect();
    let mut tasks = JoinSet::new();
    tasks.spawn(proxy.clone().run());
    listen(plans, &config, &proxy, &mut tasks)?;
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

fn warnings(plans: &[Plan], proxy: &Proxy) -> Vec<String> {
    let of_listener = |plan: &Plan| match plan.protocol {
        Protocol::Amqp => plan.warning(),
        Protocol::Http if plan.is_loopback() => None,
        Protocol::Http => Some(format!("anyone who reaches {} can read health and metrics", plan.settings.bind)),
    };
    let exposed = "the proxy's credential and all messages go to the broker in the clear; use amqps://";
    plans.iter().filter_map(of_listener).chain(proxy.is_upstream_exposed().then(|| exposed.into())).collect()
}

fn listen(mut plans: Vec<Plan>, config: &Config, proxy: &Proxy, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
    // Each client has a socket to the broker too.
    let connections = descriptors::share_out(&mut plans, config.amqp.max_logging_in(), 2)?;
    // AMQP's is the port that scripts wait for.
    plans.sort_by_key(|plan| plan.protocol == Protocol::Amqp);
    let bound = plans.iter().map(|plan| Listener::bind(plan.settings.clone())).collect::<Result<Vec<_>, _>>()?;
    for (listener, Plan { protocol, authenticator, .. }) in bound.into_iter().zip(plans) {
        tracing::info!(%protocol, address = %listener.local_addr(), tls = listener.is_tls(), "listening");
        let proxy = proxy.clone();
        match protocol {
            Protocol::Http => tasks.spawn(proxy.serve_status(listener)),
            Protocol::Amqp => {
                let mut greeting = Greeting::new(authenticator);
                config.amqp.apply_to(&mut greeting);
                greeting.connections = connections.clone();
                tasks.spawn(serve_amqp(listener, greeting, move |client| proxy.clone().serve(client)))
            }
        };
    }
    Ok(())
}
