//! Works out the durable state from the snapshot and the WAL. It changes no file.

use std::collections::BTreeMap;

use crate::codec::Reader;
use crate::folder::Folder;
use crate::op::Op;
use crate::ranges::{RangeSet, Seqs};
use crate::snapshot::Image;
use crate::wal::{FIRST_BATCH, Item, Tail, WalReader};
use crate::{Damage, Error, Run};

pub(crate) struct Replay {
    /// The state at the end of the WAL. Records past a log's segments are still in the WAL alone.
    pub image: Image,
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
    /// Damage to the snapshot that cost nothing.
    pub survived: Vec<Damage>,
    /// Damage to the WAL. The state is what the other batches give.
    pub damage: Vec<Damage>,
}

/// Calls `visit` with each op of a batch. An `AppendAgain` comes as the `Append` that it stands for.
fn each_op<'a>(batch: &'a [u8], mut visit: impl FnMut(Op<'a>) -> Option<()>) -> Option<()> {
    let (mut reader, mut last) = (Reader(batch), None);
    while !reader.0.is_empty() {
        let op = match Op::decode(&mut reader)? {
            Op::AppendAgain { log, first } => Op::Append { log, first, records: last? },
            op => op,
        };
        if let Op::Append { records, .. } = op {
            last = Some(records);
        }
        visit(op)?;
    }
    Some(())
}

impl Replay {
    pub(crate) fn run(folder: &Folder) -> Result<Self, Error> {
        let mut survived = Vec::new();
        let image = Image::read(folder, &mut survived)?;
        Ok(Self { survived, ..Self::onto(folder, image)? })
    }

    /// Fails if the WAL is damaged.
    pub(crate) fn sound(self) -> Result<Self, Error> {
        self.damage.first().cloned().map_or(Ok(self), |damage| Err(Error::Damaged(damage)))
    }

    /// Replays the WAL onto a snapshot.
    pub(crate) fn onto(folder: &Folder, image: Image) -> Result<Self, Error> {
        let (first, tail) = (image.wal, Tail { number: image.wal, salt: 0, offset: FIRST_BATCH });
        let mut replay = Self {
            image,
            delivered: None,
            tail,
            last_batch: FIRST_BATCH,
            torn: None,
            size: 0,
            survived: Vec::new(),
            damage: Vec::new(),
        };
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
        for log in replay.image.logs.values_mut() {
            // Segments also hold transient records, which the WAL knows nothing of.
            log.next = log.next.max(log.spilled_end());
        }
        Ok(replay)
    }

    fn file(&mut self, folder: &Folder, number: u64) -> Result<(), Error> {
        let path = folder.wal(number);
        let (mut reader, header_damage) = WalReader::open_leniently(folder, number)?;
        if let Some(Error::Damaged(damage)) = header_damage {
            self.damage.push(damage);
        }
        let salt = reader.tail.salt;
        if number == self.image.wal {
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
                    self.delivered = None;
                    let mut is_first = true;
                    if each_op(batch, |op| self.apply(op, std::mem::take(&mut is_first))).is_none() {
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
    fn apply(&mut self, op: Op, is_first: bool) -> Option<()> {
        // The batch of a clean stop is cut off at the next start, so any other change in it would be lost.
        let is_in_place = match op {
            Op::Close => is_first,
            Op::Delivered { .. } => true,
            _ => self.delivered.is_none(),
        };
        is_in_place.then_some(())?;
        let image = &mut self.image;
        match op {
            Op::Put { key, value } => drop(image.catalog.insert(key.to_vec(), value.to_vec())),
            Op::Delete { key } => drop(image.catalog.remove(key)),
            Op::CreateLog { log } => {
                image.next_log = image.next_log.max(log + 1);
                image.logs.entry(log).or_default();
            }
            Op::DropLog { log } => drop(image.logs.remove(&log)),
            Op::Append { log, first, records } => {
                let end = Run::measure(records)?;
                image.next_log = image.next_log.max(log + 1);
                let log = Some(image.logs.entry(log).or_default()).filter(|log| first >= log.next)?;
                log.next = first + u64::from(end.count());
                log.kept.insert(first..log.next);
                log.weight = log.weight.saturating_add(end.weight());
            }
            Op::AppendAgain { .. } => return None,
            Op::Remove { log, seqs, weight } => {
                if let Some(log) = image.logs.get_mut(&log) {
                    log.kept.remove(seqs.clone());
                    log.returns.remove(seqs);
                    log.weight = log.weight.saturating_sub(weight);
                }
            }
            Op::Return { log, seqs } => {
                if let Some(log) = image.logs.get_mut(&log) {
                    log.kept.ranges_within(seqs).for_each(|part| log.returns.add(part, 1));
                }
            }
            Op::Close => self.delivered = Some(BTreeMap::new()),
            Op::Delivered { log, seqs } => self.delivered.as_mut()?.entry(log).or_default().insert(seqs),
        }
        Some(())
    }

    /// Reads the WAL again, and calls `visit` in order with each run that has a kept record which no segment holds:
    /// with the log, the run's sequence numbers and its bytes.
    pub(crate) fn each_unspilled(
        &self,
        folder: &Folder,
        mut visit: impl FnMut(u64, Seqs, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.image.logs.values().all(|log| log.kept.end() <= log.spilled_end()) {
            return Ok(());
        }
        let mut ends: BTreeMap<u64, u64> = self.image.logs.iter().map(|(&id, log)| (id, log.spilled_end())).collect();
        for number in folder.wal_numbers()?.into_iter().filter(|&number| number >= self.image.wal) {
            let (mut reader, _) = WalReader::open_leniently(folder, number)?;
            loop {
                let batch = match reader.next()?.1 {
                    Item::Batch(batch) => batch,
                    Item::Damage => continue,
                    Item::TornTail | Item::End => break,
                };
                let mut outcome = Ok(());
                each_op(batch, |op| {
                    if let Op::Append { log, first, records } = op
                        && let Some(end) = ends.get_mut(&log).filter(|end| first >= **end)
                    {
                        *end = first + u64::from(Run::measure(records)?.count());
                        if self.image.logs[&log].kept.overlaps(&(first..*end)) {
                            outcome = visit(log, first..*end, records);
                        }
                    }
                    outcome.is_ok().then_some(())
                });
                outcome?;
            }
        }
        Ok(())
    }
}
