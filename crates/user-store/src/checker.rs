//! Checking passwords cheaply: identical attempts share one hash, and a success is remembered for a short while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use sha2::Sha256;
use tokio::sync::watch;
use wardmq_sasl::Standing;
use zeroize::Zeroizing;

use crate::pool::{Memory, Pool};
use crate::{Error, PasswordHash, random};

/// A success that is not repeated is forgotten after one to two of these periods.
const PERIOD: Duration = Duration::from_secs(150);
/// A period ends early when it has remembered this many.
const MAX_REMEMBERED: usize = 16_384;

/// A keyed MAC of a name, its hashes and a password. Any change to the hashes gives another one.
type Attempt = [u8; 32];
/// The position of the hash that matched.
type Outcome = Option<usize>;

pub(crate) struct Checker {
    pool: Arc<Pool>,
    mac: Hmac<Sha256>,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Also by the failures of the address, or a client could join a check that a guesser has put last in line.
    running: HashMap<(Attempt, u32), watch::Sender<Option<Outcome>>>,
    recent: HashMap<Attempt, usize>,
    older: HashMap<Attempt, usize>,
    period_start: Instant,
}

impl Checker {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        let mac = Hmac::new_from_slice(&random::bytes::<32>()).expect("HMAC takes a key of any length");
        Self { pool, mac, state: Arc::new(Mutex::new(State::new(Instant::now()))) }
    }

    /// Which of `hashes` is that of `password`. With none to try, it takes as long as with one.
    pub(crate) async fn check(&self, name: &str, hashes: Vec<PasswordHash>, password: &[u8]) -> Result<Outcome, Error> {
        let attempt = self.attempt(name, &hashes, password);
        let standing = Standing::current();
        let key = (attempt, standing.failures);
        let (mut answer, is_first) = {
            let mut state = self.state.lock();
            if let Some(position) = state.recall(&attempt, Instant::now()) {
                return Ok(Some(position));
            }
            let is_first = !state.running.contains_key(&key);
            (state.running.entry(key).or_insert_with(|| watch::Sender::new(None)).subscribe(), is_first)
        };
        if is_first {
            let password = Zeroizing::new(password.to_vec());
            let job = Job { state: self.state.clone(), key, hashes, password, is_over: false };
            self.pool.submit(standing, |memory| job.run(memory))?;
        }
        let outcome = answer.wait_for(Option::is_some).await.map_err(|_| Error::Busy)?;
        Ok(outcome.flatten())
    }

    fn attempt(&self, name: &str, hashes: &[PasswordHash], password: &[u8]) -> Attempt {
        let mut mac = self.mac.clone();
        for part in [name.as_bytes(), password].into_iter().chain(hashes.iter().map(|hash| hash.as_str().as_bytes())) {
            mac.update(&part.len().to_le_bytes());
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }
}

struct Job {
    state: Arc<Mutex<State>>,
    key: (Attempt, u32),
    hashes: Vec<PasswordHash>,
    password: Zeroizing<Vec<u8>>,
    /// Its entry in `running` is gone, and one that is there now is another job's.
    is_over: bool,
}

impl Job {
    fn run(mut self, memory: &mut Memory) {
        {
            let mut state = self.state.lock();
            if state.running.get(&self.key).is_none_or(watch::Sender::is_closed) {
                state.running.remove(&self.key);
                self.is_over = true;
                return;
            }
        }
        if self.hashes.is_empty() {
            PasswordHash::waste_time(&self.password, memory);
        }
        let outcome = self.hashes.iter().position(|hash| hash.matches(&self.password, memory));

        let mut state = self.state.lock();
        if let Some(position) = outcome {
            state.recent.insert(self.key.0, position);
        }
        if let Some(waiting) = state.running.remove(&self.key) {
            waiting.send_replace(Some(outcome));
        }
        self.is_over = true;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.is_over {
            self.state.lock().running.remove(&self.key);
        }
    }
}

impl State {
    fn new(now: Instant) -> Self {
        Self { running: HashMap::new(), recent: HashMap::new(), older: HashMap::new(), period_start: now }
    }

    fn recall(&mut self, attempt: &Attempt, now: Instant) -> Option<usize> {
        let age = now.saturating_duration_since(self.period_start);
        if age >= PERIOD || self.recent.len() >= MAX_REMEMBERED {
            let ended = std::mem::take(&mut self.recent);
            self.older = if age < 2 * PERIOD { ended } else { HashMap::new() };
            self.period_start = now;
        }
        if let Some(position) = self.older.remove(attempt) {
            self.recent.insert(*attempt, position);
        }
        self.recent.get(attempt).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(Waker::noop()))
    }

    #[tokio::test]
    async fn only_a_success_against_the_same_hashes_is_remembered() {
        let checker = Checker::new(Pool::new());
        let hash = |password| PasswordHash::compute(password, None, &mut Memory::default()).unwrap();
        let (old, new) = (hash(b"old"), hash(b"new"));
        let both = vec![new.clone(), old];
        assert_eq!(checker.check("a", both.clone(), b"old").await.unwrap(), Some(1));
        assert!(matches!(poll_once(pin!(checker.check("a", both, b"old"))), Poll::Ready(Ok(Some(1)))));
        assert_eq!(checker.check("a", vec![new], b"old").await.unwrap(), None);
        assert_eq!(checker.state.lock().recent.len(), 1);
    }

    #[tokio::test]
    async fn identical_attempts_share_one_job() {
        let checker = Checker::new(Pool::new());
        let mut attempts: Vec<_> = (0..50).map(|_| Box::pin(checker.check("a", vec![], b"guess"))).collect();
        attempts.retain_mut(|attempt| poll_once(attempt.as_mut()).is_pending());
        assert!(checker.state.lock().running.len() <= 1);
        for attempt in attempts {
            assert_eq!(attempt.await.unwrap(), None);
        }
        assert!(checker.state.lock().running.is_empty());
    }

    #[test]
    fn a_success_lasts_while_it_is_repeated() {
        let start = Instant::now();
        let mut state = State::new(start);
        state.recent.extend([([1; 32], 0), ([2; 32], 0)]);
        for period in 1..4 {
            assert_eq!(state.recall(&[1; 32], start + PERIOD * period), Some(0));
        }
        assert_eq!(state.recall(&[2; 32], start + PERIOD * 3), None);
        assert_eq!(state.recall(&[1; 32], start + PERIOD * 5), None);
    }
}
