//! Random steps on a small disk, which the broker and another program fill.
//!
//! Safety: no confirmed message is lost, none comes twice, and the broker never finds its disk full by its own doing.
//! Progress: consumers alone drain it all, and a purge alone makes room. `WARDMQ_SIM_SEEDS` is as in `simulation`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use wardmq_broker::{Outcome, QueueOptions, Repeat, Settlement};
use wardmq_message_store::Store;
use wardmq_message_store::simulation::{self, Rng, SimDisk};
use wardmq_protocol::{ReplyCode, Table, Value};

use crate::tenant::{Site, number_of};

const CAPACITY: usize = 40_000;
const STEPS: u64 = 150;
/// Each has a route to `target`, where `later` is a delayed-message exchange.
const SOURCES: [&str; 4] = ["expiring", "short", "rejecting", "later"];
const LIFETIME_MS: i64 = 500;
/// Rounds of maintenance without any progress, after which the broker counts as stuck.
const PATIENCE: u32 = 60;

const EVENTS: [&str; 8] = [
    "alarm",
    "another program fills the disk",
    "declare refused",
    "letters wait",
    "power cut while full",
    "purge of waiting letters",
    "reject in a transaction while full",
    "room is used up",
];

struct World {
    rng: Rng,
    disk: SimDisk,
    clock: Arc<AtomicU64>,
    site: Site,
    published: u64,
    /// Confirmed, and not yet consumed. A number tells its source.
    owed: BTreeSet<u64>,
    /// Those of `owed` that a purge may have taken.
    purged: BTreeSet<u64>,
    events: BTreeSet<&'static str>,
}

fn source_of(number: u64) -> &'static str {
    SOURCES[number as usize % SOURCES.len()]
}

impl World {
    fn new(seed: u64) -> Self {
        let (disk, clock) = (SimDisk::default(), Arc::new(AtomicU64::new(1_000_000)));
        disk.state().capacity = Some(CAPACITY);
        let mut site = Site::open(&disk, &clock);
        site.queue("target", &[]);
        let route = [("x-dead-letter-exchange", Value::Str(b"")), ("x-dead-letter-routing-key", Value::Str(b"target"))];
        site.queue("expiring", &[route[0], route[1], ("x-message-ttl", Value::I64(LIFETIME_MS))]);
        site.queue("short", &[route[0], route[1], ("x-max-length", Value::I64(5))]);
        site.queue("rejecting", &route);
        site.delaying_exchange("later", "fanout");
        site.bind("later", "target", Table::default());
        let (published, owed, purged, events) = Default::default();
        let world = Self { rng: Rng(seed), disk, clock, site, published, owed, purged, events };
        world.sync();
        world
    }

    fn store(&self) -> &Store {
        self.site.broker.store()
    }

    fn sync(&self) {
        let has_shrunk = self.disk.state().capacity != Some(CAPACITY);
        let flushed = simulation::flush(self.store());
        assert!(flushed.is_ok() || has_shrunk, "the broker has filled its own disk: {flushed:?}");
    }

    fn note(&mut self, event: &'static str, happened: bool) {
        self.events.extend(happened.then_some(event));
    }

    fn work_in_background(&mut self) {
        self.sync();
        simulation::spill_excess(self.store());
        simulation::maintain(self.store());
        self.site.broker.run_due_timers();
        self.sync();
    }

    fn step(&mut self) {
        let is_full = !self.store().has_room_to_move();
        self.note("room is used up", is_full);
        self.note("letters wait", is_full && self.site.info("expiring").dead_letters_waiting > 0);
        match self.rng.below(100) {
            0..30 => self.publish_until_held_back(),
            30..45 => self.pass_time(100),
            45..60 => self.reject(is_full),
            60..66 => self.consume("target", 3),
            66..72 => self.consume("expiring", 1),
            72..76 => self.declare(is_full),
            76..78 => self.purge("rejecting"),
            78..81 => {
                self.note("power cut while full", is_full);
                self.cut_power();
            }
            _ => {}
        }
        self.work_in_background();
    }

    fn publish_until_held_back(&mut self) {
        let source = self.rng.below(SOURCES.len() as u64);
        for _ in 0..20 {
            if self.site.broker.backpressure().is_some() {
                return self.note("alarm", self.site.broker.alarms().disk);
            }
            self.published += 1;
            let number = self.published * SOURCES.len() as u64 + source;
            match source_of(number) {
                "later" => self.site.publish_delayed("later", number, 1 + self.rng.below(2_000) as i64),
                queue => self.site.publish(queue, number),
            }
            self.owed.insert(number);
        }
    }

    fn pass_time(&mut self, ms: u64) {
        self.clock.fetch_add(ms, SeqCst);
    }

    fn reject(&mut self, is_full: bool) {
        let held = std::iter::from_fn(|| self.site.get("rejecting")).take(8);
        let mut rejected: Vec<_> = held.map(|(_, held)| Settlement { held, outcome: Outcome::Rejected }).collect();
        let before = self.site.info("target").ready;
        if self.rng.one_in(2) {
            self.note("reject in a transaction while full", is_full && !rejected.is_empty());
            self.site.client.commit_transaction(&mut Default::default(), &[], None, rejected, |_| {}).unwrap();
        } else {
            self.site.client.settle(&mut rejected);
        }
        assert!(!is_full || self.site.info("target").ready == before, "a letter moved with no room for it");
    }

    fn consume(&mut self, queue: &str, count: usize) {
        let permit = self.site.client.queue(queue).unwrap();
        for message in self.site.client.fetch(&permit, count, Outcome::Acked).unwrap() {
            let number = number_of(&message.body);
            assert!(self.owed.remove(&number), "{number} came twice");
            assert!(!self.purged.contains(&number) || queue == "target", "{number} outlived a purge");
        }
    }

    fn declare(&mut self, is_full: bool) {
        let durable = QueueOptions { durable: true, ..QueueOptions::default() };
        let client = &mut self.site.client;
        assert!(!client.declare_queue(Some("target"), &durable, Repeat::AsAuthor).unwrap().is_new);
        let refused = client.declare_queue(Some("new"), &durable, Repeat::AsAuthor).err().map(|it| it.code());
        assert_eq!(refused, is_full.then_some(ReplyCode::ResourceError));
        client.delete_queue("new", Default::default()).unwrap();
        self.note("declare refused", is_full);
    }

    fn purge(&mut self, queue: &str) {
        self.note("purge of waiting letters", self.site.info(queue).dead_letters_waiting > 0);
        let permit = self.site.client.queue(queue).unwrap();
        self.site.client.purge(&permit).unwrap();
        let left = self.site.info(queue);
        assert_eq!((left.ready, left.dead_letters_waiting), (0, 0));
        self.purged.extend(self.owed.iter().filter(|&&number| source_of(number) == queue));
    }

    fn cut_power(&mut self) {
        let (left, capacity) = (self.disk.after_power_cut(&mut self.rng), self.disk.state().capacity);
        left.state().capacity = capacity;
        simulation::kill(self.store());
        self.site.broker.close();
        self.site = Site::open(&left, &self.clock);
        self.disk = left;
    }

    fn let_another_program_fill_the_disk(&mut self) {
        self.store().check_space();
        let free = self.store().stats().free_disk_bytes as usize;
        self.disk.state().capacity = Some(CAPACITY - free);
        self.store().check_space();
        self.note("another program fills the disk", true);
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool, work: impl Fn(&mut Self)) {
        let mut idle = 0;
        while !is_done(self) {
            let before = self.owed.len();
            work(self);
            self.work_in_background();
            idle = if self.owed.len() < before { 0 } else { idle + 1 };
            assert!(idle < PATIENCE, "stuck before {what}: {} are owed, {:?}", self.owed.len(), self.file_sizes());
        }
    }

    fn file_sizes(&self) -> Vec<(String, usize)> {
        self.disk.files().into_iter().map(|(path, bytes)| (path, bytes.len())).collect()
    }

    fn drain(&mut self) {
        self.pass_time(10_000);
        self.run_until(
            "all has drained",
            |world| world.owed.is_subset(&world.purged),
            |world| {
                world.reject(false);
                ["target", "short"].into_iter().for_each(|queue| world.consume(queue, 10));
            },
        );
    }

    fn remove_everything(&mut self) {
        self.site.client.delete_exchange("later", Default::default()).unwrap();
        ["expiring", "short", "rejecting", "target"].into_iter().for_each(|queue| self.purge(queue));
    }
}

#[test]
fn the_broker_gets_out_of_a_full_disk_and_loses_nothing() {
    let mut events = BTreeSet::new();
    for seed in crate::simulation::seeds() {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..STEPS).for_each(|_| world.step());
        match seed % 3 {
            0 => world.drain(),
            1 => world.remove_everything(),
            _ => {
                (0..10).for_each(|_| world.work_in_background());
                world.let_another_program_fill_the_disk();
                world.consume("target", 3);
                world.remove_everything();
            }
        }
        world.run_until("publishers go on", |world| world.site.broker.backpressure().is_none(), |_| {});
        simulation::flush(world.store()).unwrap();
        events.append(&mut world.events);
    }
    assert_eq!(events, EVENTS.into(), "some kind of step never occurred");
}
