//! The durable state as plain data, and the *layers* in which a snapshot stores it.
//!
//! A layer holds what has changed since the one before; the first holds everything. It is LEB128 numbers and byte
//! strings, in the order of [`Counters::encode`]. A zero in place of a catalog value or a log deletes it.

use std::collections::{BTreeMap, HashSet};

use crate::block::Location;
use crate::codec::{Reader, put_bytes, put_number, put_numbers};
use crate::folder::SegmentId;
use crate::ranges::{RangeMap, RangeSet, Seqs};

pub(crate) const FIRST_WAL: u64 = 1;

pub(crate) type Catalog = BTreeMap<Vec<u8>, Vec<u8>>;
/// `None` deletes.
pub(crate) type CatalogChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
pub(crate) type Extents = BTreeMap<u64, ExtentImage>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExtentImage {
    pub location: Location,
    pub records: u64,
    pub weight: u64,
}

/// Records of a log that lie in one extent. Those that were settled before it was written may be missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SpanImage {
    pub seqs: Seqs,
    pub extent: u64,
    /// The number that the first of them has in the extent, which another log may have written.
    pub first: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BodyImage {
    /// Also the id of its extent.
    pub id: u64,
    pub size: u64,
}

/// The durable state of one log. In a layer, its spans and bodies add to those before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogImage {
    pub next: u64,
    pub kept: RangeSet,
    pub weight: u64,
    pub returns: RangeMap<u32>,
    /// In order. They are listed a little after the rest is captured, so they may lack records that the WAL goes on to
    /// remove, and hold some that it goes on to append.
    pub spans: Vec<SpanImage>,
    /// By the sequence numbers of their records.
    pub bodies: BTreeMap<u64, BodyImage>,
}

impl LogImage {
    /// Past the last record in an extent.
    pub(crate) fn spilled_end(&self) -> u64 {
        self.spans.last().map_or(0, |span| span.seqs.end)
    }

    /// The span takes the place of those that it overlaps.
    pub(crate) fn add_span(&mut self, span: SpanImage) {
        let from = self.spans.partition_point(|other| other.seqs.end <= span.seqs.start);
        let to = from + self.spans[from..].partition_point(|other| other.seqs.start < span.seqs.end);
        self.spans.splice(from..to, [span]);
    }

    pub(crate) fn update(&mut self, mut later: Self) {
        let (spans, bodies) = (std::mem::take(&mut later.spans), std::mem::take(&mut later.bodies));
        *self = Self { spans: std::mem::take(&mut self.spans), bodies: std::mem::take(&mut self.bodies), ..later };
        self.bodies.extend(bodies);
        spans.into_iter().for_each(|span| self.add_span(span));
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put_numbers(out, &[self.next, self.weight]);
        self.kept.encode(out, |_, ()| ());
        self.returns.encode(out, |out, count| put_number(out, count.into()));
        put_number(out, self.spans.len() as u64);
        let mut base = 0;
        for SpanImage { seqs, extent, first } in &self.spans {
            put_numbers(out, &[seqs.start - base, seqs.end - seqs.start, *extent, *first]);
            base = seqs.end;
        }
        put_number(out, self.bodies.len() as u64);
        self.bodies.iter().for_each(|(&seq, body)| put_numbers(out, &[seq, body.id, body.size]));
    }

    /// Reads all that comes before the spans.
    pub(crate) fn decode_ledger(reader: &mut Reader) -> Option<Self> {
        let log = Self {
            next: reader.number()?,
            weight: reader.number()?,
            kept: RangeSet::decode(reader, |_| Some(()))?,
            returns: RangeMap::decode(reader, |reader| reader.number()?.try_into().ok())?,
            ..Self::default()
        };
        (log.kept.end() <= log.next).then_some(log)
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        let mut log = Self::decode_ledger(reader)?;
        for _ in 0..reader.number()? {
            let seqs = reader.range(log.spilled_end()).filter(|seqs| !seqs.is_empty())?;
            log.spans.push(SpanImage { seqs, extent: reader.number()?, first: reader.number()? });
        }
        for _ in 0..reader.number()? {
            log.bodies.insert(reader.number()?, BodyImage { id: reader.number()?, size: reader.number()? });
        }
        Some(log)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    /// The first WAL file to replay.
    pub wal: u64,
    pub next_log: u64,
    /// Segments, extents and bodies are numbered in one series.
    pub next_number: u64,
}

impl Counters {
    fn encode<'a>(
        &self,
        out: &mut Vec<u8>,
        catalog: impl ExactSizeIterator<Item = (&'a Vec<u8>, Option<&'a Vec<u8>>)>,
        logs: impl ExactSizeIterator<Item = (&'a u64, Option<&'a LogImage>)>,
        extents: &Extents,
    ) {
        put_numbers(out, &[self.wal, self.next_log, self.next_number, catalog.len() as u64]);
        for (key, value) in catalog {
            put_bytes(out, key);
            put_number(out, value.is_some().into());
            value.into_iter().for_each(|value| put_bytes(out, value));
        }
        put_number(out, logs.len() as u64);
        for (&id, log) in logs {
            put_numbers(out, &[id, log.is_some().into()]);
            log.into_iter().for_each(|log| log.encode(out));
        }
        put_number(out, extents.len() as u64);
        for (&id, &ExtentImage { location: Location { segment, offset, size }, records, weight }) in extents {
            put_numbers(out, &[id, segment.log, segment.number, offset, size, records, weight]);
        }
    }
}

/// What one checkpoint or compaction adds to the snapshot.
#[derive(Default)]
pub(crate) struct Layer {
    pub counters: Counters,
    pub catalog: CatalogChanges,
    /// `None` for a log that was dropped.
    pub logs: BTreeMap<u64, Option<LogImage>>,
    pub extents: Extents,
}

impl Layer {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let catalog = self.catalog.iter().map(|(key, value)| (key, value.as_ref()));
        self.counters.encode(out, catalog, self.logs.iter().map(|(id, log)| (id, log.as_ref())), &self.extents);
    }

    pub(crate) fn deletions(&self) -> u64 {
        let logs = self.logs.values().filter(|log| log.is_none());
        (logs.count() + self.catalog.values().filter(|value| value.is_none()).count()) as u64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Image {
    pub counters: Counters,
    pub catalog: Catalog,
    pub logs: BTreeMap<u64, LogImage>,
    pub extents: Extents,
}

impl Image {
    /// The state of a new store.
    pub(crate) fn first() -> Self {
        Self { counters: Counters { wal: FIRST_WAL, next_log: 1, next_number: 1 }, ..Self::default() }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let catalog = self.catalog.iter().map(|(key, value)| (key, Some(value)));
        self.counters.encode(out, catalog, self.logs.iter().map(|(id, log)| (id, Some(log))), &self.extents);
    }

    /// Lays an encoded layer over this, and returns how many deletions it had.
    pub(crate) fn apply(&mut self, reader: &mut Reader) -> Option<u64> {
        self.counters = Counters { wal: reader.number()?, next_log: reader.number()?, next_number: reader.number()? };
        let mut deletions = 0;
        for _ in 0..reader.number()? {
            match (reader.bytes()?, reader.number()?) {
                (key, 0) => deletions += u64::from(self.catalog.remove(key).is_some()),
                (key, _) => _ = self.catalog.insert(key.to_vec(), reader.bytes()?.to_vec()),
            }
        }
        for _ in 0..reader.number()? {
            match (reader.number()?, reader.number()?) {
                (id, 0) => deletions += u64::from(self.logs.remove(&id).is_some()),
                (id, _) => self.logs.entry(id).or_default().update(LogImage::decode(reader)?),
            }
        }
        for _ in 0..reader.number()? {
            let (id, segment) = (reader.number()?, SegmentId { log: reader.number()?, number: reader.number()? });
            let location = Location { segment, offset: reader.number()?, size: reader.number()? };
            self.extents.insert(id, ExtentImage { location, records: reader.number()?, weight: reader.number()? });
        }
        reader.0.is_empty().then_some(deletions)
    }

    /// Forgets the spans, bodies and extents that no kept record needs. Their files may be gone.
    pub(crate) fn prune(&mut self) {
        let (mut needed, counters) = (HashSet::new(), &mut self.counters);
        for (id, log) in &mut self.logs {
            log.spans.retain(|span| log.kept.overlaps(&span.seqs));
            log.bodies.retain(|&seq, _| log.kept.contains(seq));
            needed.extend(log.spans.iter().map(|span| span.extent).chain(log.bodies.values().map(|body| body.id)));
            // A number that was handed out again would overwrite what is in use.
            counters.next_log = counters.next_log.max(id + 1);
        }
        self.extents.retain(|id, _| needed.contains(id));
        let in_use = needed.into_iter().chain(self.extents.values().map(|extent| extent.location.segment.number));
        counters.next_number = in_use.map(|number| number + 1).fold(counters.next_number, u64::max);
    }

    /// The segments that extents lie in, each with the end of its last one.
    pub(crate) fn segments(&self) -> BTreeMap<SegmentId, u64> {
        let mut segments = BTreeMap::new();
        for ExtentImage { location, .. } in self.extents.values() {
            let end = segments.entry(location.segment).or_default();
            *end = location.end().max(*end);
        }
        segments
    }
}
