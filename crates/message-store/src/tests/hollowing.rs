//! What is settled before it is written takes no payload to the disk, and all else does.

use std::ops::Range;

use super::sharing::{fan_out, with_logs};
use super::*;

const RUN: u64 = 10;

fn is_on(disk: &SimDisk, number: u64) -> bool {
    let body = body(number);
    disk.files().iter().any(|(_, file)| file.windows(body.len()).any(|window| window == body))
}

fn consume(store: &Store, log: &Log, seqs: Range<u64>) {
    drain(log).unwrap();
    store.begin().settle(log, seqs);
}

/// What each log has after a crash, and the number that its next record gets.
fn after_a_crash(disk: &SimDisk, store: &Store) -> Vec<(Vec<u64>, u64)> {
    kill(store);
    let (store, recovered) = open(disk).unwrap();
    let state = |log| {
        let kept = drain(log).unwrap();
        publish(&store, log, 0..1, true);
        (kept, log.take(1, 1 << 20).unwrap().unwrap().first)
    };
    recovered.logs.iter().map(state).collect()
}

#[test]
fn only_a_run_that_is_settled_whole_is_left_out() {
    let (disk, store, logs) = with_logs(1);
    (0..4).for_each(|run| publish(&store, &logs[0], run * RUN..(run + 1) * RUN, true));
    consume(&store, &logs[0], 0..RUN + 7);
    store.begin().settle(&logs[0], RUN + 8..4 * RUN - 1);
    flush(&store).unwrap();
    assert_eq!([0, 1, 2, 3].map(|run| is_on(&disk, run * RUN)), [false, true, false, true]);
    assert_eq!(after_a_crash(&disk, &store), [(vec![RUN + 7, 4 * RUN - 1], 4 * RUN)]);
}

#[test]
fn a_fanout_is_written_while_any_of_its_logs_has_it() {
    for slow in [None, Some(0), Some(1), Some(2)] {
        let (disk, store, logs) = with_logs(3);
        fan_out(&store, &logs, 0..RUN);
        (0..3).filter(|&index| Some(index) != slow).for_each(|index| consume(&store, &logs[index], 0..RUN));
        flush(&store).unwrap();
        assert_eq!(is_on(&disk, 0), slow.is_some());
        let kept = |index| (if Some(index) == slow { Vec::from_iter(0..RUN) } else { Vec::new() }, RUN);
        assert_eq!(after_a_crash(&disk, &store), [0, 1, 2].map(kept));
    }
}

#[test]
fn what_is_delivered_or_settled_only_later_is_written() {
    let (disk, store, logs) = with_logs(1);
    publish(&store, &logs[0], 0..RUN, true);
    drain(&logs[0]).unwrap();
    flush(&store).unwrap();
    store.begin().settle(&logs[0], 0..RUN);
    assert_eq!(after_a_crash(&disk, &store), [(Vec::from_iter(0..RUN), RUN)]);
}
