//! The steps that lead from one manifest to another. Nothing here asks or changes anything.

use std::collections::{BTreeMap, BTreeSet};

use wardmq_access::{Scope, SubjectName};

use super::file::{GroupEntry, Manifest, ReservationEntry, UserEntry};
use crate::error::{Error, Result};
use crate::step::Step;

const BUILT_IN_GROUPS: [&str; 2] = ["admins", "apps"];

#[derive(Default)]
pub(super) struct Plan {
    /// Whatever a step names is added by an earlier one, and deletions come last.
    pub(super) steps: Vec<Step>,
    /// What the file leaves out, and `prune` would delete.
    pub(super) kept: Vec<String>,
}

impl Plan {
    /// `prune` is `None` if the file does not speak of what it leaves out.
    pub(super) fn between(now: &Manifest, wanted: &Manifest, prune: Option<bool>) -> Result<Self> {
        let mut plan = Self::default();
        for (name, entry) in &wanted.namespaces {
            let (settings, held) = (entry.settings(), now.namespaces.get(name));
            match held {
                None => plan.steps.push(Step::AddNamespace { name: name.clone(), settings }),
                Some(held) if held != entry => plan.steps.push(Step::SetNamespace { name: name.clone(), settings }),
                Some(_) => {}
            }
        }
        for (name, entry) in &wanted.groups {
            let held = now.groups.get(name);
            plan.steps.extend(held.is_none().then(|| Step::AddGroup { name: name.clone() }));
            plan.scopes(SubjectName::group(name), held.map_or(&[], |held| &held.scopes), &entry.scopes);
            if held.map(GroupEntry::quota).unwrap_or_default() != entry.quota() {
                plan.steps.push(Step::SetGroupQuota { group: name.clone(), quota: entry.quota() });
            }
        }
        for (name, entry) in &wanted.users {
            plan.user(name, now.users.get(name), entry)?;
        }
        plan.steps.extend(wanted.steps_for_teams(now));
        plan.reservations(now, wanted, prune)?;
        prune.map_or(Ok(()), |prune| plan.unlisted_subjects(now, wanted, prune))?;
        Ok(plan)
    }

    fn user(&mut self, name: &str, held: Option<&UserEntry>, wanted: &UserEntry) -> Result<()> {
        let user = || name.to_owned();
        if is_outside(name) && (UserEntry { scopes: wanted.scopes.clone(), ..UserEntry::default() }) != *wanted {
            return Err(Error::invalid(format_args!("the outside user {name:?} can only have scopes")));
        }
        self.steps.extend((held.is_none() && !is_outside(name)).then(|| Step::AddUser { name: user() }));
        let new = UserEntry { enabled: Some(true), ..UserEntry::default() };
        let held = held.unwrap_or(&new);

        if let Some(enabled) = wanted.enabled.filter(|enabled| held.enabled != Some(*enabled)) {
            self.steps.push(Step::SetEnabled { user: user(), enabled });
        }
        if held.addresses != wanted.addresses {
            self.steps.push(Step::SetAddresses { user: user(), addresses: wanted.addresses.clone() });
        }
        if held.limits() != wanted.limits() {
            self.steps.push(Step::SetLimits { user: user(), limits: wanted.limits() });
        }
        self.steps
            .extend(lacking(&held.groups, &wanted.groups).into_iter().map(|group| Step::Join { group, user: user() }));
        self.steps
            .extend(lacking(&wanted.groups, &held.groups).into_iter().map(|group| Step::Leave { group, user: user() }));
        self.scopes(SubjectName::user(name), &held.scopes, &wanted.scopes);
        Ok(())
    }

    fn scopes(&mut self, subject: SubjectName, held: &[Scope], wanted: &[Scope]) {
        let (added, removed) = (lacking(held, wanted), lacking(wanted, held));
        if !removed.is_empty() {
            self.steps.push(Step::RemoveScopes { subject: subject.clone(), scopes: removed });
        }
        if !added.is_empty() {
            self.steps.push(Step::AddScopes { subject, scopes: added });
        }
    }

    fn reservations(&mut self, now: &Manifest, wanted: &Manifest, prune: Option<bool>) -> Result<()> {
        let mut held: BTreeMap<_, _> =
            now.reservations.iter().map(|entry| ((&entry.namespace, &entry.pattern), entry)).collect();
        let mut seen = BTreeSet::new();
        for entry in &wanted.reservations {
            let (namespace, pattern) = (&entry.namespace, &entry.pattern);
            if !seen.insert((namespace, pattern)) {
                return Err(Error::invalid(format_args!("{pattern} is reserved twice in namespace {namespace:?}")));
            }
            if held.remove(&(namespace, pattern)) != Some(entry) {
                self.steps.push(Step::Reserve {
                    namespace: namespace.clone(),
                    pattern: pattern.clone(),
                    owner: entry.owner.clone(),
                });
            }
        }
        for ReservationEntry { namespace, pattern, .. } in held.into_values().filter(|entry| !wanted.is_teams(entry)) {
            match prune {
                Some(true) => {
                    self.steps.push(Step::Unreserve { namespace: namespace.clone(), pattern: pattern.clone() })
                }
                Some(false) => self.kept.push(format!("reservation {pattern} in {namespace}")),
                None => {}
            }
        }
        Ok(())
    }

    fn unlisted_subjects(&mut self, now: &Manifest, wanted: &Manifest, prune: bool) -> Result<()> {
        let users =
            now.users.keys().filter(|name| !wanted.users.contains_key(*name)).map(|name| SubjectName::user(name));
        let groups = now
            .groups
            .keys()
            .filter(|name| !wanted.groups.contains_key(*name) && !BUILT_IN_GROUPS.contains(&name.as_str()));
        let unlisted = users.chain(groups.map(|name| SubjectName::group(name)));
        if !prune {
            self.kept.extend(unlisted.map(|subject| subject.to_string()));
            return Ok(());
        }
        let memberships = wanted.users.values().flat_map(|user| &user.groups).map(|name| SubjectName::group(name));
        let members = wanted.teams.values().flat_map(|team| team.members.iter().flatten());
        let owners = wanted.queues.iter().map(|it| &it.owner).chain(wanted.exchanges.iter().map(|it| &it.owner));
        let others = wanted.reservations.iter().map(|it| &it.owner).chain(wanted.grants.iter().map(|it| &it.subject));
        let named: BTreeSet<_> = memberships
            .chain(members.map(|name| SubjectName::user(name)))
            .chain(owners.flatten().chain(others).cloned())
            .collect();
        for subject in unlisted {
            if is_outside(subject.name()) {
                self.scopes(subject.clone(), &now.users[subject.name()].scopes, &[]);
            } else if named.contains(&subject) {
                return Err(Error::invalid(format_args!(
                    "the file uses {subject} without listing it, so --prune would delete it"
                )));
            } else {
                self.steps.push(Step::DeleteSubject { subject, heir: SubjectName::group(BUILT_IN_GROUPS[0]) });
            }
        }
        Ok(())
    }
}

fn is_outside(name: &str) -> bool {
    name.contains('/')
}

/// What is among `wanted` and not among `held`, once each.
fn lacking<T: Ord + Clone>(held: &[T], wanted: &[T]) -> Vec<T> {
    let mut seen: BTreeSet<_> = held.iter().collect();
    wanted.iter().filter(|item| seen.insert(item)).cloned().collect()
}
