//! Asking an outside source again about those whom it has vouched for.

mod absent;
mod watch;

use std::time::Duration;

pub(crate) use self::absent::follow_absent_users;
pub use self::watch::SourceFigures;
pub(crate) use self::watch::{Rechecker, Subscription};

/// The options `recheck` and `recheck_grace`.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// `None` never asks.
    pub(crate) interval: Option<Duration>,
    /// How long logins outlast their source's last answer.
    pub(crate) grace: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { interval: Some(Duration::from_secs(30)), grace: Duration::from_secs(3600) }
    }
}
