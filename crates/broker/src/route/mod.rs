//! Routes: bindings, dead-letter targets, alternate exchanges and policies. Each acts with the current rights of its
//! authors, and is suspended while none of them holds those.

mod authors;
mod change;
mod judge;
mod listing;
mod named;

use std::sync::Arc;

use wardmq_access::{Access, Action, Actor, Resource};

pub(crate) use self::authors::Authors;
pub use self::authors::Reach;
pub use self::change::{Departure, RightsChange};
pub(crate) use self::change::{hand_over, would_suspend};
pub(crate) use self::judge::Judge;
use self::judge::action_to_read;
pub use self::listing::{RouteInfo, RouteKind};
pub(crate) use self::listing::{list, report, review, suspended};
pub(crate) use self::named::{NamedRoute, named_routes};
use crate::binding::Binding;
use crate::policy::Policy;
use crate::resource::Node;
use crate::topology::Topology;

/// Whatever has authors.
#[derive(Clone)]
pub(crate) enum Route {
    Binding(Arc<Binding>),
    /// What the arguments of a queue or an exchange set up.
    Declared(Node, Arc<NamedRoute>),
    Policy(Arc<Policy>),
}

impl Route {
    pub(crate) fn all_in(topology: &Topology) -> impl Iterator<Item = Self> {
        let bindings = topology.bindings().cloned().map(Self::Binding);
        let policies = topology.policies().iter().cloned().map(Self::Policy);
        bindings.chain(topology.nodes().filter_map(Self::declared_by)).chain(policies)
    }

    pub(crate) fn declared_by(source: Node) -> Option<Self> {
        let route = source.named_route().load_full().filter(|route| route.policy.is_none())?;
        Some(Self::Declared(source, route))
    }

    pub(crate) fn authors(&self) -> Authors {
        match self {
            Self::Binding(binding) => binding.authors(),
            Self::Declared(_, route) => route.authors.clone(),
            Self::Policy(policy) => policy.authors(),
        }
    }

    fn reach_of(&self, judge: Judge, topology: &Topology, author: &Actor) -> Reach {
        match self {
            Self::Binding(binding) => binding.reach_of(judge, author),
            Self::Declared(source, route) => route.reach_of(judge, topology, source, author),
            Self::Policy(policy) => policy.reach_of(judge.access, author),
        }
    }

    /// Its authors once `maker` has made or repeated it, or `None` if they stay as they are.
    pub(crate) fn repeated_by(&self, access: &Access, topology: &Topology, maker: &Actor) -> Option<Authors> {
        let reach_of = |author: &Actor| self.reach_of(Judge::now(access), topology, author);
        let owner_of = |end: &Node| access.team_author(maker, end.acl_cell().load().owner(), end.namespace());
        let teams = match self {
            Self::Binding(binding) => Vec::from_iter(owner_of(&binding.destination)),
            // A target that is yet to come will most likely be the same team's. Until it is, the team counts for nothing.
            Self::Declared(source, route) => {
                Vec::from_iter(owner_of(route.target(topology).as_ref().unwrap_or(source)))
            }
            Self::Policy(policy) => access.team_authors_of_policy(maker, &policy.namespace, &policy.spec.name),
        };
        let (authors, newcomers) = (self.authors(), [vec![maker.as_author()], teams].concat());
        authors.joined_by(&newcomers, reach_of).filter(|_| reach_of(&newcomers[0]) != Reach::Nothing)
    }

    /// The rights that `author` uses for it now.
    fn rights_used(&self, judge: Judge, topology: &Topology, author: &Actor) -> Vec<(Action, Node)> {
        let publishing = |route: &NamedRoute| {
            let mut targets = route.possible_targets(topology);
            targets.retain(|target| route.reach_into(judge, author, target) != Reach::Nothing);
            targets
        };
        let (mut rights, targets) = match self {
            Self::Binding(binding) => {
                let source = Node::Exchange(Arc::clone(&binding.source));
                return vec![(Action::Bind, source), (binding.action_on_destination(), binding.destination.clone())];
            }
            Self::Declared(source, route) => (vec![(action_to_read(source), source.clone())], publishing(route)),
            Self::Policy(policy) => {
                let governs =
                    |node: &Node| policy.may_govern(judge, author, node) && policy.matches(node) == Some(true);
                let governed: Vec<_> = topology.nodes().filter(governs).collect();
                let of_each_kind =
                    [true, false].map(|queue| governed.iter().find(|node| matches!(node, Node::Queue(_)) == queue));
                let routes = of_each_kind.into_iter().flatten().filter_map(|node| policy.route(node, self.authors()));
                let needs =
                    governed.iter().flat_map(|node| policy.needs(node).iter().map(|&need| (need, node.clone())));
                (needs.collect(), routes.flat_map(|route| publishing(&route)).collect())
            }
        };
        rights.extend(targets.into_iter().map(|target| (Action::Publish, target)));
        rights
    }
}
