//! Where the entries of an [`EntryLog`](crate::EntryLog) are in its files.

use std::collections::VecDeque;
use std::ops::Range;

/// One batch. Its entries count up to the first of the next.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub first: u64,
    pub file: u64,
    pub offset: u64,
    /// The bytes of all batches before it.
    before: u64,
}

#[derive(Default)]
pub(crate) struct EntryIndex {
    places: VecDeque<Place>,
    end: u64,
    bytes: u64,
    /// It tells where the log ends, even if none of its entries is wanted.
    file_of_last_batch: u64,
}

impl EntryIndex {
    /// A batch replaces the entries from its first on. If it leaves a gap, it replaces them all.
    pub(crate) fn add(&mut self, entries: Range<u64>, file: u64, at: Range<u64>) {
        let kept =
            if entries.start > self.end { 0 } else { self.places.partition_point(|it| it.first < entries.start) };
        self.places.truncate(kept);
        if !entries.is_empty() {
            self.places.push_back(Place { first: entries.start, file, offset: at.start, before: self.bytes });
        }
        (self.end, self.file_of_last_batch) = (entries.end, file);
        self.bytes += at.end - at.start;
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.places.front().map_or(self.end, |place| place.first)..self.end
    }

    /// The batches that hold the start of `entries`, about `bytes` of them and at least one, each with the end of its own.
    pub(crate) fn find(&self, entries: &Range<u64>, bytes: u64) -> Vec<(Place, u64)> {
        let Some(from) = self.position(entries.start).filter(|_| entries.start < self.end) else { return Vec::new() };
        let ends = self.places.range(from + 1..).map(|next| next.first).chain([self.end]);
        let is_wanted = |(place, _): &(Place, u64)| {
            place.first < entries.end && place.before - self.places[from].before < bytes.max(1)
        };
        self.places.range(from..).copied().zip(ends).take_while(is_wanted).collect()
    }

    fn position(&self, entry: u64) -> Option<usize> {
        self.places.partition_point(|place| place.first <= entry).checked_sub(1)
    }

    /// The bytes of the batches from the one that holds `entry` on.
    pub(crate) fn bytes_from(&self, entry: u64) -> u64 {
        let place = self.places.get(self.position(entry).unwrap_or(0)).filter(|_| entry < self.end);
        place.map_or(0, |place| self.bytes - place.before)
    }

    /// Forgets the batches that end before `entry`, and returns the first file that is still needed.
    pub(crate) fn forget_before(&mut self, entry: u64) -> u64 {
        self.places.drain(..if entry < self.end { self.position(entry).unwrap_or(0) } else { self.places.len() });
        self.places.shrink_to(4 * self.places.len());
        self.places.front().map_or(self.file_of_last_batch, |place| place.file)
    }
}
