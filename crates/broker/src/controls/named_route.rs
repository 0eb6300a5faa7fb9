//! Dead-letter targets and alternate exchanges. They hold a name, so what they lead to can come and go.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::authors::Authors;

pub(crate) struct NamedRoute {
    /// For a policy's route, only those of its authors who may govern the source, unless none may.
    pub(crate) authors: Authors,
    /// Empty for the default exchange.
    pub(crate) exchange: Arc<str>,
    /// Replaces each message's own keys.
    pub(crate) key: Option<Arc<str>>,
    /// The policy that set it up, if one did.
    pub(crate) policy: Option<Arc<str>>,
    /// False while that policy is suspended on the source.
    pub(crate) entitled: bool,
    /// A bit for each author who may take messages from the source, and above them the revision that this holds for.
    /// No namespace is ever at revision 0.
    pub(crate) source_verdict: AtomicU64,
    pub(crate) was_live: AtomicBool,
    pub(crate) turned_away: AtomicU64,
}

impl PartialEq for NamedRoute {
    fn eq(&self, other: &Self) -> bool {
        (&self.authors, &self.exchange, &self.key, &self.policy, self.entitled)
            == (&other.authors, &other.exchange, &other.key, &other.policy, other.entitled)
    }
}

impl NamedRoute {
    pub(crate) fn new(authors: Authors, exchange: Arc<str>, key: Option<Arc<str>>) -> Self {
        Self {
            authors,
            exchange,
            key,
            policy: None,
            entitled: true,
            source_verdict: AtomicU64::new(0),
            was_live: AtomicBool::new(true),
            turned_away: AtomicU64::new(0),
        }
    }

    /// The same declared route, with other authors.
    pub(crate) fn by(&self, authors: Authors) -> Self {
        Self::new(authors, Arc::clone(&self.exchange), self.key.clone()).replacing(Some(self))
    }

    pub(crate) fn of_policy(self, policy: &str, entitled: bool) -> Self {
        Self { policy: Some(policy.into()), entitled, ..self }
    }

    /// Carries on from `old`, so that the next review reports a change from it.
    pub(crate) fn replacing(self, old: Option<&Self>) -> Self {
        let was_live = old.is_none_or(|old| old.was_live.load(SeqCst)).into();
        Self { was_live, turned_away: old.map_or(0, |old| old.turned_away.load(SeqCst)).into(), ..self }
    }
}
