//! Reading a log anywhere, and setting records aside.

use super::*;

fn on_disk(count: u64) -> (SimDisk, Store, Log) {
    let disk = SimDisk::default();
    let (store, _) = open(&disk).unwrap();
    let log = new_log(&store);
    for start in (0..count).step_by(10) {
        publish(&store, &log, start..start + 10, true);
        flush(&store).unwrap();
        spill_excess(&store);
    }
    come_to_rest(&store);
    (disk, store, log)
}

#[test]
fn any_record_is_found_by_its_number_or_its_content_after_the_front_has_gone() {
    let (disk, store, log) = on_disk(1000);
    store.begin().remove_front(&log, 333, 333 * 16);
    store.close().unwrap();
    let (_store, recovered) = open(&disk).unwrap();
    let log = &recovered.logs[0];
    assert_eq!((log.bounds(), log.ready_weight()), (333..1000, 667 * 16));
    let mut rng = Rng(7);
    for wanted in (0..200).map(|_| rng.below(1010)) {
        let expected = wanted.clamp(333, 1000);
        assert_eq!(log.seek(|record| record < &body(wanted)[..]).unwrap(), expected);
        let found = log.browse(wanted..u64::MAX, 1, 0).unwrap();
        let found = found.map(|read| (read.first, read.run.records().next().unwrap().to_vec()));
        assert_eq!(found, (expected < 1000).then(|| (expected, body(expected))));
    }
    assert_eq!(log.ready(), 667);
}

#[test]
fn a_record_that_is_set_aside_can_be_browsed_but_not_taken_until_it_is_back() {
    let (_disk, store, log) = on_disk(10);
    // A read from the disk ends with its block.
    assert_eq!(log.take(4, usize::MAX).unwrap().unwrap().run.count(), 3);
    log.take_at(3).unwrap().unwrap();
    let aside = store.begin().set_aside(&log, 1..3).remove(0);
    assert_eq!((aside.seqs.clone(), aside.weight, aside.returns), (1..3, 32, 1));
    assert_eq!(log.browse(0..10, 10, usize::MAX).unwrap().map(|read| (read.first, read.run.count())), Some((1, 2)));
    assert_eq!(log.browse_taken(1, 10, usize::MAX).unwrap().map(|read| read.first), Some(3));
    assert!(log.take_at(1).unwrap().is_none());

    log.bring_back(aside.seqs, aside.weight);
    assert_eq!(log.take_at(2).unwrap().map(|taken| taken.returns), Some(1));
    assert_eq!(drain(&log).unwrap(), [1, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn records_are_not_kept_aside_with_a_weight_that_they_cannot_have() {
    let (_disk, _store, log) = on_disk(10);
    assert!(!log.keep_aside(1..3, u64::MAX));
    assert!(log.keep_aside(1..3, 32));
}
