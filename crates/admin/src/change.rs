//! One change in the making, and its way to disk.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::MutexGuard;
use wardmq_access::{Actor, Authority, Kind, Rule, SubjectId, SubjectName};
use wardmq_audit::Event;
use wardmq_broker::{ResourceRef, RightsChange};
use wardmq_user_store::{Directory, Draft};

use crate::error::{Error, Problem, Result};
use crate::intent::{CHANGE_KEY, Declarations, Deletions, Intent};
use crate::record::Recorded;
use crate::service::{Admin, Phase};
use crate::step::Step;
use crate::topology::Topology;
use crate::topology_edit::TopologyEdit;

/// Any `REALM/NAME` can be given rights, so nothing else bounds what is stored of it.
const MAX_SUBJECT_BYTES: usize = 1024;

/// Edits that take effect together at [`commit`](Self::commit), or not at all if this is dropped.
///
/// Every edit is judged by the rights that the actor had when the change began, so their order does not matter, and
/// none can lend a right to the next.
pub struct Change<'a> {
    pub(crate) admin: &'a Admin,
    pub(crate) who: &'a Actor,
    pub(crate) authority: Authority<'a>,
    pub(crate) draft: Draft,
    /// What a replay would do again.
    pub(crate) steps: Vec<Step>,
    pub(crate) deletions: Deletions,
    /// What is to be declared, by namespace.
    pub(crate) topologies: BTreeMap<String, Topology>,
    /// What `apply` does to each namespace.
    pub(crate) edits: BTreeMap<String, TopologyEdit>,
    /// The global parameters to set, each with its value in JSON.
    pub(crate) globals: BTreeMap<String, String>,
    /// Whether it sets a secret, which its steps leave out.
    pub(crate) holds_secrets: bool,
    pub(crate) effects: Vec<Event>,
    /// Why an earlier change cannot be finished. Its replay could undo this one, so only grants may be edited.
    pub(crate) unfinished: Option<Error>,
    /// How long it waits for each sync of the message log before it goes on.
    pub(crate) sync_patience: Duration,
    resources: OnceLock<Vec<ResourceRef>>,
    _turn: Option<MutexGuard<'a, Phase>>,
}

/// What is left to tell of a change that is in force.
pub(crate) struct Made {
    /// What the broker refused although the dry run passed, because a client or an edit came in between, and why.
    pub(crate) refused: Vec<(String, String)>,
    /// Whether it is in the audit log.
    pub(crate) recorded: Result<()>,
}

impl<'a> Change<'a> {
    pub(crate) fn begin(admin: &'a Admin, who: &'a Actor, draft: Draft, turn: Option<MutexGuard<'a, Phase>>) -> Self {
        Self {
            admin,
            who,
            authority: admin.access().authority(who),
            draft,
            steps: Vec::new(),
            deletions: Deletions::default(),
            topologies: BTreeMap::new(),
            edits: BTreeMap::new(),
            globals: BTreeMap::new(),
            holds_secrets: false,
            effects: Vec::new(),
            unfinished: None,
            sync_patience: Duration::MAX,
            resources: OnceLock::new(),
            _turn: turn,
        }
    }

    pub fn author(&self) -> &Actor {
        self.who
    }

    /// Users, groups and the rest, with the edits so far.
    pub fn directory(&self) -> &Directory {
        &self.draft
    }

    /// Whether the edits so far amount to anything.
    pub fn is_changed(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Returns once the change is synced, in force on every connection, and in the audit log.
    pub async fn commit(self) -> Result<()> {
        self.require_an_admin_left()?;
        let Made { refused, recorded } = self.make(CHANGE_KEY).await?;
        recorded?;
        let Some((what, reason)) = refused.first() else { return Ok(()) };
        let summary = format!("the broker changed meanwhile, and refused {} of the file's entries", refused.len());
        Err(Error::new(Problem::Conflict, format_args!("{summary}; the first is {what}: {reason}"))
            .hint("all the rest is in force; remove the cause, and run the command again"))
    }

    /// Carries it out, under an intent if it spans the user store and the message log.
    pub(crate) async fn make(mut self, key: &str) -> Result<Made> {
        self.unfinished.take().map_or(Ok(()), Err)?;
        let Some(intent) = self.take_intent() else { return self.carry_out(None, None).await };
        // Or a change that was refused would hand over routes, and take effect later.
        self.draft = self.draft.checked().await?;
        logged(self.sync_patience, intent.store(self.admin.broker(), key)).await?;
        let hint = "the change is on record, and anything left of it will be finished before the next change or at the next start";
        let made = self.carry_out(Some(key), intent.declarations.as_ref()).await;
        made.map_err(|error| if intent.steps.is_empty() { error } else { error.hint(hint) })
    }

    pub(crate) fn take_intent(&mut self) -> Option<Intent> {
        let before = self.admin.user_store().directory();
        let declarations =
            (!self.topologies.is_empty() || !self.edits.is_empty() || !self.globals.is_empty()).then(|| {
                let parts = (std::mem::take(&mut self.topologies), std::mem::take(&mut self.edits));
                Declarations::new(self.who, parts, std::mem::take(&mut self.globals), &before, &self.draft)
            });
        // They leave out passwords, tokens and an import's permissions.
        if declarations.is_some() || self.holds_secrets {
            self.steps.clear();
        }
        (declarations.is_some() || self.deletions.concern(self.admin.broker()))
            .then(|| Intent::new(self.who, &before, self.steps.clone(), self.deletions.clone(), declarations))
    }

    /// Each part can be repeated without harm.
    pub(crate) async fn carry_out(mut self, intent: Option<&str>, declarations: Option<&Declarations>) -> Result<Made> {
        let recorded = self.record().await;
        let (departures, rights) = (self.deletions.departures(), self.draft.policy().clone());
        let Self { admin, draft, steps, deletions, sync_patience, _turn, .. } = self;
        let (broker, change) = (admin.broker(), RightsChange { departures: &departures, ..RightsChange::to(&rights) });
        // First, while the user store can still tell which of their routes are live.
        recorded.retract_on_failure(logged(sync_patience, broker.retire(change)).await).await?;
        let taken = recorded.retract_on_failure(draft.commit().await.map_err(Error::from)).await;
        if let Some(key) = intent.filter(|_| taken.is_err() && steps.is_empty()) {
            // Nothing could make it again, and a later edit of the user file would pass for it.
            logged(sync_patience, broker.clear_intent(key)).await?;
        }
        taken?;
        // Again, for what they declared in between.
        logged(sync_patience, broker.retire(change)).await?;
        for name in &deletions.namespaces {
            logged(sync_patience, broker.delete_namespace(name)).await?;
        }
        let mut refused = Vec::new();
        if let Some(Declarations { author, namespaces, edits, globals, .. }) = declarations {
            for (namespace, topology) in namespaces {
                refused.extend(topology.declare(broker, author, namespace).await?);
            }
            // After all of those, since a shovel may lead to another namespace.
            for (namespace, topology) in namespaces {
                refused.extend(topology.declare_parameters(broker, author, namespace).await?);
                admin.links().catch_up(namespace, None).await;
            }
            for (name, value) in globals {
                let refusal = broker.set_global_parameter(name, Some(value)).await.err();
                refused.extend(refusal.map(|why| (format!("global parameter {name:?}"), Error::from(why).reason)));
            }
            for (namespace, edit) in edits {
                refused.extend(edit.carry_out(broker, author, namespace).await?);
            }
        }
        if let Some(key) = intent {
            logged(sync_patience, broker.clear_intent(key)).await?;
        }
        Ok(Made { refused, recorded: recorded.outcome() })
    }

    /// Writes the edits noted so far to the audit log, before they are made.
    pub(crate) async fn record(&mut self) -> Recorded<'a> {
        Recorded::write(self.admin.audit(), self.who, std::mem::take(&mut self.effects)).await
    }

    /// Notes an edit for the audit log, and returns its record. `details` must hold no secret.
    pub(crate) fn note(&mut self, action: &str, target: (&str, &str), rule: Rule, details: Value) -> &mut Event {
        let (kind, name) = target;
        self.effects.push_mut(Event::change(self.who, action).on(kind, name).with_rule(rule).with_details(details))
    }

    /// As [`note`](Self::note), for an edit to a user or a group.
    pub(crate) fn note_on(&mut self, action: &str, subject: &SubjectName, rule: Rule, details: Value) -> &mut Event {
        let kind = if matches!(subject, SubjectName::Group(_)) { "group" } else { "user" };
        self.note(action, (kind, subject.name()), rule, details)
    }

    /// As [`note_on`](Self::note_on), for an edit that holds in one namespace.
    pub(crate) fn note_in(&mut self, namespace: &str, action: &str, subject: &SubjectName, rule: Rule, details: Value) {
        self.note_on(action, subject, rule, details).namespace = Some(namespace.to_owned());
    }

    /// As [`note`](Self::note), for an edit to a queue, an exchange or a policy.
    pub(crate) fn note_in_topology(
        &mut self,
        namespace: &str,
        action: &str,
        (kind, name): (Kind, &str),
        rule: Option<Rule>,
        details: Value,
    ) {
        let event = Event::change(self.who, action).on(kind.singular(), name).in_namespace(namespace);
        self.effects.push(rule.into_iter().fold(event.with_details(details), Event::with_rule));
    }

    /// Every queue and exchange, for deciding whether rights that are taken over exceed the actor's.
    pub(crate) fn resources(&self) -> &[ResourceRef] {
        self.resources.get_or_init(|| self.admin.all_resources())
    }

    pub(crate) fn resolve(&self, subject: &SubjectName) -> Result<SubjectId> {
        if subject.name().len() > MAX_SUBJECT_BYTES {
            return Err(Error::invalid(format_args!("a subject's name has at most {MAX_SUBJECT_BYTES} bytes")));
        }
        self.draft.subject(&subject.to_string()).map_err(|missing| match self.draft.group(subject.name()) {
            Ok(group) => Error::from(missing).hint(format_args!("for the group or team, write group:{}", group.name())),
            Err(_) => missing.into(),
        })
    }

    /// Whether it is the user who makes this change.
    pub(crate) fn is_caller(&self, subject: &SubjectId) -> bool {
        self.who.subject() == Some(subject) && !matches!(subject, SubjectId::Group(_))
    }
}

/// The broker makes such an edit at the first poll, and after that only waits for the message log's sync.
async fn logged<E: Into<Error>>(patience: Duration, edit: impl Future<Output = Result<(), E>>) -> Result<()> {
    tokio::time::timeout(patience, edit).await.unwrap_or(Ok(())).map_err(Into::into)
}
