//! From `[[listener]]` tables to open ports.

use std::net::SocketAddr;

use anyhow::{bail, ensure};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use wardmq_sasl::{Authenticator, Logins};
use wardmq_transport::{Greeting, Listener, ListenerSettings, Tls, serve_amqp};

use crate::admin_threads::AdminThreads;
use crate::config::{Config, Protocol};
use crate::descriptors;
use crate::node::Node;

/// A listener that has been checked, and not yet bound.
pub(crate) struct Plan {
    pub(crate) protocol: Protocol,
    pub(crate) settings: ListenerSettings,
    pub(crate) authenticator: Authenticator,
}

pub(crate) fn plan(config: &Config, logins: &Logins) -> anyhow::Result<Vec<Plan>> {
    let mut plans: Vec<Plan> = Vec::new();
    for (position, listener) in config.listeners.iter().enumerate() {
        let fault = |key, message: &dyn std::fmt::Display| {
            config.source.fault(&["listener", &position.to_string(), key], format_args!("{message:#}"))
        };
        let mechanisms = listener.mechanisms();
        if listener.protocol == Protocol::Amqp && mechanisms.is_empty() {
            return Err(fault("mechanisms", &"an AMQP listener needs at least one mechanism"));
        }
        logins.authenticator(listener.chain(), &mechanisms[..0]).map_err(|error| fault("chain", &error))?;
        let authenticator =
            logins.authenticator(listener.chain(), &mechanisms).map_err(|error| fault("mechanisms", &error))?;

        let mut settings = ListenerSettings::new(listener.address().resolve()?);
        if settings.bind.port() != 0 && plans.iter().any(|other| other.settings.bind == settings.bind) {
            return Err(fault("bind", &format_args!("two listeners have the address {}", settings.bind)));
        }
        let tls = listener.tls.as_ref().map(|tls| Tls::load(&tls.relative_to(config.source.folder())));
        settings.tls = tls.transpose().map_err(|error| fault("tls", &error))?;
        settings.proxy_protocol_from.clone_from(&listener.proxy_protocol_from);
        plans.push(Plan { protocol: listener.protocol, settings, authenticator });
    }
    Ok(plans)
}

impl Plan {
    pub(crate) fn is_loopback(&self) -> bool {
        self.settings.bind.ip().to_canonical().is_loopback()
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let takes_secrets = self.protocol == Protocol::Http || self.authenticator.sends_secrets();
        (takes_secrets && self.settings.tls.is_none() && !self.is_loopback()).then(|| {
            let Self { protocol, settings: ListenerSettings { bind, .. }, .. } = self;
            format!("the {protocol} listener on {bind} takes passwords and tokens in the clear; give it `tls`")
        })
    }

    pub(crate) fn require_loopback(&self) -> anyhow::Result<()> {
        let bind = self.settings.bind;
        ensure!(
            self.is_loopback(),
            "--dev refuses to listen beyond loopback, on {bind}; bind 127.0.0.1, or leave --dev out"
        );
        Ok(())
    }

    /// Binds without listening, so that nobody takes the broker to be ready.
    pub(crate) fn require_free(&self) -> anyhow::Result<()> {
        let address = self.settings.bind;
        let Err(error) = try_to_bind(address) else { return Ok(()) };
        let protocol = self.protocol;
        bail!(
            "cannot listen for {protocol} on {address}: {error}; choose another address with --{protocol} or in the configuration"
        )
    }
}

fn try_to_bind(address: SocketAddr) -> std::io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}

/// Binds every listener, and only then starts to serve them.
pub(crate) fn open(
    mut plans: Vec<Plan>,
    config: &Config,
    node: &Node,
    admin_threads: &AdminThreads,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<Tls>> {
    let certificates = plans.iter().filter_map(|plan| plan.settings.tls.clone()).collect();
    let connections = descriptors::share_out(&mut plans, config.amqp.max_logging_in(), 1)?;
    // AMQP's is the port that scripts wait for.
    plans.sort_by_key(|plan| plan.protocol == Protocol::Amqp);
    let bind = |plan: &Plan| match plan.protocol {
        Protocol::Http => admin_threads.within(|| Listener::bind(plan.settings.clone())),
        Protocol::Amqp => Listener::bind(plan.settings.clone()),
    };
    let bound = plans.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
    let describe = |(listener, plan): (&Listener, &Plan)| {
        let [plain, secure] = if plan.protocol == Protocol::Amqp { ["amqp", "amqp/ssl"] } else { ["http", "https"] };
        (if listener.is_tls() { secure } else { plain }, listener.local_addr())
    };
    node.admin().set_listeners(bound.iter().zip(&plans).map(describe).collect());
    for (listener, Plan { protocol, authenticator, .. }) in bound.into_iter().zip(plans) {
        tracing::info!(%protocol, address = %listener.local_addr(), tls = listener.is_tls(), "listening");
        match protocol {
            Protocol::Http => admin_threads
                .within(|| tasks.spawn(wardmq_admin::serve_http(listener, authenticator, node.admin().clone()))),
            Protocol::Amqp => {
                let mut greeting = Greeting::new(authenticator);
                config.amqp.apply_to(&mut greeting);
                greeting.connections = connections.clone();
                let amqp = node.amqp.clone();
                tasks.spawn(serve_amqp(listener, greeting, move |client| amqp.serve(client)))
            }
        };
    }
    Ok(certificates)
}
