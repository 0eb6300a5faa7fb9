//! Who gets a place to log in, when all are taken.
//!
//! Clients wait in the kernel's backlog, where their addresses cannot be seen. That suits a burst, which moves on as
//! its logins finish, but it lets a machine that stalls hold up all who come behind it. So the queue counts its lag:
//! the time that it has waited without logins to show for it. With some lag, the address that has the most places gives
//! way at once to one that has few. With more, nobody waits, and those who get no place are dropped.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use wardmq_sasl::network_of;

use crate::{ConnectionSlots, Slot};

/// Lag wears off this many times slower than it builds up.
const RECOVERY: u32 = 16;

pub(crate) struct LoginQueue {
    pub(crate) slots: ConnectionSlots,
    /// Counts each login before its place comes free.
    pub(crate) logins: Arc<AtomicU32>,
    /// The wait that one login makes up for. A queue that is slower than this could never meet the login timeout.
    worth_of_a_login: Duration,
    some_lag: Duration,
    much_lag: Duration,
    lag: Duration,
    lag_at: Instant,
}

impl LoginQueue {
    pub(crate) fn new(capacity: usize, login_timeout: Duration) -> Self {
        let (grace, some_lag) = (login_timeout / 4, login_timeout / 20);
        Self {
            slots: ConnectionSlots::new(capacity, grace),
            logins: Arc::default(),
            worth_of_a_login: login_timeout / capacity.max(1).try_into().unwrap_or(u32::MAX),
            some_lag,
            // More than the grace, so that a single wait for a stalled client's place always ends well.
            much_lag: grace + some_lag,
            lag: Duration::ZERO,
            lag_at: Instant::now(),
        }
    }

    /// `None` if the client is to be dropped.
    pub(crate) async fn place_for(&mut self, address: IpAddr) -> Option<Slot> {
        loop {
            let (changed, logins, now) = (self.slots.changed(), self.logins.load(Relaxed), Instant::now());
            (self.lag, self.lag_at) = (self.lag.saturating_sub((now - self.lag_at) / RECOVERY), now);
            let lags = self.lag >= self.some_lag;
            let room_at = match self.slots.try_take(network_of(address), lags) {
                Ok(slot) => return Some(slot),
                Err(_) if self.lag >= self.much_lag => return None,
                Err(room_at) => room_at,
            };
            let next_stage = now + if lags { self.much_lag } else { self.some_lag } - self.lag;
            _ = timeout_at(room_at.map_or(next_stage, |room_at| room_at.min(next_stage)), changed).await;
            self.lag_at = Instant::now();
            let made_up = self.worth_of_a_login * self.logins.load(Relaxed).wrapping_sub(logins);
            self.lag = (self.lag + (self.lag_at - now)).saturating_sub(made_up).min(self.much_lag + self.some_lag);
        }
    }
}
