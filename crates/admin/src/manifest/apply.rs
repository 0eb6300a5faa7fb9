//! Making the state in force match a manifest, in one change.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use serde::Serialize;
use tokio::task::coop::consume_budget;
use utoipa::ToSchema;
use wardmq_access::{Acl, Actor, Kind, Pattern, SubjectName};
use wardmq_audit::Event;
use wardmq_broker::{KeptRoutes, PolicySpec, ResourceRef};

use super::diff::{self, DiffLine};
use super::entries::GrantEntry;
use super::export::VisiblePart;
use super::file::{Manifest, Source, TeamEntry};
use super::limits;
use super::plan::Plan;
use super::planner::{Entry, Planned, Planner};
use super::secrets::{Credential, Secrets};
use crate::acl_outcome::OWN_GRANT;
use crate::change::Change;
use crate::consequences::{Consequences, MAX_LISTED, RunMode};
use crate::error::{Error, Result};
use crate::pattern_grants::visible_to;
use crate::service::Admin;
use crate::step::Step;

#[derive(Clone, Copy)]
pub struct ApplyOptions {
    pub prune: bool,
    /// Whether pruning may delete what holds messages.
    pub delete_messages: bool,
    pub dry_run: bool,
    /// For how long a password or a token that is replaced goes on working.
    pub keep_old: Option<Duration>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Applied {
    /// If true, the changes passed every check but were not made.
    dry_run: bool,
    changes: Vec<DiffLine>,
    /// What the file leaves out, and `prune` would delete.
    kept: Vec<String>,
    notes: Vec<String>,
    #[serde(flatten)]
    consequences: Consequences,
}

impl Applied {
    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

struct Applying<'a> {
    change: Change<'a>,
    wanted: Manifest,
    source: Source,
    options: ApplyOptions,
    answer: Applied,
}

impl Admin {
    /// Each step is judged as the command for it would be, and one refusal refuses them all.
    pub async fn apply(&self, who: &Actor, text: String, secrets: &Secrets, options: ApplyOptions) -> Result<Applied> {
        self.may_export(who)?;
        let is_limited = !self.access().is_admin(who);
        let parsing = tokio::task::spawn_blocking(move || {
            is_limited.then(|| limits::check_expressions(&text)).transpose()?;
            let wanted = Manifest::parse(&text)?;
            is_limited.then(|| limits::check_entries(&wanted)).transpose()?;
            Ok::<_, Error>((Source(text), wanted))
        });
        let (source, wanted) = parsing.await.map_err(|failure| Error::internal("cannot read the file", failure))??;
        let credentials = self.read_credentials(who, (&wanted, &source), secrets).await?;
        // It tells whether a password is the right one, and would leave no other trace.
        for (user, _) in credentials.iter().filter(|(_, it)| options.dry_run && matches!(it, Credential::Password(_))) {
            self.audit().record(Event::change(who, "password.compare").on("user", user));
        }

        let change = self.change(who).await?;
        let mut applying = Applying { change, wanted, source, options, answer: Applied::default() };
        let namespaces: Vec<_> = applying.wanted.namespaces_named().into_iter().map(String::from).collect();
        applying.users_and_rights(credentials).await?;
        let mut unlisted = applying.change.unlisted(&applying.wanted);
        let revoked = applying.change.revoked_for_all_keys(&applying.wanted, &mut unlisted);
        if !options.prune {
            applying.answer.kept.extend(std::mem::take(&mut unlisted).holdings_in_words().take(MAX_LISTED));
        }
        unlisted.grants.extend(revoked);
        applying.note_likely_mistakes();
        applying.pattern_grants(&unlisted).await?;
        let mut acls = Vec::new();
        for namespace in namespaces {
            acls.extend(applying.topology(&namespace, &unlisted).await?);
        }
        let (Applying { change, answer, .. }, mode) = (applying, RunMode { dry_run: options.dry_run });
        let mut consequences = change.consequences_with(mode, &acls, KeptRoutes::None, None);
        change.finish(mode).await?;
        Ok(Applied { dry_run: std::mem::take(&mut consequences.dry_run), consequences, ..answer })
    }
}

impl Applying<'_> {
    async fn users_and_rights(&mut self, credentials: Vec<(String, Credential)>) -> Result<()> {
        let Self { change, wanted, source, .. } = self;
        let lists_users = wanted.lists_users();
        let now = VisiblePart::of(change.directory(), &change.admin.access().authority(change.who)).manifest;
        // Members cannot change their team, but can keep it in their file.
        let has_hidden = wanted.teams.keys().any(|name| !now.groups.contains_key(name));
        let own = if has_hidden { change.admin.teams_of(change.who, change.directory()) } else { Default::default() };
        let is_settled = |name: &String, entry: &TeamEntry| {
            !now.groups.contains_key(name) && own.get(name).is_some_and(|held| entry.agrees_with(held, name))
        };
        wanted.teams.retain(|name, entry| !is_settled(name, entry));
        wanted.spell_out_teams(&now).map_err(|(team, error)| {
            source.blame(&[if wanted.teams.contains_key(&team) { "teams" } else { "groups" }, &team], error)
        })?;
        let Plan { steps, kept } = Plan::between(&now, wanted, lists_users.then_some(self.options.prune))?;
        self.answer.kept = kept;
        for step in steps {
            let path = path_of(&step, &self.wanted);
            self.run(step, path).await?;
        }
        for (user, credential) in credentials {
            let line = self.change.set_credential(&user, credential, self.options.keep_old);
            self.answer.changes.extend(line.map_err(|error| self.source.blame(&["users", &user], error))?);
        }
        Ok(())
    }

    async fn pattern_grants(&mut self, unlisted: &Manifest) -> Result<()> {
        let is_visible = visible_to(self.change.admin.access(), self.change.who);
        let mut seen = HashSet::new();
        let listed = self.wanted.grants.clone().into_iter().enumerate().map(|(place, entry)| (Some(place), entry));
        // Pruning comes first, so that it makes room.
        let all: Vec<_> = unlisted
            .grants
            .iter()
            .cloned()
            .map(|entry| (None, GrantEntry { actions: Vec::new(), ..entry }))
            .chain(listed)
            .collect();
        for (place, entry) in all {
            let path = place.map(|place| vec!["grants".to_owned(), place.to_string()]);
            let steps = match seen.insert(self.change.identity_of(&entry)) {
                true => self.change.steps_for_grant(&entry, &is_visible),
                false => Err(Error::invalid("this grant is listed twice; put its actions in one list")),
            };
            for step in steps.map_err(|error| self.source.blame(path.as_deref().unwrap_or_default(), error))? {
                if !self.run(step, path.clone()).await? {
                    self.note_own_grant(&entry.subject);
                }
            }
        }
        Ok(())
    }

    /// Returns the lists that it changes.
    async fn topology(&mut self, namespace: &str, unlisted: &Manifest) -> Result<Vec<(ResourceRef, Acl)>> {
        let (change, wanted, source) = (&mut self.change, &self.wanted, &self.source);
        let Some(first) =
            wanted.first_entry_in(namespace).or_else(|| unlisted.first_entry_in(namespace).map(|_| ("", 0)))
        else {
            return Ok(Vec::new());
        };
        let blame = |(list, place): Entry| move |error| source.blame(&[list, &place.to_string()], error);
        let mut planner = Planner::new(change, namespace).map_err(blame(first))?;
        for (at, entry) in entries("exchanges", &wanted.exchanges, |it| it.namespace == namespace) {
            planner.exchange(entry, at).map_err(blame(at))?;
            consume_budget().await;
        }
        for (at, entry) in entries("queues", &wanted.queues, |it| it.namespace == namespace) {
            planner.queue(entry, at).map_err(blame(at))?;
            consume_budget().await;
        }
        let mut own_grant = None;
        for (at, entry) in entries("grants", &wanted.grants, |it| it.namespace == namespace) {
            let Some(name) = &entry.name else { continue };
            if !entry.actions().and_then(|actions| planner.grant(entry, name, actions)).map_err(blame(at))? {
                own_grant = Some(entry.subject.clone());
            }
            consume_budget().await;
        }
        for (at, entry) in entries("exchanges", &wanted.exchanges, |it| it.namespace == namespace) {
            planner
                .route_in_arguments((Kind::Exchanges, &entry.name), entry.onward(), entry.author.as_deref())
                .map_err(blame(at))?;
        }
        for (at, entry) in entries("queues", &wanted.queues, |it| it.namespace == namespace) {
            planner
                .route_in_arguments((Kind::Queues, &entry.name), entry.onward(), entry.author.as_deref())
                .map_err(blame(at))?;
            consume_budget().await;
        }
        planner.prune(unlisted, wanted, self.options.delete_messages)?;
        for (at, entry) in entries("bindings", &wanted.bindings, |it| it.namespace == namespace) {
            planner.binding(entry, at).map_err(blame(at))?;
            consume_budget().await;
        }
        for (at, entry) in entries("policies", &wanted.policies, |it| it.namespace == namespace) {
            planner.policy(entry, at).map_err(blame(at))?;
            consume_budget().await;
        }
        let Planned { lines, acls } = planner.finish().map_err(|(at, error)| blame(at.unwrap_or(("", 0)))(error))?;
        self.answer.changes.extend(lines);
        own_grant.inspect(|subject| self.note_own_grant(subject));
        Ok(acls)
    }

    /// Returns whether it changed anything. `path` leads to the entry that asks for it; pruning has none.
    async fn run(&mut self, step: Step, path: Option<Vec<String>>) -> Result<bool> {
        let (lines, before) = (diff::lines(&step), self.change.effects.len());
        self.change.run(step).map_err(|error| match &path {
            Some(path) => self.source.blame(path, error),
            None => error.within(lines.first().map_or("", |line| &line.target)),
        })?;
        let is_changed = self.change.effects.len() > before;
        self.answer.changes.extend(lines.into_iter().filter(|_| is_changed));
        // A large file must not keep this thread from its connections.
        consume_budget().await;
        Ok(is_changed)
    }

    fn note_likely_mistakes(&mut self) {
        let Self { change, wanted, .. } = self;
        let of_grants = wanted.grants.iter().flat_map(|entry| entry.on.iter().chain(&entry.key));
        let patterns = of_grants.chain(wanted.teams.values().flat_map(|team| &team.names));
        let on_patterns = wanted.grants.iter().filter_map(|entry| change.pattern_of(entry).ok()?).take(MAX_LISTED);
        let arguments = wanted.queues.iter().flat_map(|queue| {
            queue.arguments.keys().filter_map(|key| {
                let meant = PolicySpec::argument_like(key)?;
                Some(format!(
                    "the queue {} has the argument {key}, which does nothing; did you mean {meant}?",
                    queue.name
                ))
            })
        });
        let notes =
            patterns.filter_map(Pattern::likely_mistake).chain(on_patterns.filter_map(|on| change.misdirected(&on)));
        self.answer.notes.extend(notes.chain(arguments).take(MAX_LISTED).collect::<BTreeSet<_>>());
    }

    fn note_own_grant(&mut self, subject: &SubjectName) {
        let is_own = self.change.resolve(subject).is_ok_and(|id| self.change.is_caller(&id));
        if is_own && !self.answer.notes.iter().any(|note| note == OWN_GRANT) {
            self.answer.notes.push(OWN_GRANT.into());
        }
    }
}

fn entries<'a, T>(list: &'static str, items: &'a [T], is_wanted: impl Fn(&T) -> bool) -> Vec<(Entry, &'a T)> {
    items.iter().enumerate().filter(|(_, item)| is_wanted(item)).map(|(place, item)| ((list, place), item)).collect()
}

/// The path of the entry that asks for a step.
fn path_of(step: &Step, wanted: &Manifest) -> Option<Vec<String>> {
    let position;
    let groups = |name: &str| if wanted.teams.contains_key(name) { "teams" } else { "groups" };
    let path: &[&str] = match step {
        Step::AddUser { name: user } | Step::SetLimits { user, .. } => &["users", user],
        Step::SetEnabled { user, .. } => &["users", user, "enabled"],
        Step::SetAddresses { user, .. } => &["users", user, "addresses"],
        Step::Join { user, group } | Step::Leave { user, group } => match wanted.users.contains_key(user) {
            true => &["users", user, "groups"],
            false => &["teams", group, "members"],
        },
        Step::AddGroup { name } | Step::SetGroupQuota { group: name, .. } => &[groups(name), name],
        Step::AddScopes { subject, .. } | Step::RemoveScopes { subject, .. } => match subject {
            SubjectName::User(name) if wanted.users.contains_key(&**name) => &["users", name, "scopes"],
            SubjectName::User(_) => return None,
            SubjectName::Group(name) => &[groups(name), name, "scopes"],
        },
        Step::Reserve { namespace, pattern, owner } => {
            let mut entries = wanted.reservations.iter().enumerate();
            let (place, entry) =
                entries.find(|(_, entry)| entry.namespace == *namespace && entry.pattern == *pattern)?;
            position = place.to_string();
            if wanted.is_teams(entry) { &["teams", owner.name(), "names"] } else { &["reservations", &position] }
        }
        Step::AddNamespace { name, .. } | Step::SetNamespace { name, .. } => &["namespaces", name],
        Step::DeleteSubject { .. }
        | Step::GrantOn { .. }
        | Step::RevokeOn { .. }
        | Step::Unreserve { .. }
        | Step::DeleteNamespace { .. }
        | Step::LeaveNamespace { .. } => return None,
    };
    Some(path.iter().map(ToString::to_string).collect())
}
