//! The estimated memory of the queues, exchanges, bindings and consumers that each user has made.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::SubjectId;

#[derive(Default)]
pub(super) struct Ledger {
    /// Root has no subject.
    accounts: Mutex<HashMap<Option<SubjectId>, Arc<Account>>>,
    total: Arc<AtomicU64>,
    peak: AtomicU64,
}

struct Account {
    bytes: AtomicU64,
    total: Arc<AtomicU64>,
}

/// Bytes that count against their maker until this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: u64,
}

impl Ledger {
    pub(super) fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// The highest total since the last call.
    pub(super) fn take_peak(&self) -> u64 {
        self.peak.swap(0, Relaxed)
    }

    pub(super) fn made_by(&self, maker: Option<&SubjectId>) -> u64 {
        self.accounts.lock().get(&maker.cloned()).map_or(0, |account| account.bytes.load(Relaxed))
    }

    pub(super) fn charge(&self, maker: Option<&SubjectId>, bytes: u64) -> Charge {
        let mut accounts = self.accounts.lock();
        // Those without a charge are swept out whenever the map would grow.
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| Arc::strong_count(account) > 1);
            let kept = accounts.len();
            accounts.reserve(kept);
        }
        let open = || Arc::new(Account { bytes: AtomicU64::new(0), total: Arc::clone(&self.total) });
        let account = Arc::clone(accounts.entry(maker.cloned()).or_insert_with(open));
        account.bytes.fetch_add(bytes, Relaxed);
        self.peak.fetch_max(self.total.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Charge { account, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.bytes.fetch_sub(self.bytes, Relaxed);
        self.account.total.fetch_sub(self.bytes, Relaxed);
    }
}
