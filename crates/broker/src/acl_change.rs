//! Changing owners and grants.

use wardmq_access::{Acl, Actor, Kind, Resource};

use crate::broker::Broker;
use crate::controls::Authors;
use crate::edit::Edit;
use crate::error::AclError;
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::route::{KeptRoutes, RightsChange, Route, handovers};

/// How many subjects may have grants on one resource, whose list is stored whole at each change.
const MAX_GRANTS: usize = 10_000;
/// Of one resource. Each may have to be tried on a message's key.
const MAX_KEYED_GRANTS: usize = 1000;
const MAX_KEY_EXPRESSION_BYTES: usize = 1 << 20;

/// Refuses a list that `resource` cannot have in place of `before`.
pub fn check_acl_change<E>(resource: &ResourceRef, before: &Acl, after: &Acl) -> Result<(), AclError<E>> {
    let is_built_in = matches!(resource.existing(), Some(QueueOrExchange::Exchange(it)) if it.is_built_in());
    let passes = |size: fn(&Acl) -> usize, limit: usize| size(after) > size(before).max(limit);
    if after.owner() != before.owner() && is_built_in {
        Err(AclError::BuiltIn)
    } else if passes(|acl| acl.grants().count(), MAX_GRANTS) {
        Err(AclError::TooManyGrants(MAX_GRANTS))
    } else if passes(|acl| acl.keyed_grants().len(), MAX_KEYED_GRANTS)
        || passes(|acl| acl.keyed_grants().iter().map(|grant| grant.keys.weight()).sum(), MAX_KEY_EXPRESSION_BYTES)
    {
        Err(AclError::TooManyKeys(MAX_KEYED_GRANTS))
    } else {
        Ok(())
    }
}

impl Broker {
    /// As [`change_acls`](Self::change_acls), for one resource, which has to be there.
    pub async fn change_acl<E>(
        &self,
        target: &ResourceRef,
        change: impl FnOnce(&ResourceRef, &Acl) -> Result<Acl, E>,
    ) -> Result<(), AclError<E>> {
        let mut change = Some(change);
        let once = |_, resource: &ResourceRef, acl: &Acl| change.take().map_or(Ok(acl.clone()), |it| it(resource, acl));
        self.change_acls(target.namespace(), &[(target.kind(), target.name())], KeptRoutes::None, once).await?;
        change.map_or(Ok(()), |_| Err(AclError::Missing))
    }

    /// Changes the owners or grants of all those among `names` that are there, or of none. On return the change is in
    /// force and synced.
    ///
    /// `change` is given each one's place in `names` and the resource as it is now. It decides whether its caller may,
    /// and returns the new list. It runs under the namespace's lock, so it must be quick and must not call the broker.
    pub async fn change_acls<E>(
        &self,
        namespace: &str,
        names: &[(Kind, &str)],
        routes: KeptRoutes,
        mut change: impl FnMut(usize, &ResourceRef, &Acl) -> Result<Acl, E>,
    ) -> Result<(), AclError<E>> {
        let namespace = self.services.namespace(namespace).ok_or(AclError::Missing)?;
        let (changed, lsn) = Edit::run(&self.services, &namespace, |edit| {
            let mut acls = Vec::new();
            for (place, (kind, name)) in names.iter().enumerate() {
                let resource = edit.current(*kind, name);
                let Some(before) = resource.acl() else { continue };
                let mut after = change(place, &resource, &before).map_err(AclError::Refused)?;
                check_acl_change(&resource, &before, &after)?;
                if after != *before {
                    after.note_ended_reply_rights(&before, self.services.clock.now());
                    acls.push((resource, after));
                }
            }
            edit.replace_acls(acls, routes);
            Ok(())
        });
        changed?;
        self.synced(lsn).await.map_err(AclError::Failed)
    }

    /// Leaves the dead-letter route or alternate exchange of each resource to one author alone.
    pub fn leave_routes_to(&self, namespace: &str, authors: Vec<(Kind, &str, Actor)>) {
        let Some(namespace) = self.services.namespace(namespace) else { return };
        Edit::tidy(&self.services, &namespace, |edit| {
            for (kind, name, author) in authors {
                if let Some(route) = edit.resource(kind, name).and_then(Route::declared_by) {
                    edit.set_authors(&route, Authors::from_iter([author]));
                }
            }
        });
    }
}

impl Edit<'_> {
    fn replace_acls(&mut self, acls: Vec<(ResourceRef, Acl)>, routes: KeptRoutes) {
        if routes != KeptRoutes::None {
            let rights = self.services.access.policy();
            let change = RightsChange { acls: &acls, routes, ..RightsChange::to(&rights) };
            for (route, authors) in handovers(&self.services.access, self, change, |_| {}) {
                self.set_authors(&route, authors);
            }
        }
        for (resource, acl) in acls {
            match (resource.existing(), self.remembered(resource.kind(), resource.name()).cloned()) {
                (Some(existing), _) => self.set_acl(existing, acl),
                (None, kept) => kept.into_iter().for_each(|kept| self.remember(kept.with(acl.clone()))),
            }
            self.recheck_rights_on(resource.existing().cloned());
        }
    }
}
