//! The bytes that have left their queues and wait for a client's socket, over all clients.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A client's part is counted in steps of this size, so that light traffic never writes to the shared count.
const STEP: usize = 16 << 10;

pub(crate) struct InFlight {
    share: usize,
    total: AtomicUsize,
}

impl InFlight {
    pub(super) fn new(share: usize) -> Arc<Self> {
        Arc::new(Self { share, total: AtomicUsize::new(0) })
    }

    pub(super) fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    /// Whether even a message for each client is too much, so that those who do not read have to go.
    pub(crate) fn is_overfull(&self) -> bool {
        self.total() / 2 > self.share
    }
}

/// One client's part of the total.
pub(crate) struct Part {
    of: Arc<InFlight>,
    counted: usize,
}

impl Part {
    pub(crate) fn of(all: &Arc<InFlight>) -> Self {
        Self { of: Arc::clone(all), counted: 0 }
    }

    /// Whether all clients together have used up their share.
    #[inline]
    pub(crate) fn is_tight(&self) -> bool {
        self.of.total() > self.of.share
    }

    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) {
        let counted = bytes - bytes % STEP;
        if counted != self.counted {
            self.of.total.fetch_add(counted.wrapping_sub(self.counted), Relaxed);
            self.counted = counted;
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.set(0);
    }
}
