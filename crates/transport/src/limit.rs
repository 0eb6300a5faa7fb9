//! The limit on AMQP connections that the listeners of one process share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::log_throttle::LogThrottle;

/// How many clients that have logged in may be connected at once. One more is closed with 530. Clones share the count.
#[derive(Clone, Debug)]
pub struct ConnectionLimit {
    max: usize,
    free: Arc<Semaphore>,
    warning: Arc<LogThrottle>,
}

impl ConnectionLimit {
    /// Room for `max` connections, which is as many as the limit on open files allows.
    pub fn new(max: usize) -> Self {
        let max = max.min(Semaphore::MAX_PERMITS);
        Self { max, free: Arc::new(Semaphore::new(max)), warning: Arc::default() }
    }

    /// One connection's place, until it is dropped.
    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        let place = Arc::clone(&self.free).try_acquire_owned().ok();
        if place.is_none() && self.warning.is_due() {
            tracing::warn!(
                max_connections = self.max,
                "refusing connections: the limit on open files allows no more; raise it (ulimit -Hn, LimitNOFILE) and restart"
            );
        }
        place
    }
}
