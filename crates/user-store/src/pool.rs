//! The threads that run Argon2, away from the I/O threads.
//!
//! They start when there is work and end shortly after it, taking their 19 MiB buffers with them. They take at most half the
//! cores. When they cannot keep up, the checks of the best [`Standing`] go first, and the worst are turned away.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use argon2::Block;
use parking_lot::{Condvar, Mutex, MutexGuard};
use wardmq_sasl::Standing;

use crate::Error;

/// With more jobs than this the last in line is dropped, which its callers take as [`Error::Busy`].
const MAX_WAITING: usize = 4096;
const MAX_THREADS: usize = 4;
const IDLE_LIFE: Duration = Duration::from_millis(200);
/// glibc keeps smaller allocations after they are freed. One above 32 MiB is always mapped, and so always given back.
/// Only the part that is written to becomes resident.
const MAPPED_BLOCKS: usize = 33 * 1024;

/// A thread's working memory for Argon2.
#[derive(Default)]
pub(crate) struct Memory(Vec<Block>);

impl Memory {
    pub(crate) fn blocks(&mut self, count: usize) -> &mut [Block] {
        if self.0.capacity() < count {
            self.0 = Vec::with_capacity(count.max(MAPPED_BLOCKS));
        }
        self.0.resize(count, Block::new());
        &mut self.0
    }
}

type Job = Box<dyn FnOnce(&mut Memory) + Send>;

pub(crate) struct Pool {
    state: Mutex<State>,
    work: Condvar,
    max_threads: usize,
}

#[derive(Default)]
struct State {
    /// Among equals the newest goes first. A flood from addresses that have yet to fail then holds nobody up.
    waiting: BTreeMap<(Standing, Reverse<u64>), Job>,
    submitted: u64,
    threads: usize,
}

impl Pool {
    pub(crate) fn new() -> Arc<Self> {
        Self::with_threads(thread::available_parallelism().map_or(1, |cores| cores.get() / 2).clamp(1, MAX_THREADS))
    }

    fn with_threads(max_threads: usize) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), work: Condvar::new(), max_threads })
    }

    /// For work that is no login: behind the clean addresses that wait now, and before any that has failed.
    pub(crate) fn end_of_line(&self) -> Standing {
        Standing { ahead: self.state.lock().waiting.len(), ..Standing::default() }
    }

    pub(crate) fn submit(
        self: &Arc<Self>,
        standing: Standing,
        job: impl FnOnce(&mut Memory) + Send + 'static,
    ) -> Result<(), Error> {
        let mut state = self.state.lock();
        if !self.work.notify_one() && state.threads < self.max_threads {
            let pool = self.clone();
            match thread::Builder::new().name("password-hash".into()).spawn(move || pool.run()) {
                Ok(_) => state.threads += 1,
                Err(_) if state.threads == 0 => return Err(Error::Busy),
                Err(_) => {}
            }
        }
        state.submitted += 1;
        let place = (standing, Reverse(state.submitted));
        state.waiting.insert(place, Box::new(job));
        let turned_away = (state.waiting.len() > MAX_WAITING).then(|| state.waiting.pop_last());
        // A job takes locks of its own when it is dropped.
        drop((state, turned_away));
        Ok(())
    }

    fn run(&self) {
        // Messages come first. Only on Linux is niceness a matter of one thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);

        let mut memory = Memory::default();
        let mut state = self.state.lock();
        loop {
            if let Some((_, job)) = state.waiting.pop_first() {
                // A job that panics drops its reply channel, which its callers take as a failure.
                let _ = MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(|| job(&mut memory))));
            } else if self.work.wait_for(&mut state, IDLE_LIFE).timed_out() && state.waiting.is_empty() {
                state.threads -= 1;
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// A pool whose one thread is held until the returned sender is dropped.
    fn held_pool() -> (Arc<Pool>, mpsc::Sender<()>) {
        let pool = Pool::with_threads(1);
        let (release, released) = mpsc::channel();
        let (start, started) = mpsc::channel();
        let hold = move |_: &mut Memory| {
            start.send(()).unwrap();
            let _ = released.recv();
        };
        pool.submit(failed(0), hold).unwrap();
        started.recv().unwrap();
        (pool, release)
    }

    fn failed(failures: u32) -> Standing {
        Standing { failures, ..Standing::default() }
    }

    #[test]
    fn the_best_standing_goes_first_and_then_the_newest() {
        let (pool, release) = held_pool();
        let (done, order) = mpsc::channel();
        for (name, failures) in [("flood", 0), ("guesser", 9), ("newcomer", 0), ("typo", 1)] {
            let done = done.clone();
            pool.submit(failed(failures), move |_| done.send(name).unwrap()).unwrap();
        }
        drop((done, release));
        assert_eq!(order.iter().collect::<Vec<_>>(), ["newcomer", "flood", "typo", "guesser"]);
    }

    #[test]
    fn a_full_queue_turns_the_worst_standing_away() {
        let (pool, release) = held_pool();
        let (done, run) = mpsc::channel();
        for failures in [2].into_iter().chain([1; MAX_WAITING - 1]).chain([0, 3]) {
            let done = done.clone();
            pool.submit(failed(failures), move |_| done.send(failures).unwrap()).unwrap();
        }
        drop((done, release));
        assert!(run.iter().eq([0].into_iter().chain([1; MAX_WAITING - 1])));
    }

    #[test]
    fn outlives_a_panic_and_its_own_threads() {
        let pool = Pool::with_threads(1);
        pool.submit(failed(0), |_| panic!("on purpose")).unwrap();
        while pool.state.lock().threads > 0 {
            thread::sleep(IDLE_LIFE / 4);
        }
        let (done, result) = mpsc::channel();
        pool.submit(failed(0), move |memory| done.send(memory.blocks(8).len()).unwrap()).unwrap();
        assert_eq!(result.recv(), Ok(8));
    }
}
