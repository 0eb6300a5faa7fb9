//! From what audit mode saw to the commands that would allow it.
//!
//! Each attempt is replayed against a scratch copy of the rights. Only what is still refused there adds a right, and
//! that right is added to the copy, so nothing is suggested that is held or that follows from the rest.
//!
//! An owner's own use is never refused, and so leaves no record. The rights work in any start order only if each name
//! keeps the owner that it had, so a name that others use is reserved for that owner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::{
    Access, Acl, Action, ActionSet, Actor, Kind, Modes, Need, Pattern, PatternGrant, Policy, Remedy, Resource, Rule,
    Scope, SubjectId, SubjectName, Target,
};

use crate::{Attempt, Error, Filter, Reader, names};

/// Distinct attempts that one run considers. Past it, a note asks for another run.
const MAX_ATTEMPTS: usize = 100_000;

/// What [`suggest`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestions {
    /// Commands for a POSIX shell.
    pub commands: Vec<String>,
    /// What no command covers.
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    namespace: String,
    kind: Kind,
    name: String,
}

/// An attempt by a user who still exists.
struct Seen {
    need: Need,
    user: SubjectName,
    subject: SubjectId,
    place: Place,
    key: Option<String>,
}

/// The fewest and narrowest rights that would allow what audit mode let through, as commands.
///
/// `resources` is every queue and exchange, each with whether it stays until someone deletes it.
pub fn suggest<R: Resource>(
    reader: &Reader,
    filter: &Filter,
    access: &Access,
    resources: &[(R, bool)],
) -> Result<Suggestions, Error> {
    let mut plan = Plan::new(access, resources);
    let (mut attempts, mut is_incomplete) = (BTreeSet::new(), false);
    let would_refuse = Filter { event: Some(names::WOULD_REFUSE.into()), ..filter.clone() };
    reader.scan(&would_refuse, |record| match Attempt::of(record.event) {
        Some(attempt) if attempts.len() < MAX_ATTEMPTS => drop(attempts.insert(attempt)),
        _ => is_incomplete = true,
    })?;
    if is_incomplete {
        plan.notes.insert("a flood was only counted; run these commands, let the system run, and ask again".into());
    }
    let mut seen: Vec<_> = attempts.into_iter().filter_map(|attempt| plan.learn(attempt)).collect();
    // A grant for using a name may also let its holder declare it.
    seen.sort_by_key(|seen| match seen.need {
        Need::Action(Action::Create) => 1,
        Need::Action(_) => 0,
        _ => 2,
    });
    seen.iter().filter(|seen| seen.need != Need::Open).for_each(|seen| plan.reserve(seen));
    seen.iter().filter(|seen| seen.need != Need::Open).for_each(|seen| plan.allow(seen));
    seen.iter().filter(|seen| seen.need == Need::Open).for_each(|seen| plan.allow_open(seen));
    Ok(plan.finish())
}

/// What the scopes in one command share: holder, namespace, names and keys.
type OneCommand = (SubjectName, String, Option<Pattern>, Option<Pattern>);

struct Known {
    acl: Arc<Acl>,
    lasts: bool,
}

struct Plan<'a> {
    live: &'a Access,
    policy: Policy,
    /// What exists, and what has gone but whose owner is on record.
    resources: BTreeMap<Place, Known>,
    /// The denies to lift, and the names to reserve.
    first: BTreeSet<Remedy>,
    scopes: BTreeMap<OneCommand, Vec<Scope>>,
    grants: BTreeMap<(SubjectName, Place, Option<Pattern>), ActionSet>,
    /// By holder, owner, and the grant with `publish` for its action.
    pattern_grants: BTreeMap<(SubjectName, SubjectName, Scope), ActionSet>,
    notes: BTreeSet<String>,
}

impl<'a> Plan<'a> {
    fn new<R: Resource>(live: &'a Access, resources: &[(R, bool)]) -> Self {
        let (now, mut policy) = (live.policy(), Policy::clone(&live.policy()));
        for (name, mut settings) in now.namespaces().map(|(name, settings)| (name, *settings)) {
            settings.modes = Modes::default();
            policy.put_namespace(name, settings);
        }
        let entry = |(resource, lasts): &(R, bool)| {
            let place =
                Place { namespace: resource.namespace().into(), kind: resource.kind(), name: resource.name().into() };
            Some((place, Known { acl: resource.acl()?, lasts: *lasts }))
        };
        let resources = resources.iter().filter_map(entry).collect();
        let (first, scopes, grants, pattern_grants, notes) = Default::default();
        Self { live, policy, resources, first, scopes, grants, pattern_grants, notes }
    }

    /// Notes who owned the target. `None` if its user or its namespace has been deleted since.
    fn learn(&mut self, attempt: Attempt) -> Option<Seen> {
        let Attempt { need, user, namespace, kind, name, key, owner, .. } = attempt;
        let (user, place) = (SubjectName::user(&user), Place { namespace: namespace?, kind, name });
        self.policy.namespace(&place.namespace)?;
        if let Some(owner) = owner.and_then(|owner| self.policy.resolve(&owner).ok()) {
            self.resources.entry(place.clone()).or_insert(Known { acl: Acl::owned_by(owner).into(), lasts: false });
        }
        Some(Seen { need, subject: self.policy.resolve(&user).ok()?, user, place, key })
    }

    fn reserve(&mut self, seen: &Seen) {
        let namespace = &seen.place.namespace;
        let Some(Known { acl, lasts }) = self.resources.get(&seen.place) else { return };
        let (owner, lasts) = (acl.owner().clone(), *lasts);
        match self.scratch().reserved_for(&self.actor(seen), &self.target(&seen.place)) {
            Some(reserved) if reserved != owner && !lasts => {
                self.resources.insert(seen.place.clone(), Known { acl: Acl::owned_by(reserved).into(), lasts });
            }
            None if owner != SubjectId::ADMINS && owner != seen.subject && !self.is_met(seen, self.live) => {
                let Some(names) = self.names(&seen.place).filter(|names| names.single_name().is_some()) else { return };
                let owner = self.unite_namesakes(&seen.place, &names).unwrap_or(owner);
                self.first.insert(Remedy::reserve(namespace, &names, &self.policy.name_of(&owner)));
                self.policy.reserve(namespace, names, owner);
            }
            _ => {}
        }
    }

    /// A reservation covers a queue and an exchange alike. If they have two owners, the queue's gets both, and the other
    /// keeps the use of the exchange. Returns the queue's owner.
    fn unite_namesakes(&mut self, place: &Place, names: &Pattern) -> Option<SubjectId> {
        let [queue, exchange] = [Kind::Queues, Kind::Exchanges].map(|kind| Place { kind, ..place.clone() });
        let owner = self.resources.get(&queue)?.acl.owner().clone();
        let acl = &mut self.resources.get_mut(&exchange)?.acl;
        let subject = Some(acl.owner().clone()).filter(|was| *was != owner && owner != SubjectId::ADMINS)?;
        Arc::make_mut(acl).transfer(owner.clone());
        self.first.insert(Remedy::transfer_on(&place.namespace, Kind::Exchanges, names, &self.policy.name_of(&owner)));
        let user = self.policy.name_of(&subject);
        let former = Seen { need: Need::AnyAction, user, subject, place: exchange, key: None };
        for action in [Action::Publish, Action::Bind].into_iter().filter(|_| former.subject != SubjectId::ADMINS) {
            self.add_pattern_grant(&former, &owner, action, None);
        }
        Some(owner)
    }

    fn is_met(&self, seen: &Seen, access: &Access) -> bool {
        let (who, target, key) = (self.actor(seen), self.target(&seen.place), seen.key.as_deref().map(str::as_bytes));
        let holds = |action| access.explain(&who, action, &target, key).allowed;
        match seen.need {
            Need::Action(action) => holds(action),
            // Whoever may create it can find it missing, and declare it again.
            _ => seen.place.kind.grantable().iter().any(holds) || (target.acl().is_none() && holds(Action::Create)),
        }
    }

    fn allow(&mut self, seen: &Seen) {
        let action = if let Need::Action(action) = seen.need { action } else { Action::Get };
        let (who, key) = (self.actor(seen), seen.key.as_deref().map(str::as_bytes));
        let now = self.live.explain(&who, action, &self.target(&seen.place), key);
        if !now.allowed && matches!(now.rule, Rule::Controller(_) | Rule::Failure(_)) {
            return self.note(seen, &now.rule);
        }
        // A custom controller may allow what the copy does not.
        if now.allowed && action != Action::Create {
            return;
        }
        // Each round changes the copy or ends the loop, and there are only so many denies to lift.
        while !self.is_met(seen, &self.scratch()) {
            let rule = self.scratch().explain(&who, action, &self.target(&seen.place), key).rule;
            let keys = seen.key.as_deref().and_then(|key| Pattern::like(key).ok());
            let reserved = self.scratch().reserved_for(&who, &self.target(&seen.place));
            let changed = match (&rule, reserved.filter(|owner| !self.scratch().owns(&who, owner))) {
                (Rule::Scope(holder, deny), _) => self.lift(holder, deny),
                (Rule::Nothing | Rule::Reserved(..), Some(owner)) if action == Action::Create => {
                    self.add_pattern_grant(seen, &owner, Action::Get, None)
                }
                (Rule::Nothing, _) if action == Action::Create && now.allowed => return,
                (Rule::Nothing | Rule::OtherKeys(_), _) => self.supply(seen, action, keys),
                _ => false,
            };
            if !changed {
                return self.note(seen, &rule);
            }
        }
    }

    fn allow_open(&mut self, seen: &Seen) {
        let (namespace, who) = (&seen.place.namespace, self.actor(seen));
        let there = || self.resources.iter().filter(|(place, known)| place.namespace == *namespace && known.lasts);
        let holds_resource = |holder: &SubjectId| there().any(|(_, it)| it.acl.subjects().any(|named| named == holder));
        if self.scratch().check_open(&who, namespace, holds_resource).is_err() {
            // They did nothing there, so they get the least scope that there is: a look at their own channels.
            let place = Place { namespace: namespace.clone(), kind: Kind::Channels, name: who.name().into() };
            let (user, subject) = (seen.user.clone(), seen.subject.clone());
            self.add_scope(&Seen { need: seen.need, user, subject, place, key: None }, Action::Get, None);
        }
    }

    fn scratch(&self) -> Arc<Access> {
        Access::new(self.policy.clone())
    }

    fn actor(&self, seen: &Seen) -> Actor {
        Actor::of(&self.policy, seen.subject.clone())
    }

    /// With the owner that it has, had or would get.
    fn target<'p>(&self, place: &'p Place) -> Target<'p> {
        let target = Target::new(place.kind, &place.namespace, &place.name);
        let reserved = || Some(self.policy.reservation_for(&place.namespace, &place.name, "").ok()??.owner.clone());
        let acl = self.resources.get(place).map(|known| known.acl.clone());
        acl.or_else(|| Some(Acl::owned_by(reserved()?).into())).into_iter().fold(target, Target::with_acl)
    }

    fn names(&self, place: &Place) -> Option<Pattern> {
        let is_fixed = place.kind.grantable().is_empty() || self.resources.get(place).is_some_and(|known| known.lasts);
        if is_fixed { Pattern::literal(&place.name) } else { Pattern::like(&place.name) }.ok()
    }

    fn lift(&mut self, holder: &SubjectName, deny: &Scope) -> bool {
        self.first.insert(Remedy::remove_scope(holder, deny));
        self.policy.resolve(holder).is_ok_and(|holder| self.policy.remove_scope(&holder, deny))
    }

    fn supply(&mut self, seen: &Seen, action: Action, keys: Option<Pattern>) -> bool {
        let acl = self.target(&seen.place).acl().filter(|_| seen.place.kind.grantable().contains(action));
        match (acl.as_deref().map(Acl::owner), self.resources.get_mut(&seen.place)) {
            // What `admins` own is waiting for its team, and a grant of its own goes along.
            (Some(&SubjectId::ADMINS), Some(Known { acl, lasts: true })) => {
                let is_new = !acl.granted_for(&seen.subject, keys.as_ref()).contains(action);
                Arc::make_mut(acl).grant_for(None, &seen.subject, action.into(), keys.as_ref());
                let actions = self.grants.entry((seen.user.clone(), seen.place.clone(), keys)).or_default();
                *actions = actions.union(action.into());
                is_new
            }
            (Some(owner), _) => self.add_pattern_grant(seen, owner, action, keys),
            (None, _) => self.add_scope(seen, action, keys),
        }
    }

    fn add_pattern_grant(&mut self, seen: &Seen, owner: &SubjectId, action: Action, keys: Option<Pattern>) -> bool {
        let (Place { namespace, kind, .. }, Some(names)) = (&seen.place, self.names(&seen.place)) else { return false };
        let scope_for = |action| PatternGrant::scope_of(*kind, action, namespace, &names, keys.as_ref());
        let (Ok(scope), Ok(like)) = (scope_for(action), scope_for(Action::Publish)) else { return false };
        let actions = self.pattern_grants.entry((seen.user.clone(), self.policy.name_of(owner), like)).or_default();
        *actions = actions.union(action.into());
        self.policy.add_pattern_grant(owner.clone(), seen.subject.clone(), scope)
    }

    fn add_scope(&mut self, seen: &Seen, action: Action, keys: Option<Pattern>) -> bool {
        let (Place { namespace, kind, .. }, Some(names)) = (&seen.place, self.names(&seen.place)) else { return false };
        let scope = Scope::new(*kind, Some(action), namespace).and_then(|scope| scope.on(names));
        let Ok(scope) = keys.into_iter().fold(scope, |scope, keys| scope?.key(keys)) else { return false };
        let added = self.policy.add_scope(seen.subject.clone(), scope.clone());
        if added {
            let group = (seen.user.clone(), namespace.clone(), scope.names().cloned(), scope.keys().cloned());
            self.scopes.entry(group).or_default().push(scope);
        }
        added
    }

    fn note(&mut self, seen: &Seen, reason: impl ToString) {
        let Place { namespace, kind, name } = &seen.place;
        let (user, need, kind, reason) = (seen.user.name(), seen.need, kind.singular(), reason.to_string());
        self.notes.insert(format!("{user:?} may still not {need} {kind} {name:?} in {namespace:?}: {reason:?}"));
    }

    fn finish(self) -> Suggestions {
        let scopes = self.scopes.iter().filter_map(|((user, ..), scopes)| {
            scopes.split_first().map(|(first, more)| Remedy::add_scopes(user, first, more))
        });
        let on_patterns = self
            .pattern_grants
            .iter()
            .map(|((user, owner, like), actions)| Remedy::grant_on(user, *actions, like, owner));
        let grants = self.grants.iter().map(|((user, place, keys), actions)| {
            Remedy::grant(user, *actions, place.kind, &place.namespace, &place.name).for_keys(keys.as_ref())
        });
        let commands = self.first.into_iter().chain(scopes).chain(on_patterns).chain(grants);
        Suggestions { commands: commands.map(|it| it.to_string()).collect(), notes: self.notes.into_iter().collect() }
    }
}
