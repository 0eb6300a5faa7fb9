//! A manifest's teams, which are shorthand for groups, scopes, reservations and memberships.

use std::collections::{BTreeMap, BTreeSet};

use wardmq_access::{Pattern, Scope, SubjectName};

use super::file::{GroupEntry, Manifest, ReservationEntry, TeamEntry};
use crate::error::{Error, Result};
use crate::step::Step;
use crate::teams::Team;

impl TeamEntry {
    fn team(&self, name: &str) -> Result<Team> {
        Team::new(name, &self.namespace, self.names.iter().cloned().map(Ok))
    }

    /// Whether both say the same, where `self` may leave out the members.
    pub(super) fn agrees_with(&self, held: &Self, name: &str) -> bool {
        fn sorted<T: Ord + Clone>(items: &[T]) -> BTreeSet<T> {
            items.iter().cloned().collect()
        }
        let terms = |entry: &Self| {
            let names = entry.team(name).ok().map(|team| sorted(team.names()));
            (entry.namespace.clone(), names, sorted(&entry.scopes), entry.max_bytes, entry.max_rate)
        };
        let members = |entry: &Self| entry.members.as_deref().map(sorted);
        terms(self) == terms(held) && (self.members.is_none() || members(self) == members(held))
    }
}

impl Manifest {
    /// Writes each team out as a group and its reservations, and adds it to the groups of the users that are listed.
    pub(super) fn spell_out_teams(&mut self, now: &Self) -> Result<(), (String, Error)> {
        if let Some(name) =
            self.groups.iter().find(|(name, it)| it.scopes.is_empty() && now.has_team(name)).map(|it| it.0)
        {
            let error = Error::invalid(format_args!("{name:?} is a team, and this would take all its scopes"));
            return Err((name.clone(), error.hint(format_args!("write [teams.{name}] in place of [groups.{name}]"))));
        }
        for (name, entry) in &self.teams {
            let blame = |error| (name.clone(), error);
            let team = entry.team(name).map_err(blame)?;
            let scopes = [team.scopes().map_err(blame)?, entry.scopes.clone()].concat();
            let group = GroupEntry { max_bytes: entry.max_bytes, max_rate: entry.max_rate, scopes };
            if self.groups.insert(name.clone(), group).is_some() {
                return Err(blame(Error::invalid(format_args!(
                    "{name:?} is listed as a team and as a group; keep one"
                ))));
            }
            let (namespace, owner) = (entry.namespace.clone(), SubjectName::group(name));
            for pattern in team.names().iter().cloned() {
                let mut held = now.reservations.iter().filter(|it| it.namespace == namespace && it.pattern == pattern);
                let is_moved = |other: &SubjectName| self.teams.contains_key(other.name()) && other != &owner;
                if let Some(other) = held.find(|it| it.owner != owner && !is_moved(&it.owner)) {
                    return Err(blame(Error::invalid(format_args!("{pattern} is reserved for {}", other.owner))));
                }
                self.reservations.push(ReservationEntry {
                    namespace: namespace.clone(),
                    pattern,
                    owner: owner.clone(),
                });
            }
            for member in entry.members.iter().flatten() {
                self.users.get_mut(member).into_iter().for_each(|user| user.groups.push(name.clone()));
            }
        }
        Ok(())
    }

    /// What makes the teams exact besides: members who have no entry of their own, and names that a team gives up.
    pub(super) fn steps_for_teams(&self, now: &Self) -> Vec<Step> {
        let mut members = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, entry) in &now.users {
            entry.groups.iter().for_each(|group| _ = members.entry(group).or_default().insert(user));
        }
        let mut steps = Vec::new();
        for (name, wanted) in self.teams.iter().filter_map(|(name, entry)| Some((name, entry.members.as_ref()?))) {
            let (held, wanted) = (members.remove(name).unwrap_or_default(), BTreeSet::from_iter(wanted));
            for user in held.symmetric_difference(&wanted).filter(|user| !self.users.contains_key(**user)) {
                let (group, is_new, user) = (name.clone(), wanted.contains(user), (*user).clone());
                steps.push(if is_new { Step::Join { group, user } } else { Step::Leave { group, user } });
            }
        }
        let listed: BTreeSet<_> = self.reservations.iter().map(|it| (&it.namespace, it.pattern.as_str())).collect();
        let is_given_up = |held: &&ReservationEntry| {
            self.is_teams(held) && !listed.contains(&(&held.namespace, held.pattern.as_str()))
        };
        let given_up = now.reservations.iter().filter(is_given_up);
        steps.extend(
            given_up.map(|it| Step::Unreserve { namespace: it.namespace.clone(), pattern: it.pattern.clone() }),
        );
        steps
    }

    /// Of a manifest whose teams have not been gathered.
    fn has_team(&self, name: &str) -> bool {
        let mut reserved = self.reservations.iter().filter(|it| it.owner == SubjectName::group(name));
        let is_teams = |it: &ReservationEntry| {
            as_team(name, self.groups.get(name)?, it.namespace.clone(), vec![it.pattern.clone()])
        };
        reserved.any(|it| is_teams(it).is_some())
    }

    /// Whether one of the teams speaks for this reservation.
    pub(super) fn is_teams(&self, reservation: &ReservationEntry) -> bool {
        let team =
            self.teams.get(reservation.owner.name()).filter(|_| matches!(reservation.owner, SubjectName::Group(_)));
        team.is_some_and(|team| team.namespace == reservation.namespace)
    }

    /// The reverse: each group that holds all that `team add` gives for some of its names becomes a team.
    pub(super) fn gather_teams(&mut self) {
        let mut reserved = BTreeMap::<_, Vec<_>>::new();
        self.reservations.iter().for_each(|it| {
            reserved.entry((it.owner.clone(), it.namespace.clone())).or_default().push(it.pattern.clone())
        });
        for ((owner, namespace), names) in reserved {
            let SubjectName::Group(name) = &owner else { continue };
            let Some(entry) = self.groups.get(&**name).and_then(|group| as_team(name, group, namespace, names)) else {
                continue;
            };
            self.groups.remove(&**name);
            self.teams.insert(name.to_string(), entry);
        }
        let mut reservations = std::mem::take(&mut self.reservations);
        reservations.retain(|it| !(self.is_teams(it) && self.teams[it.owner.name()].names.contains(&it.pattern)));
        self.reservations = reservations;
        for (user, entry) in &mut self.users {
            let mut join =
                |group: &String| self.teams.get_mut(group)?.members.as_mut().map(|all| all.push(user.clone()));
            entry.groups.retain(|group| join(group).is_none());
        }
    }
}

fn as_team(name: &str, group: &GroupEntry, namespace: String, mut names: Vec<Pattern>) -> Option<TeamEntry> {
    #[allow(clippy::mutable_key_type, reason = "a pattern is compared by its text, which never changes")]
    let held: BTreeSet<&Scope> = group.scopes.iter().collect();
    let scopes_for = |names: &[Pattern]| Team::new(name, &namespace, names.iter().cloned().map(Ok)).ok()?.scopes().ok();
    names.retain(|it| scopes_for(std::slice::from_ref(it)).is_some_and(|all| all.iter().all(|it| held.contains(it))));
    let own = scopes_for(&names).filter(|_| !names.is_empty())?;
    let scopes = group.scopes.iter().filter(|scope| !own.contains(scope)).cloned().collect();
    Some(TeamEntry {
        namespace,
        names,
        members: Some(Vec::new()),
        max_bytes: group.max_bytes,
        max_rate: group.max_rate,
        scopes,
    })
}
