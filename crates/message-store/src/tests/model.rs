//! The store as plain maps, and random operations that are done to both and compared.

use std::collections::BTreeMap;

use crate::image::Catalog;
use crate::simulation::Rng;
use crate::{Log, Lsn, Recovered, Run, RunBuilder, Store, Taken, Txn};

pub(crate) type Outcome<T = ()> = Result<T, String>;

pub(crate) fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(complaint()) }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    /// Decides the payload and the weight.
    stamp: u32,
    persistent: bool,
    taken: bool,
    pub redelivered: bool,
    returns: u32,
}

impl Record {
    fn weight(&self) -> u32 {
        if self.stamp % 64 < 32 { 5 } else { self.stamp % 23 }
    }

    fn payload(&self) -> Vec<u8> {
        let mut payload = self.stamp.to_le_bytes().to_vec();
        payload.resize(4 + self.weight() as usize, self.stamp as u8);
        payload
    }

    /// A stamp that ends in 7 has one, of up to three pieces.
    fn body(&self) -> Option<Vec<u8>> {
        (self.stamp % 10 == 7).then(|| (0..=self.stamp % 170).map(|at| (at ^ self.stamp) as u8).collect())
    }

    fn is_in(&self, payload: &[u8], run: &Run) -> Outcome<bool> {
        let body = run.body().map(|body| body.to_vec()).transpose().map_err(|error| error.to_string())?;
        Ok(self.payload() == payload && self.body() == body)
    }

    pub(crate) fn may_be_delivered(&self) -> bool {
        self.taken || self.redelivered
    }
}

pub(crate) struct ModelLog {
    log: Log,
    pub records: BTreeMap<u64, Record>,
}

/// What must outlive a crash: the catalog, and each log's sequence numbers, stamps and return counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Durable(Catalog, BTreeMap<u64, Vec<(u64, u32, u32)>>);

#[derive(Default)]
pub(crate) struct Model {
    catalog: Catalog,
    pub logs: BTreeMap<u64, ModelLog>,
}

fn counts_returns(log: &Log) -> bool {
    log.id().is_multiple_of(2)
}

impl Model {
    /// Reads a recovered store, and leaves its records ready.
    pub(crate) fn read(store: &Store, recovered: Recovered) -> Outcome<Self> {
        let mut model = Model { catalog: recovered.catalog, logs: BTreeMap::new() };
        for log in recovered.logs {
            let (figures, mut records) = ((log.ready(), log.ready_weight()), BTreeMap::new());
            while let Some(taken) = log.take(u32::MAX, usize::MAX).map_err(|error| error.to_string())? {
                for (seq, payload) in (taken.first..).zip(taken.run.records()) {
                    let stamp = u32::from_le_bytes(*payload.first_chunk().ok_or("a short payload")?);
                    let (redelivered, returns) = (taken.redelivered, taken.returns);
                    let record = Record { stamp, persistent: true, taken: false, redelivered, returns };
                    ensure(record.is_in(payload, &taken.run)?, || format!("record {seq} is garbled"))?;
                    records.insert(seq, record);
                }
            }
            store.begin().release(&log, 0..u64::MAX, false);
            if counts_returns(&log) {
                log.count_returns();
            }
            let log = ModelLog { log, records };
            ensure(figures == log.figures(), || format!("{figures:?} is not {:?}", log.figures()))?;
            model.logs.insert(log.log.id(), log);
        }
        Ok(model)
    }

    pub(crate) fn durable(&self) -> Durable {
        let logs = self.logs.iter().filter(|(_, model)| model.log.is_durable()).map(|(&id, model)| {
            let kept = model.records.iter().filter(|(_, record)| record.persistent);
            let returns = |record: &Record| if counts_returns(&model.log) { record.returns } else { 0 };
            (id, kept.map(|(&seq, record)| (seq, record.stamp, returns(record))).collect())
        });
        Durable(self.catalog.clone(), logs.collect())
    }

    /// Does one random transaction or read.
    pub(crate) fn act(&mut self, store: &Store, rng: &mut Rng) -> Outcome<Lsn> {
        let mut lsn = Lsn::default();
        if let Some(log) = rng.pick(self.logs.values_mut()).filter(|_| rng.one_in(3)) {
            log.read_some(rng)?;
        } else {
            let mut txn = store.begin();
            for _ in 0..=rng.below(3) {
                self.step(store, &mut txn, rng)?;
            }
            lsn = txn.commit();
        }
        for model in self.logs.values() {
            let figures = (model.log.ready(), model.log.ready_weight());
            ensure(figures == model.figures(), || format!("{figures:?} is not {:?}", model.figures()))?;
            ensure(model.log.is_empty() == model.records.is_empty(), || "is_empty is wrong".into())?;
        }
        Ok(lsn)
    }

    fn step(&mut self, store: &Store, txn: &mut Txn, rng: &mut Rng) -> Outcome {
        let (choice, key) = (rng.below(100), vec![rng.below(5) as u8]);
        let Some(id) = rng.pick(self.logs.keys().copied()).filter(|_| choice >= 8 || self.logs.len() >= 4) else {
            let log = txn.create_log(!rng.one_in(5));
            if counts_returns(&log) {
                log.count_returns();
            }
            let old = self.logs.insert(log.id(), ModelLog { log, records: BTreeMap::new() });
            return ensure(old.is_none(), || "a log's id was used again".into());
        };
        let model = self.logs.get_mut(&id).unwrap();
        let start = rng.pick(model.records.iter().filter(|(_, record)| record.taken)).map_or(0, |(&seq, _)| seq);
        let seqs = start.saturating_sub(rng.below(8))..start + 1 + rng.below(8);
        match choice {
            0..2 => {
                txn.drop_log(&model.log);
                self.logs.remove(&id);
            }
            2..10 => {
                let value = rng.below(1 << 32).to_le_bytes();
                txn.put(&key, &value);
                self.catalog.insert(key, value.to_vec());
            }
            10..14 => {
                txn.delete(&key);
                self.catalog.remove(&key);
            }
            14..16 => {
                let (purged, ready) = (txn.purge(&model.log), model.figures().0);
                model.records.retain(|_, record| record.taken);
                ensure(purged == ready, || format!("purged {purged} of {ready}"))?;
            }
            16..28 => {
                let delivered = !rng.one_in(3);
                txn.release(&model.log, seqs.clone(), delivered);
                for (_, record) in model.records.range_mut(seqs).filter(|(_, record)| record.taken) {
                    record.taken = false;
                    record.redelivered |= delivered;
                    record.returns += u32::from(delivered);
                }
            }
            28..36 => return self.pass_on(txn, id, start, rng),
            36..72 => {
                txn.settle(&model.log, seqs.clone());
                model.records.retain(|seq, record| !(record.taken && seqs.contains(seq)));
            }
            _ => return self.fan_out(store, txn, id, rng),
        }
        Ok(())
    }

    fn fan_out(&mut self, store: &Store, txn: &mut Txn, target: u64, rng: &mut Rng) -> Outcome {
        let (stamp, persistent) = (rng.below(1 << 31) as u32, !rng.one_in(5));
        let stamps = stamp..=stamp + rng.below(6) as u32;
        let records: Vec<Record> = stamps.map(|stamp| Record { stamp, persistent, ..Record::default() }).collect();
        let targets: Vec<u64> = self.logs.keys().copied().filter(|&id| id == target || rng.one_in(3)).collect();
        let mut builder = RunBuilder::default();
        builder.push(1, |out| out.extend(b"not part of a slice"));
        let mut groups = Vec::new();
        for group in records.chunk_by(|one, next| one.body().is_none() && next.body().is_none()) {
            let from = builder.mark();
            group.iter().for_each(|record| builder.push(record.weight(), |out| out.extend(record.payload())));
            groups.push((from, builder.mark(), group));
        }
        let all = builder.finish(store);
        for (from, to, group) in groups {
            let run = all.slice(from, to).with_body(group[0].body().map(|body| store.new_body(body)));
            targets.iter().try_for_each(|id| self.logs.get_mut(id).unwrap().append(txn, &run, group))?;
        }
        Ok(())
    }

    /// Moves a taken record to some log, as a dead letter does. It may become persistent on the way, or stop being so.
    fn pass_on(&mut self, txn: &mut Txn, source: u64, seq: u64, rng: &mut Rng) -> Outcome {
        let model = self.logs.get_mut(&source).unwrap();
        let Some(taken) = model.log.read(seq).map_err(|error| error.to_string())? else { return Ok(()) };
        let (log, stamp) = (model.log.clone(), model.records.remove(&seq).unwrap().stamp);
        let settles_first = rng.one_in(3);
        if settles_first {
            txn.settle(&log, seq..seq + 1);
        }
        let record = Record { stamp, persistent: !rng.one_in(4), ..Record::default() };
        rng.pick(self.logs.values_mut()).unwrap().append(txn, &taken.run, &[record])?;
        txn.settle(&log, seq..seq + 1);
        Ok(())
    }
}

impl ModelLog {
    fn append(&mut self, txn: &mut Txn, run: &Run, records: &[Record]) -> Outcome {
        let first = txn.append(&self.log, run, records[0].persistent);
        ensure(self.records.range(first..).next().is_none(), || format!("{first} was used again"))?;
        self.records.extend((first..).zip(records.iter().cloned()));
        Ok(())
    }

    fn ready(&self) -> impl Iterator<Item = (&u64, &Record)> {
        self.records.iter().filter(|(_, record)| !record.taken)
    }

    fn figures(&self) -> (u64, u64) {
        (self.ready().count() as u64, self.ready().map(|(_, record)| u64::from(record.weight())).sum())
    }

    fn read_some(&mut self, rng: &mut Rng) -> Outcome {
        if let Some((&seq, record)) = rng.pick(&self.records) {
            let read = self.log.read(seq).map_err(|error| error.to_string())?;
            let found = read.as_ref().map(|taken| (taken.first, taken.run.count()));
            ensure(found == record.taken.then_some((seq, 1)), || format!("read({seq}) gave {read:?}"))?;
            read.iter().try_for_each(|taken| self.compare(taken))?;
        }
        for _ in 0..=rng.below(5) {
            let (count, bytes, peek) = (1 + rng.below(8) as u32, rng.below(200) as usize, rng.one_in(6));
            let taken = if peek { self.log.peek(count, bytes) } else { self.log.take(count, bytes) };
            let taken = taken.map_err(|error| error.to_string())?;
            let lowest = self.ready().next().map(|(&seq, _)| seq);
            ensure(taken.as_ref().map(|taken| taken.first) == lowest, || format!("{taken:?} is not {lowest:?}"))?;
            let Some(taken) = taken else { break };
            ensure((1..=count).contains(&taken.run.count()), || format!("{taken:?} is not up to {count}"))?;
            self.compare(&taken)?;
            for (_, record) in self.records.range_mut(taken.first..).take(taken.run.count() as usize) {
                ensure(!std::mem::replace(&mut record.taken, !peek), || "a record was taken twice".into())?;
            }
        }
        Ok(())
    }

    fn compare(&self, taken: &Taken) -> Outcome {
        for (seq, payload) in (taken.first..).zip(taken.run.records()) {
            let record = self.records.get(&seq).ok_or_else(|| format!("record {seq} is not expected"))?;
            let has_history = (record.redelivered, record.returns) == (taken.redelivered, taken.returns);
            ensure(record.is_in(payload, &taken.run)? && has_history, || format!("record {seq} is not {record:?}"))?;
        }
        Ok(())
    }
}
