//! Damage is found, named and never delivered, and repair saves the rest.

use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::codec::FILE_HEADER;
use crate::codec::FORMAT_VERSION;
use crate::disk::Disk;
use crate::repair::repair_in;
use crate::replay::Replay;
use crate::snapshot::Snapshot;
use crate::verify::verify_in;
use crate::wal::{BATCH_HEADER, FIRST_BATCH, Item, WalReader, WalWriter};

const ASIDE: &str = "/data/aside";

/// A closed store with two logs. Each has records 0 to 11 in a segment, and 12 to 14 in the WAL, a batch each.
fn sample() -> SimDisk {
    let disk = SimDisk::default();
    let (store, _) = open(&disk).unwrap();
    let logs = [new_log(&store), new_log(&store)];
    store.begin().put(b"key", b"value");
    logs.iter().for_each(|log| publish(&store, log, 0..12, true));
    come_to_rest(&store);
    for number in 12..15 {
        logs.iter().for_each(|log| publish(&store, log, number..number + 1, true));
        flush(&store).unwrap();
    }
    store.close().unwrap();
    disk
}

fn find(disk: &SimDisk, ending: &str) -> String {
    disk.files().into_keys().find(|path| path.ends_with(ending)).unwrap()
}

/// Flips a bit in the body of a message.
fn spoil(disk: &SimDisk, path: &str, number: u64) -> SimDisk {
    disk.edited(path, |bytes| {
        let place = bytes.windows(16).position(|window| window == body(number)).unwrap();
        bytes[place] ^= 1;
    })
}

fn contents(disk: &SimDisk) -> Result<Vec<Vec<u64>>, Error> {
    open(disk).and_then(|(_store, recovered)| recovered.logs.iter().map(drain).collect())
}

#[test]
fn a_damaged_block_is_named_and_spares_other_logs() {
    let disk = sample();
    let path = find(&disk, ".seg");
    let disk = spoil(&disk, &path, 4);
    let (store, recovered) = open(&disk).unwrap();
    let error = drain(&recovered.logs[0]).unwrap_err();
    assert!(error.is_damage() && error.to_string().starts_with(&format!("{path} is damaged at offset 112")), "{error}");
    assert_eq!(recovered.logs[0].ready(), 12, "the damaged records are neither delivered nor dropped");
    assert_eq!(drain(&recovered.logs[1]).unwrap(), Vec::from_iter(0..15));
    store.close().unwrap();

    let damaged = disk.files()[&path].clone();
    let report = repair_in(&folder(&disk), Path::new(ASIDE)).unwrap();
    assert_eq!((report.records, report.lost_records, report.lost_transactions), (27, 3, false));
    assert_eq!(disk.files()[&find(&disk, &format!("aside/{}", path.rsplit('/').next().unwrap()))], damaged);
    assert_eq!(contents(&disk).unwrap(), [Vec::from_iter((0..3).chain(6..15)), Vec::from_iter(0..15)]);
}

#[test]
fn a_damaged_batch_is_refused_untouched_and_repair_saves_the_later_ones() {
    let disk = sample();
    let disk = spoil(&disk, &find(&disk, ".wal"), 13);
    assert!(open(&disk).unwrap_err().to_string().contains(".wal is damaged at offset"));
    assert_eq!(disk.state().changes, 0);
    assert!(repair_in(&folder(&disk), Path::new(ASIDE)).unwrap().lost_transactions);
    assert_eq!(contents(&disk).unwrap(), vec![Vec::from_iter((0..13).chain(14..15)); 2]);
}

#[test]
fn the_last_batch_counts_as_torn_only_until_the_store_has_rested() {
    for rested in [false, true] {
        let disk = SimDisk::default();
        let (store, _) = open(&disk).unwrap();
        let log = new_log(&store);
        for number in 0..2 {
            publish(&store, &log, number..number + 1, true);
            flush(&store).unwrap();
        }
        if rested {
            come_to_rest(&store);
        }
        kill(&store);
        let disk = spoil(&disk, &find(&disk, ".wal"), 1);
        let report = verify_in(&folder(&disk)).unwrap();
        assert_eq!((report.damage.len(), report.torn_tail.is_some()), (usize::from(rested), !rested));
        assert_eq!(contents(&disk).ok(), (!rested).then(|| vec![vec![0]]));
    }
}

#[test]
fn a_wal_that_is_torn_at_any_byte_opens_with_its_whole_batches() {
    let disk = sample();
    let path = find(&disk, ".wal");
    let kept: Vec<_> = (FIRST_BATCH as usize..disk.files()[&path].len())
        .map(|size| contents(&disk.edited(&path, |bytes| bytes.truncate(size))).unwrap()[0].len())
        .collect();
    assert!(kept.is_sorted() && (kept[0], kept[kept.len() - 1]) == (12, 15), "{kept:?}");
}

#[test]
fn a_snapshot_whose_counters_are_behind_gets_nothing_overwritten() {
    let disk = sample();
    let read = || Snapshot::read(&folder(&disk), &mut Vec::new()).unwrap().0;
    let mut image = read();
    (image.counters.next_log, image.counters.next_number) = (1, 1);
    Snapshot::write(&folder(&disk), &image).unwrap();
    assert_eq!(read().counters.next_log, 3);
    let (store, recovered) = open(&disk).unwrap();
    publish(&store, &recovered.logs[0], 15..40, true);
    come_to_rest(&store);
    store.close().unwrap();
    assert_eq!(contents(&disk).unwrap(), [Vec::from_iter(0..40), Vec::from_iter(0..15)]);
}

#[test]
fn no_flipped_bit_or_cut_file_goes_unnoticed_or_beyond_repair() {
    let (disk, mut rng) = (sample(), Rng(7));
    let whole = vec![Vec::from_iter(0..15); 2];
    for (path, bytes) in disk.files().into_iter().filter(|(path, _)| !path.ends_with("reserve")) {
        for place in 0..bytes.len() {
            // A cut WAL is a torn tail, and a cut snapshot may have no whole copy.
            let cut = path.ends_with(".seg") && rng.one_in(4);
            let disk =
                disk.edited(&path, |bytes| if cut { bytes.truncate(place) } else { bytes[place] ^= 1 << rng.below(8) });
            let report = verify_in(&folder(&disk)).unwrap();
            assert!(
                report.damage.iter().all(|damage| damage.path == Path::new(&path)),
                "{path} at {place}: {report:?}"
            );
            assert!(report.damage.first().is_none_or(|damage| damage.offset <= place as u64));
            match contents(&disk.edited(&path, |_| ())) {
                Ok(found) => assert_eq!(found, whole, "{path} at {place}"),
                Err(error) => assert!(error.is_damage() && !report.damage.is_empty(), "{path} at {place}: {error}"),
            }
            repair_in(&folder(&disk), Path::new(ASIDE)).unwrap();
            assert_eq!(verify_in(&folder(&disk)).unwrap().damage, [], "{path} at {place}");
            let saved = contents(&disk).unwrap().concat().len() as u64;
            assert!(saved == report.records && (cut || saved >= 27), "{path} at {place}: {saved} saved");
        }
    }
}

#[test]
fn a_missing_file_is_damage_and_never_an_empty_store() {
    for ending in ["/snapshot", ".wal", ".seg"] {
        let disk = sample();
        let path = find(&disk, ending);
        disk.remove(Path::new(&path)).unwrap();
        let error = contents(&disk).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{path} is damaged at offset 0: the file is missing")), "{error}");
        match repair_in(&folder(&disk), Path::new(ASIDE)) {
            Ok(report) => assert_eq!(contents(&disk).unwrap().concat().len() as u64, report.records),
            Err(error) => assert!(ending == "/snapshot" && matches!(error, Error::BeyondRepair(_))),
        }
    }
}

#[test]
fn a_repair_that_loses_power_can_be_run_again() {
    let disk = sample();
    let disk = spoil(&spoil(&disk, &find(&disk, ".seg"), 4), &find(&disk, ".wal"), 13);
    let cuts = Arc::new(parking_lot::Mutex::new((Rng(3), Vec::new())));
    let (seen, watched) = (Arc::clone(&cuts), disk.clone());
    disk.state().hook = Some(Arc::new(move || {
        let (rng, disks) = &mut *seen.lock();
        disks.extend((0..4).map(|_| watched.after_power_cut(rng)));
    }));
    repair_in(&folder(&disk), Path::new(ASIDE)).unwrap();
    disk.state().hook = None;
    let expected = contents(&disk).unwrap();
    assert!(cuts.lock().1.len() > 40);
    for cut in &cuts.lock().1 {
        repair_in(&folder(cut), Path::new(ASIDE)).unwrap();
        assert_eq!(contents(cut).unwrap(), expected);
    }
}

#[test]
fn a_newer_version_is_refused_untouched() {
    for ending in ["/snapshot", ".wal", ".seg"] {
        let disk = sample();
        let disk = disk.edited(&find(&disk, ending), |bytes| {
            bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
            let crc = crc32fast::hash(&bytes[..12]);
            bytes[12..16].copy_from_slice(&crc.to_le_bytes());
        });
        assert!(matches!(repair_in(&folder(&disk), Path::new(ASIDE)), Err(Error::NewerVersion { .. })));
        assert_eq!(disk.state().changes, 0);
        assert!(matches!(contents(&disk), Err(Error::NewerVersion { .. })));
        // Opening reads no segment. A version that writes newer ones has written a newer snapshot first.
        assert!(ending == ".seg" || disk.state().changes == 0);
    }
}

/// Nonsense under valid checksums reaches the parsers, as a fault in some version's writer would.
#[test]
fn nonsense_with_valid_checksums_is_an_error_and_never_a_panic() {
    let (disk, mut rng) = (sample(), Rng(11));
    let number = Replay::run(&folder(&disk)).unwrap().tail.number;
    let mut reader = WalReader::open(&folder(&disk), number).unwrap();
    let mut batches = Vec::new();
    while let (_, Item::Batch(batch)) = reader.next().unwrap() {
        batches.push(batch.to_vec());
    }
    let mut refused = 0;
    for round in 0..1500 {
        let mut garble = |bytes: &mut [u8]| {
            for _ in 0..=rng.below(2) {
                let bound = if rng.one_in(2) { 16 } else { 256 };
                rng.pick(bytes.iter_mut()).into_iter().for_each(|byte| *byte = rng.below(bound) as u8);
            }
        };
        let disk = disk.edited(&find(&disk, "/snapshot"), |bytes| {
            let mut body = bytes[FILE_HEADER..FILE_HEADER + (bytes.len() - FILE_HEADER) / 2 - 4].to_vec();
            if round % 2 == 0 {
                garble(&mut body);
            }
            body.extend(crc32fast::hash(&body).to_le_bytes());
            bytes.splice(FILE_HEADER.., body.repeat(2));
        });
        let mut wal = WalWriter::create(&folder(&disk), number).unwrap();
        for (index, batch) in batches.iter().enumerate() {
            let mut batch = [&[0; BATCH_HEADER], &batch[..]].concat();
            if round % 2 == 1 && round / 2 % batches.len() == index {
                garble(&mut batch[BATCH_HEADER..]);
            }
            wal.append(&mut batch, &[]).unwrap();
        }
        let use_store = || {
            let (store, recovered) = open(&disk)?;
            for log in &recovered.logs {
                publish(&store, log, 0..1, true);
                while log.take(5, 100)?.is_some() {}
                store.begin().settle(log, 2..9);
            }
            come_to_rest(&store);
            store.close()
        };
        if let Err(error) = use_store() {
            assert!(error.is_damage(), "round {round}: {error}");
            refused += 1;
            if repair_in(&folder(&disk), Path::new(ASIDE)).is_ok() {
                use_store().unwrap_or_else(|error| panic!("round {round}, after repair: {error}"));
            }
        }
    }
    assert!(refused > 300, "only {refused} were refused");
}

#[test]
fn a_power_cut_while_unused_wal_files_are_deleted_leaves_no_gap() {
    let disk = SimDisk::default();
    kill(&open(&disk).unwrap().0);
    for number in [2, 3] {
        WalWriter::create(&folder(&disk), number).unwrap();
    }
    kill(&open(&disk).unwrap().0);
    assert_eq!(folder(&disk).wal_numbers().unwrap(), [1]);
    for seed in 0..32 {
        open(&disk.after_power_cut(&mut Rng(seed))).unwrap();
    }
}
