//! Answers for people: `can`, `who-can` and `whoami`. They run the same decision, and report nothing.

use std::collections::BTreeSet;

use crate::decision::{Allowed, Decision, Judge};
use crate::{
    Access, Action, ActionSet, Actor, Kind, Mode, Need, Reservation, Resource, Rule, Scope, SubjectId, SubjectName,
    Target,
};

/// Whether someone may do something, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// Whether they hold the right, whatever the mode.
    pub allowed: bool,
    /// The rule that decided.
    pub rule: Rule,
    /// If they hold it for some routing keys only: which, in words.
    pub keys: Option<String>,
    /// The mode that governs the action. Unless it is `enforce`, a missing right does not stop them.
    pub mode: Mode,
}

/// Someone who may do something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// A user or a group.
    pub subject: SubjectName,
    /// The rule that allows it.
    pub rule: Rule,
    /// If they hold it for some routing keys only: which, in words.
    pub keys: Option<String>,
}

/// All that an actor holds. The narrowing and any deny among the scopes take away from the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    /// The names of its groups.
    pub groups: Vec<String>,
    /// Its scopes, and those of its groups.
    pub scopes: Vec<HeldScope>,
    /// What it owns or was granted.
    pub resources: Vec<HeldResource>,
    /// What is reserved for it or its groups.
    pub reservations: Vec<Reservation>,
}

/// A scope, and through whom it is held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldScope {
    /// The user, or one of their groups.
    pub holder: SubjectName,
    /// The scope.
    pub scope: Scope,
}

/// A resource that is owned, granted or open to replies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldResource {
    /// Its namespace.
    pub namespace: String,
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// Whether the actor, or one of its groups, owns it.
    pub owned: bool,
    /// What the actor may do on it, all rules considered.
    pub actions: ActionSet,
}

impl Access {
    /// Explains whether `who` may do `action` on a resource, with `key` if one is given. To ask about someone who
    /// is not logged in, use [`Actor::of`].
    pub fn explain(&self, who: &Actor, action: Action, resource: &impl Resource, key: Option<&[u8]>) -> Explanation {
        let (policy, target) = (self.policy(), Target::of(resource));
        let judge = self.judge(&policy, who);
        let mode = self.mode_for(&policy, Need::Action(action), &target);
        let (allowed, rule, keys) = match decide_for_key(&judge, action, &target, key) {
            Ok(Allowed { rule, keys }) => (true, rule, keys.describe()),
            Err(rule) => (false, rule, None),
        };
        Explanation { allowed, rule, keys, mode }
    }

    /// Every known user and group that may do `action` on a resource, by name. An outside user is known once they
    /// are named by a scope or a grant, or have logged in with a group.
    pub fn who_can(&self, action: Action, resource: &impl Resource, key: Option<&[u8]>) -> Vec<Holder> {
        let (policy, target) = (self.policy(), Target::of(resource));
        let subjects: BTreeSet<_> = policy.subjects().chain(target.acl.iter().flat_map(|acl| acl.subjects())).collect();
        let holder = |subject: &SubjectId| {
            let who = Actor::of(&policy, subject.clone());
            let Allowed { rule, keys } = decide_for_key(&self.judge(&policy, &who), action, &target, key).ok()?;
            Some(Holder { subject: policy.name_of(subject), rule, keys: keys.describe() })
        };
        let mut holders: Vec<_> = subjects.into_iter().filter_map(holder).collect();
        holders.sort_by(|a, b| a.subject.cmp(&b.subject));
        holders
    }

    /// The rights of `who`, with those of `resources` that name them.
    pub fn rights<R: Resource>(&self, who: &Actor, resources: &[R]) -> Rights {
        let policy = self.policy();
        let judge = self.judge(&policy, who);
        let (holders, holds_patterns) = (&judge.holders, judge.holds_pattern_grants());
        let groups = holders.iter().filter(|holder| matches!(holder, SubjectId::Group(_)));
        let scopes = holders.iter().flat_map(|holder| {
            let name = policy.name_of(holder);
            policy.scopes_of(holder).map(move |scope| HeldScope { holder: name.clone(), scope: scope.clone() })
        });
        let held = |resource: &R| {
            let target = Target::of(resource);
            let is_covered = || target.kind.grantable().iter().any(|it| judge.pattern_grant_for(it, &target).is_some());
            let acl = target.acl.as_ref()?;
            if !(acl.subjects().any(|subject| holders.contains(subject)) || holds_patterns && is_covered()) {
                return None;
            }
            let actions: ActionSet =
                target.kind.grantable().iter().filter(|action| judge.decide(*action, &target).is_ok()).collect();
            let (namespace, name, owned) = (target.namespace.into(), target.name.into(), holders.contains(acl.owner()));
            (!actions.is_empty()).then_some(HeldResource { namespace, kind: target.kind, name, owned, actions })
        };
        Rights {
            groups: sorted(groups.map(|group| policy.name_of(group).name().to_owned())),
            scopes: sorted(scopes),
            resources: sorted(resources.iter().filter_map(held)),
            reservations: sorted(policy.reservations().filter(|found| holders.contains(&found.owner)).cloned()),
        }
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}

fn decide_for_key(judge: &Judge<'_>, action: Action, target: &Target<'_>, key: Option<&[u8]>) -> Decision {
    let allowed = judge.meets(Need::Action(action), target)?;
    let Some(key) = key else { return Ok(allowed) };
    if let Some(rule) = allowed.keys.refusal(key) {
        return Err(rule);
    }
    // Of several rules for different keys, cite the one that covers this key.
    let key = String::from_utf8_lossy(key);
    let covering = allowed
        .keys
        .only
        .iter()
        .flatten()
        .find(|entry| entry.rule.is_given() && entry.pattern.matches(&key, "", "") == Ok(true));
    Ok(covering.map_or(allowed.rule, |entry| entry.rule.clone()).into())
}
