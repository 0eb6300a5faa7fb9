//! Who may use the service at all.

use std::sync::Arc;
use std::time::SystemTime;

use wardmq_access::{Access, Actor, ChangeListener};
use wardmq_sasl::Identity;

use crate::error::{Error, Problem, Result};
use crate::service::Admin;

/// Turns logins into actors, and tells for how long they stay in.
#[derive(Clone)]
pub struct Admission(Arc<Access>);

impl Admin {
    pub fn admission(&self) -> Admission {
        Admission::new(self.access().clone())
    }
}

impl Admission {
    pub fn new(access: Arc<Access>) -> Self {
        Self(access)
    }

    pub fn admit(&self, identity: &Identity) -> Result<Actor> {
        let actor = self.0.admit(identity).map_err(|_| Error::new(Problem::NotLoggedIn, "login refused"))?;
        if self.0.is_proxy(&actor) {
            let reason = "a user who holds a proxy scope, or has been a proxy, cannot use the HTTP API";
            return Err(Error::new(Problem::Forbidden, reason));
        }
        Ok(actor)
    }

    pub fn still_admits(&self, actor: &Actor) -> bool {
        self.0.valid_until(actor, SystemTime::now()).is_ok() && !self.0.is_proxy(actor)
    }

    /// Calls `listener` after each change of rights, for as long as the result is kept.
    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) -> ChangeListener {
        self.0.on_change(listener)
    }
}
