//! Disk space that is set aside for a large append.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::shared::Shared;

/// Space that counts as owed until this is dropped, which is right after the append.
pub struct Reservation {
    shared: Arc<Shared>,
    bytes: u64,
}

impl Reservation {
    pub(crate) fn new(shared: &Arc<Shared>, bytes: u64) -> Option<Self> {
        // Once for the WAL and once for a segment.
        let bytes = 2 * bytes;
        shared.check_space();
        // Asked twice: a refusal must not count even for a moment, and two requests may race.
        if shared.is_overdrawn(bytes) {
            return None;
        }
        shared.owed_wal.fetch_add(bytes, SeqCst);
        Some(Self { shared: Arc::clone(shared), bytes }).filter(|_| !shared.is_overdrawn(0))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shared.owed_wal.fetch_sub(self.bytes, SeqCst);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("bytes", &self.bytes).finish()
    }
}
