//! Authors who stand in for a user: the team of the member who made a route, and the heir of one who left a namespace.

use crate::actor::{Parts, Who};
use crate::decision::Judge;
use crate::{ALL_NAMESPACES, Access, Action, Actor, Kind, Resource, Scope, SubjectId, Target};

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
        let parts = Parts {
            who,
            name,
            narrowing,
            asserted: false,
            is_team: true,
            stands_in_for: maker.subject().cloned(),
            ..Parts::clone(&maker.as_author().0)
        };
        Some(parts.into_actor())
    }

    /// The authors, besides `maker`, of the policy `name`: each of the maker's groups that could have set it.
    #[doc(hidden)]
    pub fn team_authors_of_policy(&self, maker: &Actor, namespace: &str, name: &str) -> Vec<Actor> {
        let groups = maker.holders(&self.policy());
        let teams = groups.iter().filter_map(|group| self.team_author(maker, group, namespace));
        let may_set = |team: &Actor| self.authority(team).allows(Kind::Policies, Action::Update, namespace, name);
        // What `admins` set is meant for everyone's queues, and not only for their own.
        let widen = |team: Actor| match team.subject() {
            Some(&SubjectId::ADMINS) => {
                Parts { is_team: false, stands_in_for: None, ..Parts::clone(&team.0) }.into_actor()
            }
            _ => team,
        };
        teams.filter(may_set).map(widen).collect()
    }
}

impl Judge<'_> {
    /// Whether using this right would let the user whom the actor stands in for go on sending or receiving.
    pub(crate) fn would_serve_the_leaver(&self, action: Action, target: &Target<'_>) -> bool {
        let Some(user) = &self.who.0.stands_in_for else { return false };
        let leaver = Actor::of(self.policy, user.clone());
        let (leaver, is_team) = (self.for_actor(&leaver), self.who.0.is_team);
        if leaver.lapsed.is_some() || is_team && self.who.subject().is_some_and(|team| leaver.is_or_is_in(team)) {
            return false;
        }
        // What a team owns, only the team lets others read.
        let reads = |action| !is_team && leaver.decide(action, target).is_ok();
        match (target.kind, action) {
            (Kind::Exchanges, Action::Bind) | (Kind::Queues, Action::Consume) => {
                target.acl.as_ref().is_some_and(|source| source.owner() == user)
            }
            (Kind::Queues, Action::Bind | Action::Publish) => reads(Action::Consume),
            (Kind::Exchanges, Action::Publish) => reads(Action::Bind),
            _ => false,
        }
    }
}

impl Actor {
    /// The same heir, for a `user` who is still there.
    #[must_use]
    #[doc(hidden)]
    pub fn standing_in_for(self, user: SubjectId) -> Self {
        Parts { stands_in_for: Some(user), ..Parts::clone(&self.0) }.into_actor()
    }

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
