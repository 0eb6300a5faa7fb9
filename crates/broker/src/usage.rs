//! What each owner and namespace holds, and what its publishers are held back for.

use std::sync::atomic::Ordering::Relaxed;

use wardmq_access::{Policy, Quota};

use crate::account::{Account, Tenant};
use crate::broker::Broker;

/// One tenant at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// Whose it is.
    pub tenant: Tenant,
    /// What counts against its quota.
    pub held_bytes: u64,
    /// Its quotas.
    pub quota: Quota,
    /// Any of `disk`, `memory`, `max-bytes` and `max-rate`.
    pub held_back_for: Vec<&'static str>,
}

impl Usage {
    fn of(account: &Account, policy: &Policy, now: u64) -> Self {
        let quota = account.tenant.quota(policy);
        let causes = [
            ("disk", account.strains_disk.load(Relaxed)),
            ("memory", account.strains_memory.load(Relaxed)),
            ("max-bytes", quota.bytes.is_some_and(|max| account.has_reached(max.0, now))),
            ("max-rate", quota.rate.is_some() && account.schedule.lock().has_waiters(now)),
        ];
        let held_back_for = causes.into_iter().filter_map(|(cause, holds)| holds.then_some(cause)).collect();
        Self { tenant: account.tenant.clone(), held_bytes: account.held.bytes(), quota, held_back_for }
    }
}

impl Broker {
    /// What counts against a tenant's quota.
    pub fn held_bytes(&self, tenant: &Tenant) -> u64 {
        self.services.accounts.get(tenant).map_or(0, |account| account.held.bytes())
    }

    /// Every tenant that owns something or publishes under a rate, and some that did lately.
    pub fn usage(&self) -> Vec<Usage> {
        let (policy, now) = (self.services.access.policy(), self.now());
        self.services.accounts.all().iter().map(|account| Usage::of(account, &policy, now)).collect()
    }
}
