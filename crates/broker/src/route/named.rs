//! Dead-letter targets and alternate exchanges. They hold a name, so what they lead to can come and go.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use wardmq_access::{Access, Action, Actor, Denied, Kind, Resource, Target, op};

use super::authors::MAX_AUTHORS;
use super::{Authors, Judge, Reach};
use crate::resource::Node;
use crate::topology::Topology;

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
    source_verdict: AtomicU64,
    pub(super) was_live: AtomicBool,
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

    /// The authors who may take messages from `source`. The caller holds the topology's lock, under which `revision`
    /// cannot move.
    pub(crate) fn entitled_authors(
        &self,
        access: &Access,
        revision: u64,
        source: impl FnOnce() -> Node,
    ) -> impl Iterator<Item = &Actor> {
        let mut verdict = self.source_verdict.load(SeqCst);
        if verdict >> MAX_AUTHORS != revision {
            let (source, judge) = (source(), Judge::now(access));
            let bit = |(index, author)| u64::from(self.entitled && judge.may_divert(author, &source)) << index;
            verdict = revision << MAX_AUTHORS | self.authors.iter().enumerate().map(bit).sum::<u64>();
            self.source_verdict.store(verdict, SeqCst);
        }
        self.authors.iter().enumerate().filter(move |(index, _)| verdict >> index & 1 == 1).map(|(_, author)| author)
    }

    /// What `publish` is needed on, unless that differs with each message's key.
    pub(super) fn target_name(&self) -> Option<(Kind, &str)> {
        match self.exchange.is_empty() {
            true => self.key.as_deref().map(|queue| (Kind::Queues, queue)),
            false => Some((Kind::Exchanges, &self.exchange)),
        }
    }

    pub(super) fn target(&self, topology: &Topology) -> Option<Node> {
        self.target_name().and_then(|(kind, name)| topology.node(kind, name))
    }

    /// All that it could lead to now.
    pub(super) fn possible_targets(&self, topology: &Topology) -> Vec<Node> {
        match self.target_name() {
            Some(_) => self.target(topology).into_iter().collect(),
            None => topology.queues().cloned().map(Node::Queue).collect(),
        }
    }

    pub(crate) fn check_at_declare(&self, access: &Access, topology: &Topology, actor: &Actor) -> Result<(), Denied> {
        let Some(target) = self.target(topology) else { return Ok(()) };
        let permit = access.check::<op::Publish, _>(actor, &target)?;
        match (&target, &self.key) {
            (Node::Exchange(_), Some(key)) => access.check_key(actor, &permit, key.as_bytes()),
            _ => Ok(()),
        }
    }

    pub(super) fn reach_into(&self, judge: Judge, author: &Actor, target: &Node) -> Reach {
        judge.may_feed(author, Action::Publish, target, self.key.as_deref())
    }

    /// While the target is missing or differs with each message, the route counts as live.
    pub(crate) fn reach_of(&self, judge: Judge, topology: &Topology, source: &Node, author: &Actor) -> Reach {
        if !judge.may_divert(author, source) {
            return Reach::Nothing;
        }
        match (self.target(topology), self.target_name()) {
            (Some(target), _) => self.reach_into(judge, author, &target),
            (None, Some((kind, name))) => {
                let by_name = Target::new(kind, source.namespace(), name);
                judge.holds(author, Action::Publish, &by_name, self.key.as_deref()).max(Reach::Some)
            }
            (None, None) => {
                Reach::all_if(judge.access.holds_throughout(author, Kind::Queues, Action::Publish, source.namespace()))
            }
        }
    }

    pub(super) fn reach(&self, judge: Judge, topology: &Topology, source: &Node) -> Reach {
        let reach_of = |author: &Actor| self.reach_of(judge, topology, source, author);
        if self.entitled { self.authors.reach(reach_of) } else { Reach::Nothing }
    }
}

pub(crate) fn named_routes(topology: &Topology) -> impl Iterator<Item = (Node, Arc<NamedRoute>)> {
    topology.nodes().filter_map(|node| node.named_route().load_full().map(|route| (node, route)))
}
