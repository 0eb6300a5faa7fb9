//! Keeping one publisher to the rates of its user, its groups and its namespace.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::account::Account;

/// A publisher books at most this part of a second's turns at once, so that others get theirs soon.
const LARGEST_PART: u32 = 50;
/// One who uses up their turns within this time books twice as many next.
const BRISK_MS: u64 = 100;

/// Turns are booked several at a time, to spare the shared schedules a lock for each message.
#[derive(Default)]
pub(super) struct Pace {
    rates: Vec<(Arc<Account>, NonZeroU32)>,
    booked: u32,
    left: u32,
    starts_at: u64,
}

impl Pace {
    pub(super) fn keep_to(&mut self, rates: Vec<(Arc<Account>, NonZeroU32)>) {
        let key = |(account, rate): &(Arc<Account>, NonZeroU32)| (Arc::as_ptr(account), *rate);
        if !self.rates.iter().map(key).eq(rates.iter().map(key)) {
            *self = Self { rates, booked: 0, left: 0, starts_at: 0 };
        }
    }

    pub(super) fn is_limited(&self) -> bool {
        !self.rates.is_empty()
    }

    /// When the next message may go.
    pub(super) fn next_turn(&mut self, now: u64) -> u64 {
        if self.left == 0
            && let Some(lowest) = self.rates.iter().map(|(_, rate)| rate.get()).min()
        {
            let wanted = if now < self.starts_at + BRISK_MS { self.booked * 2 } else { 1 };
            self.booked = wanted.min(lowest / LARGEST_PART).max(1);
            self.left = self.booked;
            let starts = self.rates.iter().map(|(account, rate)| account.schedule.lock().book(self.left, *rate, now));
            self.starts_at = starts.fold(now, u64::max);
        }
        self.starts_at
    }

    pub(super) fn take_turn(&mut self) {
        self.left = self.left.saturating_sub(1);
    }
}

impl Drop for Pace {
    fn drop(&mut self) {
        self.rates.iter().for_each(|(account, rate)| account.schedule.lock().cancel(self.left, *rate));
    }
}
