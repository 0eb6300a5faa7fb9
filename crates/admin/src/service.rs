//! The service and its parts. The parts stay inside this crate, so nothing gets past its decisions or its records.

use std::collections::BTreeSet;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, RwLock};
use wardmq_access::Access;
use wardmq_amqp_server::Server;
use wardmq_audit::Audit;
use wardmq_broker::{Broker, Declaration, ResourceRef};
use wardmq_cluster::{Cluster, Office};
use wardmq_sasl::Logins;
use wardmq_shovel::Links;
use wardmq_user_store::Users;

use crate::error::{Error, Result};
use crate::host::Host;

/// The administration service. A clone is the same service.
#[derive(Clone)]
pub struct Admin(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub(crate) users: Users,
    pub(crate) access: Arc<Access>,
    pub(crate) amqp: Server,
    pub(crate) audit: Audit,
    pub(crate) links: Links,
    pub(crate) logins: OnceLock<Arc<Logins>>,
    pub(crate) realms: OnceLock<BTreeSet<String>>,
    pub(crate) host: OnceLock<Arc<dyn Host>>,
    pub(crate) seat: OnceLock<Seat>,
    pub(crate) listeners: OnceLock<Vec<(&'static str, SocketAddr)>>,
    pub(crate) start_fault: OnceLock<String>,
    pub(crate) started: Instant,
    /// Held from a change's first check until it is recorded.
    pub(crate) turn: Arc<Mutex<Phase>>,
}

/// The service's place in a cluster.
pub(crate) struct Seat {
    pub cluster: Cluster,
    pub office: Office,
    /// Read while a request that may change something is in hand.
    pub answering: Arc<RwLock<()>>,
}

#[derive(PartialEq)]
pub(crate) enum Phase {
    Open,
    Closed,
}

impl Admin {
    /// Waits for the change in hand and refuses all later ones, so that the stores can be closed.
    pub async fn close(&self) {
        /// A client can draw a request out, and must not hold up the next leader.
        const REQUESTS_IN_HAND: Duration = Duration::from_secs(1);
        /// The time that the last answer gets to leave, before the office ends.
        const LAST_ANSWER: Duration = Duration::from_millis(30);
        if let Some(seat) = self.0.seat.get() {
            _ = tokio::time::timeout(REQUESTS_IN_HAND, seat.answering.write()).await;
            tokio::time::sleep(LAST_ANSWER).await;
        }
        *self.0.turn.lock().await = Phase::Closed;
    }

    /// Says, once, where the broker listens. The protocols are `amqp`, `amqp/ssl`, `http` and `https`.
    pub fn set_listeners(&self, listeners: Vec<(&'static str, SocketAddr)>) {
        _ = self.0.listeners.set(listeners);
    }

    /// Says why the broker serves without its `[start]` file.
    pub fn set_start_fault(&self, reason: String) {
        _ = self.0.start_fault.set(reason);
    }

    /// Empty unless a broker is serving.
    pub fn listeners(&self) -> &[(&'static str, SocketAddr)] {
        self.0.listeners.get().map_or(&[], Vec::as_slice)
    }

    pub fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    pub(crate) fn access(&self) -> &Arc<Access> {
        &self.0.access
    }

    pub(crate) fn user_store(&self) -> &Users {
        &self.0.users
    }

    pub(crate) fn audit(&self) -> &Audit {
        &self.0.audit
    }

    pub(crate) fn broker(&self) -> &Broker {
        self.0.amqp.broker()
    }

    pub(crate) fn amqp(&self) -> &Server {
        &self.0.amqp
    }

    /// Every queue and exchange in every namespace, with those that are only remembered.
    pub(crate) fn all_resources(&self) -> Vec<ResourceRef> {
        let (policy, broker) = (self.access().policy(), self.broker());
        policy.namespaces().flat_map(|(name, _)| [broker.resources(name), broker.remembered(name)]).flatten().collect()
    }
}

/// A time as the API shows it: RFC 3339 in UTC, which ends with the year 9999.
pub(crate) fn timestamp(time: SystemTime) -> String {
    const LAST: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + LAST)).to_string()
}

/// URL parsers resolve these path segments, so nothing under such a name could be reached again.
pub(crate) fn refuse_dot_names(name: &str) -> Result<()> {
    if matches!(name, "." | "..") {
        Err(Error::invalid(format_args!("{name:?} cannot be used as a name")))
    } else {
        Ok(())
    }
}

pub(crate) fn is_exclusive(resource: &ResourceRef) -> bool {
    matches!(resource.declaration(), Some(Declaration::Queue(_, options)) if options.exclusive)
}
