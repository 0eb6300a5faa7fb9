//! Appending many short fields at once.
//!
//! Each `extend_from_slice` checks the capacity, stores the length and calls `memcpy`. For a small message that costs
//! more than all else that is done to it.

/// Room at the end of a buffer, to be filled from its start.
pub struct Filler<'a>(&'a mut [u8]);

impl<'a> Filler<'a> {
    /// Adds `size` bytes to `out`.
    #[inline(always)]
    pub fn append_to(out: &'a mut Vec<u8>, size: usize) -> Self {
        let start = out.len();
        out.resize(start + size, 0);
        Self(&mut out[start..])
    }

    /// For writing over `bytes`.
    #[inline(always)]
    pub fn over(bytes: &'a mut [u8]) -> Self {
        Self(bytes)
    }

    #[inline(always)]
    pub(crate) fn skip(&mut self, size: usize) {
        self.next(size);
    }

    /// # Panics
    /// If the room is used up.
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.next(N).copy_from_slice(&bytes);
    }

    /// # Panics
    /// If the room is used up.
    #[inline(always)]
    pub fn put_slice(&mut self, bytes: &[u8]) {
        let room = self.next(bytes.len());
        match bytes.len() {
            0 => {}
            1 => room[0] = bytes[0],
            2..4 => copy_both_ends::<2>(room, bytes),
            4..8 => copy_both_ends::<4>(room, bytes),
            8..=16 => copy_both_ends::<8>(room, bytes),
            17..=32 => copy_both_ends::<16>(room, bytes),
            _ => room.copy_from_slice(bytes),
        }
    }

    #[inline(always)]
    fn next(&mut self, size: usize) -> &'a mut [u8] {
        let (next, rest) = std::mem::take(&mut self.0).split_at_mut(size);
        self.0 = rest;
        next
    }
}

/// Copies `N` to `2 * N` bytes as two pieces, which may overlap.
#[inline(always)]
fn copy_both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..][..N].copy_from_slice(&from[last..][..N]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_of_every_length_arrive_whole() {
        for length in 0..70 {
            let (bytes, mut out) = (Vec::from_iter(1..=length), vec![200]);
            let mut filler = Filler::append_to(&mut out, bytes.len() + 1);
            filler.put_slice(&bytes);
            filler.put([201]);
            assert_eq!(out, [&[200], &bytes[..], &[201]].concat());
        }
    }
}
