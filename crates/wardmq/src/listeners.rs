//! From `[[listener]]` tables to open ports.

use std::net::SocketAddr;

use anyhow::{bail, ensure};
use tokio::net::TcpSocket;
use wardmq_sasl::{Authenticator, Logins};
use wardmq_transport::{BindError, ConnectionLimit, Greeting, Listener, ListenerSettings, RevocationLists, Tls};

use crate::config::{Config, Protocol};
use crate::descriptors::{self, Needs};

/// No HTTP listener has a use for more.
const MAX_HTTP_CLIENTS: usize = 1024;

/// A listener that has been checked, and not yet bound.
pub(crate) struct ListenerPlan {
    pub(crate) protocol: Protocol,
    pub(crate) settings: ListenerSettings,
    pub(crate) authenticator: Authenticator,
}

pub(crate) fn plan(config: &Config, logins: &Logins) -> anyhow::Result<Vec<ListenerPlan>> {
    let mut plans: Vec<ListenerPlan> = Vec::new();
    for (position, listener) in config.listeners.iter().enumerate() {
        let fault = |key, message: &dyn std::fmt::Display| {
            config.file.fault(&["listener", &position.to_string(), key], format_args!("{message:#}"))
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
        let tls = listener.tls.as_ref().map(|tls| Tls::load(&tls.relative_to(config.file.folder())));
        settings.tls = tls.transpose().map_err(|error| fault("tls", &error))?;
        settings.proxy_protocol_from.clone_from(&listener.proxy_protocol_from);
        settings.max_clients = match listener.protocol {
            Protocol::Amqp => config.amqp.max_logging_in(),
            Protocol::Http => MAX_HTTP_CLIENTS,
        };
        let authenticator = watching(authenticator, settings.tls.as_slice());
        plans.push(ListenerPlan { protocol: listener.protocol, settings, authenticator });
    }
    Ok(plans)
}

/// Makes it end each login whose certificate comes onto one of these listeners' revocation lists.
pub(crate) fn watching(authenticator: Authenticator, listeners: &[Tls]) -> Authenticator {
    let lists: Vec<_> = listeners.iter().filter(|tls| tls.has_lists()).cloned().collect();
    if lists.is_empty() { authenticator } else { authenticator.watching_certificates(RevocationLists(lists)) }
}

impl ListenerPlan {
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

pub(crate) fn certificates(plans: &[ListenerPlan]) -> Vec<Tls> {
    plans.iter().filter_map(|plan| plan.settings.tls.clone()).collect()
}

/// What the clients of a bound listener speak, with what their logins need.
pub(crate) enum Speaks {
    Amqp(Greeting),
    Http(Authenticator),
}

pub(crate) struct Bound {
    pub(crate) listeners: Vec<(Listener, Speaks)>,
    pub(crate) connections: ConnectionLimit,
}

/// Binds every listener, so that none is served unless all can be.
pub(crate) fn bind_all(
    mut plans: Vec<ListenerPlan>,
    config: &Config,
    needs: Needs,
    bind_http: impl Fn(ListenerSettings) -> Result<Listener, BindError>,
) -> anyhow::Result<Bound> {
    let settings = plans.iter_mut().map(|plan| &mut plan.settings).collect();
    let connections = descriptors::share_out(settings, needs, descriptors::kept_by_modules(&config.login))?;
    // AMQP's is the port that scripts wait for.
    plans.sort_by_key(|plan| plan.protocol == Protocol::Amqp);
    let bind = |ListenerPlan { protocol, settings, authenticator }| match protocol {
        Protocol::Http => Ok((bind_http(settings)?, Speaks::Http(authenticator))),
        Protocol::Amqp => {
            let mut greeting = Greeting::new(authenticator);
            config.amqp.apply_to(&mut greeting);
            greeting.connections = connections.clone();
            Ok((Listener::bind(settings)?, Speaks::Amqp(greeting)))
        }
    };
    let bound = plans.into_iter().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
    for (listener, speaks) in &bound {
        let protocol = if matches!(speaks, Speaks::Amqp(_)) { Protocol::Amqp } else { Protocol::Http };
        tracing::info!(%protocol, address = %listener.local_addr(), tls = listener.is_tls(), "listening");
    }
    Ok(Bound { listeners: bound, connections })
}

/// Each listener's protocol by RabbitMQ's name for it, and its address.
pub(crate) fn describe(bound: &[(Listener, Speaks)]) -> Vec<(&'static str, SocketAddr)> {
    let describe = |(listener, speaks): &(Listener, Speaks)| {
        let [plain, secure] = if matches!(speaks, Speaks::Amqp(_)) { ["amqp", "amqp/ssl"] } else { ["http", "https"] };
        (if listener.is_tls() { secure } else { plain }, listener.local_addr())
    };
    bound.iter().map(describe).collect()
}

/// Has a listener tell its clients the broker's name, by which federation links find loops.
pub(crate) fn introduce(greeting: &mut Greeting, broker: &wardmq_broker::Broker) {
    let broker = broker.clone();
    greeting.cluster_name = Some(std::sync::Arc::new(move || broker.cluster_name()));
}
