//! Grants on a pattern. Each is weighed as a scope is, but only on what its owner owns.

use serde::{Deserialize, Serialize};

use crate::error::invalid;
use crate::{ALL_NAMESPACES, Acl, Action, Invalid, Kind, Pattern, Policy, Resource, Scope, SubjectId};

/// The pattern grants of an owner who has more end with the owner: each would be written to each resource.
const MOST_SPELLED_OUT: usize = 256;

/// One action on what `owner` owns under a pattern, now or later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PatternGrant {
    /// Whose queues or exchanges it covers.
    pub owner: SubjectId,
    /// Who holds it.
    pub subject: SubjectId,
    /// The action, the namespace, the names and perhaps the routing keys.
    pub scope: Scope,
    /// Who gave it, unless root did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub giver: Option<SubjectId>,
}

impl PatternGrant {
    /// The scope of a grant with these parts.
    pub fn scope_of(
        kind: Kind,
        action: Action,
        namespace: &str,
        names: &Pattern,
        keys: Option<&Pattern>,
    ) -> Result<Scope, Invalid> {
        let scope = Scope::new(kind, Some(action), namespace)?.on(names.clone())?;
        let scope = keys.into_iter().try_fold(scope, |scope, keys| scope.key(keys.clone()))?;
        Self::check_scope(&scope).map(|()| scope)
    }

    /// Refuses a scope that no grant can stand for.
    pub fn check_scope(scope: &Scope) -> Result<(), Invalid> {
        let is_grantable = scope.action().is_some_and(|action| scope.kind().grantable().contains(action));
        if !is_grantable || scope.is_deny() || scope.names().is_none() {
            return Err(invalid!("`{scope}` is no grant; write one action and a pattern, as in queues:get on a.*"));
        }
        if scope.namespace() == ALL_NAMESPACES {
            return Err(invalid!("a grant holds in one namespace, not in *"));
        }
        scope.names().into_iter().chain(scope.keys()).try_for_each(Pattern::check_for_grant)
    }
}

impl Policy {
    /// Writes into `acl` what the pattern grants of its owner give on `resource`, so that this outlasts the owner.
    #[doc(hidden)]
    pub fn spell_out_pattern_grants(&self, resource: &(impl Resource + ?Sized), acl: &mut Acl) {
        let (owner, namespace, name) = (acl.owner().clone(), resource.namespace(), resource.name());
        if self.pattern_grants_of(&owner).flat_map(|(_, index)| index.iter()).nth(MOST_SPELLED_OUT).is_some() {
            return;
        }
        for (subject, index) in self.pattern_grants_of(&owner) {
            let holder = self.name_of(subject);
            for scope in index.candidates(namespace, name).filter(|scope| scope.kind() == resource.kind()) {
                // With `{user}`, a group's grant covers other names for each member, which no list can say.
                let covers = |names: &Pattern| {
                    (holder.user_name().is_some() || !names.as_str().contains("{user}"))
                        && names.matches(name, holder.name(), namespace) == Ok(true)
                };
                if scope.names().is_some_and(covers) {
                    acl.grant_for(None, subject, scope.actions(), scope.keys());
                }
            }
        }
    }
}
