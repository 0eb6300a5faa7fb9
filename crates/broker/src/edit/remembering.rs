//! Keeping the owners of shared resources that go by themselves, and bringing such a resource back.

use std::sync::Arc;

use wardmq_access::{Actor, Kind, Permit, Resource, Target, op};
use wardmq_protocol::Refusal;

use super::{Change, Edit};
use crate::controls::Authors;
use crate::topology::{Remembered, Spec};
use crate::{catalog, refuse};

impl Edit<'_> {
    pub(crate) fn insert_remembered(&mut self, kept: Remembered) {
        self.take_remembered(kept.spec.kind(), &kept.name);
        kept.creator.iter().for_each(|creator| _ = self.services.queue_counts.take(creator, None));
        self.charge(kept.id, Some(kept.creator.as_ref().unwrap_or(kept.acl.owner())), kept.load());
        self.add_remembered(kept);
    }

    pub(super) fn take_remembered(&mut self, kind: Kind, name: &str) -> Option<Remembered> {
        let kept = self.remove_remembered(kind, name)?;
        kept.creator.iter().for_each(|creator| self.services.queue_counts.give_back(creator));
        Some(kept)
    }

    /// Runs a check of the limits as if nothing were remembered under the name.
    pub(super) fn in_place_of_remembered<T>(&mut self, name: &Target, check: impl FnOnce(&Self) -> T) -> T {
        let kept = self.take_remembered(name.kind(), name.name());
        let outcome = check(self);
        kept.into_iter().for_each(|kept| self.insert_remembered(kept));
        outcome
    }

    /// Adds or replaces one.
    pub(crate) fn remember(&mut self, mut kept: Remembered) {
        kept.gone_at.get_or_insert(self.services.clock.now());
        self.changes.push(Change::Put(catalog::remembered_entry(&self.namespace.name, &kept)));
        self.services.timers.forget_at(self.namespace, kept.forgotten_at());
        self.insert_remembered(kept);
    }

    pub(crate) fn forget_remembered(&mut self, kind: Kind, name: &str) {
        if let Some(kept) = self.take_remembered(kind, name) {
            self.changes.push(Change::Delete(catalog::remembered_key(kept.id)));
        }
    }

    pub(crate) fn forget_overdue(&mut self, now: u64) {
        let overdue: Vec<_> = self.all_remembered().filter(|kept| kept.forgotten_at() <= now).cloned().collect();
        overdue.iter().for_each(|kept| self.forget_remembered(kept.spec.kind(), &kept.name));
        if let Some(next) = self.all_remembered().map(Remembered::forgotten_at).min() {
            self.services.timers.forget_at(self.namespace, next);
        }
    }

    /// The right to declare `name`, which does not exist. If its owner is remembered, it returns as it was, unless the
    /// actor could have deleted it and created another.
    pub(crate) fn check_may_declare<'t>(
        &self,
        actor: &Actor,
        name: Target<'t>,
        spec: &Spec,
    ) -> Result<Permit<op::Create, Target<'t>>, Refusal> {
        let access = &self.services.access;
        let Some(kept) = self.remembered(name.kind(), name.name()) else {
            return access.check(actor, name).map_err(refuse::forbidden);
        };
        let permit =
            access.check_return(actor, name.clone().with_acl(Arc::clone(&kept.acl))).map_err(refuse::forbidden)?;
        if access.check_quietly::<op::Delete, _>(actor, permit.target()).is_err()
            || access.check_quietly::<op::Create, _>(actor, name).is_err()
        {
            spec.check_repeats(&kept.spec, permit.target())?;
        }
        Ok(permit)
    }

    /// The authors that the route of a resource had, if that returns as it was.
    pub(super) fn returning_authors(&self, name: &Target, spec: impl FnOnce() -> Spec) -> Option<Authors> {
        let kept = self.remembered(name.kind(), name.name())?;
        kept.authors.clone().filter(|_| spec().check_repeats(&kept.spec, name).is_ok())
    }
}
