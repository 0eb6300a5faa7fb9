//! When to send a heartbeat, and when to give up on a silent peer.

use std::time::{Duration, Instant};

use crate::frame;

/// The heartbeat timers of one connection. Any traffic counts as a heartbeat.
#[derive(Clone, Debug)]
pub struct Heartbeats {
    timeout: Duration,
    heard: Instant,
    wrote: Instant,
}

/// The peer has sent nothing for two heartbeat timeouts. Drop the socket without a close handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("missed heartbeats from the peer")]
pub struct Silent;

impl Heartbeats {
    /// Timers for the negotiated timeout. With 0 they never fire.
    pub fn new(seconds: u16, now: Instant) -> Self {
        Self { timeout: Duration::from_secs(seconds.into()), heard: now, wrote: now }
    }

    /// Bytes were read. Call this too while reading is paused, which is not the peer's fault.
    #[inline]
    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
    }

    /// Bytes were written.
    #[inline]
    pub fn wrote(&mut self, now: Instant) {
        self.wrote = now;
    }

    /// When [`poll`](Self::poll) next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.timeout.is_zero()).then(|| self.send_at().min(self.give_up_at()))
    }

    /// Appends a heartbeat if one is due.
    pub fn poll(&mut self, now: Instant, out: &mut Vec<u8>) -> Result<(), Silent> {
        if self.timeout.is_zero() {
            return Ok(());
        }
        if now >= self.give_up_at() {
            return Err(Silent);
        }
        if now >= self.send_at() {
            frame::put(out, frame::HEARTBEAT, 0, |_| {});
            self.wrote = now;
        }
        Ok(())
    }

    fn send_at(&self) -> Instant {
        self.wrote + self.timeout / 2
    }

    fn give_up_at(&self) -> Instant {
        self.heard + self.timeout * 2
    }
}
