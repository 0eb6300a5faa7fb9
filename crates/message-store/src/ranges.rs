//! Sets and maps of sequence numbers, stored as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::codec::{Reader, put_number, put_numbers};

pub(crate) type Seqs = Range<u64>;

/// Maps numbers to values. Neighbours with equal values share one entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct RangeMap<V> {
    entries: Entries<V>,
    count: u64,
}

/// Start to end and value. Most maps have one entry, which takes no allocation.
#[derive(Clone, Debug)]
enum Entries<V> {
    One(u64, (u64, V)),
    Tree(BTreeMap<u64, (u64, V)>),
}

impl<V> Default for Entries<V> {
    fn default() -> Self {
        Self::Tree(BTreeMap::new())
    }
}

impl<V: Copy> Entries<V> {
    /// Those that start in `starts`.
    fn starting(&self, starts: Seqs) -> impl Iterator<Item = (u64, (u64, V))> {
        let (one, tree) = match self {
            Self::One(start, entry) => (starts.contains(start).then_some((*start, *entry)), None),
            Self::Tree(tree) => (None, (!starts.is_empty()).then(|| tree.range(starts))),
        };
        one.into_iter().chain(tree.into_iter().flatten().map(|(&start, &entry)| (start, entry)))
    }

    /// The last that starts before `bound`.
    fn before(&self, bound: u64) -> Option<(u64, (u64, V))> {
        match self {
            Self::One(start, entry) => (*start < bound).then_some((*start, *entry)),
            Self::Tree(tree) => tree.range(..bound).next_back().map(|(&start, &entry)| (start, entry)),
        }
    }

    fn before_mut(&mut self, bound: u64) -> Option<(u64, &mut (u64, V))> {
        match self {
            Self::One(start, entry) => (*start < bound).then_some((*start, entry)),
            Self::Tree(tree) => tree.range_mut(..bound).next_back().map(|(&start, entry)| (start, entry)),
        }
    }

    fn insert(&mut self, start: u64, entry: (u64, V)) {
        match self {
            Self::One(other, its) if *other != start => *self = Self::Tree([(*other, *its), (start, entry)].into()),
            Self::Tree(tree) if !tree.is_empty() => drop(tree.insert(start, entry)),
            _ => *self = Self::One(start, entry),
        }
    }

    /// It must be there.
    fn remove(&mut self, start: u64) {
        match self {
            Self::One(..) => *self = Self::default(),
            Self::Tree(tree) => drop(tree.remove(&start)),
        }
    }
}

impl<V: Copy + Eq> PartialEq for RangeMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<V: Copy + Eq> Eq for RangeMap<V> {}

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
        self.iter().next().map(|(seqs, _)| seqs)
    }

    /// One past the highest number, or zero.
    pub(crate) fn end(&self) -> u64 {
        self.entries.before(u64::MAX).map_or(0, |(_, (end, _))| end)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Seqs, V)> {
        self.entries.starting(0..u64::MAX).map(|(start, (end, value))| (start..end, value))
    }

    /// The parts that lie in `seqs`, in order.
    pub(crate) fn within(&self, seqs: Seqs) -> impl Iterator<Item = (Seqs, V)> {
        // Mostly one entry has all of it, which spares a second search.
        let first = self.entries.before(seqs.start.saturating_add(1));
        let rest = first.map_or(seqs.start, |(_, (end, _))| end.max(seqs.start))..seqs.end;
        first
            .into_iter()
            .chain(self.entries.starting(rest))
            .map(move |(start, (end, value))| (start.max(seqs.start)..end.min(seqs.end), value))
            .filter(|(part, _)| !part.is_empty())
    }

    pub(crate) fn overlaps(&self, seqs: &Seqs) -> bool {
        !seqs.is_empty() && self.entries.before(seqs.end).is_some_and(|(_, (end, _))| end > seqs.start)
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
            if let Some((start, (next_end, next_value))) = self.entries.before(end + 1)
                && (start, next_value) == (end, value)
            {
                self.entries.remove(end);
                end = next_end;
            }
        }
        self.count += seqs.end - seqs.start;
        let previous = self.entries.before(seqs.start).filter(|(_, previous)| *previous == (seqs.start, value));
        self.entries.insert(previous.map_or(seqs.start, |(start, _)| start), (end, value));
    }

    pub(crate) fn remove(&mut self, seqs: Seqs) {
        let mut upper = seqs.end;
        while upper > seqs.start
            && let Some((start, entry)) = self.entries.before_mut(upper)
            && let (end, value) = *entry
            && end > seqs.start
        {
            if start < seqs.start {
                entry.0 = seqs.start;
            } else {
                self.entries.remove(start);
            }
            if end > seqs.end {
                self.entries.insert(seqs.end, (end, value));
            }
            self.count -= end.min(seqs.end) - start.max(seqs.start);
            upper = start;
        }
    }

    /// Frees the node that a tree keeps when it needs none.
    pub(crate) fn shrink(&mut self) {
        if self.iter().nth(1).is_none() {
            self.entries =
                self.entries.before(u64::MAX).map_or_else(Entries::default, |(start, it)| Entries::One(start, it));
        }
    }

    /// Appends the number of ranges, then for each its gap from the one before, its length and its value.
    pub(crate) fn encode(&self, out: &mut Vec<u8>, put_value: impl Fn(&mut Vec<u8>, V)) {
        put_number(out, self.iter().count() as u64);
        let mut base = 0;
        for (seqs, value) in self.iter() {
            put_numbers(out, &[seqs.start - base, seqs.end - seqs.start]);
            put_value(out, value);
            base = seqs.end;
        }
    }

    pub(crate) fn decode(reader: &mut Reader, value: impl Fn(&mut Reader) -> Option<V>) -> Option<Self> {
        let (mut map, mut base) = (Self { entries: Entries::default(), count: 0 }, 0);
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
