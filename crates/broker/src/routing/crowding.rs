//! Whether a dead letter or a delayed message has to wait for an owner who holds too much.
//!
//! One that stays a single message of one owner always goes, since it adds nothing. Any other would let a publisher
//! pass quotas and fairness by way of a queue that holds nothing.

use std::sync::Arc;

use wardmq_message_store::Log;

use super::router::{Destination, Router};
use crate::account::Account;
use crate::fairness::shortage_for;

/// An empty target always takes some, so that its consumers can drain a source which itself fills the quota.
pub(super) fn is_crowded(router: Router, source: Option<&Arc<Account>>, route: &[Destination]) -> bool {
    let Router { services, topology, .. } = router;
    let (accounting, multiplies) = (&topology.accounting, route.len() > 1);
    let is_at_quota = |account: &Account| {
        account.tenant.quota(&services.access.policy()).bytes.is_some_and(|max| account.held.bytes() >= max.0)
    };
    let namespace_is_full = multiplies && is_at_quota(&accounting.namespace);
    route.iter().any(|destination| {
        let (owner, logs) = match *destination {
            Destination::Queue(slot) => (accounting.of_queue(slot), &topology.queue_at(slot).lanes[..]),
            Destination::Delay(slot) => {
                let delay = topology.exchange_at(slot).0.delay.as_ref();
                (accounting.of_exchange(slot), delay.map_or(&[][..], |delay| std::slice::from_ref(&delay.log)))
            }
            Destination::Reply(_) => return false,
        };
        let gains = owner.filter(|owner| multiplies || !source.is_some_and(|source| Arc::ptr_eq(source, owner)));
        let is_full = gains.is_some_and(|owner| is_at_quota(owner) || shortage_for(services, owner).is_some());
        (namespace_is_full || is_full) && !logs.iter().all(Log::is_empty)
    })
}
