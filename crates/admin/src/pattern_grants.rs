//! Grants on a pattern, which cover what their owner owns under it, now or later.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{
    Access, Action, ActionSet, Actor, Kind, Pattern, PatternGrant, Policy, Resource, Scope, SubjectName,
};

use crate::error::Result;
use crate::scopes;
use crate::service::Admin;
use crate::step::Step;

/// What the grants of one command have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GrantOn {
    pub namespace: String,
    pub owner: SubjectName,
    pub subject: SubjectName,
    pub kind: Kind,
    pub names: Pattern,
    pub keys: Option<Pattern>,
}

#[derive(Serialize, ToSchema)]
pub struct PatternGrantView {
    namespace: String,
    /// Whose queues or exchanges it covers: `user:NAME` or `group:NAME`.
    #[serde(rename = "as")]
    owner: String,
    /// Who holds it.
    subject: String,
    /// `queue` or `exchange`.
    kind: &'static str,
    /// The names that it covers.
    on: String,
    /// The routing keys that it is narrowed to.
    key: Option<String>,
    actions: Vec<&'static str>,
}

impl GrantOn {
    /// The actions of each.
    pub(crate) fn gather<'a>(
        grants: impl Iterator<Item = &'a PatternGrant>,
        policy: &Policy,
    ) -> Vec<(Self, ActionSet)> {
        #[allow(clippy::mutable_key_type, reason = "a pattern is compared by its text, which never changes")]
        let mut gathered = BTreeMap::<_, ActionSet>::new();
        for PatternGrant { owner, subject, scope, .. } in grants {
            let Some(names) = scope.names().cloned() else { continue };
            let (owner, subject, keys) = (policy.name_of(owner), policy.name_of(subject), scope.keys().cloned());
            let on = Self { namespace: scope.namespace().into(), owner, subject, kind: scope.kind(), names, keys };
            let actions = gathered.entry(on).or_default();
            *actions = actions.union(scope.actions());
        }
        gathered.into_iter().collect()
    }

    pub(crate) fn scopes(&self, actions: ActionSet) -> Result<Vec<Scope>> {
        let scope =
            |action| PatternGrant::scope_of(self.kind, action, &self.namespace, &self.names, self.keys.as_ref());
        Ok(actions.iter().map(scope).collect::<Result<_, _>>()?)
    }

    pub(crate) fn giving(&self, actions: ActionSet) -> Result<Step> {
        Ok(Step::GrantOn { owner: self.owner.clone(), subject: self.subject.clone(), scopes: self.scopes(actions)? })
    }

    pub(crate) fn taking(&self, scopes: Vec<Scope>) -> Step {
        Step::RevokeOn { owner: self.owner.clone(), subject: self.subject.clone(), scopes }
    }
}

impl PatternGrantView {
    pub(crate) fn list<'a>(grants: impl Iterator<Item = &'a PatternGrant>, policy: &Policy) -> Vec<Self> {
        let view = |(on, actions): (GrantOn, ActionSet)| Self {
            namespace: on.namespace,
            owner: on.owner.to_string(),
            subject: on.subject.to_string(),
            kind: on.kind.singular(),
            on: on.names.to_string(),
            key: on.keys.map(|keys| keys.to_string()),
            actions: actions.iter().map(Action::as_str).collect(),
        };
        GrantOn::gather(grants, policy).into_iter().map(view).collect()
    }
}

/// Whether it covers the resource for its holder. With `{user}` and a group, it is taken to.
pub(crate) fn covers(grant: &PatternGrant, resource: &impl Resource, policy: &Policy) -> bool {
    let (scope, holder) = (&grant.scope, policy.name_of(&grant.subject));
    let matches = |names: &Pattern| {
        (matches!(holder, SubjectName::Group(_)) && names.as_str().contains("{user}"))
            || names.matches(resource.name(), holder.name(), resource.namespace()) == Ok(true)
    };
    (scope.kind(), scope.namespace()) == (resource.kind(), resource.namespace()) && scope.names().is_some_and(matches)
}

/// A test of whether the actor may see a pattern grant: as its holder, as one who could give it, or with `scopes:get`.
pub(crate) fn visible_to<'a>(access: &Access, who: &'a Actor) -> impl Fn(&&PatternGrant) -> bool + use<'a> {
    let (quiet, policy) = (access.supposing(Policy::clone(&access.policy())), access.policy());
    move |grant| {
        let authority = quiet.authority(who);
        (!who.is_bounded() && (quiet.owns(who, &grant.subject) || quiet.owns(who, &grant.owner)))
            || scopes::is_visible(grant.scope.namespace(), &policy.name_of(&grant.subject), &authority)
            || authority.may_grant_as(&grant.owner, &grant.scope).is_ok()
    }
}

impl Admin {
    pub fn pattern_grants(&self, who: &Actor, namespace: &str, kind: Option<Kind>) -> Result<Vec<PatternGrantView>> {
        self.point_out_missing(who, namespace)?;
        let directory = self.user_store().directory();
        let is_chosen = |grant: &&PatternGrant| {
            grant.scope.namespace() == namespace && kind.is_none_or(|kind| kind == grant.scope.kind())
        };
        let grants = directory.pattern_grants().filter(is_chosen).filter(visible_to(self.access(), who));
        Ok(PatternGrantView::list(grants, directory.policy()))
    }
}
