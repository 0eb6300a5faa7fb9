//! The operations. Each takes the actor and asks `wardmq-access` first, so that a refusal reveals nothing.
//!
//! Reading is a method of [`Admin`]; a listing leaves out what the actor may not see. Changing is a method of
//! [`Change`], which [`Admin::change`] hands out one at a time.

mod audit;
mod change;
pub(crate) mod consequences;
pub(crate) mod explain;
pub(crate) mod groups;
mod intent;
mod last_admin;
pub(crate) mod login_test;
mod metrics;
pub(crate) mod namespaces;
mod process;
pub(crate) mod rabbitmq;
mod realms;
mod record;
pub(crate) mod reservations;
pub(crate) mod resources;
pub(crate) mod scopes;
pub(crate) mod standing_routes;
mod step;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;
pub(crate) mod users;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Mutex;
use wardmq_access::{Access, Actor};
use wardmq_amqp_server::Server;
use wardmq_audit::Audit;
use wardmq_broker::{Broker, ResourceRef};
use wardmq_sasl::Logins;
use wardmq_user_store::Users;

pub(crate) use self::change::Change;
pub(crate) use self::step::Step;
use crate::Host;
use crate::error::{Error, Problem, Result};

/// The administration service. A clone is the same service.
#[derive(Clone)]
pub struct Admin(Arc<Parts>);

struct Parts {
    users: Users,
    access: Arc<Access>,
    amqp: Server,
    audit: Audit,
    logins: OnceLock<Logins>,
    realms: OnceLock<BTreeSet<String>>,
    host: OnceLock<Box<dyn Host>>,
    listeners: OnceLock<Vec<(&'static str, SocketAddr)>>,
    started: Instant,
    /// Held from a change's first check until it is recorded.
    turn: Mutex<Phase>,
}

#[derive(PartialEq)]
enum Phase {
    Open,
    Closed,
}

impl Admin {
    /// Starts the service, after finishing any change that a crash cut short. Call it before listeners open.
    pub async fn open(users: Users, access: Arc<Access>, amqp: Server, audit: Audit) -> Result<Self> {
        let admin = Self(Arc::new(Parts {
            users,
            access,
            amqp,
            audit,
            logins: OnceLock::new(),
            realms: OnceLock::new(),
            host: OnceLock::new(),
            listeners: OnceLock::new(),
            started: Instant::now(),
            turn: Mutex::new(Phase::Open),
        }));
        admin.audit().consult(admin.access());
        admin.finish_intents().await?;
        Ok(admin)
    }

    /// Waits for the change in hand and refuses all later ones, so that the stores can be closed.
    pub async fn close(&self) {
        *self.0.turn.lock().await = Phase::Closed;
    }

    /// Runs `work` while no change is in hand, and keeps changes waiting until it is done.
    pub async fn exclusive<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.0.turn.lock().await;
        work.await
    }

    /// Starts a change once the one before it has ended, so that what it checks stays true until it commits.
    pub(crate) async fn change<'a>(&'a self, who: &'a Actor) -> Result<Change<'a>> {
        let turn = self.0.turn.lock().await;
        if *turn == Phase::Closed {
            return Err(Error::new(Problem::Unavailable, "the broker is shutting down").hint("run the command again"));
        }
        // Or a later replay could delete a namespace that has been added again in the meantime.
        self.finish_intents().await?;
        // The credential may have been revoked, or have expired, during the wait.
        self.access().standing(who, SystemTime::now()).map_err(|lapsed| Error::new(Problem::NotLoggedIn, lapsed))?;
        Ok(Change::begin(self, who, Some(turn)).await)
    }

    /// Says, once, where the broker listens. The protocols are `amqp`, `amqp/ssl`, `http` and `https`.
    pub fn set_listeners(&self, listeners: Vec<(&'static str, SocketAddr)>) {
        _ = self.0.listeners.set(listeners);
    }

    /// Empty unless a broker is serving.
    pub(crate) fn listeners(&self) -> &[(&'static str, SocketAddr)] {
        self.0.listeners.get().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn uptime(&self) -> Duration {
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
    fn all_resources(&self) -> Vec<ResourceRef> {
        let (policy, broker) = (self.access().policy(), self.broker());
        policy.namespaces().flat_map(|(name, _)| [broker.resources(name), broker.remembered(name)]).flatten().collect()
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

/// A time as the API shows it: RFC 3339 in UTC, which ends with the year 9999.
fn timestamp(time: SystemTime) -> String {
    const LAST: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + LAST)).to_string()
}

/// URL parsers resolve these path segments, so nothing under such a name could be reached again.
fn refuse_dot_names(name: &str) -> Result<()> {
    if matches!(name, "." | "..") {
        Err(Error::invalid(format_args!("{name:?} cannot be used as a name")))
    } else {
        Ok(())
    }
}
