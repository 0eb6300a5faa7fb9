//! Recovery from any files: the `recovery` target of `scripts/fuzz`.
//!
//! An input that starts with an even byte lists damage to a real store. One that starts with an odd byte lists the
//! contents of files, and gets valid checksums, as a fault in some version's writer would.

pub mod member;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use std::path::Path;

use super::*;
use crate::Recovered;
use crate::block::BLOCK_HEADER;
use crate::codec::{FILE_HEADER, Reader, file_header, u32_at};
use crate::disk::{Disk, Mode};
use crate::folder::SegmentId;
use crate::image::Image;
use crate::repair::repair_in;
use crate::replay::Replay;
use crate::verify::verify_in;
use crate::wal::{BATCH_HEADER, Item, WalReader, WalWriter};

const SEPARATOR: [u8; 2] = [0xFE, 0xED];

/// The records of each log by their sequence numbers.
type Contents = BTreeMap<(u64, u64), Vec<u8>>;

/// A store that was closed, one that crashed in the middle of a checkpoint, and one that has had none.
static SAMPLES: LazyLock<[SimDisk; 3]> =
    LazyLock::new(|| [sample(true, true), sample(true, false), sample(false, true)]);

fn sample(rested: bool, closed: bool) -> SimDisk {
    let disk = SimDisk::default();
    let (store, _) = open(&disk).unwrap();
    let logs = [new_log(&store), new_log(&store)];
    store.begin().put(b"key", b"value");
    logs.iter().for_each(|log| publish(&store, log, 0..if rested { 6 } else { 2 }, true));
    if rested {
        publish(&store, &logs[0], 6..30, true);
        publish_large(&store, &logs, 98, 100);
        come_to_rest(&store);
    }
    logs[0].count_returns();
    publish_large(&store, &logs, 99, 100);
    logs[0].take(2, 1000).unwrap();
    store.begin().settle(&logs[0], 1..2);
    store.begin().release(&logs[0], 0..1, true);
    store.begin().delete(b"key");
    store.begin().drop_log(&new_log(&store));
    publish(&store, &logs[1], 30..if closed { 31 } else { 64 }, true);
    flush(&store).unwrap();
    maintain(&store);
    publish(&store, &logs[0], 64..66, true);
    flush(&store).unwrap();
    if closed {
        store.close().unwrap()
    } else {
        kill(&store)
    }
    disk
}

fn copy_of(disk: &SimDisk) -> SimDisk {
    disk.edited(folder(disk).snapshot().to_str().unwrap(), |_| ())
}

/// Valid inputs of both kinds.
pub fn seeds() -> Vec<Vec<u8>> {
    let damage = (0..3).map(|sample| vec![2 * sample, sample, 0, 0, 90, 1]);
    SAMPLES.iter().map(contents_of_files).chain(damage).collect()
}

/// No damage is delivered or goes unreported. A store that is found sound, or is repaired, works.
pub fn check(input: &[u8]) {
    match input {
        [] => {}
        [first, edits @ ..] if first % 2 == 0 => check_damage(&SAMPLES[usize::from(first / 2) % 3], edits),
        [_, parts @ ..] => check_store(&with_checksums(parts), |_| ()),
    }
}

fn check_damage(sample: &SimDisk, edits: &[u8]) {
    let (mut whole, mut disk, mut only_flips) = (Contents::new(), copy_of(sample), true);
    read(&copy_of(sample), &mut whole).unwrap();
    for &[file, how, high, low, value] in edits.as_chunks().0.iter().take(8) {
        let files = disk.files();
        let (path, old) = files.iter().nth(usize::from(file) % files.len()).unwrap();
        let at = usize::from(u16::from_be_bytes([high, low])) % old.len().max(1);
        let end = old.len().min(at + usize::from(value));
        only_flips &= how % 8 < 3;
        let edited = disk.edited(path, |bytes| match how % 8 {
            0..3 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= value),
            3 => bytes[at..end].fill(0),
            4 => bytes.truncate(at),
            5 => drop(bytes.drain(at..end)),
            6 => drop(bytes.splice(at..at, old[at..end].to_vec())),
            _ => bytes.clone_from(files.values().nth(usize::from(value) % files.len()).unwrap()),
        });
        disk = edited;
    }
    let report = verify_in(&folder(&disk));
    if only_flips && report.is_ok_and(|report| report.damage.is_empty() && report.torn_tail.is_none()) {
        let mut found = Contents::new();
        read(&copy_of(&disk), &mut found).unwrap();
        assert_eq!(found, whole);
    }
    // With its acknowledgement lost, the settled record comes back.
    whole.insert((1, 1), body(1));
    check_store(&disk, |found| found.iter().for_each(|(place, record)| assert_eq!(whole.get(place), Some(record))));
}

/// Takes every record that can be read, and leaves them unsettled.
fn read(disk: &SimDisk, found: &mut Contents) -> Result<(), Error> {
    let (_store, recovered) = open(disk)?;
    let outcomes: Vec<_> = recovered.logs.iter().map(|log| take_all(log, found)).collect();
    outcomes.into_iter().collect()
}

fn take_all(log: &Log, found: &mut Contents) -> Result<(), Error> {
    let browsed = browse_all(log);
    while let Some(taken) = log.take(5, 100)? {
        assert!(taken.run.count() > 0);
        let large = taken.run.body().map(|body| body.to_vec()).transpose()?.unwrap_or_default();
        for (seq, record) in (taken.first..).zip(taken.run.records()) {
            assert_eq!(found.insert((log.id(), seq), [record, &large].concat()), None);
            assert!(browsed.as_ref().map_or(true, |browsed| browsed[&seq] == record));
        }
    }
    Ok(())
}

/// Reads a log as a stream's readers do. A seek finds the first record of a log that is in order.
fn browse_all(log: &Log) -> Result<BTreeMap<u64, Vec<u8>>, Error> {
    let (sought, mut found) = (log.seek(|record| record < &body(20)[..]), BTreeMap::new());
    while let Some(read) = log.browse(found.last_key_value().map_or(0, |(last, _)| last + 1)..u64::MAX, 3, 100)? {
        found.extend((read.first..).zip(read.run.records().map(Vec::from)));
    }
    if found.values().is_sorted() {
        let sought = sought?;
        assert!(found.iter().all(|(seq, record)| (*seq < sought) == (*record < body(20))));
    }
    Ok(found)
}

fn check_store(disk: &SimDisk, judge: impl Fn(&Contents)) {
    let report = verify_in(&folder(disk)).inspect_err(|error| assert!(error.is_damage(), "{error}"));
    let (unrepaired, mut found) = (copy_of(disk), Contents::new());
    match open(&unrepaired) {
        Err(_) => assert_eq!(unrepaired.state().changes, 0, "a store that is refused is left untouched"),
        Ok((store, recovered)) => {
            recovered.logs.iter().for_each(|log| _ = take_all(log, &mut found));
            judge(&found);
            recovered.logs.iter().for_each(|log| store.begin().settle(log, 2..20));
            come_to_rest(&store);
        }
    }
    let Ok(report) = report else { return };
    let has_room = has_room_to_count(disk);
    repair_in(&folder(disk), Path::new("/data/aside")).unwrap();
    if !has_room {
        return;
    }
    assert_eq!(verify_in(&folder(disk)).unwrap().damage, []);

    let (mut expected, mut found) = (Contents::new(), Contents::new());
    let (store, Recovered { mut logs, .. }) = open(disk).unwrap();
    logs.iter().for_each(|log| take_all(log, &mut expected).unwrap());
    assert_eq!(expected.len() as u64, report.records);
    judge(&expected);
    logs.push(new_log(&store));
    for log in &logs {
        publish(&store, log, 100..103, true);
        take_all(log, &mut expected).unwrap();
    }
    come_to_rest(&store);
    store.close().unwrap();
    read(disk, &mut found).unwrap();
    assert_eq!(found, expected, "what was saved and what was added both outlive a restart");
}

/// Stored numbers end at 2^60, which no use can reach. A store that starts there cannot go on.
fn has_room_to_count(disk: &SimDisk) -> bool {
    let image =
        Replay::run(&folder(disk)).or_else(|_| Replay::onto(&folder(disk), Image::first(), None)).unwrap().image;
    let of_logs = image.logs.values().flat_map(|log| [log.next, log.weight]);
    of_logs
        .chain([image.counters.wal, image.counters.next_log, image.counters.next_number])
        .all(|number| number < 1 << 59)
}

/// The body of the snapshot, and then tagged parts: `W` a batch, at first of the snapshot's changes,
/// `N` the next WAL file after its number, `S` a segment after its ids.
fn contents_of_files(disk: &SimDisk) -> Vec<u8> {
    let (folder, files) = (folder(disk), disk.files());
    let file = |path: std::path::PathBuf| &files[path.to_str().unwrap()][FILE_HEADER..];
    let copies = file(folder.snapshot());
    let mut parts = vec![[&[1], &copies[..copies.len() / 2 - 4]].concat()];
    let changes = folder.changes_numbers().unwrap().into_iter().map(|number| (folder.changes(number), number, vec![]));
    let wal =
        folder.wal_numbers().unwrap().into_iter().map(|number| (folder.wal(number), number, vec![b'N', number as u8]));
    for (path, number, start) in changes.chain(wal) {
        let (mut reader, _) = WalReader::open_leniently(&folder, &path, number).unwrap();
        parts.extend(Some(start).filter(|start| !start.is_empty()));
        while let (_, Item::Batch(batch)) = reader.next().unwrap() {
            parts.push([b"W", batch].concat());
        }
    }
    for id in Replay::run(&folder).unwrap().image.segments().into_keys() {
        parts.push([&[b'S', id.log as u8, id.number as u8], file(folder.segment(id))].concat());
    }
    parts.join(&SEPARATOR[..])
}

fn parts(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = input.windows(2).position(|pair| pair == SEPARATOR).unwrap_or(input.len());
        let part = (!input.is_empty()).then(|| &input[..end]);
        input = input.get(end + SEPARATOR.len()..).unwrap_or_default();
        part
    })
}

fn with_checksums(input: &[u8]) -> SimDisk {
    let (disk, mut parts) = (SimDisk::default(), parts(input));
    let folder = folder(&disk);
    let write = |path: &Path, magic, rest: &[u8]| {
        disk.open(path, Mode::Create).unwrap().write_at(&[&file_header(magic), rest].concat(), 0).unwrap();
    };
    folder.create().unwrap();
    let body = parts.next().unwrap_or_default();
    write(&folder.snapshot(), b"WardMQsn", &[body, &crc32fast::hash(body).to_le_bytes()].concat().repeat(2));
    let number = Reader(body.get(1..).unwrap_or_default()).number().unwrap_or(1);
    let mut wal = WalWriter::create_from(&folder, &folder.next_snapshot(), &folder.changes(number), number).unwrap();
    for part in parts {
        match *part {
            [b'N', number, ..] => wal = WalWriter::create(&folder, number.into()).unwrap(),
            [b'W', ref batch @ ..] => _ = wal.append(&mut [&[0; BATCH_HEADER], batch].concat(), &[]).unwrap(),
            [b'S', log, number, ref blocks @ ..] => {
                let id = SegmentId { log: log.into(), number: number.into() };
                write(&folder.segment(id), b"WardMQsg", &sealed(id.log, id.number, blocks));
            }
            _ => {}
        }
    }
    disk
}

fn sealed(log: u64, number: u64, blocks: &[u8]) -> Vec<u8> {
    let (mut blocks, mut at) = (blocks.to_vec(), 0);
    while let Some((header, rest)) = blocks.get_mut(at..).and_then(<[u8]>::split_first_chunk_mut::<BLOCK_HEADER>) {
        let size = u32_at(header, 12) as usize;
        header[16..20].copy_from_slice(&crc32fast::hash(&rest[..size.min(rest.len())]).to_le_bytes());
        let place = [log, number, (FILE_HEADER + at) as u64].map(u64::to_le_bytes);
        let crc = crc32fast::hash(&[place.as_flattened(), &header[..20]].concat());
        header[20..].copy_from_slice(&crc.to_le_bytes());
        at += BLOCK_HEADER + size;
    }
    blocks
}

#[test]
fn the_seeds_and_mutations_of_them_pass() {
    let (seeds, mut rng) = (seeds(), Rng(5));
    for seed in &seeds[..SAMPLES.len()] {
        let report = verify_in(&folder(&with_checksums(&seed[1..]))).unwrap();
        assert!(report.damage.is_empty() && report.records > 5, "{report:?}");
    }
    for _ in 0..400 {
        let mut input = rng.pick(&seeds).unwrap().clone();
        // The snapshot and the WAL come first.
        let (at, bound) = (rng.below(input.len().min(400) as u64), if rng.one_in(2) { 16 } else { 256 });
        input[at as usize] = rng.below(bound) as u8;
        check(&input);
    }
}

#[test]
fn a_change_in_the_batch_of_a_clean_stop_is_damage() {
    let (append, close): (&[u8], &[u8]) = (&[5, 1, 0, 9, 1, 0, 0, 0, 1, 0, 0, 0, b'm'], &[9]);
    let empty_store = [&[1, 1, 1, 1, 0, 0][..], &SEPARATOR, b"N\x01", &SEPARATOR, b"W"].concat();
    for (ops, is_sound) in [(vec![append], true), (vec![append, close], false), (vec![close, append], false)] {
        let input = [empty_store.clone(), ops.concat()].concat();
        assert_eq!(verify_in(&folder(&with_checksums(&input[1..]))).unwrap().damage.is_empty(), is_sound);
        check(&input);
    }
}
