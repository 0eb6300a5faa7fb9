//! A list in the order of arrival, from which any member leaves in logarithmic time.

/// Members are added in the order of their ids. One that leaves makes a gap, and the gaps are closed once they are
/// the majority, so that emptying a list takes linear time in whatever order it is done.
pub(crate) struct Members<T> {
    places: Vec<(u64, Option<T>)>,
    count: usize,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self { places: Vec::new(), count: 0 }
    }
}

impl<T> Members<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many places there are, gaps included.
    pub(super) fn span(&self) -> usize {
        self.places.len()
    }

    pub(super) fn push(&mut self, id: u64, member: T) {
        debug_assert!(self.places.last().is_none_or(|(last, _)| *last < id));
        // Most lists never get a second member.
        if self.places.is_empty() {
            self.places.reserve_exact(1);
        }
        self.places.push((id, Some(member)));
        self.count += 1;
    }

    /// Returns the member and the place that it had. If the [`span`](Self::span) has shrunk, all others have moved.
    pub(super) fn remove(&mut self, id: u64) -> Option<(usize, T)> {
        let place = self.places.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        let member = self.places[place].1.take()?;
        self.count -= 1;
        if self.count * 2 < self.places.len() {
            self.places.retain(|(_, member)| member.is_some());
            self.places.shrink_to_fit();
        }
        Some((place, member))
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.places.iter().filter_map(|(_, member)| member.as_ref())
    }

    /// Everyone, starting at `place` and going round.
    pub(super) fn iter_from(&self, place: usize) -> impl Iterator<Item = &T> {
        let (before, from) = self.places.split_at(place);
        from.iter().chain(before).filter_map(|(_, member)| member.as_ref())
    }
}
