//! The history over hours, which only a clock that is moved by hand can show.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_access::{Actor, Kind};
use wardmq_broker::Charted;
use wardmq_message_store::simulation::SimDisk;

use crate::harness::{Harness, access};

#[test]
fn it_keeps_the_last_hour_and_the_depth_that_older_changes_left() {
    let (clock, access) = (Arc::new(AtomicU64::new(1_000_000)), access());
    let mut harness = Harness::open(&SimDisk::default(), &access, &clock);
    harness.set_up();
    harness.broker.run_due_timers();
    for tick in 1..=720 {
        if [1, 2, 700].contains(&tick) {
            harness.publish("", "dead", tick);
        }
        clock.fetch_add(10_000, SeqCst);
        harness.broker.run_due_timers();
    }
    let queue = access.check(&Actor::root(), harness.broker.resource(Kind::Queues, "/", "dead")).unwrap();
    for part in [Charted::Resource(queue), Charted::Namespace("/")] {
        let samples = harness.broker.history([part]);
        assert_eq!((samples.len(), samples[359].at), (360, clock.load(SeqCst)));
        let figures = [0, 338, 339, 359].map(|index| (samples[index].ready, samples[index].published));
        assert_eq!(figures, [(2, 0.0), (2, 0.0), (3, 0.1), (3, 0.0)]);
    }
}
