//! A clock that never jumps, and runs on while the machine is suspended, so that a lease cannot outlive a sleep.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// Milliseconds since some moment before the process began.
#[inline]
pub(crate) fn now_ms() -> u64 {
    millis(clock_gettime(CLOCK).expect("the system has this clock").into())
}

pub(crate) const fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
