//! Watches the broker and the credential's files.
//!
//! A changed credential is tried on a connection of its own first. A refused renewal closes a connection, so one
//! mistyped file would otherwise drop every client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::credential::{Credential, Files};
use crate::upstream::{Failure, Upstream};

/// How often the proxy logs in as itself while all is well. Each time is a line in the broker's audit log.
const LOGIN_INTERVAL: Duration = Duration::from_secs(300);
/// How often it looks whether the broker answers, and tries a refused credential again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Starting,
    Ready,
    Unreachable,
    /// The broker does not take the proxy's own credential.
    Refused,
}

pub(crate) struct Monitor {
    pub(crate) upstream: Upstream,
    pub(crate) credential: watch::Sender<Arc<Credential>>,
    files: Arc<Files>,
    health: Mutex<Health>,
    is_in_doubt: AtomicBool,
    is_behind_files: AtomicBool,
}

/// What one round of checks leaves for the next.
#[derive(Default)]
pub(crate) struct CheckHistory {
    checked: Option<Instant>,
    logged_in: Option<Instant>,
    /// A changed credential that the broker has not taken, and when it was tried.
    held_back: Option<(Arc<Credential>, Instant)>,
    complaint: Option<String>,
}

impl Monitor {
    pub(crate) fn new(upstream: Upstream, files: Files, credential: Credential) -> Self {
        Self {
            upstream,
            credential: watch::Sender::new(Arc::new(credential)),
            files: Arc::new(files),
            health: Mutex::new(Health::Starting),
            is_in_doubt: AtomicBool::new(false),
            is_behind_files: AtomicBool::new(false),
        }
    }

    pub(crate) fn health(&self) -> Health {
        *self.health.lock()
    }

    /// Whether the files hold something other than the credential in use.
    pub(crate) fn is_behind_files(&self) -> bool {
        self.is_behind_files.load(Relaxed)
    }

    /// A client's login failed upstream. The next round finds out whether that was the client's fault.
    pub(crate) fn doubt(&self) {
        self.is_in_doubt.store(true, Relaxed);
    }

    pub(crate) async fn check(&self, history: &mut CheckHistory) {
        let complaint = self.follow_files(history).await.err();
        self.is_behind_files.store(complaint.is_some(), Relaxed);
        if let Some(why) = complaint.as_ref().filter(|_| complaint != history.complaint) {
            tracing::warn!(%why, "the proxy's changed credential cannot be used; keeping the previous one");
        }
        history.complaint = complaint;
        self.check_broker(history).await;
    }

    async fn follow_files(&self, history: &mut CheckHistory) -> Result<(), String> {
        let (files, current) = (self.files.clone(), self.credential.borrow().clone());
        let contents = tokio::task::spawn_blocking(move || files.read()).await.map_err(|error| error.to_string())?;
        let contents = contents.map_err(|error| error.to_string())?;
        if contents == current.contents {
            history.held_back = None;
            return Ok(());
        }
        if let (Some((earlier, tried)), Some(complaint)) = (&history.held_back, &history.complaint)
            && earlier.contents == contents
            && tried.elapsed() < RETRY_INTERVAL
        {
            return Err(complaint.clone());
        }
        let changed = Arc::new(self.files.parse(contents).map_err(|error| error.to_string())?);
        let outcome = self.upstream.try_out(&changed).await;
        history.held_back = outcome.is_err().then(|| (changed.clone(), Instant::now()));
        outcome.map_err(|failure| failure.to_string())?;
        tracing::info!("the proxy's credential has changed");
        self.credential.send_if_modified(|current| {
            let earlier = std::mem::replace(current, changed);
            current.renews(&earlier)
        });
        self.report(Ok(()));
        Ok(())
    }

    async fn check_broker(&self, history: &mut CheckHistory) {
        let is_due = |last: Option<Instant>, interval| last.is_none_or(|last| last.elapsed() >= interval);
        let (health, credential) = (self.health(), self.credential.borrow().clone());
        let wants_login = match health {
            Health::Ready => self.is_in_doubt.swap(false, Relaxed) || is_due(history.logged_in, LOGIN_INTERVAL),
            Health::Refused => is_due(history.logged_in, RETRY_INTERVAL),
            Health::Starting | Health::Unreachable => true,
        };
        if wants_login {
            self.report(self.upstream.try_out(&credential).await);
            history.logged_in = Some(Instant::now());
        } else if health == Health::Ready && is_due(history.checked, RETRY_INTERVAL) {
            self.report(self.upstream.knock(&credential).await);
            history.checked = Some(Instant::now());
        }
    }

    fn report(&self, outcome: Result<(), Failure>) {
        let health = match outcome {
            Ok(()) => Health::Ready,
            Err(Failure::Unreachable(_)) => Health::Unreachable,
            Err(Failure::Refused) => Health::Refused,
        };
        if std::mem::replace(&mut *self.health.lock(), health) == health {
            return;
        }
        match outcome {
            Ok(()) => tracing::info!("the broker takes the proxy's login"),
            Err(Failure::Unreachable(error)) => tracing::error!(%error, "the broker cannot be reached; trying again"),
            Err(Failure::Refused) => tracing::error!("the broker refuses the proxy's own credential; its log says why"),
        }
    }
}
