//! One list of deadlines for the whole broker, so that an idle queue costs no task and no tick.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::exchange::Exchange;
use crate::namespace::Namespace;
use crate::queue::{Followup, Queue};

/// Many changes in a row share one look at the routes.
const REVIEW_DELAY_MS: u64 = 20;

pub(crate) enum Job {
    Queue(Weak<Queue>),
    Delay(Weak<Exchange>),
    Review,
    Forget,
}

#[derive(Default)]
pub(crate) struct Timers {
    schedule: Mutex<Schedule>,
    pub(crate) has_earlier: Notify,
}

#[derive(Default)]
struct Schedule {
    jobs: BTreeMap<(u64, u64), (Weak<Namespace>, Job)>,
    due_by_id: HashMap<u64, u64>,
}

impl Timers {
    /// Each id has one deadline. The earlier one stays, so a job must expect to run early.
    fn arm(&self, namespace: &Arc<Namespace>, id: u64, at: u64, job: Job) {
        let mut schedule = self.schedule.lock();
        match schedule.due_by_id.get(&id) {
            Some(&armed) if armed <= at => return,
            Some(&armed) => _ = schedule.jobs.remove(&(armed, id)),
            None => {}
        }
        schedule.due_by_id.insert(id, at);
        schedule.jobs.insert((at, id), (Arc::downgrade(namespace), job));
        if schedule.jobs.first_key_value().is_some_and(|(&first, _)| first == (at, id)) {
            self.has_earlier.notify_one();
        }
    }

    pub(crate) fn arm_queues(&self, namespace: &Arc<Namespace>, followup: &mut Followup) {
        for (queue, at) in followup.timers.drain(..) {
            self.arm(namespace, queue.id, at, Job::Queue(Arc::downgrade(&queue)));
        }
    }

    pub(crate) fn release_at(&self, namespace: &Arc<Namespace>, exchange: &Arc<Exchange>, at: u64) {
        self.arm(namespace, exchange.id, at, Job::Delay(Arc::downgrade(exchange)));
    }

    pub(crate) fn review_soon(&self, namespace: &Arc<Namespace>, now: u64) {
        self.arm(namespace, namespace.review_timer, now + REVIEW_DELAY_MS, Job::Review);
    }

    pub(crate) fn forget_at(&self, namespace: &Arc<Namespace>, at: u64) {
        self.arm(namespace, namespace.forget_timer, at, Job::Forget);
    }

    pub(crate) fn disarm(&self, id: u64) {
        let mut schedule = self.schedule.lock();
        if let Some(at) = schedule.due_by_id.remove(&id) {
            schedule.jobs.remove(&(at, id));
        }
    }

    /// A job that is due, or else the milliseconds until the next.
    pub(crate) fn next(&self, now: u64) -> Result<(Weak<Namespace>, Job), u64> {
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
