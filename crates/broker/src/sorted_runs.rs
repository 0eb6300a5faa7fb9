//! A priority queue for millions of items. In one heap of that size, each removal would miss the cache many times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

const RUN_LENGTH: usize = 4096;

pub(crate) struct SortedRuns<T> {
    /// Too few yet for a run.
    newest: BinaryHeap<Reverse<T>>,
    /// The least item of each run, and the run's index.
    heads: BinaryHeap<Reverse<(T, usize)>>,
    /// Each without its head, and with its least item last.
    runs: slab::Slab<Vec<Reverse<T>>>,
}

impl<T: Ord> Default for SortedRuns<T> {
    fn default() -> Self {
        Self { newest: BinaryHeap::new(), heads: BinaryHeap::new(), runs: slab::Slab::new() }
    }
}

impl<T: Copy + Ord> SortedRuns<T> {
    pub(crate) fn push(&mut self, item: T) {
        if self.newest.len() < RUN_LENGTH {
            return self.newest.push(Reverse(item));
        }
        let mut run = std::mem::replace(&mut self.newest, [Reverse(item)].into()).into_vec();
        run.sort_unstable();
        self.heads.extend(run.pop().map(|Reverse(head)| Reverse((head, self.runs.insert(run)))));
    }

    pub(crate) fn least(&self) -> Option<T> {
        self.newest.peek().map(|it| it.0).into_iter().chain(self.heads.peek().map(|it| it.0.0)).min()
    }

    pub(crate) fn remove_least(&mut self) {
        let newest = self.newest.peek().map(|it| it.0);
        let Some(mut head) = self.heads.peek_mut().filter(|head| newest.is_none_or(|newest| head.0.0 < newest)) else {
            self.newest.pop();
            return self.newest.shrink_to(64.max(self.newest.len().next_power_of_two() * 2));
        };
        let run = &mut self.runs[head.0.1];
        match run.pop() {
            Some(Reverse(next)) => {
                head.0.0 = next;
                run.shrink_to(run.len().next_power_of_two() * 2);
            }
            None => drop(self.runs.remove(PeekMut::pop(head).0.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_leave_in_the_order_of_a_heap() {
        let (mut runs, mut heap) = (SortedRuns::default(), BinaryHeap::new());
        for step in 0..80_000_u64 {
            if step < 40_000 && step % 5 != 0 {
                runs.push(step * 7919 % 10_007);
                heap.push(Reverse(step * 7919 % 10_007));
            } else {
                assert_eq!(runs.least(), heap.pop().map(|least| least.0));
                runs.remove_least();
            }
        }
        assert!(heap.is_empty() && runs.runs.is_empty());
    }
}
