//! The first few of very many items, without keeping or sorting the rest.

use std::cmp::Ordering;

/// Keeps the `wanted` items that come first by `order`, of all that it is offered.
pub struct Foremost<T, F> {
    wanted: usize,
    order: F,
    /// Once any was dropped, the item at index `wanted` is one that just missed. Newcomers have to beat it.
    kept: Vec<T>,
    offered: usize,
}

impl<T, F: Fn(&T, &T) -> Ordering> Foremost<T, F> {
    pub fn new(wanted: usize, order: F) -> Self {
        Self { wanted, order, kept: Vec::new(), offered: 0 }
    }

    pub fn offer(&mut self, item: T) {
        let has_dropped = self.offered > self.kept.len();
        self.offered += 1;
        if has_dropped && (self.order)(&item, &self.kept[self.wanted]).is_ge() {
            return;
        }
        self.kept.push(item);
        if self.kept.len() / 2 > self.wanted {
            self.kept.select_nth_unstable_by(self.wanted, &self.order);
            self.kept.truncate(self.wanted + 1);
        }
    }

    pub fn offered(&self) -> usize {
        self.offered
    }

    pub fn into_sorted(self) -> Vec<T> {
        self.into_sorted_from(0)
    }

    /// Leaves out the first `skipped`.
    pub fn into_sorted_from(mut self, skipped: usize) -> Vec<T> {
        if self.wanted < self.kept.len() {
            self.kept.select_nth_unstable_by(self.wanted, &self.order);
            self.kept.truncate(self.wanted);
        }
        if skipped < self.kept.len() {
            self.kept.select_nth_unstable_by(skipped, &self.order);
        }
        self.kept.drain(..skipped.min(self.kept.len()));
        self.kept.sort_unstable_by(&self.order);
        self.kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_sorting_everything_gives() {
        for step in [1, 37, 100] {
            let items: Vec<_> = (0..150).map(|number| number * step % 101).collect();
            let mut sorted = items.clone();
            sorted.sort_unstable();
            for (skipped, wanted) in [(0, 0), (0, 1), (0, 7), (14, 21), (140, 160), (200, 210), (0, usize::MAX)] {
                let mut foremost = Foremost::new(wanted, u32::cmp);
                items.iter().for_each(|&item| foremost.offer(item));
                assert_eq!(foremost.offered(), items.len());
                let expected: Vec<_> = sorted.iter().copied().take(wanted).skip(skipped).collect();
                assert_eq!(foremost.into_sorted_from(skipped), expected, "{step}, {skipped}, {wanted}");
            }
        }
    }
}
