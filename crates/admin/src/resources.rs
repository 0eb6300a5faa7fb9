//! The owners, grants and reply rights of queues and exchanges.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::{
    Acl, Action, ActionSet, Actor, Authority, Denied, KeyedGrant, Kind, Pattern, Policy, Resource, Rule, SubjectId,
    SubjectName, Target, op,
};
use wardmq_broker::{AclError, KeptRoutes, ResourceRef};

use crate::acl_outcome::{AclOutcome, OWN_GRANT};
use crate::change::Change;
use crate::consequences::{Consequences, RunMode};
use crate::error::{Error, Problem, Result};
use crate::pattern_grants::{PatternGrantView, covers};
use crate::service::Admin;

/// Stands for a reply right among a subject's actions.
const REPLY: &str = "reply";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResourceKind {
    Queue,
    Exchange,
}

impl ResourceKind {
    pub(crate) fn of(kind: Kind) -> Self {
        if kind == Kind::Queues { Self::Queue } else { Self::Exchange }
    }
}

impl From<ResourceKind> for Kind {
    fn from(kind: ResourceKind) -> Self {
        match kind {
            ResourceKind::Queue => Self::Queues,
            ResourceKind::Exchange => Self::Exchanges,
        }
    }
}

/// A queue or an exchange, with its owner and grants.
#[derive(Serialize, ToSchema)]
pub struct ResourceView {
    namespace: String,
    /// `queue` or `exchange`.
    kind: &'static str,
    name: String,
    /// `user:NAME` or `group:NAME`.
    owner: String,
    grants: Vec<GrantView>,
    /// False if it went by itself, and only its owner and grants are remembered.
    exists: bool,
    /// What the caller may do on it, all rules considered. Listings leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    your_actions: Option<Vec<&'static str>>,
    /// Its owner's pattern grants that cover it. Listings leave them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pattern_grants: Vec<PatternGrantView>,
}

#[derive(Serialize, ToSchema)]
struct GrantView {
    /// `user:NAME` or `group:NAME`.
    subject: String,
    /// `reply` among them is a reply right.
    actions: Vec<&'static str>,
    /// The routing keys that it is narrowed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

impl ResourceView {
    pub(crate) fn of(resource: &ResourceRef, policy: &Policy) -> Option<Self> {
        let acl = resource.acl()?;
        let mut grants = BTreeMap::<_, Vec<_>>::new();
        for (subject, actions) in acl.grants() {
            grants.entry((policy.name_of(subject), None)).or_default().extend(actions.iter().map(Action::as_str));
        }
        for subject in acl.reply_rights() {
            grants.entry((policy.name_of(subject), None)).or_default().push(REPLY);
        }
        for KeyedGrant { subject, keys, action, .. } in acl.keyed_grants() {
            grants.entry((policy.name_of(subject), Some(keys.to_string()))).or_default().push(action.as_str());
        }
        let grants = grants.into_iter().map(|((subject, key), actions)| GrantView {
            subject: subject.to_string(),
            actions,
            key,
        });
        Some(Self {
            namespace: resource.namespace().to_owned(),
            kind: resource.kind().singular(),
            name: resource.name().to_owned(),
            owner: policy.name_of(acl.owner()).to_string(),
            grants: grants.collect(),
            exists: resource.exists(),
            your_actions: None,
            pattern_grants: Vec::new(),
        })
    }
}

/// What a revocation takes back.
#[derive(Clone, Copy)]
pub struct Revocation {
    actions: ActionSet,
    reply_right: bool,
}

impl Revocation {
    pub fn parse(kind: Kind, words: &[String]) -> Result<Self> {
        let is_reply = |word: &&String| kind == Kind::Queues && word.eq_ignore_ascii_case(REPLY);
        let (replies, actions): (Vec<_>, Vec<_>) = words.iter().partition(is_reply);
        let actions =
            if actions.is_empty() && !replies.is_empty() { ActionSet::NONE } else { parse_actions(kind, actions)? };
        Ok(Self { actions, reply_right: !replies.is_empty() })
    }

    /// The actions of a revocation on a pattern, which has no reply rights.
    pub fn actions_alone(self) -> Result<ActionSet> {
        if self.reply_right { Err(Error::invalid("a reply right is on one queue; name it")) } else { Ok(self.actions) }
    }

    /// A reply right is a right to publish.
    pub(crate) fn affected(self) -> ActionSet {
        if self.reply_right { self.actions.union(Action::Publish.into()) } else { self.actions }
    }
}

pub fn parse_actions<'a>(kind: Kind, words: impl IntoIterator<Item = &'a String>) -> Result<ActionSet> {
    Ok(ActionSet::parse_grant(kind, &words.into_iter().map(String::as_str).collect::<Vec<_>>().join(","))?)
}

pub(crate) fn check_keys(kind: Kind, actions: ActionSet, keys: Option<&Pattern>) -> Result<()> {
    Ok(keys.iter().try_for_each(|keys| actions.iter().try_for_each(|action| KeyedGrant::check(kind, action, keys)))?)
}

/// The details of an audit record, with the keys if there are any.
pub(crate) fn with_key(mut details: serde_json::Value, keys: Option<&Pattern>) -> serde_json::Value {
    keys.inspect(|keys| details["key"] = json!(keys));
    details
}

pub(crate) fn describe(resource: &impl Resource) -> String {
    format!("{} {:?} in namespace {:?}", resource.kind().singular(), resource.name(), resource.namespace())
}

/// Without its owner and grants, as if it did not exist.
pub(crate) fn by_name(resource: &impl Resource) -> Target<'_> {
    Target::new(resource.kind(), resource.namespace(), resource.name())
}

fn missing(resource: &impl Resource) -> Error {
    Error::new(Problem::NotFound, format_args!("there is no {}", describe(resource)))
        .hint("declare it first, or use `wardmq grant --on PATTERN`, which also covers what is declared later")
}

impl Admin {
    /// A queue or an exchange by name, whether or not it exists.
    pub fn find(&self, kind: ResourceKind, namespace: &str, name: &str) -> ResourceRef {
        self.broker().resource_or_remembered(kind.into(), namespace, name)
    }

    /// With `shared`, only those that have a grant.
    pub fn resources(
        &self,
        who: &Actor,
        namespace: &str,
        kind: Option<ResourceKind>,
        shared: bool,
    ) -> Result<Vec<ResourceView>> {
        self.point_out_missing(who, namespace)?;
        let mut resources = [self.broker().resources(namespace), self.broker().remembered(namespace)].concat();
        resources.retain(|found| kind.is_none_or(|kind| found.kind() == kind.into()) && self.may_get(who, found));
        resources.retain(|found| !shared || found.acl().is_some_and(|acl| acl.subjects().any(|it| it != acl.owner())));
        resources.sort_by(|a, b| (a.kind(), a.name()).cmp(&(b.kind(), b.name())));
        let policy = self.access().policy();
        Ok(resources.iter().filter_map(|resource| ResourceView::of(resource, &policy)).collect())
    }

    pub fn resource(&self, who: &Actor, target: &ResourceRef) -> Result<ResourceView> {
        self.point_out_absence(who, target)?;
        self.access().check::<op::Get, _>(who, target)?;
        let view = ResourceView::of(target, &self.access().policy()).ok_or_else(|| missing(target))?;
        let held =
            target.kind().grantable().iter().filter(|action| self.access().explain(who, *action, target, None).allowed);
        let (directory, acl) = (self.user_store().directory(), target.acl());
        let grants = acl.iter().flat_map(|acl| directory.pattern_grants_of(acl.owner()));
        let pattern_grants = PatternGrantView::list(
            grants.filter(|grant| covers(grant, target, directory.policy())),
            directory.policy(),
        );
        Ok(ResourceView { your_actions: Some(held.map(Action::as_str).collect()), pattern_grants, ..view })
    }

    pub(crate) fn may_get(&self, who: &Actor, target: &impl Resource) -> bool {
        self.access().check_quietly::<op::Get, _>(who, target).is_ok()
    }

    /// As over AMQP, only someone with a scope on the name learns that nothing is there.
    fn point_out_absence(&self, who: &Actor, target: &ResourceRef) -> Result<()> {
        self.point_out_missing(who, target.namespace())?;
        if target.acl().is_none() && self.access().check_quietly::<op::Probe, _>(who, target).is_ok() {
            return Err(missing(target));
        }
        Ok(())
    }
}

/// These take effect by themselves, so each ends its change.
impl Change<'_> {
    pub async fn grant(
        mut self,
        target: &ResourceRef,
        subject: &SubjectName,
        (actions, keys): (ActionSet, Option<&Pattern>),
    ) -> Result<AclOutcome> {
        check_keys(target.kind(), actions, keys)?;
        let decide = |authority: &Authority<'_>, now: &Target<'_>| authority.may_grant(now, actions);
        // The giver holds these actions already, so a grant to them could only outlast the right that it came from.
        let (giver, is_own) = (self.who.subject(), self.resolve(subject).is_ok_and(|id| self.is_caller(&id)));
        let edit = |acl: &mut Acl, id: &SubjectId| {
            if !is_own {
                acl.grant_for(giver, id, actions, keys);
            }
        };
        let details = |_: &Acl| with_key(json!({"subject": subject, "actions": actions}), keys);
        let action = ("grant", RunMode::default());
        let edited = self.record_and_edit(action, target, subject, decide, edit, details).await?;
        let mut notes = self.surprises(target, &edited, actions, true);
        notes.extend(is_own.then(|| OWN_GRANT.into()));
        let for_all_keys = edited.after.granted(&edited.subject).intersection(actions);
        if keys.is_some() && !for_all_keys.is_empty() {
            notes.push(format!("{subject} also has {for_all_keys} for every key; revoke that, and grant this again"));
        }
        notes.extend(self.admin.unknown_realm(subject).into_iter().chain(keys.and_then(Pattern::likely_mistake)));
        if keys.is_some() && target.kind() == Kind::Queues {
            notes.push("a message that is sent straight to a queue has the queue's name as its key".into());
        }
        Ok(edited.outcome(notes))
    }

    pub async fn revoke(
        mut self,
        target: &ResourceRef,
        subject: &SubjectName,
        (what, keys): (Revocation, Option<&Pattern>),
        mode: RunMode,
    ) -> Result<AclOutcome> {
        if keys.is_some() && what.reply_right {
            return Err(Error::invalid("a reply right has no routing keys"));
        }
        check_keys(target.kind(), what.actions, keys)?;
        let decide = |authority: &Authority<'_>, now: &Target<'_>| authority.may_grant(now, what.affected());
        let edit = |acl: &mut Acl, id: &SubjectId| {
            match keys {
                None => _ = acl.revoke(id, what.actions),
                keys => acl.revoke_for(id, what.actions, keys),
            }
            if what.reply_right {
                acl.end_reply_right(id);
            }
        };
        let details = |_: &Acl| {
            with_key(json!({"subject": subject, "actions": what.actions, "reply_right": what.reply_right}), keys)
        };
        let edited = self.record_and_edit(("revoke", mode), target, subject, decide, edit, details).await?;
        let notes = self.surprises(target, &edited, what.affected(), false);
        Ok(edited.outcome(notes))
    }

    pub async fn transfer(mut self, target: &ResourceRef, owner: &SubjectName, mode: RunMode) -> Result<AclOutcome> {
        let policy = self.admin.access().policy();
        let decide = |authority: &Authority<'_>, now: &Target<'_>| authority.may_transfer_to(now, owner);
        let edit = |acl: &mut Acl, id: &SubjectId| _ = acl.transfer(id.clone());
        let details = |before: &Acl| json!({"subject": owner, "was": policy.name_of(before.owner())});
        let edited = self.record_and_edit(("transfer", mode), target, owner, decide, edit, details).await?;
        let notes = self.grants_left_behind([target].into_iter().filter(|_| edited.before != edited.after));
        Ok(edited.outcome(notes))
    }

    /// Makes a dry run first, so that the edit is in the audit log before it takes effect.
    async fn record_and_edit(
        &mut self,
        (action, mode): (&str, RunMode),
        target: &ResourceRef,
        subject: &SubjectName,
        decide: impl Fn(&Authority<'_>, &Target<'_>) -> Result<Rule, Denied>,
        edit: impl Fn(&mut Acl, &SubjectId),
        details: impl FnOnce(&Acl) -> serde_json::Value,
    ) -> Result<Edited> {
        let planned = self.edit_acl(target, subject, &decide, &edit, RunMode { dry_run: true }).await?;
        if planned.after.owner() != planned.before.owner() {
            self.resolve_owner(subject)?;
        }
        let is_changed = planned.before != planned.after;
        let lessened =
            Vec::from_iter((is_changed && action != "grant").then(|| (target.clone(), planned.after.clone())));
        let consequences = self.consequences_with(mode, &lessened, KeptRoutes::None, Some(target.namespace()));
        if !is_changed || mode.dry_run {
            return Ok(Edited { consequences, ..planned });
        }
        let record =
            self.note(action, (target.kind().singular(), target.name()), planned.rule, details(&planned.before));
        record.namespace = Some(target.namespace().to_owned());
        let recorded = self.record().await;
        let edited = recorded.retract_on_failure(self.edit_acl(target, subject, &decide, &edit, mode).await).await?;
        recorded.outcome().map(|()| Edited { consequences, ..edited })
    }

    /// The decision is made under the namespace's lock, since a client may delete and declare the name at any time.
    async fn edit_acl(
        &mut self,
        target: &ResourceRef,
        subject: &SubjectName,
        decide: impl Fn(&Authority<'_>, &Target<'_>) -> Result<Rule, Denied>,
        edit: impl FnOnce(&mut Acl, &SubjectId),
        mode: RunMode,
    ) -> Result<Edited> {
        self.admin.point_out_absence(self.who, target)?;
        let (authority, resolved) = (&self.authority, self.resolve(subject));
        let mut edited = None;
        let changing = self.admin.broker().change_acl(target, |resource, acl| {
            let rule = decide(authority, &Target::of(resource).with_acl(acl.clone())).map_err(Error::from)?;
            let (subject, mut after) = (resolved?, acl.clone());
            edit(&mut after, &subject);
            let (before, consequences) = (acl.clone(), Consequences::default());
            edited = Some(Edited { rule, subject, before, after: after.clone(), consequences });
            // A dry run backs out, and so does not wait for a sync: a full disk must not hold up a revocation.
            if !mode.dry_run || after == *acl { Ok(after) } else { Err(Halt::DryRun) }
        });
        match changing.await {
            Ok(()) | Err(AclError::Refused(Halt::DryRun)) => edited.ok_or_else(|| missing(target)),
            Err(AclError::Refused(Halt::Refused(refusal))) => Err(refusal),
            Err(AclError::Missing) => {
                decide(authority, &by_name(target))?;
                Err(missing(target))
            }
            Err(AclError::Failed(failure)) => Err(failure.into()),
            Err(other) => Err(Error::invalid(other)),
        }
    }

    /// The actions on which the decision is not what the edit suggests.
    fn surprises(&self, target: &ResourceRef, edited: &Edited, actions: ActionSet, expected: bool) -> Vec<String> {
        let them = Actor::of(self.draft.policy(), edited.subject.clone());
        let now = Target::of(target).with_acl(edited.after.clone());
        let surprise = |action| {
            let found = self.admin.access().explain(&them, action, &now, None);
            let verb = if expected { "still cannot" } else { "can still" };
            let keys = found.keys.map(|keys| format!(" ({keys})")).unwrap_or_default();
            (found.allowed != expected).then(|| format!("{} {verb} {action}{keys}: {}", them.name(), found.rule))
        };
        actions.iter().filter_map(surprise).collect()
    }
}

/// Why an edit of a list did not go through.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    Refused(#[from] Error),
    #[error("it was a dry run")]
    DryRun,
}

struct Edited {
    rule: Rule,
    subject: SubjectId,
    before: Acl,
    after: Acl,
    consequences: Consequences,
}

impl Edited {
    fn outcome(self, notes: Vec<String>) -> AclOutcome {
        AclOutcome { changed: self.before != self.after, notes, consequences: self.consequences }
    }
}
