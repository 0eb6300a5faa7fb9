//! Judging a shovel against the topology as it is.

use wardmq_access::{Access, Action, Actor, Resource, op};
use wardmq_protocol::Table;

use crate::controls::Reach;
use crate::judge::{Judge, action_to_read};
use crate::observer::{RouteInfo, RouteKind};
use crate::parameter::{LocalEnd, Parameter};
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::topology::Topology;

impl Parameter {
    pub(super) fn find(&self, topology: &Topology, end: &LocalEnd) -> Option<QueueOrExchange> {
        if *end.namespace == *self.namespace {
            return topology.resource(end.kind(), &end.name);
        }
        let is_it =
            |it: &&QueueOrExchange| (it.kind(), it.namespace(), it.name()) == (end.kind(), &end.namespace, &end.name);
        self.elsewhere.lock().iter().find(is_it).cloned()
    }

    /// While an end is missing or differs with each message, the shovel counts as live.
    pub(crate) fn reach_of(&self, judge: Judge, topology: &Topology, author: &Actor) -> Reach {
        let is_valid = judge.access.valid_until(author, std::time::SystemTime::UNIX_EPOCH).is_ok();
        if !is_valid || (self.spec.is_for_admins && (author.is_pinned() || !judge.access.is_admin(author))) {
            return Reach::Nothing;
        }
        let at_source = self.spec.source.iter().map(|end| match self.find(topology, end) {
            Some(source) => judge.holds(author, action_to_read(&source), &judge.see(&source), None),
            None => judge.holds(author, action_to_read(&end.by_name()), &end.by_name(), None).max(Reach::Some),
        });
        let at_destination = self.spec.destination.iter().map(|end| match self.find(topology, end) {
            Some(destination) => judge.may_feed(author, Action::Publish, &destination, end.key.as_deref()),
            None => judge.holds(author, Action::Publish, &end.by_name(), end.key.as_deref()).max(Reach::Some),
        });
        at_source.chain(at_destination).min().unwrap_or(Reach::All)
    }

    /// The groups that `maker` sets it up for: `admins`, or the one that owns its destination or will.
    pub(super) fn teams_of(&self, access: &Access, topology: &Topology, maker: &Actor) -> Vec<Actor> {
        let owner_of = |end: &LocalEnd| match self.find(topology, end) {
            Some(found) => Some(found.controls().acl.load().owner().clone()),
            None => access.check_quietly::<op::Create, _>(maker, end.by_name()).ok().map(|permit| permit.owner()),
        };
        let as_admin = access.team_author(maker, &wardmq_access::SubjectId::ADMINS, &self.namespace);
        let owner = self.spec.destination.as_ref().and_then(owner_of);
        let team = owner.and_then(|owner| access.team_author(maker, &owner, &self.namespace));
        as_admin.and_then(|admins| admins.admins_for_everyone()).or(team).into_iter().collect()
    }

    pub(super) fn rights_used(&self, topology: &Topology) -> Vec<(Action, QueueOrExchange)> {
        let source = self.spec.source.iter().filter_map(|end| self.find(topology, end));
        let destination = self.spec.destination.iter().filter_map(|end| self.find(topology, end));
        source.map(|it| (action_to_read(&it), it)).chain(destination.map(|it| (Action::Publish, it))).collect()
    }

    /// `None` unless both of its ends are here.
    pub(super) fn info(&self, access: &Access, topology: &Topology) -> Option<RouteInfo> {
        let shown = |end: &LocalEnd| {
            self.find(topology, end).map_or_else(|| ResourceRef::named(&end.by_name()), ResourceRef::holding)
        };
        Some(RouteInfo {
            kind: RouteKind::Shovel,
            source: shown(self.spec.source.as_ref()?),
            target: shown(self.spec.destination.as_ref()?),
            key: Some(self.spec.name.clone()),
            arguments: Table::default(),
            policy: None,
            authors: self.authors().iter().cloned().collect(),
            reach: self.authors().reach(|author| self.reach_of(Judge::now(access), topology, author)),
            waiting: 0,
            turned_away: 0,
        })
    }
}
