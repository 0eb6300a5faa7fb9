//! A rate, as turns that publishers book in the order in which they ask.

use std::num::NonZeroU32;

const NANOS_PER_MS: u64 = 1_000_000;
/// Turns that went unused can be taken for this long, so a burst of one second's worth does not wait.
const BURST_MS: u64 = 1_000;

#[derive(Default)]
pub(crate) struct Schedule {
    rate: Option<NonZeroU32>,
    /// In nanoseconds of the broker's time.
    booked_until: u64,
}

fn nanos_for(count: u32, rate: NonZeroU32) -> u64 {
    (u64::from(count) * 1_000 * NANOS_PER_MS).div_ceil(rate.get().into())
}

impl Schedule {
    /// Returns the millisecond from which `count` messages may go. What was booked at another rate is forgotten.
    pub(crate) fn book(&mut self, count: u32, rate: NonZeroU32, now: u64) -> u64 {
        if self.rate.replace(rate) != Some(rate) {
            self.booked_until = 0;
        }
        let start = self.booked_until.max(now.saturating_sub(BURST_MS).saturating_mul(NANOS_PER_MS));
        self.booked_until = start.saturating_add(nanos_for(count, rate));
        self.booked_until / NANOS_PER_MS
    }

    pub(crate) fn cancel(&mut self, count: u32, rate: NonZeroU32) {
        if self.rate == Some(rate) {
            self.booked_until = self.booked_until.saturating_sub(nanos_for(count, rate));
        }
    }

    pub(crate) fn has_waiters(&self, now: u64) -> bool {
        self.booked_until / NANOS_PER_MS > now
    }

    pub(crate) fn is_rested(&self, now: u64) -> bool {
        !self.has_waiters(now.saturating_sub(BURST_MS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_of_turns_is_free_and_the_rest_are_spaced_by_the_rate() {
        let (mut schedule, rate) = (Schedule::default(), NonZeroU32::new(10).unwrap());
        assert_eq!(schedule.book(10, rate, 50_000), 50_000);
        assert_eq!([schedule.book(1, rate, 50_000), schedule.book(2, rate, 50_000)], [50_100, 50_300]);
        schedule.cancel(2, rate);
        assert_eq!(schedule.book(1, rate, 50_000), 50_200);
        assert_eq!(schedule.book(11, rate, 90_000), 90_100, "a long rest saves up no more than a second");
    }
}
