//! The threads that run Argon2, away from the I/O threads.
//!
//! They start when there is work and end shortly after it, taking their 19 MiB buffers with them. Work is taken from
//! each user name in turn, so guesses at one name delay another name by one hash.

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use argon2::Block;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Error;

/// More jobs than this are refused with [`Error::Busy`].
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
    lanes: HashMap<Arc<str>, VecDeque<Job>>,
    turns: VecDeque<Arc<str>>,
    waiting: usize,
    threads: usize,
}

impl Pool {
    pub(crate) fn new() -> Arc<Self> {
        Self::with_threads(thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS))
    }

    fn with_threads(max_threads: usize) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), work: Condvar::new(), max_threads })
    }

    pub(crate) fn submit(
        self: &Arc<Self>,
        lane: &str,
        job: impl FnOnce(&mut Memory) + Send + 'static,
    ) -> Result<(), Error> {
        let mut state = self.state.lock();
        if state.waiting >= MAX_WAITING {
            return Err(Error::Busy);
        }
        if !self.work.notify_one() && state.threads < self.max_threads {
            let pool = self.clone();
            match thread::Builder::new().name("password-hash".into()).spawn(move || pool.run()) {
                Ok(_) => state.threads += 1,
                Err(_) if state.threads == 0 => return Err(Error::Busy),
                Err(_) => {}
            }
        }
        state.push(lane, Box::new(job));
        Ok(())
    }

    fn run(&self) {
        // Messages come first. Only on Linux is niceness a matter of one thread.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);

        let mut memory = Memory::default();
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.pop() {
                // A job that panics drops its reply channel, which its callers take as a failure.
                let _ = MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(|| job(&mut memory))));
            } else if self.work.wait_for(&mut state, IDLE_LIFE).timed_out() && state.waiting == 0 {
                *state = State { threads: state.threads - 1, ..State::default() };
                return;
            }
        }
    }
}

impl State {
    fn push(&mut self, lane: &str, job: Job) {
        let lane = Arc::<str>::from(lane);
        let jobs = self.lanes.entry(lane.clone()).or_default();
        if jobs.is_empty() {
            self.turns.push_back(lane);
        }
        jobs.push_back(job);
        self.waiting += 1;
    }

    fn pop(&mut self) -> Option<Job> {
        let lane = self.turns.pop_front()?;
        let jobs = self.lanes.get_mut(&lane)?;
        let job = jobs.pop_front()?;
        if jobs.is_empty() {
            self.lanes.remove(&lane);
        } else {
            self.turns.push_back(lane);
        }
        self.waiting -= 1;
        Some(job)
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
        pool.submit("", hold).unwrap();
        started.recv().unwrap();
        (pool, release)
    }

    #[test]
    fn names_take_turns() {
        let (pool, release) = held_pool();
        let (done, order) = mpsc::channel();
        for name in ["guessed", "guessed", "guessed", "service"] {
            let done = done.clone();
            pool.submit(name, move |_| done.send(name).unwrap()).unwrap();
        }
        drop((done, release));
        assert_eq!(order.iter().collect::<Vec<_>>(), ["guessed", "service", "guessed", "guessed"]);
    }

    #[test]
    fn the_queue_is_bounded() {
        let (pool, _release) = held_pool();
        for _ in 0..MAX_WAITING {
            pool.submit("a", |_| {}).unwrap();
        }
        assert!(matches!(pool.submit("b", |_| {}), Err(Error::Busy)));
    }

    #[test]
    fn outlives_a_panic_and_its_own_threads() {
        let pool = Pool::with_threads(1);
        pool.submit("a", |_| panic!("on purpose")).unwrap();
        while pool.state.lock().threads > 0 {
            thread::sleep(IDLE_LIFE / 4);
        }
        let (done, result) = mpsc::channel();
        pool.submit("a", move |memory| done.send(memory.blocks(8).len()).unwrap()).unwrap();
        assert_eq!(result.recv(), Ok(8));
    }
}
