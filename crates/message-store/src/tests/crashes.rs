//! Random work on a failing disk, with a power cut tried after every change to it.
//!
//! Each cut must recover to the model's state after some transaction: not before the last committed one, and never
//! between two. Transactions also run in the middle of spills, checkpoints and backups, as they would on other threads.
//! `WARDMQ_SIM_SEEDS=100..5000` runs other seeds.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::model::{Durable, Model, Outcome, ensure};
use crate::simulation::{Rng, SimDisk, flush, folder, kill, maintain, open, spill_excess, tiny_options};
use crate::verify::verify_in;
use crate::{Error, Lsn, Store};

const STEPS: u32 = 200;

struct World {
    rng: Rng,
    disk: SimDisk,
    /// `None` while it is being opened.
    store: Option<Store>,
    model: Model,
    /// The states that a crash may leave, oldest first.
    history: Vec<(Lsn, Durable)>,
    /// Whether transactions may run in the middle of the store's work.
    interleave: bool,
    crash_points: u32,
    /// The first thing that went wrong inside the disk's hook.
    outcome: Outcome,
}

impl World {
    fn act(&mut self) -> Outcome {
        let Some(store) = self.store.as_ref().filter(|store| store.engine().shared.signals.check().is_ok()) else {
            return Ok(());
        };
        let lsn = self.model.act(store, &mut self.rng)?;
        let durable = self.model.durable();
        if lsn == Lsn::default() {
            return ensure(self.history.last().unwrap().1 == durable, || "a durable change has no LSN".into());
        }
        self.history.push((lsn, durable));
        Ok(())
    }

    fn forget_committed(&mut self) {
        if let Some(store) = &self.store {
            self.history.retain(|(lsn, _)| *lsn >= store.committed());
        }
    }

    fn judge(&self, recovered: &Model) -> Outcome {
        let found = recovered.durable();
        let allowed = self.history.iter().any(|(_, state)| *state == found);
        ensure(allowed, || format!("recovered {found:?}\nbut committed {:?}", self.history[0]))?;
        let unflagged = self.pairs(recovered).any(|(delivered, flagged)| delivered && !flagged);
        ensure(!unflagged, || "a delivered record is not flagged".into())
    }

    /// For each record that is in both: whether it may have been delivered, and whether it came back flagged.
    fn pairs(&self, recovered: &Model) -> impl Iterator<Item = (bool, bool)> {
        let logs = self.model.logs.iter().filter_map(|(id, before)| Some((before, recovered.logs.get(id)?)));
        logs.flat_map(|(before, after)| {
            let pair = |(seq, record): (_, &super::model::Record)| {
                Some((record.may_be_delivered(), after.records.get(seq)?.redelivered))
            };
            before.records.iter().filter_map(pair)
        })
    }

    fn try_power_cut(&mut self) -> Outcome {
        self.crash_points += 1;
        self.forget_committed();
        let (store, recovered) = open(&self.disk.after_power_cut(&mut self.rng)).map_err(|error| error.to_string())?;
        let model = Model::read(&store, recovered);
        kill(&store);
        self.judge(&model?)
    }

    fn after_disk_change(&mut self) -> Outcome {
        self.try_power_cut()?;
        if self.interleave && self.rng.one_in(3) { self.act() } else { Ok(()) }
    }
}

struct Simulation(Arc<Mutex<World>>);

impl Simulation {
    fn run(seed: u64, skip_sync: Option<&'static str>) -> Outcome<u32> {
        let simulation = Simulation(Arc::new(Mutex::new(World {
            rng: Rng(seed),
            disk: SimDisk::default(),
            store: None,
            model: Model::default(),
            history: vec![Default::default()],
            interleave: false,
            crash_points: 0,
            outcome: Ok(()),
        })));
        simulation.disk().state().skip_sync = skip_sync;
        let outcome = simulation.start(false).and_then(|()| (0..STEPS).try_for_each(|_| simulation.step()));
        let world = simulation.0.lock();
        world.store.iter().for_each(kill);
        outcome.map(|()| world.crash_points).map_err(|complaint| format!("seed {seed}: {complaint}"))
    }

    fn disk(&self) -> SimDisk {
        self.0.lock().disk.clone()
    }

    fn below(&self, bound: u64) -> u64 {
        self.0.lock().rng.below(bound)
    }

    fn start(&self, was_closed: bool) -> Outcome {
        let (disk, world) = (self.disk(), Arc::downgrade(&self.0));
        disk.state().hook = Some(Arc::new(move || {
            let world = world.upgrade().unwrap();
            let mut world = world.lock();
            world.outcome = world.outcome.clone().and_then(|()| world.after_disk_change());
        }));
        let (store, recovered) = loop {
            match open(&disk) {
                Err(Error::Sync { .. }) => {}
                Err(error) if error.is_disk_full() => disk.state().capacity = None,
                opened => break opened.map_err(|error| error.to_string())?,
            }
        };
        let mut world = self.0.lock();
        world.store = Some(store.clone());
        let model = Model::read(&store, recovered)?;
        world.judge(&model)?;
        let exact = world.pairs(&model).all(|(delivered, flagged)| delivered == flagged);
        ensure(exact || !was_closed, || "a clean stop flagged a record that was never delivered".into())?;
        world.history = vec![(Lsn::default(), model.durable())];
        (world.model, world.interleave) = (model, true);
        world.try_power_cut()
    }

    fn restart(&self, store: &Store) -> Outcome {
        self.0.lock().interleave = false;
        let was_closed = self.below(3) == 0 && store.close().is_ok();
        kill(store);
        let mut world = self.0.lock();
        world.forget_committed();
        ensure(!was_closed || world.history.len() == 1, || "closing left something uncommitted".into())?;
        world.store = None;
        if world.rng.one_in(2) {
            world.disk = world.disk.clone().after_power_cut(&mut world.rng);
        }
        drop(world);
        self.start(was_closed)
    }

    /// A backup must show the moment at which it began, whatever happens before it is written, and outlive a power cut.
    fn back_up(&self, store: &Store) -> Outcome {
        let (to, disk) = (format!("/data/backup{}", self.below(1 << 32)), self.disk());
        self.0.lock().interleave = false;
        let backup = store.begin_backup();
        let moment = self.0.lock().history.last().unwrap().1.clone();
        self.0.lock().interleave = true;
        (0..self.below(8)).try_for_each(|_| {
            maintain(store);
            self.0.lock().act()
        })?;
        let hook = disk.state().hook.take();
        let outcome = backup.and_then(|backup| backup.write_to(Path::new(&to)));
        disk.state().hook = hook;
        let mut world = self.0.lock();
        match outcome {
            Err(error) if error.is_damage() => return Err(error.to_string()),
            Err(_) => return Ok(()),
            Ok(_) => {}
        }
        let copy = folder(&disk.after_power_cut(&mut world.rng)).sibling(Path::new(&to));
        let report = verify_in(&copy).map_err(|error| error.to_string())?;
        ensure(report.damage.is_empty() && report.torn_tail.is_none(), || format!("{report:?}"))?;
        let (copy, recovered) = Store::open_without_threads(copy, tiny_options()).map_err(|error| error.to_string())?;
        ensure(Model::read(&copy, recovered)?.durable() == moment, || "the backup is of another moment".into())
    }

    fn step(&self) -> Outcome {
        let (disk, store) = (self.disk(), self.0.lock().store.clone().unwrap());
        let spare_room = self.below(3000) as usize;
        match self.below(200) {
            _ if store.engine().shared.signals.check().is_err() => {
                let committed = store.committed();
                ensure(flush(&store).is_err() && store.committed() == committed, || "a failed store went on".into())?;
                self.restart(&store)?;
            }
            0..4 => self.restart(&store)?,
            4 => disk.state().fail_next_sync = true,
            5..7 => {
                let mut state = disk.state();
                state.capacity = Some(state.used() + spare_room);
            }
            7..17 => disk.state().capacity = None,
            17 => self.back_up(&store)?,
            18..21 => (0..6).for_each(|_| maintain(&store)),
            21..50 => maintain(&store),
            50..65 => spill_excess(&store),
            65..95 => {
                _ = flush(&store);
                self.0.lock().try_power_cut()?;
            }
            _ => self.0.lock().act()?,
        }
        self.0.lock().outcome.clone()
    }
}

#[test]
fn every_crash_point_recovers_to_a_committed_state() {
    let seeds = std::env::var("WARDMQ_SIM_SEEDS").unwrap_or("0..24".into());
    let (from, to) = seeds.split_once("..").expect("seeds are FROM..TO");
    let seeds = from.parse::<u64>().unwrap()..to.parse().unwrap();
    let expected = 150 * (seeds.end - seeds.start) as u32;
    let points: u32 = seeds.map(|seed| Simulation::run(seed, None).unwrap_or_else(|failure| panic!("{failure}"))).sum();
    println!("{points} crash points");
    assert!(points >= expected, "only {points} crash points");
}

#[test]
fn the_simulation_fails_without_any_one_kind_of_sync() {
    for ending in [".wal", "/spare", "/changes-2", ".seg", "/snapshot.next", "/wal", "/segments", "/messages", "/data"]
    {
        assert!(
            (0..24).any(|seed| Simulation::run(seed, Some(ending)).is_err()),
            "syncing {ending} made no difference"
        );
    }
}
