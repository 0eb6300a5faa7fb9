//! From a client that has logged in to a relayed connection, or to a refusal.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use wardmq_protocol::{MethodId, Refusal, ReplyCode};
use wardmq_sasl::{LoginObserver, Logins};
use wardmq_transport::Greeted;

use crate::admission::{Admission, Excess, Seat};
use crate::credential::{Credential, Files};
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::monitor::{CheckHistory, Health, Monitor};
use crate::relay::{Parties, Relay, part};
use crate::upstream::{Failure, Link, Upstream};
use crate::{Limits, SettingError, UpstreamSettings, wire};

/// How often the credential's files are looked at.
const ROUND: Duration = Duration::from_millis(500);
/// How long clients have to take their close at a shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// A proxy in front of one broker. Clones share it.
#[derive(Clone)]
pub struct Proxy(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) monitor: Monitor,
    pub(crate) admission: Admission,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) logins: OnceLock<Logins>,
    /// Each connection holds a receiver.
    stopping: watch::Sender<bool>,
}

impl Proxy {
    /// Checks the settings and reads the files that they name, relative to `folder`. It connects to nothing.
    pub fn new(settings: &UpstreamSettings, limits: Limits, folder: &Path) -> Result<Self, SettingError> {
        let upstream = Upstream::new(settings)?;
        let files = Files::new(settings, upstream.has_tls, folder)?;
        let credential = files.parse(files.read()?)?;
        Ok(Self(Arc::new(Shared {
            monitor: Monitor::new(upstream, files, credential),
            admission: Admission::new(limits),
            metrics: Arc::new(Metrics::new()),
            logins: OnceLock::new(),
            stopping: watch::Sender::new(false),
        })))
    }

    /// Whether credentials and messages would leave this machine unencrypted on their way to the broker.
    pub fn is_upstream_exposed(&self) -> bool {
        !self.0.monitor.upstream.has_tls && !self.0.monitor.upstream.is_loopback()
    }

    /// Counts the refusals of the login chains.
    pub fn observer(&self) -> Arc<dyn LoginObserver> {
        self.0.metrics.clone()
    }

    /// Puts the re-checks of these chains in its metrics.
    pub fn report_on(&self, logins: Logins) {
        _ = self.0.logins.set(logins);
    }

    /// Watches the broker's health and the credential's files, until the future is dropped.
    pub async fn run(self) {
        let mut history = CheckHistory::default();
        loop {
            self.0.monitor.check(&mut history).await;
            self.0.admission.forget_idle_addresses();
            sleep(ROUND).await;
        }
    }

    /// Serves one client, to its end.
    pub async fn serve(self, client: Greeted) {
        let mut stopping = self.0.stopping.subscribe();
        let mut credential = self.0.monitor.credential.subscribe();
        // Boxed, so that an idle connection does not keep the room for a handshake.
        let client = Box::new(client);
        let opened = Box::pin(self.open(&client, &mut credential)).await;
        let (user, address) = (client.login.identity().name(), client.peer.address());
        match &opened {
            Ok(_) => tracing::debug!(?user, ?address, "connection passed on"),
            Err(refusal) => tracing::info!(?user, ?address, why = refusal.text(), "connection refused"),
        }
        let (stream, unread, login, tuning) = {
            let Greeted { stream, unread, login, tuning, .. } = *{ client };
            (stream, unread, login, tuning)
        };
        match opened {
            Ok((seat, broker)) => {
                let mut parties = Parties { client: login, proxy: credential };
                let relay = Relay::new(tuning, &seat, &self.0.metrics);
                Box::pin(relay.run((stream, unread), broker, &mut parties, &mut stopping)).await;
            }
            Err(refusal) => {
                let (reader, writer) = tokio::io::split(stream);
                let close = wire::close(MethodId::CONNECTION_OPEN, &refusal);
                Box::pin(part(Inbox::new(reader, unread), writer, &close)).await;
            }
        }
    }

    /// Closes every connection with 320.
    pub async fn shutdown(&self) {
        self.0.stopping.send_replace(true);
        _ = timeout(SHUTDOWN_TIMEOUT, self.0.stopping.closed()).await;
    }

    async fn open(
        &self,
        client: &Greeted,
        credential: &mut watch::Receiver<Arc<Credential>>,
    ) -> Result<(Seat<'_>, Link), Refusal> {
        let Shared { monitor, admission, metrics, .. } = &*self.0;
        let seat = admission.admit(client.peer.ip()).await.map_err(|excess| {
            let counter =
                if excess == Excess::Rate { &metrics.over_login_rate } else { &metrics.over_connection_limit };
            counter.inc();
            Refusal::new(ReplyCode::NotAllowed, excess)
        })?;
        let unavailable = |why| {
            metrics.broker_unavailable.inc();
            Refusal::new(ReplyCode::ConnectionForced, format_args!("{why}; try again later"))
        };
        // Each attempt would count as a wrong guess by this machine.
        if monitor.health() == Health::Refused {
            return Err(unavailable("the proxy cannot log in to the broker"));
        }
        let credential = credential.borrow_and_update().clone();
        match monitor.upstream.open(&credential, client).await.inspect_err(|_| monitor.doubt()) {
            Ok(broker) => {
                metrics.opened.inc();
                Ok((seat, broker))
            }
            Err(Failure::Unreachable(error)) => {
                tracing::debug!(%error, "the broker cannot be reached");
                Err(unavailable("the proxy cannot reach the broker"))
            }
            Err(Failure::Refused) => {
                metrics.refused_by_broker.inc();
                seat.charge_refusal(Instant::now());
                Err(Refusal::new(ReplyCode::AccessRefused, "login refused"))
            }
        }
    }
}
