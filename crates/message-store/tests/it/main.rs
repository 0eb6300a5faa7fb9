//! The store with its own threads, on real files.

use std::future::Future;
use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::thread;

use wardmq_message_store::{Error, Log, Options, Pressure, Recovered, RunBuilder, Store, verify};

fn open(dir: &Path) -> (Store, Recovered) {
    let mut options = Options::default();
    options.memory_budget = 256 << 10;
    options.min_free_disk = 0;
    Store::open(dir, options).unwrap()
}

/// Takes some records and returns their numbers.
fn take(log: &Log) -> Option<(u64, Vec<u64>)> {
    let taken = log.take(77, 32 << 10).unwrap()?;
    Some((taken.first, taken.run.records().map(|record| u64::from_le_bytes(*record.first_chunk().unwrap())).collect()))
}

fn drain(log: &Log) -> Vec<u64> {
    std::iter::from_fn(|| take(log)).flat_map(|(_, numbers)| numbers).collect()
}

#[test]
fn records_move_between_logs_atomically_while_backups_are_taken() {
    const TOTAL: u64 = 10_000;
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(&dir.path().join("live"));
    let [source, target] = [(); 2].map(|()| store.begin().create_log(true));
    let append = |txn: &mut wardmq_message_store::Txn, log: &Log, numbers: &[u64]| {
        let mut builder = RunBuilder::default();
        numbers.iter().for_each(|number| builder.push(512, |out| out.extend(number.to_le_bytes().repeat(64))));
        txn.append(log, &builder.finish(&store), true);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for start in (0..TOTAL).step_by(100) {
                let mut txn = store.begin();
                append(&mut txn, &source, &Vec::from_iter(start..start + 100));
                store.wait_blocking(txn.commit()).unwrap();
            }
        });
        scope.spawn(|| {
            while target.ready() < TOTAL {
                let Some((first, numbers)) = take(&source) else {
                    thread::sleep(std::time::Duration::from_millis(1));
                    continue;
                };
                let mut txn = store.begin();
                txn.settle(&source, first..first + numbers.len() as u64);
                append(&mut txn, &target, &numbers);
            }
        });
        for round in 0..4 {
            let (copy, moved) = (dir.path().join(format!("copy{round}")), target.ready());
            store.begin_backup().unwrap().write_to(&copy).unwrap();
            assert_eq!(verify(&copy).unwrap().damage, []);
            let (_copy, recovered) = open(&copy);
            let all = [drain(&recovered.logs[1]), drain(&recovered.logs[0])].concat();
            assert!(all.len() as u64 >= moved && all.len() % 100 == 0);
            assert_eq!(all, Vec::from_iter(0..all.len() as u64));
        }
    });
    assert!(
        store.begin_backup().unwrap().write_to(&dir.path().join("copy0")).is_err(),
        "a folder that is in use is refused"
    );
    store.close().unwrap();
    let (_store, recovered) = open(&dir.path().join("live"));
    assert_eq!((drain(&recovered.logs[0]), drain(&recovered.logs[1])), (vec![], Vec::from_iter(0..TOTAL)));
}

#[test]
fn a_closed_store_commits_and_delivers_nothing_more() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let mut builder = RunBuilder::default();
    builder.push(0, |_| ());
    let mut txn = store.begin();
    let log = txn.create_log(true);
    txn.append(&log, &builder.finish(&store), true);
    let before = txn.commit();
    store.close().unwrap();
    store.close().unwrap();

    store.begin().put(b"late", b"");
    assert!(store.wait_blocking(before).is_ok());
    assert!(matches!(store.wait_blocking(store.latest()), Err(Error::Closed)));
    assert!(matches!(log.take(1, 1), Err(Error::Closed)));
    assert!(pin!(store.failed()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(open(dir.path()).1.catalog.is_empty());
}

#[test]
fn a_panic_inside_a_transaction_keeps_it_off_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = open(dir.path());
    let half = || {
        let mut txn = store.begin();
        txn.put(b"queue", b"without its owner");
        panic!("before the second step");
    };
    assert!(thread::scope(|scope| scope.spawn(half).join().is_err()));
    assert_eq!(store.pressure(), Some(Pressure::Failed));
    let failure = pin!(store.failed()).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(failure, Poll::Ready(Error::Panicked)) && store.close().is_err());
    assert!(open(dir.path()).1.catalog.is_empty());
}
