//! The past of one queue, exchange or namespace. Time is counted in ticks, and a tick with no change takes no memory.

/// What is read at a tick.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub(super) depth: Depth,
    /// Published, delivered and acknowledged, ever.
    pub(super) totals: [u64; 3],
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub(super) struct Depth {
    pub(super) ready: u64,
    pub(super) unacked: u64,
}

/// What happened in the ticks `first..=last`, and the depth after them.
#[derive(Clone, Copy)]
struct Point {
    first: u32,
    last: u32,
    ready: u64,
    unacked: u32,
    counts: [f32; 3],
}

pub(super) const POINT_BYTES: usize = size_of::<Point>();

impl Point {
    fn depth(&self) -> Depth {
        Depth { ready: self.ready, unacked: self.unacked.into() }
    }
}

#[derive(Default)]
pub(super) struct Track {
    totals: [u64; 3],
    /// Before the first point.
    before: Depth,
    points: Vec<Point>,
}

impl Track {
    pub(super) fn len(&self) -> usize {
        self.points.len()
    }

    pub(super) fn depth(&self) -> Depth {
        self.points.last().map_or(self.before, Point::depth)
    }

    /// For the ticks `first..=last`. Returns whether that took a point.
    pub(super) fn record(&mut self, first: u32, last: u32, Reading { depth, totals }: Reading) -> bool {
        if last == 0 {
            self.before = depth;
            return false;
        }
        if (depth, totals) == (self.depth(), self.totals) {
            return false;
        }
        let counts = std::array::from_fn(|flow| totals[flow].saturating_sub(self.totals[flow]) as f32);
        self.totals = totals;
        // Room to spare would double the bound on memory.
        self.points.reserve_exact(1);
        let unacked = u32::try_from(depth.unacked).unwrap_or(u32::MAX);
        self.points.push(Point { first, last, ready: depth.ready, unacked, counts });
        true
    }

    pub(super) fn forget_before(&mut self, tick: u32) {
        let old = self.points.partition_point(|point| point.last < tick);
        if let Some(last) = self.points.drain(..old).next_back() {
            self.before = last.depth();
        }
        self.points.shrink_to_fit();
    }

    /// Joins the neighbours that cover the least time, so it gets coarser and keeps its length and its sums.
    pub(super) fn thin_to(&mut self, most: usize) {
        while self.points.len() > most
            && let Some(at) = (1..self.points.len()).min_by_key(|&at| self.points[at].last - self.points[at - 1].first)
        {
            let earlier = self.points.remove(at - 1);
            let later = &mut self.points[at - 1];
            later.first = earlier.first;
            later.counts = std::array::from_fn(|flow| earlier.counts[flow] + later.counts[flow]);
        }
        self.points.shrink_to_fit();
    }
}

/// The sum of any number of tracks over a range of ticks. Adding one costs its points, and not the range's length.
pub(super) struct Sum {
    first: u32,
    /// For each tick, how it differs from the one before.
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Default)]
struct Step {
    ready: i64,
    unacked: i64,
    /// In thousandths of a message for each tick. Whole numbers cancel exactly where a flow ends.
    flows: [i64; 3],
}

impl Sum {
    pub(super) fn over(first: u32, last: u32) -> Self {
        Self { first, steps: vec![Step::default(); (last - first + 1) as usize] }
    }

    fn at(&mut self, tick: u32) -> Option<&mut Step> {
        self.steps.get_mut(tick.saturating_sub(self.first) as usize)
    }

    fn change_depth(&mut self, tick: u32, from: Depth, to: Depth) {
        if let Some(step) = self.at(tick) {
            step.ready += to.ready.cast_signed() - from.ready.cast_signed();
            step.unacked += to.unacked.cast_signed() - from.unacked.cast_signed();
        }
    }

    pub(super) fn add(&mut self, track: &Track) {
        let mut depth = track.before;
        self.change_depth(0, Depth::default(), depth);
        for point in &track.points {
            self.change_depth(point.last, std::mem::replace(&mut depth, point.depth()), point.depth());
            let ticks = f64::from(point.last - point.first + 1);
            let flows = point.counts.map(|count| (f64::from(count) * 1000.0 / ticks).round() as i64);
            for (tick, sign) in [(point.first, 1), (point.last + 1, -1)] {
                if let Some(step) = self.at(tick) {
                    step.flows.iter_mut().zip(flows).for_each(|(sum, flow)| *sum += sign * flow);
                }
            }
        }
    }

    /// Each tick, with its depth and the messages that took each step in it.
    pub(super) fn into_ticks(self) -> impl Iterator<Item = (u32, Depth, [f64; 3])> {
        (self.first..).zip(self.steps).scan(Step::default(), |sum, (tick, step)| {
            (sum.ready, sum.unacked) = (sum.ready + step.ready, sum.unacked + step.unacked);
            sum.flows = std::array::from_fn(|flow| sum.flows[flow] + step.flows[flow]);
            let depth = Depth { ready: sum.ready.cast_unsigned(), unacked: sum.unacked.cast_unsigned() };
            Some((tick, depth, sum.flows.map(|flow| flow as f64 / 1000.0)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten messages are published in each of `ticks`, and stay.
    fn filling(ticks: impl IntoIterator<Item = u32>) -> Track {
        let mut track = Track::default();
        for (tick, total) in ticks.into_iter().zip((10..).step_by(10)) {
            track.record(tick, tick, Reading { depth: Depth { ready: total, unacked: 0 }, totals: [total, 0, 0] });
        }
        track
    }

    fn shown(tracks: &[&Track], first: u32, last: u32) -> Vec<(u64, f64)> {
        let mut sum = Sum::over(first, last);
        tracks.iter().for_each(|track| sum.add(track));
        sum.into_ticks().map(|(_, depth, flows)| (depth.ready, flows[0])).collect()
    }

    #[test]
    fn depth_stays_between_changes_and_flows_do_not() {
        let (one, other) = (filling([1, 4]), filling([2, 4, 9]));
        assert_eq!(shown(&[&one, &other], 1, 5), [(10, 10.0), (20, 10.0), (20, 0.0), (40, 20.0), (40, 0.0)]);
    }

    #[test]
    fn forgetting_changes_nothing_of_later_ticks() {
        let mut track = filling([1, 2, 5]);
        let before = shown(&[&track], 4, 6);
        track.forget_before(4);
        assert_eq!((track.len(), shown(&[&track], 4, 6)), (1, before));
    }

    #[test]
    fn a_thinned_track_still_covers_all_its_time() {
        let mut track = filling(1..=360);
        track.thin_to(10);
        let ticks = shown(&[&track], 1, 360);
        assert_eq!((track.len(), ticks[359].0), (10, 3600));
        assert!(ticks.iter().all(|&(_, published)| published == 10.0));
    }
}
