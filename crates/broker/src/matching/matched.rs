//! What finding a message's bindings took.

#[derive(Clone, Copy)]
pub(crate) struct Matched {
    pub(crate) steps: usize,
    /// So many bytes at the end of the key made no difference: any others, if there is at least one, match the same.
    pub(crate) unread: usize,
}

impl Matched {
    #[inline]
    pub(crate) fn by_whole_key(steps: usize) -> Self {
        Self { steps, unread: 0 }
    }

    #[inline]
    pub(crate) fn without_key(steps: usize) -> Self {
        Self { steps, unread: usize::MAX }
    }

    #[inline]
    pub(crate) fn and(self, other: Self) -> Self {
        Self { steps: self.steps + other.steps, unread: self.unread.min(other.unread) }
    }
}
