//! What a change of rights does besides what it says: the routes that it suspends, and the grants that outlast it.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use wardmq_access::{Acl, Action, Resource, SubjectId, SubjectName};
use wardmq_broker::{KeptRoutes, ResourceRef, RightsChange};

use crate::change::Change;
use crate::error::Result;
use crate::pattern_grants::{GrantOn, visible_to};
use crate::routes::RouteView;
use crate::step::Step;

/// Longer lists are cut, and the rest is counted.
pub(crate) const MAX_LISTED: usize = 1000;

#[derive(Clone, Copy, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunMode {
    /// Changes nothing, and answers as if it had.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a change does to others. Fields that are empty are left out.
#[derive(Default, Serialize, ToSchema)]
pub struct Consequences {
    /// True if nothing was changed, as asked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// The routes that it suspends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    suspended_routes: Vec<RouteView>,
    /// How many more it suspends, which the caller may not see or which did not fit.
    #[serde(skip_serializing_if = "is_zero")]
    more_suspended_routes: usize,
    /// The grants on a group's queues and exchanges that a leaving member gave or holds. They stay.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remaining_grants: Vec<RemainingGrant>,
    /// How many more there are.
    #[serde(skip_serializing_if = "is_zero")]
    more_remaining_grants: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
struct RemainingGrant {
    namespace: String,
    /// `queue` or `exchange`.
    kind: &'static str,
    /// The pattern, for a grant on one.
    name: String,
    /// The routing keys that it is narrowed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// Who holds it: `user:NAME` or `group:NAME`.
    subject: String,
    /// `reply` among them is a reply right.
    actions: Vec<&'static str>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Those that may be shown, in order, and how many others there are.
fn listed<T: Ord>(all: impl Iterator<Item = Option<T>>) -> (Vec<T>, usize) {
    let mut count = 0;
    let mut shown: Vec<T> = all.inspect(|_| count += 1).flatten().collect();
    shown.sort();
    shown.truncate(MAX_LISTED);
    let others = count - shown.len();
    (shown, others)
}

impl Change<'_> {
    /// Commits, unless it is a dry run.
    pub async fn finish(self, mode: RunMode) -> Result<()> {
        if mode.dry_run { self.require_an_admin_left() } else { self.commit().await }
    }

    /// As [`finish`](Self::finish), and tells what it does to others.
    pub async fn conclude(self, mode: RunMode) -> Result<Consequences> {
        let consequences = self.consequences(mode);
        self.finish(mode).await.map(|()| consequences)
    }

    /// Of the edits so far.
    pub fn consequences(&self, mode: RunMode) -> Consequences {
        self.consequences_with(mode, &[], KeptRoutes::None, None)
    }

    /// Of those, and of giving resources other lists. `within` is the only namespace that all this can bear on.
    pub(crate) fn consequences_with(
        &self,
        mode: RunMode,
        acls: &[(ResourceRef, Acl)],
        routes: KeptRoutes,
        within: Option<&str>,
    ) -> Consequences {
        if !self.is_changed() && acls.is_empty() {
            return Consequences { dry_run: mode.dry_run, ..Consequences::default() };
        }
        let change =
            RightsChange { rights: self.draft.policy(), departures: &self.deletions.departures(), acls, routes };
        let routes = self.admin.broker().would_suspend(change, within).into_iter();
        let (suspended_routes, more_suspended_routes) =
            listed(routes.map(|route| self.admin.show_route(self.who, route)));
        let leavers = self.steps.iter().filter_map(|step| match step {
            Step::Leave { group, user } => {
                self.resolve(&SubjectName::group(group)).ok().zip(self.resolve(&SubjectName::user(user)).ok())
            }
            _ => None,
        });
        let (remaining_grants, more_remaining_grants) =
            listed(leavers.flat_map(|(group, member)| self.remaining_grants(&group, &member)));
        let dry_run = mode.dry_run;
        Consequences { dry_run, suspended_routes, more_suspended_routes, remaining_grants, more_remaining_grants }
    }

    /// `None` stands for one that the caller may not see.
    fn remaining_grants(&self, group: &SubjectId, member: &SubjectId) -> Vec<Option<RemainingGrant>> {
        let is_theirs =
            |holder: &SubjectId, giver: &Option<SubjectId>| holder == member || giver.as_ref() == Some(member);
        let mut remaining = Vec::new();
        for resource in self.resources() {
            let Some(acl) = resource.acl().filter(|acl| acl.owner() == group) else { continue };
            let given = acl.grants_from(member).map(|(to, actions)| (to, actions.iter().map(Action::as_str).collect()));
            let held =
                acl.granted(member).iter().map(Action::as_str).chain(acl.has_reply_right(member).then_some("reply"));
            let grants = given.chain([(member, held.collect::<Vec<_>>())]).filter(|(_, actions)| !actions.is_empty());
            let keyed = acl.keyed_grants().iter().filter(|it| is_theirs(&it.subject, &it.giver));
            let keyed = keyed.map(|it| (&it.subject, vec![it.action.as_str()], Some(it.keys.to_string())));
            let grants = grants.map(|(subject, actions)| (subject, actions, None)).chain(keyed);
            remaining.extend(grants.map(|(subject, actions, key)| {
                self.admin.may_get(self.who, resource).then(|| RemainingGrant {
                    namespace: resource.namespace().to_owned(),
                    kind: resource.kind().singular(),
                    name: resource.name().to_owned(),
                    key,
                    subject: self.draft.policy().name_of(subject).to_string(),
                    actions,
                })
            }));
        }
        let on_patterns = self.draft.pattern_grants_of(group).filter(|it| is_theirs(&it.subject, &it.giver));
        let (shown, hidden): (Vec<_>, Vec<_>) = on_patterns.partition(visible_to(self.admin.access(), self.who));
        remaining.extend(hidden.iter().map(|_| None));
        remaining.extend(GrantOn::gather(shown.into_iter(), self.draft.policy()).into_iter().map(|(on, actions)| {
            Some(RemainingGrant {
                namespace: on.namespace,
                kind: on.kind.singular(),
                name: on.names.to_string(),
                key: on.keys.map(|keys| keys.to_string()),
                subject: on.subject.to_string(),
                actions: actions.iter().map(Action::as_str).collect(),
            })
        }));
        remaining
    }
}
