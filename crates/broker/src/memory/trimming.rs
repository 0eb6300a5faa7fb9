//! When to have the allocator return freed pages. That stops other threads for a moment, and pages that are needed
//! again must be faulted in, so a steady load and an idle broker are left alone.

const MIB: u64 = 1 << 20;
/// A fall in use must last this many checks, or it is only the swing of a steady load.
const LASTING_CHECKS: u32 = 3;
/// While memory is scarce and trimming frees nothing, the pause grows to this many checks.
const LONGEST_PAUSE: u32 = 32;

/// What is not counted is freed a little later, and may lie on every page. So a fall is trimmed again after this many checks.
const ENCORE_CHECKS: u32 = 6;

#[derive(Default)]
pub(super) struct Trimming {
    /// The most that was counted as in use since the last trim.
    peak: u64,
    fallen_for: u32,
    waited: u32,
    pause: u32,
    has_encore: bool,
}

impl Trimming {
    /// Topology can come and go between two checks.
    pub(super) fn note_peak(&mut self, counted: u64) {
        self.peak = self.peak.max(counted);
    }

    /// Call at each check, with the bytes that are counted as in use.
    pub(super) fn is_due(&mut self, counted: u64, resident: u64, is_scarce: bool) -> bool {
        self.note_peak(counted);
        let has_fallen = self.peak - counted >= (resident / 8).max(2 * MIB);
        self.fallen_for = if has_fallen { self.fallen_for + 1 } else { 0 };
        self.waited = self.waited.saturating_add(1);
        let is_due = self.fallen_for >= LASTING_CHECKS || (is_scarce && (has_fallen || self.waited > self.pause));
        let is_due = is_due || (self.has_encore && self.waited >= ENCORE_CHECKS);
        if is_due {
            (self.peak, self.fallen_for, self.waited, self.has_encore) = (counted, 0, 0, has_fallen);
        }
        is_due
    }

    pub(super) fn note_freed(&mut self, bytes: u64) {
        self.pause = if bytes >= MIB { 0 } else { (2 * self.pause + 1).min(LONGEST_PAUSE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trims(counted_mib: impl IntoIterator<Item = u64>, is_scarce: bool) -> usize {
        let mut trimming = Trimming::default();
        let is_due =
            |mib: &u64| trimming.is_due(mib * MIB, 100 * MIB, is_scarce).then(|| trimming.note_freed(0)).is_some();
        counted_mib.into_iter().filter(is_due).count()
    }

    #[test]
    fn only_a_lasting_fall_or_scarcity_trims() {
        assert_eq!(trims([60; 100], false), 0);
        assert_eq!(trims([60, 10, 20].repeat(30), false), 0);
        assert_eq!(trims([60].into_iter().chain([10; 100]), false), 2);
        assert_eq!(trims([60; 100], true), 7);
    }

    #[test]
    fn a_rise_and_fall_between_two_checks_trims() {
        let mut trimming = Trimming::default();
        trimming.note_peak(60 * MIB);
        assert!((0..LASTING_CHECKS).any(|_| trimming.is_due(MIB, 100 * MIB, false)));
    }
}
