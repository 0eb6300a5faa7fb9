//! A group as the author of a route that one of its members made.

use crate::actor::{Parts, Who};
use crate::{ALL_NAMESPACES, Access, Actor, Kind, Resource, Scope, SubjectId};

impl Access {
    /// The author that `group` is of a route that `maker` sets up in `namespace`, if `maker` belongs to it.
    ///
    /// It holds the group's own rights within the maker's bounds: the narrowing, the proxy and the denies that bind
    /// the maker now. So nobody gets past a bound by acting for their team.
    #[doc(hidden)]
    pub fn team_author(&self, maker: &Actor, group: &SubjectId, namespace: &str) -> Option<Actor> {
        let policy = self.policy();
        let judge = self.judge(&policy, maker);
        if !matches!(group, SubjectId::Group(_)) || maker.subject() == Some(group) || !judge.is_or_is_in(group) {
            return None;
        }
        // The group's own denies bind it anyway, and can be lifted.
        let holders = judge.holders.iter().filter(|holder| *holder != group);
        let scopes = holders.flat_map(|holder| policy.scopes_of(holder));
        let denies: Vec<_> = scopes.filter(|scope| scope.is_deny() && scope.bears_on_routes_in(namespace)).collect();
        let everything = [Kind::Queues, Kind::Exchanges, Kind::Policies];
        let everything = everything.map(|kind| Scope::unchecked(kind, None, ALL_NAMESPACES, None));
        let narrowing = maker.narrowing().or((!denies.is_empty()).then_some(&everything));
        let narrowing = narrowing.map(|allowed| as_meant_for(maker, allowed.iter().chain(denies)));
        let (who, name) = (Who::Subject(group.clone()), policy.name_of(group).as_target().into());
        let parts =
            Parts { who, name, narrowing, asserted: false, is_team: true, ..Parts::clone(&maker.as_author().0) };
        Some(parts.into_actor())
    }

    /// The authors, besides `maker`, of the policy `name`: each of the maker's groups that could have set it.
    #[doc(hidden)]
    pub fn team_authors_of_policy(&self, maker: &Actor, namespace: &str, name: &str) -> Vec<Actor> {
        let groups = maker.holders(&self.policy());
        let teams = groups.iter().filter_map(|group| self.team_author(maker, group, namespace));
        let may_set =
            |team: &Actor| self.authority(team).allows(Kind::Policies, crate::Action::Update, namespace, name);
        // What `admins` set is meant for everyone's queues, and not only for their own.
        let widen = |team: Actor| match team.subject() {
            Some(&SubjectId::ADMINS) => Parts { is_team: false, ..Parts::clone(&team.0) }.into_actor(),
            _ => team,
        };
        teams.filter(may_set).map(widen).collect()
    }
}

impl Actor {
    /// Whether this author's rights count for a route into `destination`. A team's count only while it owns that, or
    /// a member could take the destination along and keep the team's feed.
    #[doc(hidden)]
    pub fn may_lead_to(&self, destination: &impl Resource) -> bool {
        !self.0.is_team || destination.acl().is_some_and(|acl| Some(acl.owner()) == self.subject())
    }
}

impl Scope {
    pub(crate) fn bears_on_routes_in(&self, namespace: &str) -> bool {
        matches!(self.kind(), Kind::Queues | Kind::Exchanges) && self.holds_in(namespace)
    }
}

/// The scopes with `{user}` filled in, for an author of another name. If one fails, nothing is left.
pub(crate) fn as_meant_for<'a>(user: &Actor, scopes: impl Iterator<Item = &'a Scope>) -> Vec<Scope> {
    scopes.map(|scope| scope.expand(Some(user.name()), ALL_NAMESPACES)).collect::<Result<_, _>>().unwrap_or_default()
}
