//! A broker that is closed and dropped leaves nothing behind.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Waker};

use wardmq_broker::{DeleteIf, Outcome, Settlement};
use wardmq_message_store::simulation::SimDisk;

use crate::harness::{self, Harness};
use crate::model::Right;

/// Gives `work` a broker with two bound queues of five messages each. What it returns is dropped after the broker.
fn assert_nothing_is_left_after<T>(work: impl FnOnce(&mut Harness) -> T) {
    let (disk, access, clock) = (SimDisk::default(), harness::access(), Arc::new(AtomicU64::new(1_000_000)));
    // The store and each of its logs refer to the disk, and so keep its hook alive.
    let hook = Arc::new(|| {});
    disk.state().hook = Some(hook.clone());
    let mut harness = Harness::open(&disk, &access, &clock);
    harness.set_up();
    for queue in 0..2 {
        harness.declare(queue).unwrap();
        harness.bind(queue, "a").unwrap();
    }
    (0..5).for_each(|number| assert!(harness.publish("in", "a", number).0));
    harness.renew();
    let kept = work(&mut harness);
    harness.broker.close();
    assert!(harness.reader.renew().is_err(), "a login outlived the broker");
    drop((harness, kept, disk));
    assert_eq!(Arc::strong_count(&access), 1, "the rights are still referred to");
    assert_eq!(Arc::strong_count(&clock), 1, "the clock is still referred to");
    assert_eq!(Arc::strong_count(&hook), 1, "the store is still referred to");
}

#[test]
fn nothing_is_left_of_queues_routes_timers_and_waiting_letters() {
    assert_nothing_is_left_after(|harness| {
        let (_, held) = harness.get(0).unwrap().unwrap();
        harness.set_right(Right::DeadLetter, false);
        harness.reader.settle(&mut vec![Settlement { held, outcome: Outcome::Rejected }]);
        assert_eq!(harness.info(0).unwrap().dead_letters_waiting, 1);
    });
}

#[test]
fn nothing_is_left_of_consumers_and_messages_that_were_never_released() {
    assert_nothing_is_left_after(|harness| {
        harness.reader.watch_rights();
        let (consumer, held) = (harness.subscribe(0).unwrap(), harness.collect());
        assert_eq!(held.len(), 2);
        let with_uncollected_parcel = harness.subscribe(1).unwrap();
        let address = harness.reader.open_reply_address(1).unwrap();
        (consumer, held, with_uncollected_parcel, harness.get(1).unwrap().unwrap(), address)
    });
}

#[test]
fn nothing_is_left_of_a_consumer_that_never_heard_of_its_queues_deletion() {
    assert_nothing_is_left_after(|harness| {
        harness.subscribe(0).unwrap();
        harness.root.delete_queue("0", DeleteIf::default()).unwrap();
    });
}

#[test]
fn a_dropped_client_gives_up_its_consumers_and_what_they_had_not_collected() {
    assert_nothing_is_left_after(|harness| {
        harness.subscribe(0).unwrap();
        assert_eq!(harness.info(0).map(|info| (info.consumers, info.ready)), Some((1, 3)));
        harness.reader = harness.broker.client(harness.reader.actor(), "/").unwrap();
        assert_eq!(harness.info(0).map(|info| (info.consumers, info.ready)), Some((0, 5)));
    });
}

#[tokio::test]
async fn run_returns_once_the_broker_is_closed() {
    assert_nothing_is_left_after(|harness| {
        let (mut run, mut cx) = (pin!(harness.broker.run()), Context::from_waker(Waker::noop()));
        assert!(run.as_mut().poll(&mut cx).is_pending());
        harness.broker.close();
        assert!(run.poll(&mut cx).is_ready());
    });
}
