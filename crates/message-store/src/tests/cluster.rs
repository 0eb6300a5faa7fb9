//! Three or five members on disks that lose power, under a consensus that the test plays itself.
//!
//! Leaders come and go at any write, also in the middle of a checkpoint, and their last entry is committed or not. Every
//! member, and whatever a power cut would leave of it, must have the leader's state after the same entry.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::model::{Durable, Model, Outcome, ensure};
use crate::backup::Copy;
use crate::codec::Reader;
use crate::folder::Folder;
use crate::follower::make_member_in;
use crate::op::Op;
use crate::simulation::{Rng, SimDisk, flush, folder, kill, maintain, open, spill_excess, tiny_options};
use crate::verify::verify_in;
use crate::{Entry, EntryLog, Error, Follower, Replicator, Store};

const STEPS: u32 = 500;

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    NoSyncOf(&'static str),
    NoSkip,
}

/// What stays of a member when its process ends.
#[derive(Clone)]
struct Home {
    disk: SimDisk,
    root: String,
    /// It has said that it has the committed entries before this one.
    has: u64,
}

impl Home {
    fn folder(&self) -> Folder {
        folder(&self.disk).sibling(Path::new(&self.root))
    }

    fn open(&self) -> Outcome<(EntryLog, Follower)> {
        let (log, _) = text(EntryLog::open_in(&self.folder(), &tiny_options()))?;
        ensure(log.range().end >= self.has, || format!("{log:?} has lost entries before {}", self.has))?;
        Ok((log.clone(), text(Follower::open_without_threads(self.folder(), tiny_options(), log, 0))?))
    }
}

/// What the disks' hooks and the leader's writer reach too.
struct World {
    rng: Rng,
    fault: Fault,
    homes: Vec<Home>,
    logs: Vec<EntryLog>,
    history: Vec<Entry>,
    /// The state before each entry, and after the last.
    states: Vec<Durable>,
    leader: Option<(usize, Store, Model)>,
    outcome: Outcome,
}

fn text<T>(outcome: Result<T, Error>) -> Outcome<T> {
    outcome.map_err(|error| error.to_string())
}

fn next_entry(store: &Store) -> u64 {
    store.engine().journal.member.as_ref().unwrap().next_entry.load(SeqCst)
}

impl World {
    fn act(&mut self) -> Outcome {
        match &mut self.leader {
            Some((_, store, model)) if store.engine().shared.signals.check().is_ok() => {
                model.act(store, &mut self.rng).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Opens what a power cut would leave, as it is or caught up.
    fn try_power_cut(&mut self, member: usize) -> Outcome {
        let home = Home { disk: self.homes[member].disk.after_power_cut(&mut self.rng), ..self.homes[member].clone() };
        let report = text(verify_in(&home.folder()))?;
        ensure(report.damage.is_empty(), || format!("{report:?}"))?;
        let (_, mut follower) = home.open()?;
        let from = next_entry(follower.store()) as usize;
        let end = if self.rng.one_in(2) { from } else { self.history.len() };
        (from..end).try_for_each(|at| text(follower.apply(at as u64, &self.history[at].ops)))?;
        let (store, recovered) = follower.lead(Writer(Weak::new()));
        let found = Model::read(&store, recovered).map(|model| model.durable());
        kill(&store);
        ensure(found? == self.states[end], || format!("member {member} differs before entry {end}"))
    }
}

/// Writes the committed entries that `member` lacks, over any that were not committed.
fn catch_up(world: &Mutex<World>, member: usize) -> Outcome {
    let (log, has, lacking) = {
        let world = world.lock();
        let has = world.homes[member].has;
        (world.logs[member].clone(), has, world.history[has as usize..].to_vec())
    };
    text(log.write(has, &lacking))?;
    world.lock().homes[member].has += lacking.len() as u64;
    Ok(())
}

struct Writer(Weak<Mutex<World>>);

impl Replicator for Writer {
    fn commit(&self, ops: Bytes) -> Option<u64> {
        let shared = self.0.upgrade()?;
        let mut world = shared.lock();
        let (leader, _, model) = world.leader.as_ref()?;
        let (leader, state, number) = (*leader, model.durable(), world.history.len() as u64);
        let ops = if world.fault == Fault::NoSkip { without_skips(&ops) } else { ops };
        let (entry, log, fate) = (Entry { head: Bytes::new(), ops }, world.logs[leader].clone(), world.rng.below(24));
        if fate > 0 {
            world.history.push(entry.clone());
            world.states.push(state);
        }
        drop(world);
        log.write(number, &[entry]).unwrap();
        shared.lock().homes[leader].has += u64::from(fate > 0);
        (fate > 1).then_some(number)
    }
}

fn without_skips(ops: &[u8]) -> Bytes {
    let (mut reader, mut kept) = (Reader(ops), Vec::new());
    while let rest @ [_, ..] = reader.0 {
        if !matches!(Op::decode(&mut reader).unwrap(), Op::Skip { .. }) {
            kept.extend(&rest[..rest.len() - reader.0.len()]);
        }
    }
    kept.into()
}

struct Simulation {
    world: Arc<Mutex<World>>,
    /// `None` for the leader.
    followers: Vec<Option<Follower>>,
}

impl Simulation {
    fn run(seed: u64, fault: Fault) -> Outcome {
        let mut rng = Rng(seed);
        let new_home = |_| Home { disk: SimDisk::default(), root: "/data/messages".into(), has: 0 };
        let homes: Vec<_> = (0..3 + seed % 2 * 2).map(new_home).collect();
        let first_state = found_on(&homes[0], &mut rng)?;
        for home in &homes {
            text(make_member_in(&home.folder(), 0, &[]))?;
            home.disk.state().skip_sync = if let Fault::NoSyncOf(ending) = fault { Some(ending) } else { None };
        }
        let (logs, followers) = homes
            .iter()
            .map(|home| home.open().map(|(log, it)| (log, Some(it))))
            .collect::<Outcome<(Vec<_>, Vec<_>)>>()?;
        let (history, leader, outcome) = (Vec::new(), None, Ok(()));
        let world = World { rng, fault, homes, logs, history, states: vec![first_state], leader, outcome };
        let mut simulation = Self { world: Arc::new(Mutex::new(world)), followers };
        let outcome = (1..simulation.followers.len())
            .try_for_each(|member| simulation.install(0, member))
            .and_then(|()| (0..STEPS).try_for_each(|_| simulation.step()));
        (0..simulation.followers.len()).for_each(|member| kill(&simulation.store(member)));
        outcome.map_err(|complaint| format!("seed {seed}: {complaint}"))
    }

    fn below(&self, bound: usize) -> usize {
        self.world.lock().rng.below(bound as u64) as usize
    }

    fn store(&self, member: usize) -> Store {
        let of_leader = || self.world.lock().leader.as_ref().map(|(_, store, _)| store.clone());
        let store = self.followers[member].as_ref().map(|follower| follower.store().clone()).or_else(of_leader);
        store.unwrap_or_else(|| open(&SimDisk::default()).unwrap().0)
    }

    fn watch(&self, member: usize) {
        let (disk, world) = (self.world.lock().homes[member].disk.clone(), Arc::downgrade(&self.world));
        disk.state().hook = Some(Arc::new(move || {
            let Some(world) = world.upgrade() else { return };
            let world = &mut *world.lock();
            let tried = if world.rng.one_in(12) { world.try_power_cut(member) } else { Ok(()) };
            let acted = if world.rng.one_in(3) { world.act() } else { Ok(()) };
            world.outcome = world.outcome.clone().and(tried).and(acted);
        }));
    }

    fn stop(&mut self, member: usize) {
        kill(&self.store(member));
        self.followers[member] = None;
        let former = self.world.lock().leader.take_if(|(leader, ..)| *leader == member);
        drop(former);
    }

    fn start(&mut self, member: usize) -> Outcome {
        self.watch(member);
        let home = self.world.lock().homes[member].clone();
        let (log, follower) = home.open()?;
        self.world.lock().logs[member] = log;
        self.followers[member] = Some(follower);
        Ok(())
    }

    fn crash(&mut self, member: usize) -> Outcome {
        self.stop(member);
        let world = &mut *self.world.lock();
        if world.rng.one_in(2) {
            world.homes[member].disk = world.homes[member].disk.after_power_cut(&mut world.rng);
        }
        Ok(())
    }

    fn step_down(&mut self, member: usize) -> Outcome {
        self.stop(member);
        let home = self.world.lock().homes[member].clone();
        let log = self.world.lock().logs[member].clone();
        self.followers[member] =
            Some(text(Follower::open_without_threads(home.folder(), tiny_options(), log, home.has))?);
        Ok(())
    }

    fn apply(&mut self, member: usize, most: u64) -> Outcome {
        catch_up(&self.world, member)?;
        let (Some(follower), log) = (&mut self.followers[member], self.world.lock().logs[member].clone()) else {
            return Ok(());
        };
        // After a restart, consensus offers some entries again.
        let from = next_entry(follower.store()).saturating_sub(1).max(log.range().start);
        for number in from..log.range().end.min(from.saturating_add(most)) {
            text(follower.apply(number, &text(log.read(number..number + 1, 0))?[0].ops))?;
        }
        Ok(())
    }

    fn elect(&mut self, member: usize) -> Outcome {
        self.apply(member, u64::MAX)?;
        let (store, recovered) = self.followers[member].take().unwrap().lead(Writer(Arc::downgrade(&self.world)));
        let (model, world) = (Model::read(&store, recovered)?, &mut *self.world.lock());
        let is_flagged = model.logs.values().flat_map(|log| log.records.values()).all(|record| record.redelivered);
        let is_same = Some(&model.durable()) == world.states.last();
        world.leader = Some((member, store, model));
        ensure(is_same && is_flagged, || format!("the new leader {member} differs"))
    }

    /// Replaces one member's store by a copy of another's, which goes on working meanwhile.
    fn install(&mut self, from: usize, to: usize) -> Outcome {
        let source = self.store(from);
        let Ok(backup) = source.begin_backup() else { return Ok(()) };
        let (end, root) = (backup.next_entry(), format!("/data/messages{}", self.below(1 << 32)));
        let home = Home { root, has: end, ..self.world.lock().homes[to].clone() };
        if from == to || end < next_entry(&self.store(to)) || self.followers[to].is_none() {
            return Ok(());
        }
        (0..self.below(6)).for_each(|_| maintain(&source));
        let mut copy = text(Copy::begin_in(home.folder()))?;
        text(backup.send(|part| copy.add(&part).map(drop)))?;
        text(make_member_in(&home.folder(), end, &[]))?;
        self.stop(to);
        let has = std::mem::replace(&mut self.world.lock().homes[to], Home { has: 0, ..home }).has;
        let log = self.world.lock().logs[to].clone();
        if has <= end {
            text(log.write(end, &[]))?;
        }
        self.world.lock().homes[to].has = has.max(end);
        self.start(to)
    }

    fn step(&mut self) -> Outcome {
        let (member, other) = (self.below(self.followers.len()), self.below(self.followers.len()));
        let Some(leader) = self.followers.iter().position(Option::is_none) else { return self.elect(member) };
        let busy = if self.below(2) == 0 { leader } else { member };
        match self.below(200) {
            _ if self.store(leader).engine().shared.signals.check().is_err() => self.step_down(leader)?,
            0..2 => self.step_down(leader)?,
            2..6 => self.crash(busy).and_then(|()| self.start(busy))?,
            6..8 => self.install(busy, other)?,
            8..16 => {
                let log = self.world.lock().logs[busy].clone();
                text(log.trim(u64::MAX, self.below(2) == 0))?;
            }
            16..22 => (0..6).for_each(|_| maintain(&self.store(busy))),
            22..60 => maintain(&self.store(busy)),
            60..75 => spill_excess(&self.store(busy)),
            75..100 => self.apply(member, 2 + self.below(8) as u64)?,
            100..130 => _ = flush(&self.store(leader)),
            _ => self.world.lock().act()?,
        }
        self.world.lock().outcome.clone()
    }
}

/// Works on a store that stands alone, and returns what it then holds.
fn found_on(home: &Home, rng: &mut Rng) -> Outcome<Durable> {
    let (store, mut model) = (text(open(&home.disk))?.0, Model::default());
    for _ in 0..rng.below(60) {
        model.act(&store, rng)?;
        maintain(&store);
    }
    text(store.close()).map(|()| model.durable())
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("WARDMQ_SIM_SEEDS").unwrap_or("0..16".into());
    let (from, to) = seeds.split_once("..").expect("seeds are FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn members_agree_through_step_downs_power_cuts_and_installs() {
    seeds().for_each(|seed| Simulation::run(seed, Fault::None).unwrap_or_else(|failure| panic!("{failure}")));
}

#[test]
fn the_simulation_fails_without_a_sync_or_without_skips() {
    let syncs = [".log", "/floor", "/cluster"].map(Fault::NoSyncOf);
    for (number, fault) in syncs.into_iter().chain([Fault::NoSkip]).enumerate() {
        assert!((0..32).any(|seed| Simulation::run(seed, fault).is_err()), "fault {number} made no difference");
    }
}

#[test]
fn a_members_store_stands_alone_only_after_it_has_left() {
    let home = Home { disk: SimDisk::default(), root: "/data/messages".into(), has: 0 };
    make_member_in(&home.folder(), 0, &[]).unwrap();
    let (log, mut follower) = home.open().unwrap();
    let mut ops = Vec::new();
    Op::Put { key: b"key", value: b"value" }.encode(&mut ops);
    log.write(0, &[Entry { head: Bytes::new(), ops: ops.clone().into() }]).unwrap();
    follower.apply(0, &ops).unwrap();
    assert!(matches!(open(&home.disk.after_power_cut(&mut Rng(0))), Err(Error::InCluster { .. })));
    follower.leave().unwrap();
    assert_eq!(open(&home.disk.after_power_cut(&mut Rng(0))).unwrap().1.catalog[&b"key"[..]], b"value");
}
