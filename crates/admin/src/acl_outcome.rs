//! The answer to a change of owners or grants.

use serde::Serialize;
use utoipa::ToSchema;

use crate::consequences::Consequences;

pub(crate) const OWN_GRANT: &str = "a grant to yourself changes nothing; someone else has to give it";

/// The result of a grant, a revocation or a transfer.
#[derive(Serialize, ToSchema)]
pub struct AclOutcome {
    /// False if it was so already.
    pub(crate) changed: bool,
    /// Other rules that make the change mean less than it seems to.
    pub(crate) notes: Vec<String>,
    #[serde(flatten)]
    pub(crate) consequences: Consequences,
}
