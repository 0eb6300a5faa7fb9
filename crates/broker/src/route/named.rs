//! Judging a dead-letter target or an alternate exchange against the topology as it is.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_access::{Access, Action, Actor, Denied, Kind, Resource, Target, op};

use crate::controls::{MAX_AUTHORS, NamedRoute, Reach};
use crate::judge::Judge;
use crate::resource::QueueOrExchange;
use crate::topology::Topology;

impl NamedRoute {
    /// The authors who may take messages from `source`. The caller holds the topology's lock, under which `revision`
    /// cannot move.
    pub(crate) fn entitled_authors(
        &self,
        access: &Access,
        revision: u64,
        source: impl FnOnce() -> QueueOrExchange,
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

    pub(super) fn target(&self, topology: &Topology) -> Option<QueueOrExchange> {
        self.target_name().and_then(|(kind, name)| topology.resource(kind, name))
    }

    /// All that it could lead to now.
    pub(super) fn possible_targets(&self, topology: &Topology) -> Vec<QueueOrExchange> {
        match self.target_name() {
            Some(_) => self.target(topology).into_iter().collect(),
            None => topology.queues().cloned().map(QueueOrExchange::Queue).collect(),
        }
    }

    pub(crate) fn check_at_declare(&self, access: &Access, topology: &Topology, actor: &Actor) -> Result<(), Denied> {
        let Some(target) = self.target(topology) else { return Ok(()) };
        let permit = access.check::<op::Publish, _>(actor, &target)?;
        match (&target, &self.key) {
            (QueueOrExchange::Exchange(_), Some(key)) => access.check_key(actor, &permit, key.as_bytes()),
            _ => Ok(()),
        }
    }

    pub(super) fn reach_into(&self, judge: Judge, author: &Actor, target: &QueueOrExchange) -> Reach {
        judge.may_feed(author, Action::Publish, target, self.key.as_deref())
    }

    /// While the target is missing or differs with each message, the route counts as live.
    pub(crate) fn reach_of(
        &self,
        judge: Judge,
        topology: &Topology,
        source: &QueueOrExchange,
        author: &Actor,
    ) -> Reach {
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

    pub(super) fn reach(&self, judge: Judge, topology: &Topology, source: &QueueOrExchange) -> Reach {
        let reach_of = |author: &Actor| self.reach_of(judge, topology, source, author);
        if self.entitled { self.authors.reach(reach_of) } else { Reach::Nothing }
    }
}

pub(crate) fn named_routes(topology: &Topology) -> impl Iterator<Item = (QueueOrExchange, Arc<NamedRoute>)> {
    topology.resources().filter_map(|resource| resource.controls().route.load_full().map(|route| (resource, route)))
}
