//! A key set that is fetched from a URL, cached, and fetched again when the issuer rotates its keys.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Client;
use tokio::time::{Instant, sleep_until};
use wardmq_sasl::{Outage, Setup, SetupError};

use super::Options;
use super::keys::{Key, parse_set};
use crate::backend::{Server, call, fetch};

/// A longer key set is an outage.
const MAX_SET_BYTES: usize = 1024 * 1024;
/// The least time between two fetches, so that forged tokens cannot be turned into load on the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// After a failed fetch, logins that the cached keys can serve do not try again for this long.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Jwks {
    server: Server,
    client: Client,
    timeout: Duration,
    refresh: Duration,
    grace: Duration,
    state: Mutex<State>,
    /// Held across a fetch, so that all who wait share one.
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct State {
    keys: Option<(Arc<[Key]>, Instant)>,
    last_start: Option<Instant>,
    /// How and when the last fetch ended, if it failed.
    failure: Option<(Outage, Instant)>,
}

impl Jwks {
    pub(super) fn new(setup: &Setup, server: Server, options: &Options) -> Result<Self, SetupError> {
        let client = server.http_client(setup, options.ca_file.as_deref())?.build();
        Ok(Self {
            client: client.map_err(|error| SetupError::new(Outage::from(error)))?,
            server,
            // The other half is for waiting on a fetch that had begun already.
            timeout: setup.timeout() / 2,
            refresh: options.jwks_refresh,
            grace: options.jwks_grace,
            state: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        })
    }

    /// Calls `verify` with the cached keys, and with fresh ones if those are old or it finds none that fits.
    pub(super) async fn with_keys<T>(&self, verify: impl Fn(&[Key]) -> Option<T>) -> Result<Option<T>, Outage> {
        let arrived = Instant::now();
        let State { keys, failure, .. } = self.state.lock().clone();
        let cached =
            |age: Duration| keys.as_ref().filter(|(_, at)| at.elapsed() < age).and_then(|(set, _)| verify(set));
        let failing = failure.is_some_and(|(_, at)| at.elapsed() < RETRY_AFTER);
        if let Some(verified) = cached(if failing { self.refresh + self.grace } else { self.refresh }) {
            return Ok(Some(verified));
        }
        match self.keys_since(arrived).await {
            Ok(fresh) => Ok(verify(&fresh)),
            Err(outage) => {
                let verified = cached(self.refresh + self.grace).ok_or_else(|| outage.clone())?;
                tracing::warn!(cause = ?outage.to_string(), "the key set cannot be fetched; using the cached keys");
                Ok(Some(verified))
            }
        }
    }

    /// The keys of a fetch that began after `arrived`, or the error of one that failed after it.
    async fn keys_since(&self, arrived: Instant) -> Result<Arc<[Key]>, Outage> {
        let _only_one = self.fetching.lock().await;
        match self.state.lock().clone() {
            State { failure: Some((outage, ended)), .. } if ended >= arrived => return Err(outage),
            State { keys: Some((keys, began)), .. } if began >= arrived => return Ok(keys),
            _ => {}
        }
        let last_start = self.state.lock().last_start;
        sleep_until(last_start.map_or(arrived, |start| start + FETCH_INTERVAL)).await;
        let began = Instant::now();
        self.state.lock().last_start = Some(began);
        let fetched = call(&self.server, self.timeout, async {
            let body = fetch(self.client.get(self.server.url.clone()), MAX_SET_BYTES).await?;
            parse_set(&body).map(Arc::<[Key]>::from).map_err(Outage::new)
        });
        let fetched = fetched.await;
        let mut state = self.state.lock();
        state.failure = fetched.as_ref().err().map(|outage| (outage.clone(), Instant::now()));
        if let Ok(keys) = &fetched {
            state.keys = Some((keys.clone(), began));
        }
        fetched
    }
}
