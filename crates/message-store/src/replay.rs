//! Works out the durable state from the snapshot and the WAL. It changes no file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::codec::Reader;
use crate::floor::{Floor, Sequel};
use crate::folder::Folder;
use crate::image::{Image, LogImage};
use crate::op::Op;
use crate::ranges::{RangeSet, Seqs};
use crate::snapshot::{Snapshot, SnapshotEnd};
use crate::wal::{FIRST_BATCH, Item, Tail, WalReader};
use crate::{Damage, EntryLog, Error, Mark, Run};

pub(crate) struct Replay {
    /// The state at the end of the WAL. Records past a log's spans are still in the WAL alone.
    pub image: Image,
    /// `None` if the snapshot has to be written anew.
    pub snapshot_end: Option<SnapshotEnd>,
    /// The catalog keys that the WAL changes, and the logs, each with its next record before that.
    pub changed_keys: BTreeSet<Vec<u8>>,
    pub changed_logs: BTreeMap<u64, u64>,
    /// The sizes of the bodies in the WAL.
    pub logged_bodies: HashMap<u64, u64>,
    /// After a clean stop, the records of each log that had been delivered.
    pub delivered: Option<BTreeMap<u64, RangeSet>>,
    /// Where the WAL goes on: before a torn tail, and before the batch of a clean stop.
    pub tail: Tail,
    /// The offset of the batch that ends at `tail`.
    pub last_batch: u64,
    /// The write that a crash cut short.
    pub torn: Option<Damage>,
    /// The bytes of WAL up to `tail`.
    pub size: u64,
    pub ops: u64,
    /// Damage to the snapshot that cost nothing.
    pub survived: Vec<Damage>,
    /// Damage to the WAL. The state is what the other batches give.
    pub damage: Vec<Damage>,
    /// For a member, the entries that were replayed after the WAL.
    pub sequel: Option<Sequel>,
}

/// What is in the WAL alone.
pub(crate) enum Unspilled<'a> {
    Body {
        id: u64,
        bytes: &'a [u8],
    },
    /// A run with a kept record, and whether it is the same as the one before.
    Records {
        log: u64,
        seqs: Seqs,
        records: &'a [u8],
        is_repeat: bool,
    },
}

/// Calls `visit` with each op of a batch, and with the end of the records that were last appended. An `AppendAgain`
/// comes as the `Append` that it stands for.
pub(crate) fn each_op<'a>(batch: &'a [u8], mut visit: impl FnMut(Op<'a>, Mark) -> Option<()>) -> Option<()> {
    let (mut reader, mut last, mut end) = (Reader(batch), None, Mark::default());
    while !reader.0.is_empty() {
        let op = match Op::decode(&mut reader)? {
            Op::AppendAgain { log, first } => Op::Append { log, first, records: last? },
            op @ Op::Append { records, .. } => {
                (last, end) = (Some(records), Run::measure(records)?);
                op
            }
            op => op,
        };
        visit(op, end)?;
    }
    Some(())
}

impl Replay {
    pub(crate) fn run(folder: &Folder) -> Result<Self, Error> {
        Self::with_log(folder, None)
    }

    /// A member's log is read anew unless it is given.
    pub(crate) fn with_log(folder: &Folder, log: Option<EntryLog>) -> Result<Self, Error> {
        let (mut survived, mut sequel) = (Vec::new(), None);
        let (image, snapshot_end) = Snapshot::read(folder, &mut survived)?;
        if let Some(floor) = Floor::read(folder)? {
            let log = log.map_or_else(|| EntryLog::scan(folder).map(|(log, _)| log), Ok)?;
            sequel = Some(floor.sequel(folder, image.counters.wal, log)?);
        }
        Ok(Self { survived, snapshot_end, ..Self::onto(folder, image, sequel)? })
    }

    /// Fails if the WAL is damaged.
    pub(crate) fn sound(self) -> Result<Self, Error> {
        self.damage.first().cloned().map_or(Ok(self), |damage| Err(Error::Damaged(damage)))
    }

    /// With nothing replayed yet.
    pub(crate) fn of(image: Image) -> Self {
        let first = image.counters.wal;
        Self {
            image,
            snapshot_end: None,
            changed_keys: BTreeSet::new(),
            changed_logs: BTreeMap::new(),
            logged_bodies: HashMap::new(),
            delivered: None,
            tail: Tail { number: first, salt: 0, offset: FIRST_BATCH },
            last_batch: FIRST_BATCH,
            torn: None,
            size: 0,
            ops: 0,
            survived: Vec::new(),
            damage: Vec::new(),
            sequel: None,
        }
    }

    /// Replays the WAL onto a snapshot, and then a member's entries.
    pub(crate) fn onto(folder: &Folder, image: Image, sequel: Option<Sequel>) -> Result<Self, Error> {
        let (first, mut replay) = (image.counters.wal, Self::of(image));
        let mut expected = first;
        for number in folder.wal_numbers()?.into_iter().filter(|&number| number >= first) {
            if number != expected {
                replay.damage.push(Damage::new(&folder.wal(expected), 0, "the file is missing"));
            }
            replay.file(folder, number)?;
            expected = number.saturating_add(1);
        }
        if expected == first {
            replay.damage.push(Damage::new(&folder.wal(first), 0, "the file is missing"));
        }
        if let Some(Sequel { log, entries }) = &sequel {
            replay.delivered = None;
            log.each(entries.clone(), |ops| {
                replay.size += ops.len() as u64;
                replay.batch(ops).ok_or_else(|| Error::damaged(folder.cluster().root(), 0, "an entry is malformed"))
            })?;
        }
        Ok(Self { sequel, ..replay.finish() })
    }

    /// Follows the last batch.
    pub(crate) fn finish(mut self) -> Self {
        for log in self.image.logs.values_mut() {
            // Spans also hold transient records, which the WAL knows nothing of.
            log.next = log.next.max(log.spilled_end());
        }
        self.image.prune();
        self
    }

    /// `None` if it is malformed.
    pub(crate) fn batch(&mut self, batch: &[u8]) -> Option<()> {
        self.delivered = None;
        let mut is_first = true;
        each_op(batch, |op, end| self.apply(op, end, std::mem::take(&mut is_first)))
    }

    fn file(&mut self, folder: &Folder, number: u64) -> Result<(), Error> {
        let path = folder.wal(number);
        let (mut reader, header_damage) = WalReader::open_leniently(folder, &path, number)?;
        self.damage.extend(header_damage);
        let salt = reader.tail.salt;
        if number == self.image.counters.wal {
            self.tail.salt = salt;
        }
        loop {
            let (offset, item) = reader.next()?;
            if !matches!(item, Item::End) {
                // A file is synced to its end before the next is written to, so that was no torn write.
                self.damage.extend(self.torn.take());
            }
            match item {
                Item::End => return Ok(()),
                Item::TornTail => {
                    if self.tail.number != number {
                        (self.tail, self.last_batch) = (reader.tail, offset);
                    }
                    self.torn = Some(Damage::new(&path, offset, "a batch is incomplete or fails its checksum"));
                    return Ok(());
                }
                Item::Damage => self.damage.push(Damage::new(&path, offset, "a batch fails its checksum")),
                Item::Batch(batch) => {
                    if self.batch(batch).is_none() {
                        self.damage.push(Damage::new(&path, offset, "a batch is malformed"));
                    }
                    if self.delivered.is_none() {
                        (self.tail, self.last_batch) = (reader.tail, offset);
                        self.size += reader.tail.offset - offset;
                    } else if self.tail.number != number {
                        (self.tail, self.last_batch) = (Tail { number, salt, offset }, offset);
                    }
                }
            }
        }
    }

    /// A log may be unknown, since damage may have taken its creation.
    fn apply(&mut self, op: Op, end: Mark, is_first: bool) -> Option<()> {
        // The batch of a clean stop is cut off at the next start, so any other change in it would be lost.
        let is_in_place = match op {
            Op::Close => is_first,
            Op::Delivered { .. } => true,
            _ => self.delivered.is_none(),
        };
        is_in_place.then_some(())?;
        self.ops += u64::from(self.delivered.is_none());
        match op {
            Op::Put { key, value } => {
                self.changed_keys.insert(key.to_vec());
                self.image.catalog.insert(key.to_vec(), value.to_vec());
            }
            Op::Delete { key } => {
                self.changed_keys.insert(key.to_vec());
                self.image.catalog.remove(key);
            }
            Op::CreateLog { log } => _ = self.create(log),
            Op::DropLog { log } => {
                self.change(log);
                self.image.logs.remove(&log);
            }
            Op::Append { log, first, .. } => {
                let log = Some(self.create(log)).filter(|log| first >= log.next)?;
                log.next = first + u64::from(end.count());
                log.kept.insert(first..log.next);
                log.weight = log.weight.saturating_add(end.weight());
            }
            Op::AppendAgain { .. } => return None,
            Op::Remove { log, seqs, weight } => {
                if let Some(log) = self.change(log) {
                    log.kept.remove(seqs.clone());
                    log.returns.remove(seqs);
                    log.weight = log.weight.saturating_sub(weight);
                }
            }
            Op::Return { log, seqs } => {
                if let Some(log) = self.change(log) {
                    log.kept.ranges_within(seqs).for_each(|part| log.returns.add(part, 1));
                }
            }
            Op::Close => self.delivered = Some(BTreeMap::new()),
            Op::Delivered { log, seqs } => self.delivered.as_mut()?.entry(log).or_default().insert(seqs),
            Op::Body { id, bytes } => {
                // It had lost its last record, so the file that the snapshot has it in may be gone.
                self.image.extents.remove(&id);
                self.logged_bodies.insert(id, bytes.len() as u64);
                self.image.counters.next_number = self.image.counters.next_number.max(id + 1);
            }
            Op::Attach { log, seq, body } => {
                _ = self.change(log).filter(|log| log.next == seq + 1)?.bodies.insert(seq, body)
            }
            Op::Skip { log, next } => self.change(log).into_iter().for_each(|log| log.next = log.next.max(next)),
        }
        Some(())
    }

    fn change(&mut self, id: u64) -> Option<&mut LogImage> {
        self.image.logs.get_mut(&id).inspect(|log| _ = self.changed_logs.entry(id).or_insert(log.next))
    }

    fn create(&mut self, id: u64) -> &mut LogImage {
        self.image.counters.next_log = self.image.counters.next_log.max(id + 1);
        let log = self.image.logs.entry(id).or_default();
        self.changed_logs.entry(id).or_insert(log.next);
        log
    }

    /// Reads the WAL again, and calls `visit` in order with each body, and with each run that has a kept record which no
    /// span holds.
    pub(crate) fn each_unspilled(
        &self,
        folder: &Folder,
        mut visit: impl FnMut(Unspilled) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let logs = self.image.logs.iter().filter(|(_, log)| log.kept.end() > log.spilled_end());
        let mut logs: HashMap<_, _> = logs.map(|(&id, log)| (id, (&log.kept, log.spilled_end()))).collect();
        if logs.is_empty() && self.logged_bodies.is_empty() {
            return Ok(());
        }
        let mut visit_batch = |batch: &[u8]| {
            let (mut outcome, mut last) = (Ok(()), None);
            each_op(batch, |op, end| {
                if let Op::Body { id, bytes } = op {
                    outcome = visit(Unspilled::Body { id, bytes });
                } else if let Op::Append { log, first, records } = op
                    && let Some((kept, next)) = logs.get_mut(&log).filter(|(_, next)| first >= *next)
                {
                    *next = first + u64::from(end.count());
                    if kept.overlaps(&(first..*next)) {
                        let is_repeat = last.replace(records.as_ptr()) == Some(records.as_ptr());
                        outcome = visit(Unspilled::Records { log, seqs: first..*next, records, is_repeat });
                    }
                }
                outcome.is_ok().then_some(())
            });
            outcome
        };
        for number in folder.wal_numbers()?.into_iter().filter(|&number| number >= self.image.counters.wal) {
            let (mut reader, _) = WalReader::open_leniently(folder, &folder.wal(number), number)?;
            loop {
                match reader.next()?.1 {
                    Item::Batch(batch) => visit_batch(batch)?,
                    Item::Damage => {}
                    Item::TornTail | Item::End => break,
                }
            }
        }
        self.sequel.as_ref().map_or(Ok(()), |sequel| sequel.log.each(sequel.entries.clone(), visit_batch))
    }
}
