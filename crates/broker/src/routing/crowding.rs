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
    let (accounting, multiplies) =
        (&topology.accounting, route.iter().filter(|it| it.key_memory().is_none()).count() > 1);
    let is_at_quota = |account: &Account| {
        account.tenant.quota(&services.access.policy()).bytes.is_some_and(|max| account.held.bytes() >= max.0)
    };
    let namespace_is_full = multiplies && is_at_quota(&accounting.namespace);
    route.iter().any(|destination| {
        let owner = match *destination {
            Destination::Queue(slot) => accounting.of_queue(slot),
            Destination::Delay(slot) => accounting.of_exchange(slot),
            Destination::Reply(_) | Destination::Keys(_) => return false,
        };
        let holds_some = || match *destination {
            Destination::Queue(slot) => !topology.queue_at(slot).lanes.iter().all(Log::is_empty),
            Destination::Delay(slot) => topology.exchange_at(slot).0.holds_messages(),
            _ => false,
        };
        let gains = owner.filter(|owner| multiplies || !source.is_some_and(|source| Arc::ptr_eq(source, owner)));
        let is_full = gains.is_some_and(|owner| is_at_quota(owner) || shortage_for(services, owner).is_some());
        (namespace_is_full || is_full) && holds_some()
    })
}
