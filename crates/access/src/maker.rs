//! A token that someone makes for another user never allows more than its maker holds when it is used.

use serde::{Deserialize, Serialize};

use crate::{Scope, SubjectId};

/// Someone whose current rights limit a token. Its serde form is stored with the token, and with routes made with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Maker {
    pub(crate) subject: SubjectId,
    /// What the maker's own credential was narrowed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) only: Option<Vec<Scope>>,
}

impl Maker {
    /// Whose rights they are.
    pub fn subject(&self) -> &SubjectId {
        &self.subject
    }
}
