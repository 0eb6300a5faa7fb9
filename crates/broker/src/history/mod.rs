//! The recent past of depths and flows, for charts. It lies in memory only.
//!
//! A sample looks only at the queues and exchanges that [have stirred](crate::stirring), and takes no queue's lock.

mod track;

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use self::track::{Depth, POINT_BYTES, Reading, Sum, Track};
use crate::meter::{Inflow, Traffic};
use crate::resource::QueueOrExchange;
use crate::sparse::shrink_if_sparse;

/// How many samples are kept.
pub(crate) const SAMPLES: u32 = 360;
/// For all queues and exchanges together. Past it, the tracks with the most points get coarser.
const MAX_POINTS: usize = (32 << 20) / POINT_BYTES;
/// Points that are too old are removed every so many samples.
const SWEEP_EVERY: u32 = 30;

/// Depths at one moment, and flows over the interval before it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// In milliseconds since 1970.
    pub at: u64,
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Messages that were delivered and are not acknowledged.
    pub unacked: u64,
    /// Each second.
    pub published: f64,
    /// Each second, with `basic.get`. Of an exchange: the publishes that it found a place for.
    pub delivered: f64,
    /// Each second.
    pub acked: f64,
}

/// The ticks of one sample: from the one after the last sample to the present one.
#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    first: u32,
    last: u32,
}

/// What the whole broker knows of its sampling.
#[derive(Default)]
pub(crate) struct Progress {
    /// The tick of the last sample that is complete.
    pub(crate) latest: Option<u32>,
    swept_at: u32,
    /// No fewer than there are.
    pub(crate) points: usize,
}

impl Progress {
    /// `None` if `tick` has its sample. The first sample is tick 0 whenever it is taken, and shows what was recovered.
    pub(crate) fn ticks_until(&self, tick: u32) -> Option<Ticks> {
        let Some(latest) = self.latest else { return Some(Ticks { first: 0, last: 0 }) };
        (tick > latest).then_some(Ticks { first: latest + 1, last: tick })
    }

    /// Ends a sample, and keeps `all` within the bounds on age and memory.
    pub(crate) fn finish(&mut self, ticks: Ticks, all: &[&Mutex<Past>]) {
        self.latest = Some(ticks.last);
        if self.points > MAX_POINTS || ticks.last >= self.swept_at + SWEEP_EVERY {
            self.swept_at = ticks.last;
            self.points = sweep(all, ticks.last.saturating_sub(SAMPLES - 1), MAX_POINTS / 4 * 3);
        }
    }
}

/// Returns how many points are left, which is at most `most`, or else one for each track.
fn sweep(all: &[&Mutex<Past>], first_kept: u32, most: usize) -> usize {
    let mut lengths = Vec::new();
    for past in all {
        let past = &mut *past.lock();
        past.whole.forget_before(first_kept);
        past.default_exchange.forget_before(first_kept);
        for track in past.tracks().filter(|track| track.len() > 0) {
            track.forget_before(first_kept);
            lengths.push(track.len());
        }
    }
    let points_with = |longest: usize| lengths.iter().map(|&length| length.min(longest)).sum::<usize>();
    if points_with(usize::MAX) <= most {
        return points_with(usize::MAX);
    }
    let longest = Vec::from_iter(1..=SAMPLES as usize).partition_point(|&longest| points_with(longest) <= most).max(1);
    all.iter().for_each(|past| past.lock().tracks().for_each(|track| track.thin_to(longest)));
    points_with(longest)
}

/// The tracks of one namespace.
#[derive(Default)]
pub(crate) struct Past {
    whole: Track,
    default_exchange: Track,
    pub(crate) queues: Tracks,
    pub(crate) exchanges: Tracks,
}

impl Past {
    fn tracks(&mut self) -> impl Iterator<Item = &mut Track> {
        self.queues.by_slot.values_mut().chain(self.exchanges.by_slot.values_mut()).map(|(_, track)| track)
    }

    /// Call it after the queues have been recorded.
    pub(crate) fn record_whole(&mut self, Ticks { first, last }: Ticks, traffic: Traffic, default_exchange: Inflow) {
        self.whole.record(first, last, Reading { depth: self.queues.depth, totals: totals_of(traffic) });
        self.default_exchange.record(first, last, reading_of(default_exchange));
    }
}

/// Those of its queues, or of its exchanges. One that has never had a message has none.
#[derive(Default)]
pub(crate) struct Tracks {
    /// Each with its owner's id.
    by_slot: HashMap<u32, (u64, Track)>,
    stirred_before: BTreeSet<u32>,
    /// Of them all.
    depth: Depth,
}

impl Tracks {
    /// Each slot is read twice, because a change that races with the first reading does not list it again.
    pub(crate) fn slots_to_read(&mut self, stirred: BTreeSet<u32>) -> Vec<u32> {
        let slots = self.stirred_before.union(&stirred).copied().collect();
        self.stirred_before = stirred;
        slots
    }

    /// `present` is what the slot holds now. Returns whether that took a point.
    pub(crate) fn record(
        &mut self,
        Ticks { first, last }: Ticks,
        slot: u32,
        present: Option<&QueueOrExchange>,
    ) -> bool {
        let was = self.by_slot.get(&slot).map(|(id, track)| (*id, track.depth()));
        if was.is_some_and(|(id, _)| Some(id) != present.map(QueueOrExchange::id)) {
            self.by_slot.remove(&slot);
            shrink_if_sparse(&mut self.by_slot);
        }
        let (reading, was) = (present.map(read).unwrap_or_default(), was.unwrap_or_default().1);
        self.depth.ready = self.depth.ready - was.ready + reading.depth.ready;
        self.depth.unacked = self.depth.unacked - was.unacked + reading.depth.unacked;
        let has_had_any = reading.depth != Depth::default() || reading.totals != [0; 3] || was != Depth::default();
        present.filter(|_| has_had_any).is_some_and(|present| {
            self.by_slot.entry(slot).or_insert_with(|| (present.id(), Track::default())).1.record(first, last, reading)
        })
    }

    fn of(&self, slot: u32, id: u64) -> Option<&Track> {
        self.by_slot.get(&slot).filter(|(owner, _)| *owner == id).map(|(_, track)| track)
    }
}

fn read(resource: &QueueOrExchange) -> Reading {
    match resource {
        QueueOrExchange::Queue(queue) => {
            queue.listed.clear();
            let depth = Depth { ready: queue.ready(), unacked: queue.unacked().min(u32::MAX.into()) };
            Reading { depth, totals: totals_of(queue.meters.read(0)) }
        }
        QueueOrExchange::Exchange(exchange) => {
            exchange.listed.clear();
            reading_of(exchange.inflow.read())
        }
    }
}

fn totals_of(Traffic { published, delivered, fetched, acked, .. }: Traffic) -> [u64; 3] {
    [published.total, delivered.total + fetched.total, acked.total]
}

fn reading_of(Inflow { published, unroutable }: Inflow) -> Reading {
    Reading { depth: Depth::default(), totals: [published, published.saturating_sub(unroutable), 0] }
}

/// Samples in the making: the sum of the pasts that are added to it.
pub(crate) struct Chart(Sum);

impl Chart {
    pub(crate) fn until(latest: u32) -> Self {
        Self(Sum::over(latest.saturating_sub(SAMPLES - 1), latest))
    }

    pub(crate) fn add_whole(&mut self, past: &Past) {
        self.0.add(&past.whole);
    }

    pub(crate) fn add_default_exchange(&mut self, past: &Past) {
        self.0.add(&past.default_exchange);
    }

    pub(crate) fn add(&mut self, past: &Past, resource: &QueueOrExchange) {
        let track = match resource {
            QueueOrExchange::Queue(queue) => past.queues.of(queue.slot, queue.id),
            QueueOrExchange::Exchange(exchange) => past.exchanges.of(exchange.slot, exchange.id),
        };
        track.into_iter().for_each(|track| self.0.add(track));
    }

    /// Tick 0 was at `start`, in milliseconds since 1970.
    pub(crate) fn into_samples(self, start: u64, interval: Duration) -> Vec<Sample> {
        let sample = |(tick, Depth { ready, unacked }, counts): (u32, Depth, [f64; 3])| {
            let [published, delivered, acked] = counts.map(|count| count / interval.as_secs_f64());
            Sample { at: start + (interval * tick).as_millis() as u64, ready, unacked, published, delivered, acked }
        };
        self.0.into_ticks().map(sample).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_bound_the_longest_tracks_get_coarser_and_the_short_ones_stay() {
        let past = Mutex::new(Past::default());
        for (slot, length) in (0..).zip([300, 300, 5]) {
            let mut track = Track::default();
            for tick in 1..=length {
                track.record(tick, tick, Reading { totals: [tick.into(), 0, 0], ..Reading::default() });
            }
            past.lock().queues.by_slot.insert(slot, (0, track));
        }
        assert_eq!(sweep(&[&past], 0, 1000), 605);
        assert_eq!(sweep(&[&past], 0, 106), 105);
        assert_eq!([0, 1, 2].map(|slot| past.lock().queues.by_slot[&slot].1.len()), [50, 50, 5]);
        assert_eq!(sweep(&[&past], 301, 106), 0);
    }
}
