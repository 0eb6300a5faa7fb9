//! Slows guessing.
//!
//! The wait comes before the check. Delaying only refusals slows nobody, since a guesser can take silence for a no and
//! hang up. Nothing is ever locked: a right credential gets in after the wait, and one that has lately succeeded from
//! the same address does not wait at all.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::standing::{InProgress, Standing};
use crate::tokens::holds_token;
use crate::{Check, Credentials, Peer, Proof, ScramHash, network_of};

/// The first delay. Each further failure doubles it, up to `max_delay`.
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// Each table keeps its newest entries: at least this many, and at most twice as many.
const TABLE_ENTRIES: usize = 14_000;
/// How long a credential that succeeded is spared the throttle, from that address.
const TRUST_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// Keys share this many queues of each kind, so that queues take no memory per key.
const LANES: usize = 1024;
/// Checks at once for an unthrottled address, so that a burst of guesses is noticed before all of it has run.
const OPEN_CHECKS: usize = 8;
/// How long such an attempt queues before it goes ahead regardless.
const OPEN_WAIT: Duration = Duration::from_secs(1);
/// Checks at once for a throttled address. New guesses at one user name take only one of them.
const THROTTLED_CHECKS: usize = 2;
/// The least time for which a failed check keeps its place. It caps the guesses a second, however many run at once.
const THROTTLED_PACE: Duration = Duration::from_millis(50);
/// How long an attempt from a throttled address queues before it is refused unchecked.
const THROTTLED_WAIT: Duration = Duration::from_secs(6);

/// The `[throttle]` table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ThrottleSettings {
    /// Whether failures slow later attempts. `refusal_time` holds either way.
    pub enabled: bool,
    /// The failures that an address or a name may have before it is slowed.
    pub free_failures: u32,
    /// The longest delay before a check.
    #[serde(deserialize_with = "crate::duration")]
    pub max_delay: Duration,
    /// Failures are forgotten once there has been none for this long.
    #[serde(deserialize_with = "crate::duration")]
    pub forget_after: Duration,
    /// A refusal is sent a whole multiple of this after its check began, which hides what the check was.
    #[serde(deserialize_with = "crate::duration")]
    pub refusal_time: Duration,
}

impl Default for ThrottleSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            free_failures: 5,
            max_delay: Duration::from_secs(2),
            forget_after: Duration::from_secs(300),
            refusal_time: Duration::from_millis(250),
        }
    }
}

pub(crate) struct Throttle {
    settings: ThrottleSettings,
    hasher: RandomState,
    mac_key: [u8; 32],
    tables: Mutex<Tables>,
    in_progress: InProgress,
    open: Lanes,
    throttled_addresses: Lanes,
    throttled_names: Lanes,
}

/// Addresses and names are kept apart, so that a flood of names cannot push out the address that sends it.
#[derive(Default)]
struct Tables {
    addresses: Recent<u64, Failures>,
    names: Recent<u64, Failures>,
    trusted: Recent<[u8; 16], Instant>,
    refused: Recent<[u8; 16], ()>,
}

#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    last: Instant,
}

/// An attempt's leave to run the chain. Dropping it, as after an outage, counts for nothing.
pub(crate) struct Turn {
    throttle: Arc<Throttle>,
    address: u64,
    name: Option<u64>,
    fingerprint: Option<[u8; 16]>,
    /// Those queue apart, since they may wait for a directory that nothing else needs.
    may_be_password: bool,
    places: Vec<OwnedSemaphorePermit>,
    paced_until: Option<Instant>,
}

impl Throttle {
    pub(crate) fn new(settings: ThrottleSettings) -> Self {
        Self {
            settings,
            hasher: RandomState::new(),
            mac_key: random_key(),
            tables: Mutex::default(),
            in_progress: InProgress::default(),
            open: Lanes::new(OPEN_CHECKS),
            throttled_addresses: Lanes::new(THROTTLED_CHECKS),
            throttled_names: Lanes::new(1),
        }
    }

    /// Waits for this attempt's turn. `None` if its address has so many attempts queued that none came.
    pub(crate) async fn admit(self: &Arc<Self>, chain: &str, credentials: &Credentials, peer: &Peer) -> Option<Turn> {
        let mut turn = self.turn(chain, credentials, peer);
        if !self.settings.enabled || turn.is_trusted() {
            return Some(turn);
        }
        if self.enter_open(&mut turn, Turn::delay).await {
            return Some(turn);
        }
        sleep(turn.delay()).await;
        // Perhaps only the name is slowed. A burst has slept side by side, so its address has had no failure yet.
        if turn.is_trusted() || self.enter_open(&mut turn, Turn::address_delay).await {
            return Some(turn);
        }
        let queue = async {
            let name = self.throttled_names.enter(turn.name_lane()).await;
            [name, self.throttled_addresses.enter(turn.address).await]
        };
        let places = timeout(THROTTLED_WAIT, queue).await;
        if !turn.is_trusted() {
            turn.places.extend(places.ok()?);
            turn.paced_until = Some(Instant::now() + THROTTLED_PACE);
        }
        Some(turn)
    }

    /// Queues for one of an unthrottled address's checks. It fails if there is a `delay`, before or after the wait.
    async fn enter_open(&self, turn: &mut Turn, delay: fn(&Turn) -> Duration) -> bool {
        if !delay(turn).is_zero() {
            return false;
        }
        let place = timeout(OPEN_WAIT, self.open.enter(turn.address ^ u64::from(turn.may_be_password))).await.ok();
        let (is_trusted, is_open) = (turn.is_trusted(), delay(turn).is_zero());
        turn.places.extend(place.filter(|_| is_open && !is_trusted));
        is_trusted || is_open
    }

    fn turn(self: &Arc<Self>, chain: &str, credentials: &Credentials, peer: &Peer) -> Turn {
        // Directories ignore case and padding, so spellings of one name must share one count.
        let name = credentials.name.trim().to_lowercase();
        Turn {
            throttle: self.clone(),
            address: self.hasher.hash_one(peer.ip().map(network_of)),
            name: (!name.is_empty()).then(|| self.hasher.hash_one(name)),
            fingerprint: self.fingerprint(chain, credentials, peer),
            may_be_password: matches!(&credentials.proof, Proof::Password(secret) if !holds_token(secret.expose())),
            places: Vec::new(),
            paced_until: None,
        }
    }

    /// Waits until a refusal whose check began at `started` may be sent.
    pub(crate) async fn hold_refusal(&self, started: Instant) {
        let step = self.settings.refusal_time;
        if !step.is_zero() {
            let into_step = Duration::from_nanos((started.elapsed().as_nanos() % step.as_nanos()) as u64);
            sleep(step - into_step).await;
        }
    }

    /// A keyed hash of this very credential from this very address.
    fn fingerprint(&self, chain: &str, credentials: &Credentials, peer: &Peer) -> Option<[u8; 16]> {
        let (kind, evidence) = match &credentials.proof {
            Proof::Password(secret) | Proof::Bearer(secret) => ("secret", secret.expose()),
            Proof::Scram(Check::Valid(credential)) => ("scram", credential.id.as_bytes()),
            Proof::External => ("external", peer.certificate().map_or(&[][..], |certificate| &certificate.der)),
            Proof::Anonymous => ("anonymous", &[][..]),
            Proof::Scram(_) | Proof::Custom(_) => return None,
        };
        let context = format!("{kind} {chain:?} {:?} {:?}", peer.ip(), credentials.name);
        let key = ScramHash::Sha256.hmac(&self.mac_key, context.as_bytes());
        ScramHash::Sha256.hmac(&key, evidence).first_chunk().copied()
    }

    fn count(&self, failures: Option<Failures>) -> u32 {
        failures.filter(|failures| failures.last.elapsed() < self.settings.forget_after).map_or(0, |live| live.count)
    }

    fn delay(&self, failures: Option<Failures>) -> Duration {
        match self.count(failures).checked_sub(self.settings.free_failures.saturating_add(1)) {
            Some(doublings) => (FIRST_DELAY * (1 << doublings.min(20))).min(self.settings.max_delay),
            None => Duration::ZERO,
        }
    }
}

impl Turn {
    fn is_trusted(&self) -> bool {
        let since = self.fingerprint.and_then(|fingerprint| self.throttle.tables.lock().trusted.get(&fingerprint));
        since.is_some_and(|since| since.elapsed() < TRUST_FOR)
    }

    /// Credentials that were refused before queue apart, so that a fleet retrying a stale password does not crowd out
    /// a client that has the new one.
    fn name_lane(&self) -> u64 {
        let refused = self.fingerprint.and_then(|fingerprint| self.throttle.tables.lock().refused.get(&fingerprint));
        self.throttle.hasher.hash_one((self.address, self.name)) ^ u64::from(refused.is_some())
    }

    fn address_delay(&self) -> Duration {
        self.throttle.delay(self.throttle.tables.lock().addresses.get(&self.address))
    }

    fn delay(&self) -> Duration {
        let by_name = self.name.and_then(|name| self.throttle.tables.lock().names.get(&name));
        self.throttle.delay(by_name).max(self.address_delay())
    }

    /// Runs the attempt's check under its [`Standing`].
    pub(crate) async fn check<T>(&self, check: impl Future<Output = T>) -> T {
        let (ahead, _counted) = self.throttle.in_progress.add(self.address);
        self.standing(ahead).during(check).await
    }

    fn standing(&self, ahead: usize) -> Standing {
        if self.is_trusted() {
            return Standing::default();
        }
        let (throttle, tables) = (&self.throttle, self.throttle.tables.lock());
        let name_failures = throttle.count(self.name.and_then(|name| tables.names.get(&name)));
        Standing { failures: throttle.count(tables.addresses.get(&self.address)), ahead, name_failures }
    }

    /// The counts stay: a guesser with one good account could otherwise wipe them at will.
    pub(crate) fn succeeded(self) {
        if let Some(fingerprint) = self.fingerprint.filter(|_| self.throttle.settings.enabled) {
            self.throttle.tables.lock().trusted.insert(fingerprint, Instant::now());
        }
    }

    pub(crate) fn failed(self) {
        let Self { throttle, address, name, fingerprint, places, paced_until, .. } = self;
        if !throttle.settings.enabled {
            return;
        }
        let Tables { addresses, names, trusted, refused } = &mut *throttle.tables.lock();
        for (table, key) in [(addresses, Some(address)), (names, name)] {
            if let Some(key) = key {
                let count = throttle.count(table.get(&key)).saturating_add(1);
                table.insert(key, Failures { count, last: Instant::now() });
            }
        }
        if let Some(fingerprint) = fingerprint {
            trusted.remove(&fingerprint);
            refused.insert(fingerprint, ());
        }
        if let Some(until) = paced_until {
            tokio::spawn(async move {
                sleep_until(until).await;
                drop(places);
            });
        }
    }
}

pub(crate) fn random_key() -> [u8; 32] {
    let mut key = [0; 32];
    getrandom::fill(&mut key).expect("the operating system supplies random bytes");
    key
}

/// First-come, first-served queues, picked by a hash.
struct Lanes(Vec<Arc<Semaphore>>);

impl Lanes {
    fn new(width: usize) -> Self {
        Self((0..LANES).map(|_| Arc::new(Semaphore::new(width))).collect())
    }

    async fn enter(&self, hash: u64) -> OwnedSemaphorePermit {
        self.0[hash as usize % LANES].clone().acquire_owned().await.expect("lanes are never closed")
    }
}

/// A map in two generations: when the newer is full, the older is dropped.
struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.newer.get(key).or_else(|| self.older.get(key)).copied()
    }

    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= TABLE_ENTRIES {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }

    fn remove(&mut self, key: &K) {
        self.newer.remove(key);
        self.older.remove(key);
    }
}

#[cfg(test)]
mod tests;
