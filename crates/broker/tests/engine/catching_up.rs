//! Who waits while the disk catches up. A simulated store is behind for as long as nobody lets it write.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use wardmq_broker::{Backpressure, Hold, Publisher, Staged, Terms};
use wardmq_message_store::simulation::{self, SimDisk};
use wardmq_protocol::{Properties, Publish};

use crate::harness::{Harness, access};

/// How many messages of 10,000 bytes it gets through, out of ten.
fn offer_ten(harness: &mut Harness, publisher: &mut Publisher, key: &str) -> usize {
    let (properties, body) = (Properties::parse(&[0, 0]).unwrap(), &[0; 10_000]);
    let publish =
        Publish { exchange: b"in", routing_key: key.as_bytes(), mandatory: false, immediate: false, properties, body };
    harness.renew();
    let is_taken = |_: &u32| {
        let mut batch = harness.root.publishing(publisher).unwrap();
        let staged = batch.stage(&publish, None, Terms::Confirmed).unwrap();
        batch.commit();
        staged == Staged::Routed
    };
    (0..10).take_while(is_taken).count()
}

#[test]
fn only_those_wait_who_have_published_much_with_copies_counted() {
    let mut harness = Harness::open(&SimDisk::default(), &access(), &Arc::new(AtomicU64::new(1_000_000)));
    harness.set_up();
    for (queue, key) in [(1, "a"), (2, "b"), (3, "b")] {
        harness.declare(queue).unwrap();
        harness.bind(queue, key).unwrap();
    }
    let mut heavy = Publisher::default();
    assert!(offer_ten(&mut harness, &mut heavy, "a") < 10);
    assert_eq!((heavy.hold(), harness.broker.backpressure()), (Some(&Hold::Behind), Some(Backpressure::Brief)));
    assert_eq!(offer_ten(&mut harness, &mut Publisher::default(), "a"), 6);
    assert_eq!(offer_ten(&mut harness, &mut Publisher::default(), "b"), 3);
    assert_eq!(offer_ten(&mut harness, &mut heavy, "a"), 0);

    for _ in 0..20 {
        simulation::flush(harness.broker.store()).unwrap();
        simulation::spill_excess(harness.broker.store());
        simulation::maintain(harness.broker.store());
    }
    assert_eq!(harness.broker.backpressure(), None);
    assert_eq!(offer_ten(&mut harness, &mut heavy, "a"), 7);
}
