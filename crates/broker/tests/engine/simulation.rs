//! Random steps on the broker and on the [model](crate::model), which must agree after each.
//!
//! The power is cut between steps, or at a write or sync within one. The broker then opens on what is left, and each
//! fact must be as it was at some moment since the last commit. `WARDMQ_SIM_SEEDS=100..5000` runs other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use wardmq_broker::{Consumer, Held, Outcome, Settlement};
use wardmq_message_store::Lsn;
use wardmq_message_store::simulation::{self, Rng, SimDisk};

use crate::harness::{self, Harness, KEYS};
use crate::model::{Entry, Model, PREFETCH, Place, Queue, Right};

const STEPS: u64 = 300;
const QUEUES: u64 = 4;
/// Long enough for the broker to look at its routes after a change of rights.
const REVIEW_MS: u64 = 30;

/// What the seeds together must bring about.
const EVENTS: [&str; 22] = [
    "declare",
    "declare refused",
    "bind",
    "bind refused",
    "publish",
    "publish to a suspended binding",
    "deliver",
    "get",
    "get refused",
    "consume refused",
    "ack",
    "reject",
    "requeue",
    "expire",
    "dead-letter",
    "delivery withheld",
    "waiting letters freed",
    "letters wait through a restart",
    "clean stop",
    "power cut between steps",
    "power cut within a step",
    "unconfirmed change lost",
];

/// What a power cut left, and the last commit before it.
type Cut = (SimDisk, Lsn);

struct World {
    rng: Rng,
    disk: SimDisk,
    clock: Arc<AtomicU64>,
    harness: Harness,
    consumers: Vec<Arc<Consumer>>,
    held: BTreeMap<Entry, Held>,
    model: Model,
    /// The states since the broker opened, each with the commit that makes it safe.
    history: Vec<(Lsn, Model)>,
    /// Set by the disk in the middle of a step.
    cut: Arc<Mutex<Option<Cut>>>,
    published: u64,
    events: BTreeSet<&'static str>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (disk, clock) = (SimDisk::default(), Arc::new(AtomicU64::new(1_000_000)));
        let mut harness = Harness::open(&disk, &harness::access(), &clock);
        harness.set_up();
        Self {
            rng: Rng(seed),
            disk,
            clock,
            harness,
            consumers: Vec::new(),
            held: BTreeMap::new(),
            model: Model::default(),
            history: vec![Default::default()],
            cut: Arc::default(),
            published: 0,
            events: BTreeSet::new(),
        }
    }

    fn now(&self) -> u64 {
        self.clock.load(SeqCst)
    }

    fn note(&mut self, event: &'static str, happened: bool) {
        self.events.extend(happened.then_some(event));
    }

    /// The model as it is now is safe once `lsn` is committed.
    fn record(&mut self, lsn: Lsn) {
        self.history.push((lsn, self.model.clone()));
    }

    fn step(&mut self) {
        let store = self.harness.broker.store().clone();
        let queue = self.rng.pick(self.model.queues.clone());
        match (self.rng.below(100), queue) {
            (0..4, _) | (_, None) => self.declare(),
            (4..9, Some(queue)) => self.bind(queue),
            (9..35, _) => self.publish(),
            (35..38, Some(queue)) => self.subscribe(queue),
            (38..47, Some(queue)) => self.get(queue),
            (47..65, _) => self.settle(),
            (65..73, _) => self.pass_time(40),
            (73..79, _) => self.change_right(),
            (79..84, _) => simulation::flush(&store).unwrap(),
            (84..91, _) => simulation::maintain(&store),
            (91..93, _) => simulation::spill_excess(&store),
            (93..97, _) => self.plan_power_cut(),
            (97..99, _) => {
                self.note("power cut between steps", true);
                let left = self.disk.after_power_cut(&mut self.rng);
                return self.restart((left, store.committed()));
            }
            _ => {
                self.note("clean stop", true);
                self.disk.state().hook = None;
                self.harness.broker.close();
                store.close().unwrap();
                return self.restart((self.disk.clone(), store.latest()));
            }
        }
        self.catch_up();
        let cut = self.cut.lock().take();
        if let Some(cut) = cut {
            self.note("power cut within a step", true);
            self.restart(cut);
        }
    }

    fn declare(&mut self) {
        let queue = self.rng.below(QUEUES);
        if self.model.queues.contains(&queue) {
            return assert!(self.harness.declare(queue).is_ok());
        }
        let declared = self.harness.declare(queue);
        assert_eq!(declared.is_ok(), self.model.has(Right::DeadLetter), "{declared:?}");
        self.note(if declared.is_ok() { "declare" } else { "declare refused" }, true);
        if let Ok(lsn) = declared {
            self.model.queues.insert(queue);
            self.record(lsn);
        }
    }

    fn bind(&mut self, queue: Queue) {
        let key = self.rng.pick(KEYS).unwrap();
        let (bound, is_new) = (self.harness.bind(queue, key), !self.model.bindings.contains(&(queue, key)));
        assert_eq!(bound.is_ok(), self.model.has(Right::Bind) || !is_new, "{bound:?}");
        self.note(if bound.is_ok() { "bind" } else { "bind refused" }, is_new);
        if let (Ok(lsn), true) = (bound, is_new) {
            self.model.bindings.insert((queue, key));
            self.record(lsn);
        }
    }

    fn publish(&mut self) {
        let key = self.rng.pick(KEYS).unwrap();
        let (queues, is_bound) = (self.model.route(key), self.model.bindings.iter().any(|binding| binding.1 == key));
        self.note(if queues.is_empty() { "publish to a suspended binding" } else { "publish" }, is_bound);
        self.publish_to("in", key, &queues);
    }

    fn publish_to(&mut self, exchange: &str, key: &str, queues: &[Queue]) {
        self.published += 1;
        let (published_at, number) = (self.now(), self.published);
        let (is_routed, lsn) = self.harness.publish(exchange, key, number);
        assert_eq!(is_routed, !queues.is_empty());
        if is_routed {
            self.model
                .entries
                .extend(queues.iter().map(|&queue| (Entry { queue, published_at, number }, Place::Ready)));
            self.record(lsn);
        }
    }

    fn subscribe(&mut self, queue: Queue) {
        if !self.model.consumers.contains(&queue) {
            let consumer = self.harness.subscribe(queue).ok();
            assert_eq!(consumer.is_some(), self.model.has(Right::Consume));
            self.note("consume refused", consumer.is_none());
            self.model.consumers.extend(consumer.is_some().then_some(queue));
            self.consumers.extend(consumer);
        }
    }

    fn get(&mut self, queue: Queue) {
        let got = self.harness.get(queue);
        assert_eq!(got.is_ok(), self.model.has(Right::Consume));
        let Ok(got) = got else { return self.note("get refused", true) };
        assert_eq!(got.as_ref().map(|got| got.0), self.model.at(queue, Place::Ready).next());
        if let Some((entry, held)) = got {
            self.note("get", true);
            self.model.entries.insert(entry, Place::Fetched);
            self.held.insert(entry, held);
        }
    }

    fn settle(&mut self) {
        let Some(entry) = self.rng.pick(self.held.keys().copied()) else { return };
        let (event, outcome, place) = match self.rng.below(5) {
            0..2 => ("ack", Outcome::Acked, None),
            2..4 => ("reject", Outcome::Rejected, Some(Place::Waiting)),
            _ => ("requeue", Outcome::Requeued, Some(Place::Ready)),
        };
        self.note(event, true);
        self.harness.reader.settle(&mut vec![Settlement { held: self.held.remove(&entry).unwrap(), outcome }]);
        self.model.entries.remove(&entry);
        self.model.entries.extend(place.map(|place| (entry, place)));
    }

    fn pass_time(&mut self, ms: u64) {
        self.clock.fetch_add(ms, SeqCst);
        self.run_timers();
    }

    /// Dead letters wait while the store is behind, which the model knows nothing of.
    fn run_timers(&mut self) {
        let broker = &self.harness.broker;
        for _ in 0..100 {
            broker.run_due_timers();
            if !broker.store().is_behind() {
                return;
            }
            simulation::flush(broker.store()).unwrap();
            simulation::spill_excess(broker.store());
            simulation::maintain(broker.store());
        }
        panic!("the store does not catch up");
    }

    fn change_right(&mut self) {
        let right = self.rng.pick([Right::Bind, Right::DeadLetter, Right::Consume]).unwrap();
        let is_held = self.model.revoked.remove(&right);
        if !is_held {
            self.model.revoked.insert(right);
        }
        self.harness.set_right(right, is_held);
        self.record(self.harness.broker.store().latest());
        if right == Right::Consume && !is_held {
            self.cut_off_reader();
        }
        self.note("waiting letters freed", self.model.has(Right::DeadLetter) && self.model.count(Place::Waiting) > 0);
        self.pass_time(REVIEW_MS);
    }

    /// Nothing reaches the reader, even before it has looked at its rights and ended its consumers.
    fn cut_off_reader(&mut self) {
        for queue in self.model.consumers.clone() {
            self.note("delivery withheld", self.model.at(queue, Place::Delivered).count() < PREFETCH.into());
            self.publish_to("", &queue.to_string(), &[queue]);
        }
        assert!(self.harness.collect().is_empty(), "a consumer got a message after its right was revoked");
        self.harness.renew();
        assert!(self.consumers.iter().all(|consumer| self.harness.reader.check_consume(consumer.queue()).is_err()));
        let held = std::mem::take(&mut self.held).into_values().collect();
        self.harness.reader.release(std::mem::take(&mut self.consumers), held, Outcome::Failed);
        self.model.disconnect();
    }

    /// Lets the model do what the broker does by itself, and compares the two.
    fn catch_up(&mut self) {
        self.run_timers();
        self.harness.renew();
        let (expired, sent) = (self.model.expire(self.now()), self.model.send_dead_letters());
        let (expected, delivered) = (self.model.deliver(), self.harness.collect());
        self.note("expire", expired > 0);
        self.note("dead-letter", sent > 0);
        self.note("deliver", !expected.is_empty());
        assert_eq!(delivered.iter().map(|delivery| delivery.0).collect::<Vec<_>>(), expected);
        self.held.extend(delivered);

        let Self { harness, model, .. } = &*self;
        for queue in 0..QUEUES {
            let count = |place| model.at(queue, place).count() as u64;
            let counts = (count(Place::Ready), count(Place::Delivered) + count(Place::Fetched), count(Place::Waiting));
            let found = harness.info(queue).map(|info| (info.ready, info.unacked, info.dead_letters_waiting));
            assert_eq!(found, model.queues.contains(&queue).then_some(counts), "ready, unacked and waiting in {queue}");
        }
        assert_eq!(harness.info("dead").unwrap().ready, model.count(Place::Dead), "dead letters");
        assert_eq!(harness.broker.suspended_routes("/").len(), model.suspended_routes(), "suspended routes");
        self.record(harness.broker.store().latest());
    }

    /// The power will fail at one of the next few writes and syncs.
    fn plan_power_cut(&mut self) {
        let (disk, store, cut) = (self.disk.clone(), self.harness.broker.store().clone(), Arc::clone(&self.cut));
        simulation::flush_each_txn(&store, !self.rng.one_in(3));
        let (at, seed) = (disk.state().changes + 1 + self.rng.below(12), self.rng.below(u64::MAX));
        self.disk.state().hook = Some(Arc::new(move || {
            if disk.state().changes == at {
                *cut.lock() = Some((disk.after_power_cut(&mut Rng(seed)), store.committed()));
            }
        }));
    }

    fn restart(&mut self, (disk, committed): Cut) {
        std::mem::replace(&mut self.disk, disk).state().hook = None;
        simulation::kill(self.harness.broker.store());
        self.harness.broker.close();
        self.consumers.clear();
        self.held.clear();
        self.clock.fetch_add(10 * self.rng.below(5), SeqCst);
        self.harness = Harness::open(&self.disk, self.harness.broker.access(), &self.clock);

        let found = self.read_back();
        let safe = self.history.iter().rposition(|(lsn, _)| *lsn <= committed).unwrap();
        let possible: Vec<_> = self.history[safe..].iter().map(|(_, state)| state.facts(self.now())).collect();
        let facts = found.facts(self.now());
        for fact in possible[0].difference(&facts) {
            assert!(possible.iter().any(|state| !state.contains(fact)), "{fact:?} was committed, and is lost");
        }
        for fact in &facts {
            assert!(possible.iter().any(|state| state.contains(fact)), "{fact:?} came back, or never was");
        }
        self.note("unconfirmed change lost", Some(&facts) != possible.last());

        simulation::flush(self.harness.broker.store()).unwrap();
        (self.history, self.model) = (vec![(Lsn::default(), found.clone())], found);
        self.catch_up();
    }

    /// All that a broker holds which has just opened. Waiting letters can be read only in `dead`, so they get their route.
    fn read_back(&mut self) -> Model {
        self.pass_time(REVIEW_MS);
        let queues: BTreeSet<_> = (0..QUEUES).filter(|queue| self.harness.info(queue).is_some()).collect();
        let waiting = queues.iter().any(|queue| self.harness.info(queue).unwrap().dead_letters_waiting > 0);
        assert!(!waiting || !self.model.has(Right::DeadLetter), "letters wait for a live route");
        self.note("letters wait through a restart", waiting);
        self.harness.set_right(Right::DeadLetter, true);
        self.pass_time(REVIEW_MS);
        self.harness.renew();

        let mut found = Model { bindings: self.harness.bindings().collect(), ..Model::default() };
        found.revoked.extend((!self.harness.has_grant()).then_some(Right::Bind));
        found.revoked.extend(self.model.revoked.get(&Right::Consume));
        for &queue in &queues {
            let entries = self.harness.peek(queue);
            assert!(entries.is_sorted_by(|a, b| a < b), "out of order, or there twice: {entries:?}");
            found.entries.extend(entries.into_iter().map(|entry| (entry, Place::Ready)));
        }
        for entry in self.harness.peek("dead") {
            assert_eq!(found.entries.insert(entry, Place::Dead), None, "the dead letter {entry:?} is in two places");
        }
        Model { queues, ..found }
    }
}

pub(crate) fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("WARDMQ_SIM_SEEDS").unwrap_or("0..24".into());
    let (from, to) = seeds.split_once("..").expect("seeds are FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn the_engine_agrees_with_the_model_through_revocations_and_power_cuts() {
    let mut events = BTreeSet::new();
    for seed in seeds() {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..STEPS).for_each(|_| world.step());
        world.disk.state().hook = None;
        events.append(&mut world.events);
    }
    assert_eq!(events, EVENTS.into(), "some kind of step never occurred");
}
