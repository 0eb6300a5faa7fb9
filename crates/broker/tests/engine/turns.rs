//! Dead letters and delayed messages go in bounded turns and in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use wardmq_broker::{BindingSpec, Outcome, Repeat, Settlement};
use wardmq_message_store::simulation::{self, Rng, SimDisk};
use wardmq_protocol::{Array, Table, Value};

use crate::tenant::{Site, table};

struct World {
    site: Site,
    clock: Arc<AtomicU64>,
}

impl World {
    fn new() -> Self {
        let (disk, clock) = (SimDisk::default(), Arc::new(AtomicU64::new(1_000_000)));
        let mut site = Site::open(&disk, &clock);
        site.queue("target", &[]);
        Self { site, clock }
    }

    /// Everything that reaches `amq.headers` goes to `target`, after a look at 2,000 bindings.
    fn with_wide_exchange() -> Self {
        let mut world = Self::new();
        (0..2_000).for_each(|n| world.site.bind("amq.headers", "target", table(&[("n", Value::I64(n))])));
        world.site.bind("amq.headers", "target", Table::default());
        world
    }

    fn let_the_store_catch_up(&self) {
        let store = self.site.broker.store();
        simulation::flush(store).unwrap();
        simulation::spill_excess(store);
        simulation::maintain(store);
    }

    /// What has reached `target` once `count` messages have.
    fn arrivals(&self, count: u64) -> Vec<u64> {
        for _ in 0..10 * count {
            if self.site.info("target").ready >= count {
                break;
            }
            self.let_the_store_catch_up();
            self.site.broker.run_due_timers();
        }
        std::iter::from_fn(|| self.site.get("target")).map(|(number, _)| number).collect()
    }
}

#[test]
fn a_backlog_of_costly_letters_does_not_hold_up_another_queue() {
    let mut world = World::with_wide_exchange();
    let site = &mut world.site;
    site.queue("costly", &[("x-dead-letter-exchange", Value::Str(b"amq.headers")), ("x-message-ttl", Value::I64(10))]);
    site.queue("other", &[("x-dead-letter-exchange", Value::Str(b"amq.fanout")), ("x-message-ttl", Value::I64(20))]);
    site.bind("amq.fanout", "target", Table::default());
    (0..400).for_each(|number| site.publish("costly", number));
    site.publish("other", 9_999);
    world.clock.fetch_add(100, SeqCst);
    let mut arrivals = world.arrivals(401);
    let place = arrivals.iter().position(|&number| number == 9_999).unwrap();
    assert!(place <= 150, "it came after {place} others");
    arrivals.remove(place);
    assert_eq!(arrivals, Vec::from_iter(0..400));
}

#[test]
fn a_client_sends_on_one_turn_of_its_dead_letters_and_the_timer_the_rest() {
    let mut world = World::with_wide_exchange();
    world.site.queue("source", &[("x-dead-letter-exchange", Value::Str(b"amq.headers"))]);
    (0..400).for_each(|number| world.site.publish("source", number));
    let held = std::iter::from_fn(|| world.site.get("source"));
    let mut rejected = held.map(|(_, held)| Settlement { held, outcome: Outcome::Rejected }).collect();
    (0..20).for_each(|_| world.let_the_store_catch_up());
    world.site.client.settle(&mut rejected);
    let sent = world.site.info("target").ready;
    assert!((1..=50).contains(&sent), "{sent} went at once");
    assert_eq!(world.site.info("source").dead_letters_waiting, 400 - sent);
    assert_eq!(world.arrivals(400), Vec::from_iter(0..400));
}

#[test]
fn delayed_messages_leave_by_due_time_and_do_not_outrun_the_store() {
    const COUNT: u64 = 3_000;
    let (mut world, mut rng) = (World::new(), Rng(1));
    world.site.delaying_exchange("later", "fanout");
    world.site.bind("later", "target", Table::default());
    let mut by_due_time: Vec<_> = (0..COUNT).map(|number| (1 + rng.below(1_000), number)).collect();
    by_due_time.iter().for_each(|&(delay, number)| world.site.publish_delayed("later", number, delay as i64));
    by_due_time.sort_unstable();
    (0..20).for_each(|_| world.let_the_store_catch_up());
    world.site.broker.run_due_timers();
    world.clock.fetch_add(1_000, SeqCst);

    world.site.broker.run_due_timers();
    let released = world.site.info("target").ready;
    assert!((1..COUNT).contains(&released), "{released} went, though the store had fallen behind");
    assert_eq!(world.arrivals(COUNT), by_due_time.iter().map(|&(_, number)| number).collect::<Vec<_>>());
}

#[test]
fn what_takes_too_many_steps_is_kept_until_it_takes_fewer() {
    let mut world = World::new();
    let site = &mut world.site;
    site.delaying_exchange("later", "direct");
    site.queue("source", &[("x-dead-letter-exchange", Value::Str(b"later")), ("x-message-ttl", Value::I64(5))]);
    site.queue("wide", &[]);
    for (queue, n) in (0..10_100).map(|n| ("wide", n)).chain([("target", 0)]) {
        let (source, arguments) = ("later".into(), table(&[("n", Value::I64(n))]));
        let binding =
            BindingSpec { source, destination: queue.into(), key: "k".into(), arguments, ..Default::default() };
        site.client.bind(&binding, Repeat::AsAuthor).unwrap();
    }
    let mut keys = Array::default();
    (0..1_000).for_each(|_| keys.push(Value::Str(b"k")));
    let copies = ("CC", Value::Array(keys.view()));
    site.send("", "source", 1, Some(table(&[copies])));
    site.send("later", "k", 2, Some(table(&[copies, ("x-delay", Value::I64(5))])));
    world.clock.fetch_add(10, SeqCst);
    for _ in 0..20 {
        world.let_the_store_catch_up();
        world.site.broker.run_due_timers();
    }
    assert_eq!((world.site.info("source").dead_letters_waiting, world.site.info("target").ready), (1, 0));

    world.site.client.delete_queue("wide", Default::default()).unwrap();
    world.clock.fetch_add(100, SeqCst);
    let mut arrivals = world.arrivals(2);
    arrivals.sort_unstable();
    assert_eq!(arrivals, [1, 2]);
}
