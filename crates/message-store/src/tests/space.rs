//! Memory and disk space come back, and running out of either holds publishers back without loss.

use std::io::ErrorKind;

use super::*;
use crate::Pressure;

fn fill(store: &Store, log: &Log, count: u64, persistent: bool) {
    for start in (0..count).step_by(10) {
        publish(store, log, start..start + 10, persistent);
        flush(store).unwrap();
        spill_excess(store);
        maintain(store);
    }
}

fn fresh() -> (SimDisk, Store, Log) {
    let disk = SimDisk::default();
    let (store, _) = open(&disk).unwrap();
    let log = new_log(&store);
    (disk, store, log)
}

#[test]
fn a_backlog_leaves_memory_whether_persistent_or_not() {
    for persistent in [false, true] {
        let (disk, store, log) = fresh();
        fill(&store, &log, 1000, persistent);
        assert!(store.stats().memory_bytes < 1000, "{:?}", store.stats());
        come_to_rest(&store);
        assert_eq!(store.stats().memory_bytes, 0);
        assert_eq!(drain(&log).unwrap(), Vec::from_iter(0..1000));

        store.close().unwrap();
        let (_store, recovered) = open(&disk).unwrap();
        assert_eq!(recovered.logs[0].ready(), if persistent { 1000 } else { 0 });
        assert_eq!(segment_bytes(&disk) > 0, persistent);
    }
}

#[test]
fn space_comes_back_around_one_unsettled_record_and_an_idle_log() {
    let (disk, store, log) = fresh();
    let idle = new_log(&store);
    publish(&store, &idle, 7..8, true);
    fill(&store, &log, 1000, true);
    assert!(disk.state().used() > 24_000);
    drain(&log).unwrap();
    store.begin().settle(&log, 0..3);
    store.begin().settle(&log, 4..1000);
    come_to_rest(&store);
    assert!(segment_bytes(&disk) <= 2 * (16 + 24 + 24), "each log has one block of one record");
    let left = disk.state().used() as u64 - store.engine().shared.options.tuning.reserve;
    assert!(left < 3000, "{left} bytes are left beside the reserve");

    kill(&store);
    let (_store, recovered) = open(&disk).unwrap();
    assert_eq!(recovered.logs.iter().map(|log| drain(log).unwrap()).collect::<Vec<_>>(), [[3], [7]]);
}

#[test]
fn purging_and_dropping_free_the_segments_without_reading_them() {
    let (disk, store, purged) = fresh();
    let dropped = new_log(&store);
    fill(&store, &purged, 200, true);
    fill(&store, &dropped, 200, true);
    assert_eq!(store.begin().purge(&purged), 200);
    store.begin().drop_log(&dropped);
    publish(&store, &dropped, 0..1, true);
    come_to_rest(&store);
    assert_eq!((segment_bytes(&disk), disk.state().segment_reads + dropped.ready()), (0, 0));
}

#[test]
fn records_that_are_consumed_promptly_reach_no_segment() {
    let (disk, store, log) = fresh();
    for start in (0..1000).step_by(10) {
        publish(&store, &log, start..start + 10, true);
        flush(&store).unwrap();
        spill_excess(&store);
        maintain(&store);
        assert_eq!(drain(&log).unwrap().len(), 10);
        store.begin().settle(&log, start..start + 10);
    }
    assert_eq!(disk.state().segments_created, 0);
    assert!(disk.state().used() < 7000, "the WAL is not trimmed");
}

#[test]
fn a_restart_reads_no_segment_and_an_idle_store_writes_nothing() {
    let (disk, store, log) = fresh();
    fill(&store, &log, 500, true);
    kill(&store);
    let (store, recovered) = open(&disk).unwrap();
    assert_eq!((recovered.logs[0].ready(), disk.state().segment_reads), (500, 0));
    come_to_rest(&store);
    let changes = disk.state().changes;
    come_to_rest(&store);
    assert_eq!(disk.state().changes, changes);
    assert!(store.engine().lists.active.lock().is_empty());
}

#[test]
fn a_fanout_is_written_once_and_many_logs_share_one_sync() {
    let (_disk, store, _) = fresh();
    let logs: Vec<Log> = (0..20).map(|_| new_log(&store)).collect();
    let mut builder = RunBuilder::default();
    builder.push(1000, |out| out.extend([7; 1000]));
    let run = builder.finish(&store);
    let mut txn = store.begin();
    logs.iter().for_each(|log| _ = txn.append(log, &run, true));
    let lsn = txn.commit();
    assert!(store.committed() < lsn);
    flush(&store).unwrap();
    assert_eq!((store.committed(), store.stats().syncs), (lsn, 1));
    assert!(store.stats().wal_bytes < 1300, "{:?}", store.stats());
}

#[test]
fn publishers_pause_while_the_writer_or_the_spiller_lags() {
    let (_disk, store, log) = fresh();
    publish(&store, &log, 0..200, true);
    assert_eq!(store.pressure(), Some(Pressure::Behind));
    spill_excess(&store);
    assert_eq!(store.pressure(), Some(Pressure::Behind));
    flush(&store).unwrap();
    assert_eq!(store.pressure(), None);

    publish(&store, &log, 0..200, false);
    assert_eq!(store.pressure(), Some(Pressure::Behind));
    spill_excess(&store);
    assert_eq!(store.pressure(), None);
}

#[test]
fn many_small_logs_keep_to_the_memory_budget() {
    let (_disk, store, _) = fresh();
    for _ in 0..100 {
        publish(&store, &new_log(&store), 0..2, false);
        spill_excess(&store);
        assert!(store.stats().memory_bytes <= tiny_options().memory_budget as u64);
    }
}

#[test]
fn a_full_disk_commits_nothing_until_there_is_room() {
    let (disk, store, log) = fresh();
    flush(&store).unwrap();
    let (used, committed) = (disk.state().used(), store.committed());
    disk.state().capacity = Some(used);
    publish(&store, &log, 0..100, true);
    come_to_rest(&store);
    assert_eq!((store.pressure(), store.committed()), (Some(Pressure::Disk), committed));

    disk.state().capacity = None;
    come_to_rest(&store);
    assert_eq!((store.pressure(), store.committed()), (None, store.latest()));
    let (_store, recovered) = open(&disk.after_power_cut(&mut Rng(1))).unwrap();
    assert_eq!(drain(&recovered.logs[0]).unwrap(), Vec::from_iter(0..100));
}

#[test]
fn consumers_alone_can_empty_a_full_disk_even_after_a_restart() {
    let (disk, store, log) = fresh();
    fill(&store, &log, 500, true);
    kill(&store);
    let used = disk.state().used();
    disk.state().capacity = Some(used);
    let (store, recovered) = open(&disk).unwrap();
    assert_eq!(drain(&recovered.logs[0]).unwrap().len(), 500);
    store.begin().settle(&recovered.logs[0], 0..500);
    come_to_rest(&store);
    assert_eq!((store.pressure(), store.committed(), segment_bytes(&disk)), (None, store.latest(), 0));
}

#[test]
fn spilling_leaves_the_reserve_to_acknowledgements() {
    let (disk, store, log) = fresh();
    fill(&store, &log, 200, true);
    come_to_rest(&store);
    let used = disk.state().used();
    disk.state().capacity = Some(used);
    (0..20).for_each(|_| publish(&store, &store.begin().create_log(false), 0..1, false));
    store.begin().put(b"spends", b"the reserve");
    come_to_rest(&store);
    assert_eq!(drain(&log).unwrap().len(), 200);
    store.begin().settle(&log, 0..200);
    come_to_rest(&store);
    assert_eq!((store.pressure(), store.committed()), (None, store.latest()));
}

#[test]
fn a_failed_write_or_sync_stops_the_store_for_good() {
    for fail_sync in [false, true] {
        let (disk, store, log) = fresh();
        publish(&store, &log, 0..1, true);
        disk.state().fail_next_sync = fail_sync;
        disk.state().write_error = (!fail_sync).then_some(ErrorKind::Other);
        assert!(flush(&store).is_err());
        disk.state().write_error = None;
        come_to_rest(&store);
        assert_eq!(store.pressure(), Some(Pressure::Failed));
        assert!(store.wait_blocking(store.latest()).is_err() && store.close().is_err());
        assert_eq!(store.stats().syncs, 0);
    }
}

/// Small logs share segments, so emptying some of them frees nothing before the rest has been copied.
#[test]
fn purging_frees_a_disk_that_others_have_filled_even_if_the_survivors_share_its_files() {
    let (disk, store, _) = fresh();
    let logs: Vec<Log> = (0..80).map(|_| new_log(&store)).collect();
    for start in (0..40).step_by(4) {
        logs.iter().for_each(|log| publish(&store, log, start..start + 4, true));
        come_to_rest(&store);
    }
    let (before, used) = (segment_bytes(&disk), disk.state().used());
    disk.state().capacity = Some(used);
    store.check_space();
    assert_eq!(store.pressure(), Some(Pressure::Disk));

    logs.iter().step_by(3).for_each(|log| _ = store.begin().purge(log));
    (0..5).for_each(|_| come_to_rest(&store));
    assert_eq!((store.pressure(), store.committed()), (None, store.latest()));
    assert!(segment_bytes(&disk) < before * 4 / 5, "{} of {before} bytes are left", segment_bytes(&disk));
    let (_store, recovered) = open(&disk.after_power_cut(&mut Rng(1))).unwrap();
    assert_eq!(drain(&recovered.logs[2]).unwrap(), Vec::from_iter(0..40));
}

/// Publishers that heed the pressure, and moves that heed their room, on a disk with a size.
#[test]
fn the_store_never_fills_its_disk_and_always_drains() {
    for seed in 0..12 {
        let (mut rng, (disk, store, _)) = (Rng(seed), fresh());
        let capacity = 20_000 + rng.below(20_000) as usize;
        disk.state().capacity = Some(capacity);
        let logs: Vec<Log> = (0..2 + rng.below(20)).map(|_| new_log(&store)).collect();
        let (mut alarms, mut sent) = (0, 0);
        for _ in 0..3000 {
            let (from, to) = (rng.pick(&logs).unwrap(), rng.pick(&logs).unwrap());
            alarms += u32::from(store.pressure() == Some(Pressure::Disk));
            match rng.below(10) {
                0..3 if store.pressure().is_none() => {
                    publish(&store, from, sent..sent + 5, !rng.one_in(4));
                    sent += 5;
                }
                3 if store.pressure().is_none() => {
                    store.reserve(300).into_iter().for_each(|_| publish_large(&store, &logs, 0, 300));
                }
                4..6 if store.has_room_to_move() => {
                    let Some(taken) = from.take(5, 200).unwrap() else { continue };
                    let mut txn = store.begin();
                    [from, to].iter().for_each(|log| _ = txn.append(log, &taken.run, true));
                    txn.settle(from, taken.first..taken.first + u64::from(taken.run.count()));
                }
                6 => flush(&store).unwrap(),
                7 => spill_excess(&store),
                _ => maintain(&store),
            }
            assert!(disk.state().used() + 200 < capacity, "seed {seed}: the disk is full");
        }
        assert!(alarms > 0, "seed {seed} never came to the alarm");
        for log in &logs {
            drain(log).unwrap();
            store.begin().settle(log, 0..u64::MAX);
            flush(&store).unwrap();
        }
        come_to_rest(&store);
        assert_eq!(
            (store.pressure(), store.committed(), segment_bytes(&disk)),
            (None, store.latest(), 0),
            "seed {seed}"
        );
        let shared = &store.engine().shared;
        assert_eq!(shared.owed(), shared.owed_snapshot.load(std::sync::atomic::Ordering::SeqCst), "seed {seed}");
    }
}

#[test]
fn a_reservation_is_refused_unless_the_disk_has_room_for_it_beside_the_others() {
    let (disk, store, _) = fresh();
    let used = disk.state().used();
    disk.state().capacity = Some(used + 10_000);
    let first = store.reserve(3000);
    assert!(first.is_some() && store.reserve(3000).is_none());
    drop(first);
    assert!(store.reserve(3000).is_some() && store.reserve(5000).is_none());
}

#[test]
fn the_wal_of_promptly_consumed_records_does_not_bring_on_the_alarm() {
    let (disk, mut options) = (SimDisk::default(), tiny_options());
    (disk.state().capacity, options.tuning.checkpoint) = (Some(20_000), 20_000);
    let (store, _) = Store::open_without_threads(folder(&disk), options).unwrap();
    let log = new_log(&store);
    for start in (0..2000).step_by(10) {
        publish(&store, &log, start..start + 10, true);
        drain(&log).unwrap();
        store.begin().settle(&log, start..start + 10);
        flush(&store).unwrap();
        maintain(&store);
        assert_ne!(store.pressure(), Some(Pressure::Disk), "after {start} records");
    }
}

#[test]
fn a_purge_commits_on_a_disk_that_others_fill_again_after_a_restart() {
    let (disk, store, log) = fresh();
    fill(&store, &log, 500, true);
    kill(&store);
    let fill_up = || {
        let state = &mut *disk.state();
        state.capacity = Some(state.used());
    };
    fill_up();
    let (store, recovered) = open(&disk).unwrap();
    come_to_rest(&store);
    fill_up();
    store.begin().purge(&recovered.logs[0]);
    come_to_rest(&store);
    assert_eq!((store.pressure(), store.committed(), segment_bytes(&disk)), (None, store.latest(), 0));
}

#[test]
fn small_commits_seldom_grow_the_wal_and_outlive_a_power_cut() {
    let (disk, store, log) = fresh();
    let wal_size = || disk.files().iter().find(|(path, _)| path.ends_with(".wal")).unwrap().1.len();
    let mut sizes = Vec::new();
    for number in 0..1500 {
        publish(&store, &log, number..number + 1, true);
        flush(&store).unwrap();
        sizes.push(wal_size());
    }
    let mut late = sizes.split_off(500);
    late.dedup();
    assert!(late.len() < 10, "{} sizes", late.len());
    let (_store, recovered) = open(&disk.after_power_cut(&mut Rng(1))).unwrap();
    assert_eq!(drain(&recovered.logs[0]).unwrap(), Vec::from_iter(0..1500));
}
