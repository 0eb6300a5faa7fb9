//! The deadlines of the whole broker, so that an idle queue costs no task and no tick.

mod line;
mod schedule;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use wardmq_message_store::Lsn;

use self::schedule::{Schedule, Tenant};
use crate::controls::Controls;
use crate::delayed::SliceBudget;
use crate::exchange::Exchange;
use crate::namespace::Namespace;
use crate::queue::{Due, Followup, Queue};

/// Many changes in a row share one look at the routes.
const REVIEW_DELAY_MS: u64 = 20;

pub(crate) enum Job {
    Queue(Weak<Queue>),
    Delay(Weak<Exchange>),
    Review,
    Forget,
}

type Errand = (Weak<Namespace>, Job);

#[derive(Default)]
pub(crate) struct Timers {
    schedules: Mutex<Schedules>,
    pub(crate) has_earlier: Notify,
    pub(crate) slice_budget: SliceBudget,
}

#[derive(Default)]
struct Schedules {
    timed: Schedule<Errand>,
    /// Due as soon as the store has room for messages to move.
    awaiting_room: Schedule<Errand>,
    /// By id. Each joins the timed ones once the store has committed so much.
    awaiting_commit: BTreeMap<(Lsn, u64), (Tenant, Errand)>,
    /// The first two take turns.
    is_timed_first: bool,
}

/// When a job is to run.
#[derive(Clone, Copy)]
pub(crate) enum When {
    At(u64),
    ThereIsRoom,
    Committed(Lsn),
}

/// What there is to wait for while no job is due.
pub(crate) struct Idle {
    pub(crate) ms: u64,
    pub(crate) awaits_room: bool,
    pub(crate) awaits_commit: Option<Lsn>,
}

impl Timers {
    /// Each id has one deadline. The earlier one stays, so a job must expect to run early.
    fn arm(&self, namespace: &Arc<Namespace>, of: Option<&Controls>, id: u64, when: When, job: impl FnOnce() -> Job) {
        let new = || {
            let owner = of.map(|controls| controls.acl.load().owner().clone());
            (Tenant { namespace: namespace.review_timer, owner }, (Arc::downgrade(namespace), job()))
        };
        let is_sooner = match when {
            When::At(at) => self.schedules.lock().timed.arm(id, at, new),
            When::ThereIsRoom => self.schedules.lock().awaiting_room.arm(id, 0, new),
            When::Committed(lsn) => self.schedules.lock().awaiting_commit.insert((lsn, id), new()).is_none(),
        };
        if is_sooner {
            self.has_earlier.notify_one();
        }
    }

    pub(crate) fn visit(&self, namespace: &Arc<Namespace>, queue: &Arc<Queue>, when: When) {
        self.arm(namespace, Some(&queue.controls), queue.id, when, || Job::Queue(Arc::downgrade(queue)));
    }

    pub(crate) fn arm_queues(&self, namespace: &Arc<Namespace>, followup: &mut Followup) {
        for (queue, due) in followup.timers.drain(..) {
            let when = match due {
                Due::At(at) => When::At(at),
                Due::Committed(lsn) => When::Committed(lsn),
            };
            self.visit(namespace, &queue, when);
        }
    }

    pub(crate) fn release(&self, namespace: &Arc<Namespace>, exchange: &Arc<Exchange>, when: When) {
        self.arm(namespace, Some(&exchange.controls), exchange.id, when, || Job::Delay(Arc::downgrade(exchange)));
    }

    pub(crate) fn release_at(&self, namespace: &Arc<Namespace>, exchange: &Arc<Exchange>, at: u64) {
        self.release(namespace, exchange, When::At(at));
    }

    pub(crate) fn review_soon(&self, namespace: &Arc<Namespace>, now: u64) {
        self.arm(namespace, None, namespace.review_timer, When::At(now + REVIEW_DELAY_MS), || Job::Review);
    }

    pub(crate) fn forget_at(&self, namespace: &Arc<Namespace>, at: u64) {
        self.arm(namespace, None, namespace.forget_timer, When::At(at), || Job::Forget);
    }

    pub(crate) fn disarm(&self, id: u64) {
        let mut schedules = self.schedules.lock();
        schedules.timed.disarm(id);
        schedules.awaiting_room.disarm(id);
    }

    /// The job whose turn it is.
    pub(crate) fn next(&self, now: u64, has_room: bool, committed: Lsn) -> Result<Errand, Idle> {
        let Schedules { timed, awaiting_room, awaiting_commit, is_timed_first } = &mut *self.schedules.lock();
        for ((_, id), errand) in awaiting_commit.extract_if(..=(committed, u64::MAX), |_, _| true) {
            timed.arm(id, now, || errand);
        }
        *is_timed_first = !*is_timed_first;
        let mut waited = || if has_room { awaiting_room.pop_due(now) } else { None };
        let next =
            if *is_timed_first { timed.pop_due(now).or_else(waited) } else { waited().or_else(|| timed.pop_due(now)) };
        next.ok_or_else(|| Idle {
            ms: timed.first_due().map_or(u64::MAX, |at| at.saturating_sub(now)),
            awaits_room: awaiting_room.first_due().is_some(),
            awaits_commit: awaiting_commit.keys().next().map(|&(lsn, _)| lsn),
        })
    }
}
