//! Routes: bindings, dead-letter targets, alternate exchanges, policies and shovels. Each acts with the current rights of its
//! authors, and is suspended while none of them holds those.

mod change;
mod listing;
mod named;
mod shovel;

use std::sync::Arc;

use wardmq_access::{Access, Action, Actor, Resource};

pub use self::change::{Departure, KeptRoutes, RightsChange};
pub(crate) use self::change::{handovers, would_suspend};
pub(crate) use self::listing::{list, named_from, named_to, report, review, shovels, suspended};
use crate::binding::Binding;
use crate::controls::{Authors, NamedRoute, Reach};
use crate::judge::{Judge, action_to_read};
use crate::parameter::Parameter;
use crate::policy::ResourcePolicy;
use crate::resource::QueueOrExchange;
use crate::topology::Topology;

/// Whatever has authors.
#[derive(Clone)]
pub(crate) enum Route {
    Binding(Arc<Binding>),
    /// What the arguments of a queue or an exchange set up.
    Declared(QueueOrExchange, Arc<NamedRoute>),
    Policy(Arc<ResourcePolicy>),
    Parameter(Arc<Parameter>),
}

impl Route {
    pub(crate) fn all_in(topology: &Topology) -> impl Iterator<Item = Self> {
        let bindings = topology.bindings().cloned().map(Self::Binding);
        let policies = topology.policies().iter().cloned().map(Self::Policy);
        bindings
            .chain(topology.resources().filter_map(Self::declared_by))
            .chain(policies)
            .chain(topology.parameters.values().cloned().map(Self::Parameter))
    }

    pub(crate) fn declared_by(source: QueueOrExchange) -> Option<Self> {
        let route = source.declared_route()?;
        Some(Self::Declared(source, route))
    }

    pub(crate) fn authors(&self) -> Authors {
        match self {
            Self::Binding(binding) => binding.authors(),
            Self::Declared(_, route) => route.authors.clone(),
            Self::Policy(policy) => policy.authors(),
            Self::Parameter(parameter) => parameter.authors(),
        }
    }

    fn reach_of(&self, judge: Judge, topology: &Topology, author: &Actor) -> Reach {
        match self {
            Self::Binding(binding) => binding.reach_of(judge, author),
            Self::Declared(source, route) => route.reach_of(judge, topology, source, author),
            Self::Policy(policy) => policy.reach_of(judge.access, author),
            Self::Parameter(parameter) => parameter.reach_of(judge, topology, author),
        }
    }

    /// Where it leads from and to, unless that is missing or differs with each message.
    fn ends(&self, topology: &Topology) -> Option<(QueueOrExchange, QueueOrExchange)> {
        match self {
            Self::Binding(binding) => {
                Some((QueueOrExchange::Exchange(Arc::clone(&binding.source)), binding.destination.clone()))
            }
            Self::Declared(source, route) => Some((source.clone(), route.target(topology)?)),
            Self::Policy(_) => None,
            Self::Parameter(it) => {
                Some((it.find(topology, it.spec.source.as_ref()?)?, it.find(topology, it.spec.destination.as_ref()?)?))
            }
        }
    }

    /// Its authors once `maker` has made or repeated it, or `None` if they stay as they are.
    pub(crate) fn repeated_by(&self, access: &Access, topology: &Topology, maker: &Actor) -> Option<Authors> {
        let reach_of = |author: &Actor| self.reach_of(Judge::now(access), topology, author);
        let owner_of =
            |end: &QueueOrExchange| access.team_author(maker, end.controls().acl.load().owner(), end.namespace());
        let teams = match self {
            Self::Binding(binding) => Vec::from_iter(owner_of(&binding.destination)),
            // A target that is yet to come will most likely be the same team's. Until it is, the team counts for nothing.
            Self::Declared(source, route) => {
                Vec::from_iter(owner_of(route.target(topology).as_ref().unwrap_or(source)))
            }
            Self::Policy(policy) => access.team_authors_of_policy(maker, &policy.namespace, &policy.spec.name),
            Self::Parameter(parameter) => parameter.teams_of(access, topology, maker),
        };
        let (authors, newcomers) = (self.authors(), [vec![maker.as_author()], teams].concat());
        authors.joined_by(&newcomers, reach_of).filter(|_| reach_of(&newcomers[0]) != Reach::Nothing)
    }

    /// The rights that `author` uses for it now.
    fn rights_used(&self, judge: Judge, topology: &Topology, author: &Actor) -> Vec<(Action, QueueOrExchange)> {
        let publishing = |route: &NamedRoute| {
            let mut targets = route.possible_targets(topology);
            targets.retain(|target| route.reach_into(judge, author, target) != Reach::Nothing);
            targets
        };
        let (mut rights, targets) = match self {
            Self::Binding(binding) => {
                let source = QueueOrExchange::Exchange(Arc::clone(&binding.source));
                return vec![(Action::Bind, source), (binding.action_on_destination(), binding.destination.clone())];
            }
            Self::Parameter(parameter) => return parameter.rights_used(topology),
            Self::Declared(source, route) => (vec![(action_to_read(source), source.clone())], publishing(route)),
            Self::Policy(policy) => {
                let governs = |resource: &QueueOrExchange| {
                    policy.may_govern(judge, author, resource) && policy.matches(resource) == Some(true)
                };
                let governed: Vec<_> = topology.resources().filter(governs).collect();
                let of_each_kind = [true, false].map(|queue| {
                    governed.iter().find(|resource| matches!(resource, QueueOrExchange::Queue(_)) == queue)
                });
                let routes =
                    of_each_kind.into_iter().flatten().filter_map(|resource| policy.route(resource, self.authors()));
                let needs = governed
                    .iter()
                    .flat_map(|resource| policy.needs(resource).iter().map(|&need| (need, resource.clone())));
                (needs.collect(), routes.flat_map(|route| publishing(&route)).collect())
            }
        };
        rights.extend(targets.into_iter().map(|target| (Action::Publish, target)));
        rights
    }
}
