//! What others have set on a queue or an exchange: its owner and grants, its onward route, and its policy.

mod authors;
mod named_route;

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use wardmq_access::Acl;

pub use self::authors::Reach;
pub(crate) use self::authors::{Authors, MAX_AUTHORS};
pub(crate) use self::named_route::NamedRoute;

pub(crate) struct Controls {
    pub(crate) acl: ArcSwap<Acl>,
    /// Its dead-letter target or alternate exchange.
    pub(crate) route: ArcSwapOption<NamedRoute>,
    pub(crate) policy: Mutex<PolicyState>,
}

impl Controls {
    pub(crate) fn new(acl: Acl, route: Option<NamedRoute>, governed_by: Option<Arc<str>>) -> Self {
        let policy = Mutex::new(PolicyState { governed_by, ..PolicyState::default() });
        Self { acl: ArcSwap::from_pointee(acl), route: ArcSwapOption::from_pointee(route), policy }
    }
}

/// What a queue or an exchange knows of its namespace's policies.
#[derive(Default)]
pub(crate) struct PolicyState {
    /// The policy that governs it, even if that is suspended.
    pub(crate) governed_by: Option<Arc<str>>,
    /// A match can be slow and never changes. Policies up to this id were tried, and only those in `hits` did not fail.
    tried_up_to: u64,
    /// Sorted by id.
    hits: Vec<(u64, Option<bool>)>,
}

impl PolicyState {
    pub(crate) fn known_match(&self, policy: u64) -> Option<Option<bool>> {
        let hit = || self.hits.binary_search_by_key(&policy, |(id, _)| *id);
        (policy <= self.tried_up_to).then(|| hit().map_or(Some(false), |index| self.hits[index].1))
    }

    pub(crate) fn remember(&mut self, tried_up_to: u64, mut hits: Vec<(u64, Option<bool>)>) {
        hits.sort_unstable_by_key(|(id, _)| *id);
        (self.tried_up_to, self.hits) = (tried_up_to, hits);
    }
}
