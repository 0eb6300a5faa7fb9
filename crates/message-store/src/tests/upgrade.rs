//! A store of format 1 opens whole, wherever its upgrade is cut short.

use std::sync::Arc;

use super::*;
use crate::block::BlockWriter;
use crate::codec::{put_bytes, put_numbers};
use crate::disk::Mode;
use crate::folder::SegmentId;
use crate::op::Op;
use crate::verify::verify_in;
use crate::wal::{BATCH_HEADER, WalWriter};

fn record(number: u64) -> Vec<u8> {
    [&16_u32.to_le_bytes()[..], &16_u32.to_le_bytes(), &body(number)].concat()
}

/// Log 1 has records 1 and 2 in a segment, from which 0 is settled, and 3 in the WAL.
fn format_1() -> SimDisk {
    let disk = SimDisk::default();
    let (folder, segment) = (folder(&disk), SegmentId { log: 1, number: 4 });
    folder.create().unwrap();
    let (file, mut buffer) = (folder.open(&folder.segment(segment), Mode::Create).unwrap(), Vec::new());
    let mut blocks = BlockWriter::new(&file, segment, 0, 64, &mut buffer);
    blocks.put_block(&(0..3), &[0, 1, 2].map(record).concat()).unwrap();
    let size = blocks.finish().unwrap().end();

    let mut batch = vec![0; BATCH_HEADER];
    Op::Append { log: 1, first: 3, records: &record(3) }.encode(&mut batch);
    WalWriter::create(&folder, 2).unwrap().append(&mut batch, &[]).unwrap();

    let mut copy = vec![2, 2, 5, 1];
    put_bytes(&mut copy, b"key");
    put_bytes(&mut copy, &[b'v'; 500]);
    put_numbers(&mut copy, &[1, 1, 3, 32, 1, 1, 2, 0, 1, 4, 0, 3, size, 3, 48]);
    copy.extend(crc32fast::hash(&copy).to_le_bytes());
    let mut header = b"WardMQsn\x01\0\0\0".to_vec();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    let snapshot = folder.open(&folder.snapshot(), Mode::Create).unwrap();
    snapshot.write_at(&[header, copy.clone(), copy].concat(), 0).unwrap();
    disk.edited(folder.snapshot().to_str().unwrap(), |_| ())
}

fn assert_whole(disk: &SimDisk) {
    assert_eq!(verify_in(&folder(disk)).unwrap().records, 3);
    let (_store, recovered) = open(disk).unwrap();
    assert_eq!((recovered.catalog[&b"key"[..]].len(), drain(&recovered.logs[0]).unwrap()), (500, vec![1, 2, 3]));
}

#[test]
fn a_power_cut_at_any_point_of_the_upgrade_loses_nothing() {
    let disk = format_1();
    let cuts = Arc::new(parking_lot::Mutex::new((Rng(3), Vec::new())));
    let (seen, watched) = (Arc::clone(&cuts), disk.clone());
    disk.state().hook = Some(Arc::new(move || {
        let (rng, disks) = &mut *seen.lock();
        disks.extend((0..8).map(|_| watched.after_power_cut(rng)));
    }));
    assert_whole(&disk);
    disk.state().hook = None;
    assert_eq!(disk.files()["/data/messages/snapshot"][8], 2);
    assert!(cuts.lock().1.len() > 80);
    cuts.lock().1.iter().for_each(assert_whole);
}

#[test]
fn without_room_the_upgrade_says_so_and_changes_nothing() {
    let disk = format_1();
    let (before, used) = (disk.files(), disk.state().used());
    disk.state().capacity = Some(used + 300);
    let Err(Error::NoRoomToUpgrade { needed, .. }) = open(&disk) else { panic!("it has opened") };
    assert_eq!(disk.files(), before);
    disk.state().capacity = Some(used + needed as usize);
    assert_whole(&disk);
}
