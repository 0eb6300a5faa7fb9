//! What each owner and each namespace holds and publishes.
//!
//! Every log counts in the gauges of its owner and its namespace, so the store itself keeps the sums current.

mod schedule;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::{Policy, Quota, SubjectId};
use wardmq_message_store::Gauge;

pub(crate) use self::schedule::Schedule;

/// For so long after a quota has stopped a publish, it shows as reached unless that publish would fit.
const REFUSAL_SHOWN_MS: u64 = 60_000;

/// Whose messages count together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tenant {
    /// A user or a group, in all namespaces.
    Subject(SubjectId),
    /// A namespace, with all its owners.
    Namespace(Arc<str>),
}

impl Tenant {
    /// Its quotas.
    pub fn quota(&self, policy: &Policy) -> Quota {
        match self {
            Self::Subject(subject) => policy.limits_of(subject).quota(),
            Self::Namespace(name) => policy.namespace(name).map(|it| it.limits.quota()).unwrap_or_default(),
        }
    }

    /// `user:NAME`, `group:NAME` or `namespace:NAME`.
    pub fn name(&self, policy: &Policy) -> String {
        match self {
            Self::Subject(subject) => policy.name_of(subject).to_string(),
            Self::Namespace(name) => format!("namespace:{name}"),
        }
    }
}

pub(crate) struct Account {
    pub(crate) tenant: Tenant,
    pub(crate) held: Gauge,
    pub(crate) schedule: Mutex<Schedule>,
    /// Whether publishers to its queues are held back for the one or the other.
    pub(crate) strains_disk: AtomicBool,
    pub(crate) strains_memory: AtomicBool,
    /// When its quota last stopped a publish, and the room that this needed.
    last_refusal: Mutex<Option<(u64, u64)>>,
}

impl Account {
    /// Returns whether it is the first in a while.
    pub(crate) fn note_refusal(&self, now: u64, needed: u64) -> bool {
        self.last_refusal.lock().replace((now, needed)).is_none_or(|(at, _)| at + REFUSAL_SHOWN_MS <= now)
    }

    pub(crate) fn has_reached(&self, max_bytes: u64, now: u64) -> bool {
        let recent = self.last_refusal.lock().filter(|(at, _)| now < at + REFUSAL_SHOWN_MS);
        self.held.bytes().saturating_add(recent.map_or(1, |(_, needed)| needed)) > max_bytes
    }
}

/// The accounts in use.
#[derive(Default)]
pub(crate) struct Accounts {
    all: Mutex<HashMap<Tenant, Arc<Account>>>,
    /// Those that strain the disk or memory, and some that did until a moment ago.
    pub(crate) singled_out: Mutex<HashMap<Tenant, Arc<Account>>>,
}

impl Accounts {
    pub(crate) fn open(&self, tenant: Tenant) -> Arc<Account> {
        let mut all = self.all.lock();
        let account = all.entry(tenant).or_insert_with_key(|tenant| {
            Arc::new(Account {
                tenant: tenant.clone(),
                held: Gauge::default(),
                schedule: Mutex::default(),
                strains_disk: AtomicBool::new(false),
                strains_memory: AtomicBool::new(false),
                last_refusal: Mutex::default(),
            })
        });
        Arc::clone(account)
    }

    pub(crate) fn get(&self, tenant: &Tenant) -> Option<Arc<Account>> {
        self.all.lock().get(tenant).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Account>> {
        self.all.lock().values().cloned().collect()
    }

    /// One whose rate has been used lately stays, or connecting again would start it afresh.
    pub(crate) fn close_unused(&self, now: u64) {
        self.all.lock().retain(|_, account| Arc::strong_count(account) > 1 || !account.schedule.lock().is_rested(now));
    }
}
