//! From what audit mode saw to the commands that would allow it.
//!
//! Each observation is replayed against a scratch copy of the rights. Only what is still refused there adds a
//! right, and that right is added to the copy, so nothing is suggested that is held or that follows from the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::{
    Access, Acl, Action, ActionSet, Actor, Kind, Modes, Need, Pattern, Policy, Remedy, Resource, Rule, Scope,
    SubjectId, SubjectName, Target,
};

use crate::{Error, Event, Filter, Reader, names};

/// Distinct observations that one run considers. Past it, a note asks for another run.
const MAX_OBSERVATIONS: usize = 100_000;
/// How the broker names a queue for a client. Such a name never comes again.
const GENERATED_PREFIX: &str = "amq.gen-";

/// What [`suggest`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestions {
    /// Commands for a POSIX shell.
    pub commands: Vec<String>,
    /// What no command covers.
    pub notes: Vec<String>,
}

/// Ordered so that specific needs come before those that any right meets.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Observation {
    need: Need,
    user: SubjectName,
    place: Place,
    key: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    namespace: String,
    kind: Kind,
    name: String,
}

impl Observation {
    fn of(event: Event) -> Option<Self> {
        let place = Place { namespace: event.namespace?, kind: event.kind?.parse().ok()?, name: event.target? };
        Some(Self { need: event.action?.parse().ok()?, user: SubjectName::user(&event.actor?), place, key: event.key })
    }
}

/// The fewest and narrowest rights that would allow what audit mode let through, as commands.
///
/// `resources` is every queue and exchange, each with whether it lasts. One that lasts gets a grant. A grant would
/// die with any other, so that gets a scope on its name.
pub fn suggest<R: Resource>(
    reader: &Reader,
    filter: &Filter,
    access: &Access,
    resources: &[(R, bool)],
) -> Result<Suggestions, Error> {
    let mut plan = Plan::new(&access.policy(), resources);
    let mut observations = BTreeSet::new();
    let mut is_incomplete = false;
    let would_refuse = Filter { event: Some(names::WOULD_REFUSE.into()), ..filter.clone() };
    reader.scan(&would_refuse, |record| match Observation::of(record.event) {
        Some(seen) if observations.len() < MAX_OBSERVATIONS => drop(observations.insert(seen)),
        _ => is_incomplete = true,
    })?;
    if is_incomplete {
        plan.notes.insert("a flood was only counted; run these commands, let the system run, and ask again".into());
    }
    for seen in &observations {
        // A user who has been deleted since needs nothing.
        if let Ok(subject) = plan.policy.resolve(&seen.user) {
            plan.allow(access, seen, subject);
        }
    }
    Ok(plan.finish())
}

/// What the scopes in one command share: holder, namespace, names and keys.
type OneCommand = (SubjectName, String, Option<Pattern>, Option<Pattern>);

#[derive(Default)]
struct Plan {
    policy: Policy,
    resources: BTreeMap<Place, (Arc<Acl>, bool)>,
    lifted: BTreeSet<Remedy>,
    scopes: BTreeMap<OneCommand, Vec<Scope>>,
    grants: BTreeMap<(SubjectName, Place), ActionSet>,
    notes: BTreeSet<String>,
}

impl Plan {
    fn new<R: Resource>(policy: &Policy, resources: &[(R, bool)]) -> Self {
        let mut enforced = policy.clone();
        for (name, mut settings) in policy.namespaces().map(|(name, settings)| (name, *settings)) {
            settings.modes = Modes::default();
            enforced.put_namespace(name, settings);
        }
        let entry = |(resource, lasts): &(R, bool)| {
            let place =
                Place { namespace: resource.namespace().into(), kind: resource.kind(), name: resource.name().into() };
            Some((place, (resource.acl()?, *lasts)))
        };
        Self { policy: enforced, resources: resources.iter().filter_map(entry).collect(), ..Self::default() }
    }

    fn allow(&mut self, live: &Access, seen: &Observation, subject: SubjectId) {
        let place = &seen.place;
        if self.policy.namespace(&place.namespace).is_none() {
            return;
        }
        let who = Actor::of(&self.policy, subject.clone());
        let holds = |action| self.scratch().explain(&who, action, &self.target(place), None).allowed;
        let action = match seen.need {
            Need::Action(action) => action,
            Need::Open => return self.allow_open(seen, &who, subject),
            _ if place.kind.grantable().iter().any(holds) => return,
            // Creating it makes them its owner, which is enough to find it missing and to declare it again.
            _ if !self.resources.contains_key(place) && holds(Action::Create) => return,
            _ => Action::Get,
        };
        let key = seen.key.as_deref().map(str::as_bytes);
        match live.explain(&who, action, &self.target(place), key) {
            now if now.allowed => return,
            now if matches!(now.rule, Rule::Controller(_) | Rule::Failure(_)) => return self.note(seen, &now.rule),
            _ => {}
        }
        // Each round changes the copy or ends the loop, and there are only so many denies to lift.
        loop {
            let explanation = self.scratch().explain(&who, action, &self.target(place), key);
            let changed = match &explanation.rule {
                _ if explanation.allowed => return,
                Rule::Scope(holder, deny) => self.lift(holder, deny),
                Rule::Reserved(..) => self.add_scope(seen, &subject, Action::Get, None),
                Rule::OtherKeys(_) => self.add_scope(seen, &subject, action, seen.key.as_deref()),
                Rule::Nothing => self.add_grant(seen, &subject, action) || self.add_scope(seen, &subject, action, None),
                _ => false,
            };
            if !changed {
                return self.note(seen, &explanation.rule);
            }
        }
    }

    fn allow_open(&mut self, seen: &Observation, who: &Actor, subject: SubjectId) {
        let namespace = &seen.place.namespace;
        let acls = || self.resources.iter().filter(|(place, _)| place.namespace == *namespace).map(|(_, (acl, _))| acl);
        let holds_resource = |holder: &SubjectId| acls().any(|acl| acl.subjects().any(|named| named == holder));
        if self.scratch().check_open(who, namespace, holds_resource).is_err() {
            // They did nothing there, so they get the least scope that there is: a look at their own channels.
            let place = Place { namespace: namespace.clone(), kind: Kind::Channels, name: who.name().into() };
            let there = Observation { need: seen.need, user: seen.user.clone(), place, key: None };
            self.add_scope(&there, &subject, Action::Get, None);
        }
    }

    fn scratch(&self) -> Arc<Access> {
        Access::new(self.policy.clone())
    }

    fn target<'a>(&self, place: &'a Place) -> Target<'a> {
        let target = Target::new(place.kind, &place.namespace, &place.name);
        self.resources.get(place).into_iter().fold(target, |target, (acl, _)| target.with_acl(acl.clone()))
    }

    fn lift(&mut self, holder: &SubjectName, deny: &Scope) -> bool {
        self.lifted.insert(Remedy::remove_scope(holder, deny));
        self.policy.resolve(holder).is_ok_and(|holder| self.policy.remove_scope(&holder, deny))
    }

    fn add_grant(&mut self, seen: &Observation, subject: &SubjectId, action: Action) -> bool {
        let Some((acl, true)) = self.resources.get_mut(&seen.place) else { return false };
        let granted =
            !seen.place.name.starts_with(GENERATED_PREFIX) && Arc::make_mut(acl).grant(subject.clone(), action.into());
        if granted {
            let actions = self.grants.entry((seen.user.clone(), seen.place.clone())).or_default();
            *actions = actions.union(action.into());
        }
        granted
    }

    fn add_scope(&mut self, seen: &Observation, subject: &SubjectId, action: Action, key: Option<&str>) -> bool {
        let Place { namespace, kind, name } = &seen.place;
        let names = if name.starts_with(GENERATED_PREFIX) {
            Pattern::starting_with(GENERATED_PREFIX)
        } else {
            Pattern::literal(name)
        };
        let scope = Scope::new(*kind, Some(action), namespace).and_then(|scope| scope.on(names?));
        let Ok(scope) = key.into_iter().fold(scope, |scope, key| scope?.key(Pattern::literal(key)?)) else {
            return false;
        };
        let added = self.policy.add_scope(subject.clone(), scope.clone());
        if added {
            let group = (seen.user.clone(), namespace.clone(), scope.names().cloned(), scope.keys().cloned());
            self.scopes.entry(group).or_default().push(scope);
        }
        added
    }

    fn note(&mut self, seen: &Observation, reason: impl ToString) {
        let Place { namespace, kind, name } = &seen.place;
        let (user, need, kind, reason) = (seen.user.name(), seen.need, kind.singular(), reason.to_string());
        self.notes.insert(format!("{user:?} may still not {need} {kind} {name:?} in {namespace:?}: {reason:?}"));
    }

    fn finish(self) -> Suggestions {
        let scopes = self.scopes.iter().filter_map(|((user, ..), scopes)| {
            scopes.split_first().map(|(first, more)| Remedy::add_scopes(user, first, more))
        });
        let grants = self
            .grants
            .iter()
            .map(|((user, place), actions)| Remedy::grant(user, *actions, place.kind, &place.namespace, &place.name));
        let commands = self.lifted.into_iter().chain(scopes).chain(grants).map(|command| command.to_string()).collect();
        Suggestions { commands, notes: self.notes.into_iter().collect() }
    }
}
