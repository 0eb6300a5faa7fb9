//! Sets and maps of sequence numbers, stored as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::codec::{Reader, put_number, put_numbers};

pub(crate) type Seqs = Range<u64>;

/// Maps numbers to values. Neighbours with equal values share one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RangeMap<V> {
    /// Start to end and value.
    entries: BTreeMap<u64, (u64, V)>,
    count: u64,
}

pub(crate) type RangeSet = RangeMap<()>;

impl<V: Copy + Eq> RangeMap<V> {
    /// How many numbers there are.
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn first(&self) -> Option<Seqs> {
        self.entries.first_key_value().map(|(&start, &(end, _))| start..end)
    }

    /// One past the highest number, or zero.
    pub(crate) fn end(&self) -> u64 {
        self.entries.last_key_value().map_or(0, |(_, &(end, _))| end)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Seqs, V)> {
        self.entries.iter().map(|(&start, &(end, value))| (start..end, value))
    }

    /// The parts that lie in `seqs`, in order.
    pub(crate) fn within(&self, seqs: Seqs) -> impl Iterator<Item = (Seqs, V)> {
        let from = self.entries.range(..=seqs.start).next_back().map_or(seqs.start, |(&start, _)| start);
        self.entries
            .range(from..seqs.end.max(from))
            .map(move |(&start, &(end, value))| (start.max(seqs.start)..end.min(seqs.end), value))
            .filter(|(part, _)| !part.is_empty())
    }

    pub(crate) fn overlaps(&self, seqs: &Seqs) -> bool {
        !seqs.is_empty() && self.entries.range(..seqs.end).next_back().is_some_and(|(_, &(end, _))| end > seqs.start)
    }

    pub(crate) fn contains(&self, seq: u64) -> bool {
        self.overlaps(&(seq..seq + 1))
    }

    pub(crate) fn count_within(&self, seqs: Seqs) -> u64 {
        self.within(seqs).map(|(part, _)| part.end - part.start).sum()
    }

    /// The longest start of `seqs` whose numbers all have the same value, or all have none.
    pub(crate) fn leading(&self, seqs: Seqs) -> (Seqs, Option<V>) {
        match self.within(seqs.clone()).next() {
            Some((part, value)) if part.start == seqs.start => (part, Some(value)),
            Some((part, _)) => (seqs.start..part.start, None),
            None => (seqs, None),
        }
    }

    pub(crate) fn set(&mut self, seqs: Seqs, value: V) {
        if seqs.is_empty() {
            return;
        }
        let mut end = seqs.end;
        if seqs.start < self.end() {
            self.remove(seqs.clone());
            if let Some(&(next_end, next_value)) = self.entries.get(&end)
                && next_value == value
            {
                self.entries.remove(&end);
                end = next_end;
            }
        }
        self.count += seqs.end - seqs.start;
        match self.entries.range_mut(..seqs.start).next_back() {
            Some((_, previous)) if *previous == (seqs.start, value) => previous.0 = end,
            _ => drop(self.entries.insert(seqs.start, (end, value))),
        }
    }

    pub(crate) fn remove(&mut self, seqs: Seqs) {
        let mut upper = seqs.end;
        while upper > seqs.start
            && let Some((&start, entry)) = self.entries.range_mut(..upper).next_back()
            && entry.0 > seqs.start
        {
            let (end, value) = *entry;
            if start < seqs.start {
                entry.0 = seqs.start;
            } else {
                self.entries.remove(&start);
            }
            if end > seqs.end {
                self.entries.insert(seqs.end, (end, value));
            }
            self.count -= end.min(seqs.end) - start.max(seqs.start);
            upper = start;
        }
    }

    /// Frees the node that an emptied tree keeps.
    pub(crate) fn shrink(&mut self) {
        if self.is_empty() {
            self.entries = BTreeMap::new();
        }
    }

    /// Appends the number of ranges, then for each its gap from the one before, its length and its value.
    pub(crate) fn encode(&self, out: &mut Vec<u8>, put_value: impl Fn(&mut Vec<u8>, V)) {
        put_number(out, self.entries.len() as u64);
        let mut base = 0;
        for (seqs, value) in self.iter() {
            put_numbers(out, &[seqs.start - base, seqs.end - seqs.start]);
            put_value(out, value);
            base = seqs.end;
        }
    }

    pub(crate) fn decode(reader: &mut Reader, value: impl Fn(&mut Reader) -> Option<V>) -> Option<Self> {
        let (mut map, mut base) = (Self { entries: BTreeMap::new(), count: 0 }, 0);
        for _ in 0..reader.number()? {
            let seqs = reader.range(base)?;
            base = seqs.end;
            map.set(seqs, value(reader)?);
        }
        Some(map)
    }
}

impl RangeSet {
    pub(crate) fn insert(&mut self, seqs: Seqs) {
        self.set(seqs, ());
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = Seqs> {
        self.iter().map(|(seqs, ())| seqs)
    }

    pub(crate) fn ranges_within(&self, seqs: Seqs) -> impl Iterator<Item = Seqs> {
        self.within(seqs).map(|(part, ())| part)
    }
}

impl FromIterator<Seqs> for RangeSet {
    fn from_iter<I: IntoIterator<Item = Seqs>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|seqs| set.insert(seqs));
        set
    }
}

impl RangeMap<u32> {
    /// Adds `amount` to the value of each number in `seqs`; a number without a value starts from zero.
    pub(crate) fn add(&mut self, mut seqs: Seqs, amount: u32) {
        while !seqs.is_empty() {
            let (part, value) = self.leading(seqs.clone());
            seqs.start = part.end;
            self.set(part, value.unwrap_or(0).saturating_add(amount));
        }
    }
}
