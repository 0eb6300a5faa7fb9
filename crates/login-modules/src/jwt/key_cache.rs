//! The keys as last fetched or read, and when to do that again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use wardmq_sasl::{Outage, Setup};

use super::key_source::KeySource;
use super::keys::{Key, KeySet};
use super::options::Options;

/// The least time between two fetches, so that forged tokens cannot be turned into load on the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// The same for a file.
const READ_INTERVAL: Duration = Duration::from_millis(20);
/// After a failed fetch, logins that the cached keys can serve do not try again for this long.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const LONGEST_DEFAULT_REFRESH: Duration = Duration::from_secs(300);

pub(super) struct KeyCache {
    source: KeySource,
    timeout: Duration,
    refresh: Duration,
    grace: Duration,
    /// How old an answer may be for a re-check.
    recheck_age: Duration,
    state: Mutex<State>,
    /// Held across a fetch, so that all who wait share one.
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct State {
    keys: Option<(Arc<KeySet>, Instant)>,
    last_start: Option<Instant>,
    /// How and when the last fetch ended, if it failed.
    failure: Option<(Outage, Instant)>,
}

impl KeyCache {
    pub(super) fn new(setup: &Setup, source: KeySource, first: Option<Arc<KeySet>>, options: &Options) -> Self {
        let interval = setup.recheck_interval().unwrap_or(LONGEST_DEFAULT_REFRESH);
        first.iter().for_each(|set| set.log_skipped(&source.label(), None));
        Self {
            source,
            // The other half is for waiting on a fetch that had begun already.
            timeout: setup.timeout() / 2,
            // An HTTP request is over before any re-check, so new logins must follow a withdrawal as soon.
            refresh: options.jwks_refresh.unwrap_or(interval.min(LONGEST_DEFAULT_REFRESH)),
            grace: options.jwks_grace,
            // A little less, so that a withdrawal and the fetch that finds it fit into two intervals.
            recheck_age: interval.mul_f32(0.9),
            state: Mutex::new(State { keys: first.map(|set| (set, Instant::now())), ..State::default() }),
            fetching: tokio::sync::Mutex::default(),
        }
    }

    /// Calls `verify` with the cached keys, and with fresh ones if those are old or it finds none that fits.
    pub(super) async fn with_keys<T>(&self, verify: impl Fn(&[Key]) -> Option<T>) -> Result<Option<T>, Outage> {
        let arrived = Instant::now();
        let State { keys, failure, .. } = self.state.lock().clone();
        let cached =
            |age: Duration| keys.as_ref().filter(|(_, at)| at.elapsed() < age).map(|(set, _)| verify(&set.keys));
        let failing = failure.is_some_and(|(_, at)| at.elapsed() < RETRY_AFTER);
        if let Some(Some(verified)) = cached(if failing { self.refresh + self.grace } else { self.refresh }) {
            return Ok(Some(verified));
        }
        let outage = match self.keys_since(arrived).await {
            Ok(fresh) => return Ok(verify(&fresh.keys)),
            Err(outage) => outage,
        };
        // A server may have a new key that we cannot see. A broken file has none, so the token counts as a guess.
        let verified = cached(self.refresh + self.grace).filter(|it| it.is_some() || !self.source.is_remote());
        let verified = verified.ok_or_else(|| outage.clone())?;
        tracing::warn!(cause = ?outage.to_string(), "the key set cannot be fetched; using the cached keys");
        Ok(verified)
    }

    /// Whether the source still has the key. All who ask within one interval share one fetch, or its failure.
    pub(super) async fn still_has(&self, fingerprint: &str) -> Result<bool, Outage> {
        let now = Instant::now();
        let since = now.checked_sub(self.recheck_age).unwrap_or(now);
        let set = match self.known_since(since) {
            Some(known) => known?,
            None => self.keys_since(since).await?,
        };
        Ok(set.keys.iter().any(|key| key.fingerprint == fingerprint))
    }

    /// The keys of a fetch that began after `since`, or the error of one that failed after it.
    fn known_since(&self, since: Instant) -> Option<Result<Arc<KeySet>, Outage>> {
        match &*self.state.lock() {
            State { keys: Some((keys, began)), .. } if *began >= since => Some(Ok(Arc::clone(keys))),
            State { failure: Some((outage, ended)), .. } if *ended >= since => Some(Err(outage.clone())),
            _ => None,
        }
    }

    async fn keys_since(&self, since: Instant) -> Result<Arc<KeySet>, Outage> {
        let _only_one = self.fetching.lock().await;
        if let Some(known) = self.known_since(since) {
            return known;
        }
        let pause = if self.source.is_remote() { FETCH_INTERVAL } else { READ_INTERVAL };
        let last_start = self.state.lock().last_start;
        sleep_until(last_start.map_or(since, |start| start + pause)).await;
        let began = Instant::now();
        self.state.lock().last_start = Some(began);
        let late = |_| Outage::new("timed out").context(self.source.label());
        let fetched = timeout(self.timeout, self.source.load()).await.map_err(late).flatten();
        let mut state = self.state.lock();
        state.failure = fetched.as_ref().err().map(|outage| (outage.clone(), Instant::now()));
        if let Ok(set) = &fetched {
            let before = state.keys.replace((Arc::clone(set), began));
            set.log_skipped(&self.source.label(), before.as_ref().map(|(set, _)| &**set));
        }
        fetched
    }
}
