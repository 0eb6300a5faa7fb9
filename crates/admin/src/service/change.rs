//! One change in the making, and its way to disk.

use std::sync::OnceLock;

use serde_json::Value;
use tokio::sync::MutexGuard;
use wardmq_access::{Actor, Authority, Rule, SubjectId, SubjectName};
use wardmq_audit::Event;
use wardmq_broker::{Departure, ResourceRef, RightsChange};
use wardmq_user_store::{Directory, Draft};

use super::intent::{Deletions, Intent};
use super::record::Recorded;
use super::{Admin, Phase, Step};
use crate::error::{Error, Result};

/// Any `REALM/NAME` can be given rights, so nothing else bounds what is stored of it.
const MAX_SUBJECT_BYTES: usize = 1024;

/// Edits that take effect together at [`commit`](Self::commit), or not at all if this is dropped.
///
/// Every edit is judged by the rights that the actor had when the change began, so their order does not matter, and
/// none can lend a right to the next.
pub(crate) struct Change<'a> {
    pub(super) admin: &'a Admin,
    pub(super) who: &'a Actor,
    pub(super) authority: Authority<'a>,
    pub(super) draft: Draft,
    /// What a replay would do again.
    pub(super) steps: Vec<Step>,
    pub(super) deletions: Deletions,
    /// Users who lose their whole RabbitMQ-style permission in a namespace, and so hand over their routes there.
    pub(super) leavers: Vec<(SubjectId, String)>,
    effects: Vec<Event>,
    resources: OnceLock<Vec<ResourceRef>>,
    _turn: Option<MutexGuard<'a, Phase>>,
}

impl<'a> Change<'a> {
    pub(super) async fn begin(admin: &'a Admin, who: &'a Actor, turn: Option<MutexGuard<'a, Phase>>) -> Self {
        let draft = admin.user_store().draft().await;
        Self {
            admin,
            who,
            authority: admin.access().authority(who),
            draft,
            steps: Vec::new(),
            deletions: Deletions::default(),
            leavers: Vec::new(),
            effects: Vec::new(),
            resources: OnceLock::new(),
            _turn: turn,
        }
    }

    /// Users, groups and the rest, with the edits so far.
    pub(crate) fn directory(&self) -> &Directory {
        &self.draft
    }

    /// Whether the edits so far amount to anything.
    pub(crate) fn is_changed(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Returns once the change is synced, in force on every connection, and in the audit log.
    pub(crate) async fn commit(self) -> Result<()> {
        self.require_an_admin_left()?;
        if self.deletions.is_empty() {
            return self.carry_out(None).await;
        }
        // A deletion spans the user store and the message log, and a crash could come between the two.
        let intent = Intent::new(self.who, self.steps.clone(), self.deletions.clone());
        let id = intent.store(self.admin).await?;
        self.carry_out(Some(&id)).await.map_err(|error| {
            error.hint("the change is on record, and anything left of it will be finished before the next change or at the next start")
        })
    }

    /// Keeps later changes waiting for as long as the result is held, also after this one is carried out.
    pub(super) fn take_turn(&mut self) -> Option<MutexGuard<'a, Phase>> {
        self._turn.take()
    }

    /// Each part can be repeated without harm.
    pub(super) async fn carry_out(mut self, intent: Option<&str>) -> Result<()> {
        let recorded = self.record().await;
        let (departures, rights) = (self.departures(), self.draft.policy().clone());
        let Self { admin, draft, deletions, _turn, .. } = self;
        let (broker, change) = (admin.broker(), RightsChange { rights: &rights, departures: &departures, acl: None });
        let making = async {
            // First, while the user store can still tell which of their routes are live.
            broker.retire(change).await?;
            Ok(draft.commit().await?)
        };
        recorded.retract_on_failure(making.await).await?;
        // Again, for what they declared in between.
        broker.retire(change).await?;
        for name in &deletions.namespaces {
            broker.delete_namespace(name).await?;
        }
        if let Some(id) = intent {
            broker.clear_intent(id).await?;
        }
        recorded.outcome()
    }

    pub(super) fn departures(&self) -> Vec<Departure> {
        let deleted = self.deletions.subjects.iter().cloned().map(|(subject, heir)| (subject, heir, None));
        let leavers = self.leavers.iter().cloned().map(|(user, namespace)| (user, SubjectId::ADMINS, Some(namespace)));
        deleted.chain(leavers).map(|(subject, heir, namespace)| Departure { subject, heir, namespace }).collect()
    }

    /// Writes the edits noted so far to the audit log, before they are made.
    pub(super) async fn record(&mut self) -> Recorded<'a> {
        Recorded::write(self.admin.audit(), self.who, std::mem::take(&mut self.effects)).await
    }

    /// Notes an edit for the audit log, and returns its record. `details` must hold no secret.
    pub(super) fn note(&mut self, action: &str, target: (&str, &str), rule: Rule, details: Value) -> &mut Event {
        let (kind, name) = target;
        self.effects.push_mut(Event::change(self.who, action).on(kind, name).with_rule(rule).with_details(details))
    }

    /// As [`note`](Self::note), for an edit to a user or a group.
    pub(super) fn note_on(&mut self, action: &str, subject: &SubjectName, rule: Rule, details: Value) -> &mut Event {
        let kind = if matches!(subject, SubjectName::Group(_)) { "group" } else { "user" };
        self.note(action, (kind, subject.name()), rule, details)
    }

    /// Every queue and exchange, for deciding whether rights that are taken over exceed the actor's.
    pub(super) fn resources(&self) -> &[ResourceRef] {
        self.resources.get_or_init(|| self.admin.all_resources())
    }

    pub(super) fn resolve(&self, subject: &SubjectName) -> Result<SubjectId> {
        if subject.name().len() > MAX_SUBJECT_BYTES {
            return Err(Error::invalid(format_args!("a subject's name has at most {MAX_SUBJECT_BYTES} bytes")));
        }
        Ok(self.draft.subject(&subject.to_string())?)
    }
}
