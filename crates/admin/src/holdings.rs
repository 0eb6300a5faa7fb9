//! All that one user or group holds, itself and through its groups, as far as the caller may see it.

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{
    ALL_NAMESPACES, Acl, Action, ActionSet, Actor, HeldResource, Kind, Resource, SubjectId, SubjectName,
};
use wardmq_broker::{Declaration, ResourceRef};

use crate::consequences::MAX_LISTED;
use crate::error::Result;
use crate::explain::HeldView;
use crate::pattern_grants::{PatternGrantView, visible_to};
use crate::reservations::ReservationView;
use crate::scopes::{self, ScopeView};
use crate::service::{Admin, is_exclusive, timestamp};

const MAX_NAMED: usize = 20;

#[derive(Serialize, ToSchema)]
pub struct Holdings {
    /// Its own, and those of its groups.
    scopes: Vec<ScopeView>,
    /// False if it may have scopes and reservations that the caller may not see.
    sees_all_scopes: bool,
    /// The first 1,000 of the queues and exchanges that it or one of its groups owns or was granted.
    resources: Vec<HeldView>,
    /// How many there are.
    resource_count: usize,
    /// The first 20 of those that an heir would get, each as `queue NAME in NAMESPACE`.
    bequest: Vec<String>,
    /// How many an heir would get.
    bequest_count: usize,
    /// How many exclusive or auto-delete queues it owns, which can go when its connections end.
    temporary_count: usize,
    reservations: Vec<ReservationView>,
    /// Those that it holds, and those on what it owns.
    pattern_grants: Vec<PatternGrantView>,
    /// Only of the caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    login: Option<LoginView>,
}

#[derive(Serialize, ToSchema)]
struct LoginView {
    groups: Vec<String>,
    credential: String,
    expires: Option<String>,
    only: Option<Vec<String>>,
}

impl Admin {
    /// Without a subject, the caller's own. A member may ask about their group. `unlisted` keeps only what was shared
    /// with the caller without `get`, and which their listings therefore leave out.
    pub fn holdings_of(&self, who: &Actor, subject: Option<&SubjectName>, unlisted: bool) -> Result<Holdings> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let policy = directory.policy();
        let id = subject.map(|name| (name, directory.subject(&name.to_string())));
        let is_own = id.as_ref().is_none_or(|(_, id)| id.as_ref().is_ok_and(|id| self.is_member(who, id)));
        let them = match id {
            None => who.clone(),
            Some((name, id)) => {
                if !is_own {
                    authority.may(Kind::Users, Action::Get, ALL_NAMESPACES, &name.as_target())?;
                }
                Actor::of(policy, id?)
            }
        };
        let holders = them.holders(policy);
        let sees = |namespace: &str, holder: &SubjectId| {
            is_own || scopes::is_visible(namespace, &policy.name_of(holder), &authority)
        };
        let scopes = holders.iter().flat_map(|holder| {
            let visible = directory.scopes(holder).iter().filter(move |scope| sees(scope.namespace(), holder));
            visible.map(move |scope| ScopeView::of(&policy.name_of(holder), scope))
        });
        let reserved =
            directory.reservations().filter(|it| holders.contains(&it.owner) && sees(&it.namespace, &it.owner));
        let grants =
            directory.pattern_grants().filter(|it| holders.contains(&it.subject) || holders.contains(&it.owner));

        let mut all = self.all_resources();
        let holds_patterns = directory.pattern_grants().any(|it| holders.contains(&it.subject));
        // This spares a decision on each of the many that are nothing to them.
        let may_be_shared = |acl: &Acl| {
            !holders.contains(acl.owner()) && (holds_patterns || acl.subjects().any(|it| holders.contains(it)))
        };
        all.retain(|found| match unlisted {
            true => found.acl().is_some_and(|acl| may_be_shared(&acl)) && !self.may_get(who, found),
            false => subject.is_none() || self.may_get(who, found),
        });
        let mut held = match subject {
            None => self.access().rights(who, &all).resources,
            Some(_) if unlisted => Vec::new(),
            Some(_) => all.iter().filter_map(|found| by_grants(found, &holders)).collect(),
        };
        held.sort();
        all.retain(|found| {
            !unlisted && found.acl().is_some_and(|acl| Some(acl.owner()) == them.subject()) && self.may_get(who, found)
        });
        let mut bequest: Vec<_> = all.iter().filter(|found| !is_exclusive(found)).collect();
        bequest.sort_by_key(|&found| (found.namespace(), found.kind(), found.name()));
        let describe = |it: &&ResourceRef| format!("{} {} in {}", it.kind().singular(), it.name(), it.namespace());
        Ok(Holdings {
            scopes: scopes.collect(),
            sees_all_scopes: holders.iter().all(|holder| {
                sees(ALL_NAMESPACES, holder) && policy.namespaces().all(|(namespace, _)| sees(namespace, holder))
            }),
            resource_count: held.len(),
            resources: held.into_iter().take(MAX_LISTED).map(HeldView::from).collect(),
            bequest_count: bequest.len(),
            bequest: bequest.iter().take(MAX_NAMED).map(describe).collect(),
            temporary_count: all.iter().filter(|found| is_temporary(found)).count(),
            reservations: reserved
                .map(|it| ReservationView::of(&it.namespace, &it.pattern, &policy.name_of(&it.owner)))
                .collect(),
            pattern_grants: PatternGrantView::list(grants.filter(visible_to(self.access(), who)), policy),
            login: subject.is_none().then(|| LoginView {
                groups: holders.iter().skip(1).map(|group| policy.name_of(group).name().to_owned()).collect(),
                credential: who.credential().to_owned(),
                expires: self.access().valid_until(who, std::time::SystemTime::now()).ok().flatten().map(timestamp),
                only: who.narrowing().map(|scopes| scopes.iter().map(ToString::to_string).collect()),
            }),
        })
    }
}

/// By its owner and grants alone, which `get` shows. What scopes add or deny would tell of those.
fn by_grants(found: &ResourceRef, holders: &[SubjectId]) -> Option<HeldResource> {
    let (acl, kind) = (found.acl()?, found.kind());
    let owned = holders.contains(acl.owner());
    let keyed = acl.keyed_grants().iter().filter(|it| holders.contains(&it.subject)).map(|it| it.action.into());
    let granted = holders.iter().map(|holder| acl.granted(holder)).chain(keyed).fold(ActionSet::NONE, ActionSet::union);
    let actions = if owned { kind.grantable() } else { granted };
    let (namespace, name) = (found.namespace().into(), found.name().into());
    (!actions.is_empty()).then_some(HeldResource { namespace, kind, name, owned, actions })
}

fn is_temporary(found: &ResourceRef) -> bool {
    matches!(found.declaration(), Some(Declaration::Queue(_, options)) if options.exclusive || options.auto_delete)
}
