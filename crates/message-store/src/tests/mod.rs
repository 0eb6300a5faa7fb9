//! Tests on a simulated disk, with the background work driven by hand. `tests/it` has those with threads and files.

#[cfg(test)]
mod damage;
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "the fuzz target reaches it"))]
pub mod fuzz;
#[cfg(test)]
mod model;
#[cfg(test)]
mod ranges;
mod sim_disk;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod space;

use std::path::Path;
use std::sync::Arc;

use self::sim_disk::SimDisk;
use crate::folder::Folder;
use crate::options::Tuning;
use crate::signals::Flag;
use crate::{Error, Log, Options, Recovered, RunBuilder, Store};

/// SplitMix64, so that a seed means the same run everywhere.
#[derive(Clone)]
struct Rng(u64);

impl Rng {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }

    fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len() as u64) as usize))
    }
}

const ROOT: &str = "/data/messages";

fn tiny_options() -> Options {
    let tuning = Tuning {
        block: 64,
        segment: 400,
        smallest_compaction: 60,
        unread_memory: 600,
        read_memory: 2000,
        spill_lag: 600,
        writer_lag: 4000,
        checkpoint: 800,
        idle_checkpoint: 200,
        checkpoint_grace: 2,
        idle: 3,
        reserve: 256,
    };
    Options { memory_budget: 3000, min_free_disk: 1000, tuning }
}

fn folder(disk: &SimDisk) -> Folder {
    Folder::new(Arc::new(disk.clone()), Path::new(ROOT))
}

fn open(disk: &SimDisk) -> Result<(Store, Recovered), Error> {
    Store::open_without_threads(folder(disk), tiny_options())
}

/// Ends the process without closing the store. What it wrote stays in the kernel's cache.
fn kill(store: &Store) {
    store.engine().shared.signals.set(Flag::Closed, true);
}

fn flush(store: &Store) -> Result<(), Error> {
    store.engine().journal.flush().map(drop)
}

fn tick(store: &Store) {
    store.engine().keeper.lock().tick(store.engine());
}

fn relieve(store: &Store) {
    store.engine().spiller.relieve(&store.engine().shared);
}

/// Runs the background work until an idle store has nothing left to do.
fn come_to_rest(store: &Store) {
    for _ in 0..20 {
        _ = flush(store);
        relieve(store);
        tick(store);
    }
}

fn new_log(store: &Store) -> Log {
    store.begin().create_log(true)
}

fn body(number: u64) -> Vec<u8> {
    format!("message {number:08}").into_bytes()
}

fn publish(store: &Store, log: &Log, numbers: std::ops::Range<u64>, persistent: bool) {
    let mut builder = RunBuilder::default();
    numbers.for_each(|number| builder.push(16, |out| out.extend(body(number))));
    store.begin().append(log, &builder.finish(store), persistent);
}

/// Takes every ready record, and returns their numbers.
fn drain(log: &Log) -> Result<Vec<u64>, Error> {
    let mut numbers = Vec::new();
    while let Some(taken) = log.take(1000, 1 << 20)? {
        for record in taken.run.records() {
            numbers.push(std::str::from_utf8(&record[8..]).unwrap().parse().unwrap());
        }
    }
    Ok(numbers)
}
