//! Sending dead letters on, a turn at a time. A letter enters its target and leaves its source in one atomic record.

use std::sync::Arc;

use super::post::{Post, Stopped, parked_log};
use super::router::Router;
use crate::namespace::Namespace;
use crate::queue::{Followup, Queue, TURNED_AWAY_BYTES};
use crate::services::Services;
use crate::timers::When;
use crate::turn::{RETRY_MS, Turn, may_move};

const RETRY_READ_MS: u64 = 5_000;
/// For the locks and the commit of one queue's letters.
const STEPS_PER_QUEUE: usize = 256;

/// Does what changes to queues have left to do, and returns the steps that it took. The caller holds no lock.
#[inline]
pub(crate) fn follow_up(services: &Services, namespace: &Arc<Namespace>, followup: Followup) -> usize {
    if followup.dead_letters.is_empty() && followup.timers.is_empty() {
        0
    } else {
        work_off(services, namespace, followup)
    }
}

/// Takes one turn. The timer does the rest, as it must for queues that feed each other.
fn work_off(services: &Services, namespace: &Arc<Namespace>, mut followup: Followup) -> usize {
    let (store, now, mut turn) = (&services.store, services.clock.now(), Turn::default());
    while let Some(queue) = followup.dead_letters.pop() {
        let mut locked = queue.lock(store, now);
        let has_room = may_move(store);
        if locked.outbox().turned_away_bytes() > if has_room { TURNED_AWAY_BYTES } else { 0 }
            && store.has_room_to_move()
        {
            drop(locked);
            park_turned_away(services, namespace, &queue, now);
            locked = queue.lock(store, now);
        }
        if locked.is_deleted() || !locked.outbox().has_work() {
            continue;
        } else if !has_room {
            locked.outbox().await_room();
            services.timers.visit(namespace, &queue, When::ThereIsRoom);
        } else if turn.is_over() {
            locked.wake_at(now, &mut followup);
        } else {
            locked.outbox().in_hand = true;
            drop(locked);
            send_on(services, namespace, &queue, now, &mut turn, &mut followup);
        }
    }
    services.timers.arm_queues(namespace, &mut followup);
    turn.spent()
}

/// They came in as publishes, and cannot wait in memory.
fn park_turned_away(services: &Services, namespace: &Arc<Namespace>, queue: &Arc<Queue>, now: u64) {
    let (store, topology) = (&services.store, namespace.read());
    if topology.has_queue(queue) {
        let log = parked_log(Router { services, namespace, topology: &topology }, queue, now);
        let mut locked = queue.lock(store, now);
        for bundle in locked.outbox().take_turned_away() {
            bundle
                .letters()
                .flatten()
                .for_each(|letter| letter.to_parked(store, queue).append_to(&mut store.begin(), &log));
        }
        locked.outbox().retry_parked();
    }
}

fn send_on(
    services: &Services,
    namespace: &Arc<Namespace>,
    queue: &Arc<Queue>,
    now: u64,
    turn: &mut Turn,
    followup: &mut Followup,
) {
    let topology = namespace.read();
    if !topology.has_queue(queue) {
        return;
    }
    let route = queue.controls.route.load_full();
    let mut post = Post::new(Router { services, namespace, topology: &topology }, queue, route.as_deref(), now);
    let staged = post.stage_all(turn, followup);
    post.commit(followup);
    turn.note_commit();
    turn.spend(STEPS_PER_QUEUE);

    let mut locked = queue.lock(&services.store, now);
    locked.outbox().in_hand = false;
    locked.losses_mut().dead_lettered += post.sent;
    locked.losses_mut().dropped += post.dropped;
    match staged {
        Ok(()) if turn.is_over() => locked.wake_at(now, followup),
        // The queue may have been waiting for these letters to leave.
        Ok(()) => locked.advance(followup),
        Err(Stopped::NoRoom) => {
            locked.outbox().await_room();
            locked.wake_at(now + RETRY_MS, followup);
        }
        Err(Stopped::Unreadable(error)) => {
            queue.log_unreadable(&error);
            locked.wake_at(now + RETRY_READ_MS, followup);
        }
    }
}
