//! Handing over all queues and exchanges under a pattern in one step.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::{Acl, Kind, Pattern, Resource, SubjectName, Target};
use wardmq_broker::{AclError, KeptRoutes, ResourceRef, check_acl_change};

use crate::acl_outcome::AclOutcome;
use crate::change::Change;
use crate::consequences::{MAX_LISTED, RunMode};
use crate::error::{Error, Result};
use crate::pattern_grants::{covers, visible_to};
use crate::service::is_exclusive;

#[derive(Serialize, ToSchema)]
pub struct Transferred {
    /// How many queues and exchanges change hands.
    count: usize,
    /// The first 1,000 of them.
    resources: Vec<Moved>,
    #[serde(flatten)]
    outcome: AclOutcome,
}

#[derive(Serialize, ToSchema)]
struct Moved {
    /// `queue` or `exchange`.
    kind: &'static str,
    name: String,
    /// The owner until now.
    was: String,
}

impl Change<'_> {
    /// All that the caller may see, or none. Built-in exchanges and exclusive queues are passed over.
    pub async fn transfer_all(
        mut self,
        (namespace, kind, names): (&str, Option<Kind>, &Pattern),
        owner: &SubjectName,
        mode: RunMode,
    ) -> Result<Transferred> {
        names.check_ends()?;
        self.admin.client(self.who, namespace)?;
        let (id, broker, policy) = (self.resolve_owner(owner)?, self.admin.broker(), self.admin.access().policy());
        let (mut planned, mut resources) = (Vec::new(), Vec::new());
        let mut all = [broker.resources(namespace), broker.remembered(namespace)].concat();
        all.retain(|found| kind.is_none_or(|kind| kind == found.kind()) && !is_exclusive(found));
        all.sort_by(|a, b| (a.kind(), a.name()).cmp(&(b.kind(), b.name())));
        for resource in all {
            let Some(before) = resource.acl().filter(|acl| *acl.owner() != id) else { continue };
            let mut after = Acl::clone(&before);
            after.transfer(id.clone());
            if !names.matches(resource.name(), owner.name(), namespace)?
                || check_acl_change::<()>(&resource, &before, &after).is_err()
                || !self.admin.may_get(self.who, &resource)
            {
                continue;
            }
            let (rule, was) = (self.authority.may_transfer_to(&resource, owner)?, policy.name_of(before.owner()));
            let (kind, details) = (resource.kind().singular(), json!({"subject": owner, "was": was, "on": names}));
            self.note("transfer", (kind, resource.name()), rule, details).namespace = Some(namespace.into());
            resources.push(Moved { kind, name: resource.name().into(), was: was.to_string() });
            planned.push((resource, after));
            tokio::task::coop::consume_budget().await;
        }
        let routes = match self.admin.access().is_admin(self.who) {
            true => KeptRoutes::InnerAndAdmins,
            false if self.admin.is_member(self.who, &id) && !self.who.is_bounded() => KeptRoutes::Inner,
            false => KeptRoutes::InnerBindings,
        };
        let notes = self.grants_left_behind(planned.iter().map(|(resource, _)| resource));
        let consequences = self.consequences_with(mode, &planned, routes, Some(namespace));
        if !mode.dry_run && !planned.is_empty() {
            let recorded = self.record().await;
            let names: Vec<_> = planned.iter().map(|(resource, _)| (resource.kind(), resource.name())).collect();
            // A client may have deleted a name and declared it again.
            let changing = broker.change_acls(namespace, &names, routes, |_, resource, acl| {
                self.authority.may_transfer_to(&Target::of(resource), owner)?;
                let mut after = acl.clone();
                after.transfer(id.clone());
                Ok::<_, Error>(after)
            });
            recorded.retract_on_failure(changing.await.map_err(acl_failure)).await?;
            recorded.outcome()?;
        }
        resources.truncate(MAX_LISTED);
        let outcome = AclOutcome { changed: !planned.is_empty(), notes, consequences };
        Ok(Transferred { count: planned.len(), resources, outcome })
    }

    /// Notes on the pattern grants that cover these resources, and will not under a new owner.
    pub(crate) fn grants_left_behind<'r>(&self, resources: impl Iterator<Item = &'r ResourceRef>) -> Vec<String> {
        let (policy, is_visible) = (self.draft.policy(), visible_to(self.admin.access(), self.who));
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (resource, acl) in resources.filter_map(|resource| Some((resource, resource.acl()?))).take(MAX_LISTED) {
            by_owner.entry(acl.owner().clone()).or_default().push(resource);
        }
        let covering = by_owner.iter().flat_map(|(owner, theirs)| {
            let grants = self.draft.pattern_grants_of(owner).take(MAX_LISTED);
            grants.filter(move |grant| theirs.iter().any(|resource| covers(grant, *resource, policy)))
        });
        let notes = covering.filter(&is_visible).take(MAX_LISTED).map(|grant| {
            let (subject, owner) = (policy.name_of(&grant.subject), policy.name_of(&grant.owner));
            format!("the grant to {subject} of {} covers only what stays with {owner}", grant.scope)
        });
        notes.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

pub(crate) fn acl_failure(failure: AclError<Error>) -> Error {
    match failure {
        AclError::Refused(refusal) => refusal,
        AclError::Failed(failure) => failure.into(),
        other => Error::invalid(other),
    }
}
