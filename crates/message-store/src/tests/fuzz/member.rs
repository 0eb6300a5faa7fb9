//! A member's files, and what other members send it: the `member` target of `scripts/fuzz`.
//!
//! After an even byte come the parts of a copy, as in a snapshot or a backup's archive. After an odd one come the
//! content of `floor` and the batches of the entry log, which get valid checksums.

use super::*;
use crate::backup::Copy;
use crate::codec::{put_bytes, put_number};
use crate::floor::{Cut, Floor};
use crate::follower::make_member_in;
use crate::twin::TwinFile;
use crate::{EntryLog, Follower, Replicator};

struct Deposed;

impl Replicator for Deposed {
    fn commit(&self, _: bytes::Bytes) -> Option<u64> {
        None
    }
}

/// Copies of the samples, and a member whose entries are a sample's batches, with its floor before and after them.
pub fn seeds() -> Vec<Vec<u8>> {
    let copy = |sample| {
        let ((store, _), mut parts) = (open(&copy_of(sample)).unwrap(), Vec::new());
        let keep = |part| {
            parts.push(part);
            Ok(())
        };
        store.begin_backup().unwrap().send(keep).unwrap();
        [&[0], &parts.join(&SEPARATOR[..])[..]].concat()
    };
    let files = contents_of_files(&sample(false, false));
    let entries =
        Vec::from_iter(parts(&files).filter_map(|part| part.strip_prefix(b"W")).filter(|ops| !ops.is_empty()));
    let member = |end| {
        let floor = Floor { end, cuts: [Cut { wal: 1, entry: 0 }; 2], note: b"note".into() };
        let batches = (0..).zip(&entries).map(|(number, ops)| {
            let mut batch = Vec::new();
            put_number(&mut batch, number);
            [&b"head"[..], ops].iter().for_each(|part| put_bytes(&mut batch, part));
            batch
        });
        Vec::from_iter([[&[1], &floor.encode()[..]].concat()].into_iter().chain(batches)).join(&SEPARATOR[..])
    };
    [0, entries.len() as u64].map(member).into_iter().chain(SAMPLES.iter().map(copy)).collect()
}

/// A copy that is taken is a store like any other. A member that opens can be read, and has after a restart what it applied.
pub fn check(input: &[u8]) {
    match input {
        [] => {}
        [first, rest @ ..] if first % 2 == 0 => copied(rest).iter().for_each(|disk| check_store(disk, |_| ())),
        [_, rest @ ..] => _ = check_member(rest),
    }
}

fn copied(input: &[u8]) -> Option<SimDisk> {
    let disk = SimDisk::default();
    let mut copy = Copy::begin_in(folder(&disk)).unwrap();
    parts(input).map_while(|part| copy.add(part).ok()).any(|is_whole| is_whole).then_some(disk)
}

fn check_member(input: &[u8]) -> Result<Contents, Error> {
    let (disk, mut parts) = (SimDisk::default(), parts(input));
    let (store, cluster) = (folder(&disk), folder(&disk).cluster());
    make_member_in(&store, 0, b"").unwrap();
    TwinFile::create(&store, &store.floor(), parts.next().unwrap_or_default())?;
    EntryLog::open_in(&store, &tiny_options()).unwrap();
    let mut file = WalWriter::create_from(&cluster, &cluster.spare_entry_file(), &cluster.entry_file(2), 2).unwrap();
    for batch in parts {
        file.append(&mut [&[0; BATCH_HEADER], batch].concat(), &[]).unwrap();
    }
    _ = verify_in(&store).inspect_err(|error| assert!(error.is_damage(), "{error}"));

    let (log, _) = EntryLog::open_in(&store, &tiny_options())?;
    log.each(log.range(), |_| Ok(())).unwrap();
    let (end, restarted) = (log.range().end, copy_of(&disk));
    let mut follower = Follower::open_without_threads(store, tiny_options(), log.clone(), 0)?;
    for number in follower.next_entry()..end {
        follower.apply(number, &log.read(number..number + 1, 0)?[0].ops)?;
    }
    let applied = contents_of(follower)?;
    let (log, _) = EntryLog::open_in(&folder(&restarted), &tiny_options()).unwrap();
    let replayed = contents_of(Follower::open_without_threads(folder(&restarted), tiny_options(), log, end)?)?;
    assert_eq!(applied, replayed);
    Ok(applied)
}

fn contents_of(follower: Follower) -> Result<Contents, Error> {
    let ((store, recovered), mut found) = (follower.lead(Deposed), Contents::new());
    let outcome = recovered.logs.iter().try_for_each(|log| take_all(log, &mut found));
    kill(&store);
    outcome.map(|()| found)
}

#[test]
fn the_seeds_and_mutations_of_them_pass() {
    let (seeds, mut rng) = (seeds(), Rng(5));
    assert!(seeds[..2].iter().all(|seed| check_member(&seed[1..]).unwrap().len() > 5));
    assert!(seeds[2..].iter().all(|seed| copied(&seed[1..]).is_some()));
    for _ in 0..300 {
        let mut input = rng.pick(&seeds).unwrap().clone();
        let (at, bound) = (rng.below(input.len().min(400) as u64), if rng.one_in(2) { 16 } else { 256 });
        input[at as usize] = rng.below(bound) as u8;
        check(&input);
    }
}

#[test]
fn a_piece_of_a_segment_must_follow_on_the_last() {
    for (piece, is_taken) in [([3, 1, 1, 1], true), ([3, 1, 1, 2], false), ([3, 1, 2, 1], false)] {
        let mut copy = Copy::begin_in(folder(&SimDisk::default())).unwrap();
        copy.add(&[1, 1]).and_then(|_| copy.add(&[3, 1, 1, 0, b'x'])).unwrap();
        assert_eq!(copy.add(&piece).is_ok(), is_taken);
    }
}
