//! Tests on a simulated disk, with the background work driven by hand. `tests/it` has those with threads and files.

#[cfg(test)]
mod browsing;
#[cfg(test)]
mod cluster;
#[cfg(test)]
mod crashes;
#[cfg(test)]
mod damage;
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "the fuzz target reaches it"))]
pub mod fuzz;
#[cfg(test)]
mod hollowing;
#[cfg(test)]
mod model;
#[cfg(test)]
mod ranges;
#[cfg(test)]
mod sharing;
#[cfg(test)]
mod space;
#[cfg(test)]
mod upgrade;

use crate::simulation::*;
use crate::{Error, Log, RunBuilder, Store};

/// Runs the background work until an idle store has nothing left to do.
fn come_to_rest(store: &Store) {
    for _ in 0..40 {
        _ = flush(store);
        spill_excess(store);
        maintain(store);
    }
}

#[cfg(test)]
fn segment_bytes(disk: &SimDisk) -> usize {
    disk.files().iter().filter(|(path, _)| path.ends_with(".seg")).map(|(_, bytes)| bytes.len()).sum()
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

/// Gives each log one record, all with the same body of `size` bytes.
fn publish_large(store: &Store, logs: &[Log], number: u64, size: usize) {
    let mut builder = RunBuilder::default();
    builder.push(size as u32, |out| out.extend(body(number)));
    let (run, mut txn) =
        (builder.finish(store).with_body(Some(store.new_body(vec![number as u8; size]))), store.begin());
    logs.iter().for_each(|log| _ = txn.append(log, &run, true));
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
