//! One list of deadlines for the whole broker, so that an idle queue costs no task and no tick.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::core::Core;
use crate::dead_letter::Followup;
use crate::exchange::Exchange;
use crate::namespace::Namespace;
use crate::queue::Queue;

/// Keeps every sleep within what the runtime's timer can hold.
const LONGEST_SLEEP_MS: u64 = 3_600_000;

pub(crate) enum Job {
    Queue(Weak<Queue>),
    Delay(Weak<Exchange>),
    Review(Weak<Namespace>),
    Forget(Weak<Namespace>),
}

#[derive(Default)]
pub(crate) struct Timers {
    schedule: Mutex<Schedule>,
    has_earlier: Notify,
}

#[derive(Default)]
struct Schedule {
    jobs: BTreeMap<(u64, u64), Job>,
    due_by_id: HashMap<u64, u64>,
}

impl Timers {
    /// Each id has one deadline. The earlier one stays, so a job must expect to run early.
    pub(crate) fn arm(&self, id: u64, at: u64, job: Job) {
        let mut schedule = self.schedule.lock();
        match schedule.due_by_id.get(&id) {
            Some(&armed) if armed <= at => return,
            Some(&armed) => _ = schedule.jobs.remove(&(armed, id)),
            None => {}
        }
        schedule.due_by_id.insert(id, at);
        schedule.jobs.insert((at, id), job);
        if schedule.jobs.first_key_value().is_some_and(|(&first, _)| first == (at, id)) {
            self.has_earlier.notify_one();
        }
    }

    pub(crate) fn disarm(&self, id: u64) {
        let mut schedule = self.schedule.lock();
        if let Some(at) = schedule.due_by_id.remove(&id) {
            schedule.jobs.remove(&(at, id));
        }
    }

    /// A job that is due, or else the milliseconds until the next.
    fn next(&self, now: u64) -> Result<Job, u64> {
        let mut schedule = self.schedule.lock();
        let first = schedule.jobs.first_entry().ok_or(u64::MAX)?;
        let &(at, id) = first.key();
        if at > now {
            return Err(at - now);
        }
        let job = first.remove();
        schedule.due_by_id.remove(&id);
        Ok(job)
    }
}

pub(crate) async fn run(core: &Core) {
    let mut followup = Followup::default();
    loop {
        let now = core.clock.now();
        match core.timers.next(now) {
            Ok(job) => {
                job.run(core, now, &mut followup);
                followup.run(core, now);
                tokio::task::yield_now().await;
                // Dead letters and delayed messages are publishes too, and must not outrun the disk.
                core.store_catches_up().await;
            }
            Err(idle) => {
                let idle = Duration::from_millis(idle.min(LONGEST_SLEEP_MS));
                _ = tokio::time::timeout(idle, core.timers.has_earlier.notified()).await;
            }
        }
    }
}

impl Job {
    fn run(self, core: &Core, now: u64, followup: &mut Followup) -> Option<()> {
        match self {
            Self::Queue(queue) => tend(core, &queue.upgrade()?, now, followup),
            Self::Delay(exchange) => crate::delay::release_due(core, &exchange.upgrade()?, now, followup),
            Self::Review(namespace) => crate::route::review(core, &*namespace.upgrade()?, now, followup),
            Self::Forget(namespace) => namespace.upgrade()?.tidy(core, |edit| edit.forget_overdue(now)),
        }
        Some(())
    }
}

fn tend(core: &Core, queue: &Arc<Queue>, now: u64, followup: &mut Followup) {
    let mut locked = queue.lock(core, now);
    locked.timer_fired();
    let is_abandoned = locked.is_abandoned();
    if is_abandoned {
        drop(locked);
        queue.namespace.tidy(core, |edit| edit.delete_queue_if(queue, |locked| locked.is_abandoned()));
        locked = queue.lock(core, now);
    }
    locked.advance(followup);
}
