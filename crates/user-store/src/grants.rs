//! The pattern grants in a directory. Any user can give them, so each owner has limits of their own.

use std::sync::Arc;

use imbl::OrdMap;
use wardmq_access::{Pattern, PatternGrant, Scope, SubjectId};

use crate::{Directory, Draft, Error};

/// Each action counts as one.
const MAX_PER_OWNER: usize = 10_000;
/// From one owner to one holder. Each of these may have to be tried in a decision.
const MAX_WILDCARDS_PER_HOLDER: usize = 200;
/// What the regular expressions of one owner take when compiled.
const MAX_MIB_PER_OWNER: usize = 4;

impl Directory {
    /// Every pattern grant.
    pub fn pattern_grants(&self) -> impl Iterator<Item = &PatternGrant> {
        self.grants.values().flat_map(OrdMap::values).map(Arc::as_ref)
    }

    /// The pattern grants on what `owner` owns.
    pub fn pattern_grants_of<'a>(&'a self, owner: &SubjectId) -> impl Iterator<Item = &'a PatternGrant> + use<'a> {
        self.grants.get(owner).into_iter().flat_map(OrdMap::values).map(Arc::as_ref)
    }

    /// Whether this very grant exists, whoever gave it.
    pub fn has_pattern_grant(&self, grant: &PatternGrant) -> bool {
        self.grants.get(&grant.owner).is_some_and(|own| own.contains_key(&key_of(grant)))
    }

    pub(crate) fn put_grant(&mut self, grant: Arc<PatternGrant>) -> bool {
        self.grants.entry(grant.owner.clone()).or_default().insert(key_of(&grant), grant.clone()) != Some(grant)
    }

    pub(crate) fn remove_grant(&mut self, grant: &PatternGrant) {
        let Some(own) = self.grants.get_mut(&grant.owner) else { return };
        own.remove(&key_of(grant));
        if own.is_empty() {
            self.grants.remove(&grant.owner);
        }
    }

    pub(crate) fn check_grant_room(&self, new: &PatternGrant) -> Result<(), Error> {
        let own = || self.pattern_grants_of(&new.owner);
        let is_wild = |grant: &PatternGrant| {
            grant.scope.keys().is_some() || grant.scope.names().and_then(Pattern::single_name).is_none()
        };
        let wildcards = || own().filter(|grant| grant.subject == new.subject && is_wild(grant)).count();
        let weight = || own().chain([new]).map(|grant| grant.scope.weight()).sum::<usize>();
        let limit = if self.grants.get(&new.owner).map_or(0, OrdMap::len) >= MAX_PER_OWNER {
            format!("{MAX_PER_OWNER} pattern grants")
        } else if is_wild(new) && wildcards() >= MAX_WILDCARDS_PER_HOLDER {
            format!("{MAX_WILDCARDS_PER_HOLDER} grants with a wildcard or a key to one user or group")
        } else if new.scope.weight() > 0 && weight() > MAX_MIB_PER_OWNER << 20 {
            format!("grants whose regular expressions take {MAX_MIB_PER_OWNER} MiB when compiled")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("an owner can give {limit}; revoke some, or use wider globs")))
    }
}

impl Draft {
    /// Adds a pattern grant, and returns whether it is new.
    pub fn add_pattern_grant(&mut self, grant: PatternGrant) -> Result<bool, Error> {
        if self.has_pattern_grant(&grant) { Ok(false) } else { self.put_checked(grant).map(|()| true) }
    }

    /// Removes a pattern grant, and returns whether it was there.
    pub fn remove_pattern_grant(&mut self, grant: PatternGrant) -> bool {
        self.has_pattern_grant(&grant).then(|| self.remove(grant)).is_some()
    }

    pub(crate) fn remove_grants_where(&mut self, applies: impl Fn(&PatternGrant) -> bool) {
        let doomed: Vec<_> = self.pattern_grants().filter(|grant| applies(grant)).cloned().collect();
        doomed.into_iter().for_each(|grant| self.remove(grant));
    }
}

fn key_of(grant: &PatternGrant) -> (SubjectId, Scope) {
    (grant.subject.clone(), grant.scope.clone())
}
