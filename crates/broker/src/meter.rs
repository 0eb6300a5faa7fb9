//! Counters that know their own rate, so that nothing has to sample them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const WINDOW_MS: u64 = 5_000;

/// How many messages took one step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Flow {
    /// Since the broker started, or the queue was declared.
    pub total: u64,
    /// Over about the last five seconds.
    pub per_second: f64,
}

/// The flows through a queue, or through all queues of a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Traffic {
    /// Into a queue. A fanout counts once for each.
    pub published: Flow,
    /// To consumers.
    pub delivered: Flow,
    /// By `basic.get`.
    pub fetched: Flow,
    /// Acknowledged.
    pub acked: Flow,
    /// Those of the delivered and the fetched that were flagged as redelivered.
    pub redelivered: Flow,
}

/// The messages that a queue got rid of without an acknowledgement, or did not let in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Losses {
    /// Their lifetime ran out. Each is then also dead-lettered or dropped.
    pub expired: u64,
    /// Its dead-letter route has found a place for them.
    pub dead_lettered: u64,
    /// They were rejected, expired or over a limit, and no dead-letter route took them.
    pub dropped: u64,
    /// They did not enter, because it was full.
    pub refused: u64,
}

/// What clients have published to an exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Inflow {
    /// All of it.
    pub published: u64,
    /// What had nowhere to go.
    pub unroutable: u64,
}

impl std::ops::Add for Inflow {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { published: self.published + other.published, unroutable: self.unroutable + other.unroutable }
    }
}

#[derive(Default)]
pub(crate) struct InflowMeter {
    published: AtomicU64,
    unroutable: AtomicU64,
}

impl InflowMeter {
    #[inline]
    pub(crate) fn add(&self, Inflow { published, unroutable }: Inflow) {
        self.published.fetch_add(published, Relaxed);
        if unroutable > 0 {
            self.unroutable.fetch_add(unroutable, Relaxed);
        }
    }

    pub(crate) fn read(&self) -> Inflow {
        Inflow { published: self.published.load(Relaxed), unroutable: self.unroutable.load(Relaxed) }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Step {
    Published,
    Delivered,
    Fetched,
    Acked,
    Redelivered,
}

#[derive(Default)]
pub(crate) struct Meters([Meter; 5]);

impl Meters {
    #[inline]
    pub(crate) fn add(&self, step: Step, count: u64, now: u64) {
        self.0[step as usize].add(count, now);
    }

    pub(crate) fn read(&self, now: u64) -> Traffic {
        Traffic::of(self.0.each_ref().map(|meter| meter.read(now)))
    }
}

/// The flows through all queues of a namespace. Each queue counts in one stripe, so that busy queues on different cores
/// seldom write to the same cache line.
#[derive(Default)]
pub(crate) struct StripedMeters([Arc<Stripe>; 8]);

#[derive(Default, derive_more::Deref)]
#[repr(align(64))]
pub(crate) struct Stripe(Meters);

impl StripedMeters {
    pub(crate) fn stripe_for(&self, slot: usize) -> Arc<Stripe> {
        Arc::clone(&self.0[slot % self.0.len()])
    }

    pub(crate) fn read(&self, now: u64) -> Traffic {
        let add = |sum: Flow, flow: Flow| Flow {
            total: sum.total + flow.total,
            per_second: sum.per_second + flow.per_second,
        };
        Traffic::of(std::array::from_fn(|step| {
            self.0.iter().map(|it| it.0.0[step].read(now)).fold(Flow::default(), add)
        }))
    }
}

impl Traffic {
    fn of([published, delivered, fetched, acked, redelivered]: [Flow; 5]) -> Self {
        Self { published, delivered, fetched, acked, redelivered }
    }
}

/// The total is exact. Threads that race at a window's edge can move a few counts into the wrong window.
#[derive(Default)]
struct Meter {
    total: AtomicU64,
    /// The window of the last addition, the total at its start, and the count of the window just before it.
    window: AtomicU64,
    total_before: AtomicU64,
    previous: AtomicU64,
}

impl Meter {
    #[inline]
    fn add(&self, count: u64, now: u64) {
        let window = now / WINDOW_MS;
        if self.window.load(Relaxed) < window {
            let last = self.window.fetch_max(window, Relaxed);
            if last < window {
                let total = self.total.load(Relaxed);
                let in_last = total.saturating_sub(self.total_before.swap(total, Relaxed));
                self.previous.store(if last + 1 == window { in_last } else { 0 }, Relaxed);
            }
        }
        self.total.fetch_add(count, Relaxed);
    }

    fn read(&self, now: u64) -> Flow {
        let total = self.total.load(Relaxed);
        let latest = total.saturating_sub(self.total_before.load(Relaxed));
        let (current, previous) = match (now / WINDOW_MS).saturating_sub(self.window.load(Relaxed)) {
            0 => (latest, self.previous.load(Relaxed)),
            1 => (0, latest),
            _ => (0, 0),
        };
        let overlap = (WINDOW_MS - now % WINDOW_MS) as f64 / WINDOW_MS as f64;
        Flow { total, per_second: (current as f64 + previous as f64 * overlap) * 1000.0 / WINDOW_MS as f64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_flow_reads_as_its_rate_and_fades_when_it_stops() {
        let meter = Meter::default();
        (0..120).for_each(|tick| meter.add(10, 100_000 + tick * 100));
        assert_eq!(meter.read(112_000), Flow { total: 1200, per_second: 100.0 });
        assert_eq!(meter.read(117_500).per_second, 20.0);
        assert_eq!(meter.read(120_000), Flow { total: 1200, per_second: 0.0 });
    }
}
