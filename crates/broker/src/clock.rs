//! The broker's time: milliseconds that never jump, by which messages and queues age.
//!
//! It starts from the wall clock and counts on from there. Stored messages are stamped with it, so the catalog notes how
//! far the two have come apart, or the next start would take a step of the wall clock for time that has passed.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use wardmq_message_store::{Lsn, Store};

use crate::catalog;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A smaller change in the distance between the two clocks is not a step.
const SMALLEST_STEP_MS: u64 = 2_000;
/// While the store is written to, the time is noted this often.
const NOTE_INTERVAL_MS: u64 = 60_000;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: Instant,
    at_start: Reading,
}

/// The two clocks at one moment.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reading {
    broker_ms: u64,
    wall_ms: u64,
}

impl Clock {
    /// Goes on from the last reading. The time since then counts if the wall clock has moved forwards.
    pub(crate) fn resume(last: Reading) -> Self {
        let wall_ms = wall_ms();
        let broker_ms = last.broker_ms.saturating_add(wall_ms.saturating_sub(last.wall_ms));
        Self { started: Instant::now(), at_start: Reading { broker_ms, wall_ms } }
    }

    pub(crate) fn now(&self) -> u64 {
        self.at(Instant::now())
    }

    pub(crate) fn at(&self, instant: Instant) -> u64 {
        self.at_start.broker_ms.saturating_add(millis(instant.saturating_duration_since(self.started)))
    }

    /// Keeps the catalog's reading current. It never ends.
    pub(crate) async fn watch(&self, store: &Store) {
        // Not a fresh reading: the clock may have jumped before this task first runs.
        let mut noted = self.at_start;
        let mut noted_at = noted.note(store);
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let reading = self.read();
            let step_ms = reading.wall_lead_ms().saturating_sub(noted.wall_lead_ms());
            let has_stepped = step_ms.unsigned_abs() >= SMALLEST_STEP_MS;
            if has_stepped {
                let seconds = step_ms / 1000;
                tracing::warn!(
                    seconds,
                    "the system's clock has jumped; credentials expire by it, messages and queues do not"
                );
            }
            if has_stepped || (store.latest() != noted_at && reading.broker_ms - noted.broker_ms >= NOTE_INTERVAL_MS) {
                (noted, noted_at) = (reading, reading.note(store));
            }
        }
    }

    fn read(&self) -> Reading {
        Reading { broker_ms: self.now(), wall_ms: wall_ms() }
    }
}

impl Reading {
    fn wall_lead_ms(self) -> i64 {
        self.wall_ms.wrapping_sub(self.broker_ms).cast_signed()
    }

    fn note(self, store: &Store) -> Lsn {
        let (mut txn, entry) = (store.begin(), catalog::clock_entry(self));
        txn.put(&entry.key, &entry.value);
        txn.commit()
    }
}

/// Milliseconds since 1970 by the system's clock: for times that people and clients read.
pub(crate) fn wall_ms() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
