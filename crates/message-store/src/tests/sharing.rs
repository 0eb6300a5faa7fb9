//! What goes to many logs is stored once, and the cost of a log follows its use.

use super::*;

pub(super) fn with_logs(count: usize) -> (SimDisk, Store, Vec<Log>) {
    let disk = SimDisk::default();
    let (store, _) = open(&disk).unwrap();
    let logs = (0..count).map(|_| new_log(&store)).collect();
    come_to_rest(&store);
    (disk, store, logs)
}

pub(super) fn fan_out(store: &Store, logs: &[Log], numbers: std::ops::Range<u64>) {
    let mut builder = RunBuilder::default();
    numbers.for_each(|number| builder.push(16, |out| out.extend(body(number))));
    let (run, mut txn) = (builder.finish(store), store.begin());
    logs.iter().for_each(|log| _ = txn.append(log, &run, true));
}

fn copies_in_segments(disk: &SimDisk, bytes: &[u8]) -> usize {
    let segments = disk.files().into_iter().filter(|(path, _)| path.ends_with(".seg"));
    segments.map(|(_, file)| file.windows(bytes.len()).filter(|window| *window == bytes).count()).sum()
}

#[test]
fn a_fanout_is_stored_once_across_a_crash_and_freed_with_its_last_log() {
    for crashes in [false, true] {
        let (disk, mut store, mut logs) = with_logs(20);
        fan_out(&store, &logs, 0..10);
        publish_large(&store, &logs, 10, 5000);
        flush(&store).unwrap();
        if crashes {
            kill(&store);
            let (reopened, recovered) = open(&disk).unwrap();
            (store, logs) = (reopened, recovered.logs);
        }
        come_to_rest(&store);
        assert_eq!(copies_in_segments(&disk, &body(3)), 1);
        assert!((5000..10_000).contains(&segment_bytes(&disk)), "{} bytes", segment_bytes(&disk));

        let (last, others) = logs.split_last().unwrap();
        others.iter().for_each(|log| store.begin().drop_log(log));
        come_to_rest(&store);
        assert_eq!(drain(last).unwrap(), Vec::from_iter(0..11));
        assert_eq!(last.read(10).unwrap().unwrap().run.body().unwrap().to_vec().unwrap(), [10; 5000]);
        store.begin().settle(last, 0..11);
        come_to_rest(&store);
        assert_eq!(segment_bytes(&disk), 0);
    }
}

#[test]
fn a_body_that_passes_through_logs_is_not_written_again() {
    let (disk, store, logs) = with_logs(10);
    publish_large(&store, &logs[..1], 1, 50_000);
    come_to_rest(&store);
    let written = disk.state().bytes_written;
    for [from, to] in logs.array_windows() {
        let (taken, mut txn) = (from.take(1, 1).unwrap().unwrap(), store.begin());
        txn.append(to, &taken.run, true);
        txn.settle(from, 0..1);
        drop(txn);
        come_to_rest(&store);
    }
    assert!(disk.state().bytes_written - written < 10_000);
    let (_store, recovered) = open(&disk.after_power_cut(&mut Rng(1))).unwrap();
    assert_eq!(recovered.logs[9].take(1, 1).unwrap().unwrap().run.body().unwrap().to_vec().unwrap(), [1; 50_000]);
}

#[test]
fn a_reader_holds_no_memory_and_outlasts_the_record_and_a_compaction() {
    let (disk, store, logs) = with_logs(2);
    publish_large(&store, &logs[..1], 1, 130);
    publish_large(&store, &logs[1..], 2, 150);
    let mut reader = logs[0].take(1, 1).unwrap().unwrap().run.body().unwrap().reader();
    let mut read = Vec::new();
    reader.next_piece(|piece| read.extend_from_slice(piece)).unwrap();
    store.begin().settle(&logs[0], 0..1);
    come_to_rest(&store);
    assert_eq!(store.stats().memory_bytes, 0);
    reader.next_piece(|piece| read.extend_from_slice(piece)).unwrap();
    store.begin().drop_log(&logs[1]);
    come_to_rest(&store);
    assert_eq!(copies_in_segments(&disk, &[2; 22]), 0);
    reader.next_piece(|piece| read.extend_from_slice(piece)).unwrap();
    assert!(reader.is_done() && read == [1; 130]);
    drop(reader);
    come_to_rest(&store);
    assert_eq!(segment_bytes(&disk), 0);
}

#[test]
fn an_idle_log_lets_go_of_an_extent_once_the_others_have() {
    let (disk, store, logs) = with_logs(12);
    fan_out(&store, &logs, 0..20);
    come_to_rest(&store);
    drain(&logs[0]).unwrap();
    store.begin().settle(&logs[0], 0..17);
    come_to_rest(&store);
    assert_eq!(copies_in_segments(&disk, &body(18)), 1);
    logs[1..].iter().for_each(|log| _ = store.begin().purge(log));
    come_to_rest(&store);
    assert_eq!((copies_in_segments(&disk, &body(3)), copies_in_segments(&disk, &body(18))), (0, 1));
}

#[test]
fn a_checkpoint_makes_no_file_for_each_log() {
    let (disk, store, logs) = with_logs(400);
    let syncs = disk.state().syncs;
    let files = disk.state().segments_created;
    logs.iter().for_each(|log| publish(&store, log, 0..1, true));
    come_to_rest(&store);
    // About ten of these records fill a segment.
    let state = disk.state();
    let (files, syncs) = (state.segments_created - files, state.syncs - syncs);
    assert!(files <= 55 && syncs <= 80, "{files} files and {syncs} syncs");
}

#[test]
fn idle_logs_and_entries_are_not_written_again() {
    let written_beside = |idle: usize| {
        let (disk, store, logs) = with_logs(1 + idle);
        for log in &logs[1..] {
            store.begin().put(&log.id().to_le_bytes(), &[0; 100]);
            publish(&store, log, 0..1, true);
        }
        come_to_rest(&store);
        let before = disk.state().bytes_written;
        for start in (0..1000).step_by(10) {
            publish(&store, &logs[0], start..start + 10, true);
            drain(&logs[0]).unwrap();
            store.begin().settle(&logs[0], start..start + 10);
            flush(&store).unwrap();
            maintain(&store);
        }
        disk.state().bytes_written - before
    };
    assert!(written_beside(1000) < written_beside(0) * 11 / 10);
}

#[test]
fn a_trickle_does_not_cost_a_span_for_each_record() {
    let (disk, store, logs) = with_logs(1);
    for number in 0..60 {
        publish(&store, &logs[0], number..number + 1, true);
        come_to_rest(&store);
    }
    assert!(logs[0].lock().storage.spans.len() <= 21);
    let (_store, recovered) = open(&disk.after_power_cut(&mut Rng(1))).unwrap();
    assert_eq!(drain(&recovered.logs[0]).unwrap(), Vec::from_iter(0..60));
}

#[test]
fn a_damaged_body_is_not_handed_out_twice_and_repair_drops_it_from_every_log() {
    let (disk, store, logs) = with_logs(3);
    publish_large(&store, &logs, 7, 200);
    fan_out(&store, &logs, 8..12);
    come_to_rest(&store);
    store.close().unwrap();
    let spot = |file: &[u8]| file.windows(8).rposition(|window| window == [7; 8]);
    let (path, file) =
        disk.files().into_iter().find(|(path, file)| path.ends_with(".seg") && spot(file).is_some()).unwrap();
    let disk = disk.edited(&path, |bytes| bytes[spot(&file).unwrap()] ^= 1);
    let (store, recovered) = open(&disk).unwrap();
    assert!(recovered.logs[0].take(1, 1).unwrap().unwrap().run.body().unwrap().to_vec().unwrap_err().is_damage());
    assert!(recovered.logs[1].take(1, 1).unwrap_err().is_damage());
    store.close().unwrap();

    let report = crate::repair::repair_in(&folder(&disk), std::path::Path::new("/data/aside")).unwrap();
    assert_eq!((report.records, report.lost_records), (12, 3));
    let (_store, recovered) = open(&disk).unwrap();
    recovered.logs.iter().for_each(|log| assert_eq!(drain(log).unwrap(), Vec::from_iter(8..12)));
}

#[test]
fn many_small_ops_start_a_checkpoint_sooner_than_their_bytes_would() {
    let disk = SimDisk::default();
    let mut options = tiny_options();
    (options.tuning.checkpoint, options.tuning.op_size) = (10_000, 100);
    let (store, _) = Store::open_without_threads(folder(&disk), options).unwrap();
    let logs: Vec<_> = (0..50).map(|_| new_log(&store)).collect();
    for number in 0..9 {
        fan_out(&store, &logs, number..number + 1);
    }
    flush(&store).unwrap();
    assert!(store.stats().wal_bytes < 3000);
    maintain(&store);
    assert_eq!(folder(&disk).wal_numbers().unwrap(), [1, 2]);
}

#[test]
fn a_shared_span_covers_no_record_that_its_log_never_had() {
    let (_disk, store, logs) = with_logs(2);
    fan_out(&store, &logs, 0..2);
    logs.iter().for_each(|log| publish(&store, log, log.id()..log.id() + 1, true));
    fan_out(&store, &logs, 3..5);
    drain(&logs[1]).unwrap();
    store.begin().settle(&logs[1], 2..3);
    store.engine().spiller.spill_each(logs.iter().map(|log| (log, u64::MAX))).unwrap();
    let spans: Vec<_> = logs[1].lock().storage.spans.iter().map(|span| span.seqs.clone()).collect();
    assert_eq!(spans, [0..2, 3..5]);
}
