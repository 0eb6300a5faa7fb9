//! What users, groups and namespaces hold, beside their quotas.

use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Quota};
use wardmq_broker::{Tenant, Usage};

use crate::service::Admin;

/// A listing of usage has this many tenants at most.
const MAX_TENANTS: usize = 1000;

#[derive(Debug, Serialize, ToSchema)]
pub struct QuotaView {
    /// The size of the messages in its queues and exchanges.
    pub held_bytes: u64,
    /// The most that they may hold.
    pub max_bytes: Option<u64>,
    /// The most messages published in a second.
    pub max_rate: Option<u32>,
}

impl QuotaView {
    fn new(held_bytes: u64, quota: Quota) -> Self {
        Self { held_bytes, max_bytes: quota.bytes.map(|size| size.0), max_rate: quota.rate.map(Into::into) }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct UsageView {
    /// `user:NAME`, `group:NAME` or `namespace:NAME`.
    pub tenant: String,
    #[serde(flatten)]
    pub quota: QuotaView,
    /// Why publishers are held back or refused: any of `disk`, `memory`, `max-bytes` and `max-rate`.
    pub held_back_for: Vec<&'static str>,
}

impl Admin {
    pub(crate) fn quota_view(&self, tenant: &Tenant, quota: Quota) -> QuotaView {
        QuotaView::new(self.broker().held_bytes(tenant), quota)
    }

    /// Those that are held back come first, and then the largest. Everyone may see their own and their groups'.
    pub fn usage(&self, who: &Actor) -> Vec<UsageView> {
        self.all_usage(who).into_iter().take(MAX_TENANTS).collect()
    }

    pub(crate) fn all_usage(&self, who: &Actor) -> Vec<UsageView> {
        let (policy, authority) = (self.access().policy(), self.access().authority(who));
        let may_get = |kind, name: &str| authority.allows(kind, Action::Get, ALL_NAMESPACES, name);
        let (own, monitors) = (who.holders(&policy), may_get(Kind::Metrics, ""));
        let is_visible = |usage: &Usage| match &usage.tenant {
            Tenant::Subject(subject) => {
                policy.contains(subject)
                    && (own.contains(subject) || may_get(Kind::Users, &policy.name_of(subject).as_target()))
            }
            Tenant::Namespace(name) => {
                policy.namespace(name).is_some() && (monitors || may_get(Kind::Namespaces, name))
            }
        };
        let mut all = self.broker().usage();
        all.retain(|usage| usage.held_bytes > 0 || usage.quota != Quota::default());
        all.sort_by_cached_key(|usage| {
            (usage.held_back_for.is_empty(), Reverse(usage.held_bytes), usage.tenant.clone())
        });
        let view = |usage: Usage| UsageView {
            tenant: usage.tenant.name(&policy),
            quota: QuotaView::new(usage.held_bytes, usage.quota),
            held_back_for: usage.held_back_for,
        };
        all.into_iter().filter(is_visible).map(view).collect()
    }
}
