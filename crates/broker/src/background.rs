//! What the broker does by itself: timers, and watching the disk and the clock.

use std::sync::Arc;
use std::time::Duration;

use wardmq_message_store::Store;

use crate::edit::Edit;
use crate::namespace::Namespace;
use crate::queue::{Followup, Queue};
use crate::routing::{follow_up, release_due, retry_parked_delays};
use crate::services::Services;
use crate::timers::{Idle, Job};
use crate::turn::may_move;
use crate::{catalog, route};

/// Keeps every sleep within what the runtime's timer can hold.
const LONGEST_SLEEP_MS: u64 = 3_600_000;
/// How often to look whether waiting messages may move: while the store is behind, and while the disk is full.
const CATCH_UP_POLL_MS: u64 = 1;
const ROOM_POLL_MS: u64 = 50;
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A smaller change in the distance between the two clocks is not a step.
const SMALLEST_STEP_MS: u64 = 2_000;
/// While the store is written to, the time is noted this often.
const NOTE_INTERVAL_MS: u64 = 60_000;

/// It never ends.
pub(crate) async fn run_timers(services: &Services) {
    tokio::join!(take_turns(services), watch_disk(&services.store));
}

async fn take_turns(services: &Services) {
    loop {
        let Err(Idle { ms, awaits_room, awaits_commit }) = run_next_timer(services) else {
            tokio::task::yield_now().await;
            continue;
        };
        let longest = match awaits_room {
            false => LONGEST_SLEEP_MS,
            true if services.store.has_room_to_move() => CATCH_UP_POLL_MS,
            true => ROOM_POLL_MS,
        };
        tokio::select! {
            _ = tokio::time::timeout(Duration::from_millis(ms.min(longest)), services.timers.has_earlier.notified()) => {}
            Ok(()) = services.store.wait(awaits_commit.unwrap_or_default()), if awaits_commit.is_some() => {}
        }
    }
}

/// An idle store would not notice that another program has filled the disk, or has made room.
async fn watch_disk(store: &Store) {
    loop {
        tokio::time::sleep(DISK_CHECK_INTERVAL).await;
        store.check_space();
    }
}

/// Gives one job its turn, if any is due.
pub(crate) fn run_next_timer(services: &Services) -> Result<(), Idle> {
    let now = services.clock.now();
    let (namespace, job) = services.timers.next(now, may_move(&services.store), services.store.committed())?;
    if let Some(namespace) = namespace.upgrade() {
        let mut followup = Followup::default();
        run_job(services, &namespace, job, now, &mut followup);
        follow_up(services, &namespace, followup);
    }
    Ok(())
}

fn run_job(services: &Services, namespace: &Arc<Namespace>, job: Job, now: u64, followup: &mut Followup) -> Option<()> {
    match job {
        Job::Queue(queue) => tend(services, namespace, &queue.upgrade()?, now, followup),
        Job::Delay(exchange) => {
            let exchange = exchange.upgrade()?;
            services.timers.release(namespace, &exchange, release_due(services, namespace, &exchange, now, followup)?);
        }
        Job::Review => {
            route::review(services, namespace, now, followup);
            retry_parked_delays(services, namespace, now);
        }
        Job::Forget => Edit::tidy(services, namespace, |edit| edit.forget_overdue(now)),
    }
    Some(())
}

fn tend(services: &Services, namespace: &Arc<Namespace>, queue: &Arc<Queue>, now: u64, followup: &mut Followup) {
    let mut locked = queue.lock(&services.store, now);
    locked.timer_fired();
    if locked.is_abandoned() {
        drop(locked);
        // What a shovel has brought is gone from its source, and its consumers may not have come over yet.
        let is_fed = namespace.read().parameters.values().any(|shovel| shovel.spec.leads_into(queue));
        if !is_fed {
            Edit::tidy(services, namespace, |edit| edit.delete_queue_if(queue, |locked| locked.is_abandoned()));
        }
        locked = queue.lock(&services.store, now);
        if is_fed {
            locked.touch();
        }
    }
    locked.advance(followup);
}

/// Keeps the catalog's reading of the two clocks current. It never ends.
pub(crate) async fn watch_clock(Services { store, clock, .. }: &Services) {
    let note = |reading| {
        let (mut txn, entry) = (store.begin(), catalog::clock_entry(reading));
        txn.put(&entry.key, &entry.value);
        txn.commit()
    };
    // Not a fresh reading: the clock may have jumped before this task first runs.
    let (mut noted, mut noted_at) = (clock.at_start, note(clock.at_start));
    loop {
        tokio::time::sleep(CLOCK_CHECK_INTERVAL).await;
        let reading = clock.read();
        let step_ms = reading.wall_lead_ms().saturating_sub(noted.wall_lead_ms());
        let has_stepped = step_ms.unsigned_abs() >= SMALLEST_STEP_MS;
        if has_stepped {
            let seconds = step_ms / 1000;
            tracing::warn!(
                seconds,
                "the system's clock has jumped; credentials expire by it, messages and queues do not"
            );
        }
        if has_stepped || (store.latest() != noted_at && reading.broker_ms - noted.broker_ms >= NOTE_INTERVAL_MS) {
            (noted, noted_at) = (reading, note(reading));
        }
    }
}
