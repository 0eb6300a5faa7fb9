//! Authors who stand in for a user: the team of the member who made a route, and the heir of one who left a namespace.

use crate::actor::{Parts, Who};
use crate::keys::{KeyFilter, KeyRule};
use crate::pin::{self, Pin};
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
        teams.filter(may_set).map(|team| team.admins_for_everyone().unwrap_or(team)).collect()
    }

    /// An owner as the author of a route. A group counts only for routes into what it owns.
    #[doc(hidden)]
    pub fn owner_as_author(&self, owner: &SubjectId) -> Actor {
        let is_team = matches!(owner, SubjectId::Group(_));
        Parts { is_team, ..Parts::clone(&Actor::of(&self.policy(), owner.clone()).0) }.into_actor()
    }

    /// The author of a route in `namespace` that passes from `old` to `heir`. Call it before the resources change hands.
    ///
    /// The result may do those of `reach` that `old` may do now, for the same routing keys, whatever the heir holds.
    /// Once a target has another owner, the heir needs the right too. Anything else, such as a later namesake of a
    /// [marked](crate::Acl::mark_once) target, takes both a scope that `old` holds now and a right of the heir's. A
    /// deny on the heir still applies, and so does disabling the heir.
    pub fn pin(&self, old: &Actor, heir: SubjectId, namespace: &str, reach: &[(Action, &dyn Resource)]) -> Actor {
        let policy = self.policy();
        let judge = self.judge(&policy, old);
        let patterns = |rules: Vec<KeyRule>| rules.into_iter().map(|entry| entry.pattern).collect();
        let pin = |(action, resource): &(Action, &dyn Resource)| {
            let target = Target::of(*resource);
            let KeyFilter { only, denied } = judge.decide(*action, &target).ok()?.keys;
            let owner = target.acl.as_ref().map(|acl| acl.owner());
            Some(Pin {
                action: *action,
                kind: target.kind,
                namespace: target.namespace.into(),
                name: target.name.into(),
                owner: owner.map(|owner| if Some(owner) == old.subject() { &heir } else { owner }.clone()),
                mark: target.acl.as_ref().and_then(|acl| acl.mark),
                only_keys: only.into_iter().map(patterns).collect(),
                denied_keys: patterns(denied),
            })
        };
        let pins = Some(pin::sorted(reach.iter().filter_map(pin).collect()));
        // The narrowing stays because, unlike the pins, it also holds under a lax mode.
        let narrowing = old.narrowing().map(|scopes| as_meant_for(old, scopes.iter()));
        let inherited_scopes = match old.is_pinned() || old.0.is_team {
            true => old.0.inherited_scopes.clone(),
            false => {
                // What is allowed under `{user}` was that person's alone.
                let is_personal = |scope: &Scope| scope.names().is_some_and(|names| names.as_str().contains("{user}"));
                let lasts =
                    |scope: &&Scope| scope.bears_on_routes_in(namespace) && (scope.is_deny() || !is_personal(scope));
                as_meant_for(old, judge.holders.iter().flat_map(|holder| policy.scopes_of(holder)).filter(lasts))
            }
        };
        let name = policy.name_of(&heir).as_target();
        let via = old.via().map(Actor::as_author);
        Parts {
            pins,
            narrowing,
            inherited_scopes,
            makers: old.0.makers.clone(),
            via,
            ..Parts::new(Who::Subject(heir), &name)
        }
        .into_actor()
    }
}

impl Actor {
    /// If this author is `admins` as a team: the same group, whoever owns where the route leads.
    #[doc(hidden)]
    pub fn admins_for_everyone(&self) -> Option<Self> {
        (self.0.is_team && self.subject() == Some(&SubjectId::ADMINS))
            .then(|| Parts { is_team: false, stands_in_for: None, ..Parts::clone(&self.0) }.into_actor())
    }
}

impl Scope {
    fn bears_on_routes_in(&self, namespace: &str) -> bool {
        matches!(self.kind(), Kind::Queues | Kind::Exchanges) && self.holds_in(namespace)
    }
}

/// The scopes with `{user}` filled in, for an author of another name. If one fails, nothing is left.
fn as_meant_for<'a>(user: &Actor, scopes: impl Iterator<Item = &'a Scope>) -> Vec<Scope> {
    scopes.map(|scope| scope.expand(Some(user.name()), ALL_NAMESPACES)).collect::<Result<_, _>>().unwrap_or_default()
}
