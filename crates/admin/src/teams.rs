//! Teams. A team is a group with reserved names and some ordinary scopes, and is stored as nothing else.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{
    ALL_NAMESPACES, Action, Actor, Invalid, Kind, Pattern, PatternGrant, Resource, Scope, SubjectId, SubjectName,
    shell_quote,
};
use wardmq_broker::Tenant;
use wardmq_user_store::{Directory, Group};

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::pattern_grants::{PatternGrantView, visible_to};
use crate::quotas::QuotaView;
use crate::reservations::ReservationView;
use crate::resources::ResourceView;
use crate::scopes::{self, ScopeView};
use crate::service::Admin;
use crate::step::Step;
use crate::users;

/// One command or entry takes this many patterns, and each becomes several scopes.
const MAX_NAMES: usize = 100;
const SERVER_NAMED: &str = "amq.gen-";

/// A team in one namespace.
pub struct Team {
    name: String,
    namespace: String,
    names: Vec<Pattern>,
}

#[derive(Serialize, ToSchema)]
pub struct TeamView {
    name: String,
    /// The stored users in it.
    members: Vec<String>,
    /// The names that are reserved for it.
    names: Vec<ReservationView>,
    #[serde(flatten)]
    quota: QuotaView,
}

#[derive(Serialize, ToSchema)]
pub struct TeamDetails {
    #[serde(flatten)]
    team: TeamView,
    scopes: Vec<ScopeView>,
    /// The queues and exchanges that it owns.
    resources: Vec<ResourceView>,
    /// The pattern grants on what it owns, and those that it holds.
    pattern_grants: Vec<PatternGrantView>,
}

impl Team {
    /// Without `names`, it has `NAME.*`.
    pub fn new(name: &str, namespace: &str, names: impl Iterator<Item = Result<Pattern, Invalid>>) -> Result<Self> {
        let mut names = names.take(MAX_NAMES + 1).collect::<Result<Vec<_>, _>>()?;
        if matches!(name, "admins" | "apps") {
            return Err(Error::invalid(format_args!("the group {name} is built in, and cannot be a team")));
        }
        if names.len() > MAX_NAMES {
            return Err(Error::invalid(format_args!("a team can be given {MAX_NAMES} patterns at once")));
        }
        if names.is_empty() {
            names.push(Pattern::starting_with(&format!("{name}."))?);
        }
        Ok(Self { name: name.into(), namespace: namespace.into(), names })
    }

    pub fn names(&self) -> &[Pattern] {
        &self.names
    }

    pub(crate) fn scopes(&self) -> Result<Vec<Scope>> {
        use {Action::*, Kind::*};
        let own = [(Queues, Create), (Exchanges, Create), (Policies, Get), (Policies, Update)];
        let own = self.names.iter().flat_map(|names| own.map(|(kind, action)| (kind, action, names.clone())));
        let members = Pattern::literal(&SubjectName::group(&self.name).as_target())?;
        let sight = [Connections, Channels, Audit, Metrics].map(|kind| (kind, Get, members.clone()));
        let all = own.chain([(Queues, Create, Pattern::starting_with(SERVER_NAMED)?)]).chain(sight);
        Ok(all
            .map(|(kind, action, names)| Scope::new(kind, Some(action), &self.namespace)?.on(names))
            .collect::<Result<_, _>>()?)
    }
}

impl Admin {
    /// Those that the caller is in, or may see as groups.
    pub fn teams(&self, who: &Actor) -> Vec<TeamView> {
        let directory = self.user_store().directory();
        let mut reserved = HashMap::<_, Vec<_>>::new();
        directory.reservations().for_each(|found| reserved.entry(&found.owner).or_default().push(found));
        let mut members = HashMap::<u64, Vec<String>>::new();
        for user in directory.users() {
            user.groups.iter().for_each(|id| members.entry(*id).or_default().push(user.name().to_owned()));
        }
        let authority = self.access().authority(who);
        let view = |group: &Group| {
            let (reserved, subject) = (reserved.get(&group.subject())?, SubjectName::group(group.name()));
            let is_own = self.is_member(who, &group.subject());
            let names = reserved.iter().filter(|it| is_own || scopes::is_visible(&it.namespace, &subject, &authority));
            (is_own || users::is_visible(&subject, &authority)).then(|| TeamView {
                name: group.name().into(),
                members: members.remove(&group.id()).unwrap_or_default(),
                names: names.map(|it| ReservationView::of(&it.namespace, &it.pattern, &subject)).collect(),
                quota: self.quota_view(&Tenant::Subject(group.subject()), group.limits),
            })
        };
        directory.groups().filter_map(view).collect()
    }

    pub fn team(&self, who: &Actor, name: &str) -> Result<TeamDetails> {
        let (directory, authority, subject) =
            (self.user_store().directory(), self.access().authority(who), SubjectName::group(name));
        let Some(team) = self.teams(who).into_iter().find(|team| team.name == name) else {
            authority.may(Kind::Users, Action::Get, ALL_NAMESPACES, &subject.as_target())?;
            return Err(Error::new(Problem::NotFound, format_args!("there is no team {name:?}"))
                .hint("see `wardmq team list`; a team is a group with reserved names"));
        };
        let group = directory.group(name)?;
        let id = group.subject();
        let scopes = match self.is_member(who, &id) {
            true => group.scopes.iter().map(|scope| ScopeView::of(&subject, scope)).collect(),
            false => ScopeView::list(&subject, &group.scopes, &authority),
        };
        let mut owned = self.all_resources();
        owned.retain(|found| found.acl().is_some_and(|acl| *acl.owner() == id) && self.may_get(who, found));
        owned.sort_by(|a, b| (a.namespace(), a.kind(), a.name()).cmp(&(b.namespace(), b.kind(), b.name())));
        let is_theirs = |grant: &&PatternGrant| grant.owner == id || grant.subject == id;
        let grants = directory.pattern_grants().filter(is_theirs).filter(visible_to(self.access(), who));
        Ok(TeamDetails {
            team,
            scopes,
            resources: owned.iter().filter_map(|found| ResourceView::of(found, directory.policy())).collect(),
            pattern_grants: PatternGrantView::list(grants, directory.policy()),
        })
    }

    /// With a credential that is not narrowed.
    pub(crate) fn is_member(&self, who: &Actor, group: &SubjectId) -> bool {
        who.narrowing().is_none() && self.access().owns(who, group)
    }

    /// Whether any names are reserved for the caller, or for a group of theirs.
    pub(crate) fn has_names(&self, who: &Actor, directory: &Directory) -> bool {
        let holders = who.holders(directory.policy());
        who.narrowing().is_none() && directory.reservations().any(|found| holders.contains(&found.owner))
    }
}

impl Change<'_> {
    /// Adds what the team lacks, and takes nothing away. Returns notes on what may come as a surprise.
    pub fn add_team(&mut self, team: &Team, members: Vec<String>) -> Result<Vec<String>> {
        let (Team { name, namespace, names }, subject) = (team, SubjectName::group(&team.name));
        self.authority.may_update(&subject)?;
        if self.draft.group(name).is_err() {
            self.run(Step::AddGroup { name: name.clone() })?;
        }
        self.run(Step::AddScopes { subject: subject.clone(), scopes: team.scopes()? })?;
        let id = self.resolve(&subject)?;
        for pattern in names {
            let before = self.draft.reservation(namespace, pattern).map(|found| found.owner.clone());
            self.run(Step::Reserve { namespace: namespace.clone(), pattern: pattern.clone(), owner: subject.clone() })?;
            if let Some(other) = before.filter(|owner| *owner != id) {
                let other = self.draft.policy().name_of(&other);
                return Err(Error::new(Problem::Conflict, format_args!("{pattern} is reserved for {other}"))
                    .hint("choose other names with --names, or move these with `wardmq reserve`"));
            }
        }
        members.into_iter().try_for_each(|user| self.run(Step::Join { group: name.clone(), user }))?;
        Ok(names.iter().flat_map(|pattern| self.notes_on_names(team, pattern, &id)).collect())
    }

    fn notes_on_names(&self, team: &Team, pattern: &Pattern, id: &SubjectId) -> BTreeSet<String> {
        let (namespace, policy) = (&team.namespace, self.draft.policy());
        let others = self.draft.reservations().filter(|it| it.namespace == *namespace && it.owner != *id);
        let nested = others.filter(|it| it.pattern.contains(pattern) || pattern.contains(&it.pattern));
        let visible = nested.filter(|it| scopes::is_visible(namespace, &policy.name_of(&it.owner), &self.authority));
        let mut notes: BTreeSet<_> = visible
            .map(|other| {
                let (theirs, owner) = (&other.pattern, policy.name_of(&other.owner));
                format!(
                    "{pattern} overlaps {theirs} of {owner}: the longer pattern decides who owns a name, \
                     and both may change a policy whose name matches both"
                )
            })
            .collect();
        notes.extend(pattern.likely_mistake());
        let is_foreign = |found: &&wardmq_broker::ResourceRef| {
            found.namespace() == namespace
                && found.acl().is_some_and(|acl| acl.owner() != id)
                && pattern.matches(found.name(), &team.name, namespace) == Ok(true)
                && self.admin.may_get(self.who, found)
        };
        if let count @ 1.. = self.resources().iter().filter(is_foreign).count() {
            let (pattern, name) = (shell_quote(pattern.as_str()), format!("group:{}", team.name));
            notes.insert(format!(
                "others own {count} of the queues and exchanges under {pattern}; `wardmq transfer --on {pattern} {}` hands them over",
                shell_quote(&name)
            ));
        }
        notes
    }
}
