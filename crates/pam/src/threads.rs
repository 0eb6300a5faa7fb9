//! Threads for calls that block. They are not tokio's, which the broker needs, and waits for when it stops.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use wardmq_sasl::Outage;

/// So that an account that hangs, or a client that keeps retrying, leaves threads for the others.
pub(crate) const FOR_ONE_NAME: usize = 4;

pub(crate) struct Threads {
    free: Arc<Semaphore>,
    by_name: Mutex<HashMap<String, Weak<Semaphore>>>,
    last_start: Mutex<Instant>,
    timeout: Duration,
}

impl Threads {
    pub(crate) fn new(most: usize, timeout: Duration) -> Self {
        let (free, last_start) = (Arc::new(Semaphore::new(most)), Mutex::new(Instant::now()));
        Self { free, by_name: Mutex::default(), last_start, timeout }
    }

    /// A call cannot be interrupted, so it keeps its place until it returns, even if nobody waits for it any more.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce() -> Result<T, Outage> + Send + 'static,
    ) -> Result<T, Outage> {
        // Waiting would only keep the client from the chain's next module.
        if self.free.available_permits() == 0 && self.last_start.lock().elapsed() > self.timeout {
            return Err(Outage::new("every thread is stuck in a call to PAM"));
        }
        let places = (self.of_name(name).acquire_owned().await?, Arc::clone(&self.free).acquire_owned().await?);
        *self.last_start.lock() = Instant::now();
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new().name("pam".into()).spawn(move || {
            let outcome = call();
            drop(places);
            _ = answer.send(outcome);
        })?;
        answered.await.map_err(|_| Outage::new("the call to PAM panicked"))?
    }

    fn of_name(&self, name: &str) -> Arc<Semaphore> {
        let mut by_name = self.by_name.lock();
        if by_name.len() == by_name.capacity() {
            by_name.retain(|_, places| places.strong_count() > 0);
        }
        // Many sources ignore case.
        let entry = by_name.entry(name.to_lowercase()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let places = Arc::new(Semaphore::new(FOR_ONE_NAME));
            *entry = Arc::downgrade(&places);
            places
        })
    }
}
