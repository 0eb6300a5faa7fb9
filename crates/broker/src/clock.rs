//! Time, from the system or moved by hand.
//!
//! Messages and queues age by the broker's own time: milliseconds that start from the wall clock and never jump.
//! Stored messages are stamped with it, so the catalog notes how far the two have come apart. Otherwise the next start
//! would take a step of the wall clock for time that has passed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Where a broker reads the time. Clones are the same clock.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System {
        started: Instant,
        /// The broker's time at that moment, if another broker has told it.
        handed_on: Option<u64>,
    },
    /// Milliseconds since 1970.
    Manual(Arc<AtomicU64>),
}

impl Clock {
    /// The system's clocks.
    pub fn system() -> Self {
        Self::continuing(None)
    }

    /// The system's clocks, for a broker that takes over from one whose time is now `broker_ms`. Without that, the time
    /// between the two is read off their wall clocks, which may disagree.
    pub fn continuing(broker_ms: Option<u64>) -> Self {
        Self(Source::System { started: Instant::now(), handed_on: broker_ms })
    }

    /// A clock that shows what is stored in `wall_ms`, in milliseconds since 1970. That must never fall.
    pub fn manual(wall_ms: Arc<AtomicU64>) -> Self {
        Self(Source::Manual(wall_ms))
    }

    #[inline]
    fn steady_ms(&self) -> u64 {
        match &self.0 {
            Source::System { started, .. } => millis(started.elapsed()),
            Source::Manual(now) => now.load(SeqCst),
        }
    }

    fn wall_ms(&self) -> u64 {
        match &self.0 {
            Source::System { .. } => millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            Source::Manual(now) => now.load(SeqCst),
        }
    }
}

/// The two clocks at one moment.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reading {
    pub(crate) broker_ms: u64,
    wall_ms: u64,
}

impl Reading {
    pub(crate) fn wall_lead_ms(self) -> i64 {
        self.wall_ms.wrapping_sub(self.broker_ms).cast_signed()
    }
}

pub(crate) struct BrokerTime {
    clock: Clock,
    steady_at_start: u64,
    pub(crate) at_start: Reading,
}

impl BrokerTime {
    /// Goes on from the last reading. The time since then counts if the wall clock has moved forwards.
    pub(crate) fn resume(clock: Clock, last: Reading) -> Self {
        let wall_ms = clock.wall_ms();
        let broker_ms = match clock.0 {
            Source::System { handed_on: Some(broker_ms), .. } => last.broker_ms.max(broker_ms + clock.steady_ms()),
            _ => last.broker_ms.saturating_add(wall_ms.saturating_sub(last.wall_ms)),
        };
        Self { steady_at_start: clock.steady_ms(), clock, at_start: Reading { broker_ms, wall_ms } }
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.at_start.broker_ms.saturating_add(self.clock.steady_ms().saturating_sub(self.steady_at_start))
    }

    /// For times that people and clients read, and for the expiry of credentials.
    pub(crate) fn wall_ms(&self) -> u64 {
        self.clock.wall_ms()
    }

    pub(crate) fn wall_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.wall_ms())
    }

    pub(crate) fn read(&self) -> Reading {
        Reading { broker_ms: self.now(), wall_ms: self.wall_ms() }
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
