//! What a route keeps when it outlives its author.

use serde::{Deserialize, Serialize};

use crate::{Action, Kind, Pattern, SubjectId};

/// One right that an inherited route keeps.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    pub action: Action,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// Who owned the target. Another owner has not agreed to the route.
    pub owner: Option<SubjectId>,
    /// The target's mark, which a later resource of its name lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<u64>,
    pub only_keys: Vec<Vec<Pattern>>,
    pub denied_keys: Vec<Pattern>,
}

impl Pin {
    pub(crate) fn subject_matter(&self) -> (Action, Kind, &str, &str) {
        (self.action, self.kind, &self.namespace, &self.name)
    }
}

/// In order, for a binary search, since a policy can be pinned to every queue of a namespace.
pub(crate) fn sorted(mut pins: Vec<Pin>) -> Vec<Pin> {
    pins.sort_by(|a, b| a.subject_matter().cmp(&b.subject_matter()));
    pins
}
