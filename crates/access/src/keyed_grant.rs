//! Grants on one resource that are narrowed to routing keys.

use serde::{Deserialize, Serialize};

use crate::{ALL_NAMESPACES, Action, Invalid, Kind, Pattern, Scope, SubjectId};

/// `publish` or `bind` on one resource, for some routing keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyedGrant {
    /// Who holds it.
    pub subject: SubjectId,
    /// The routing keys.
    pub keys: Pattern,
    /// The action.
    pub action: Action,
    /// Who gave it, unless root did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub giver: Option<SubjectId>,
}

impl KeyedGrant {
    /// Refuses to narrow `action` to these keys, if it cannot be.
    pub fn check(kind: Kind, action: Action, keys: &Pattern) -> Result<(), Invalid> {
        Scope::new(kind, Some(action), ALL_NAMESPACES)?.key(keys.clone())?;
        keys.check_ends().and_then(|()| keys.check_for_grant())
    }

    pub(crate) fn scope(&self, kind: Kind) -> Option<Scope> {
        Scope::unchecked(kind, Some(self.action), ALL_NAMESPACES, None).key(self.keys.clone()).ok()
    }
}
