//! The answers that several routes share, and the changes behind them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use wardmq_access::SubjectName;
use wardmq_admin::{Consequences, RunMode, Step};

use crate::call::Call;
use crate::error::Result;

/// The answer to a change that may have been made before.
#[derive(Serialize, ToSchema)]
pub(super) struct Outcome {
    /// False if it was so already.
    pub(super) changed: bool,
    #[serde(flatten)]
    pub(super) consequences: Consequences,
}

/// The answer to a deletion.
#[derive(Serialize, ToSchema)]
pub(super) struct Deleted {
    pub(super) name: String,
    /// Who has taken over a user's or a group's queues, exchanges and reservations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) heir: Option<String>,
    #[serde(flatten)]
    pub(super) consequences: Consequences,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Heir {
    /// Who gets what it owns. The default is `group:admins`.
    transfer_to: Option<String>,
    /// Changes nothing, and answers as if it had.
    #[serde(default)]
    dry_run: bool,
}

/// Makes a change of one step.
pub(super) async fn run_step(call: &Call, step: Step, mode: RunMode) -> Result<Outcome> {
    let mut change = call.change().await?;
    change.run(step)?;
    let changed = change.is_changed();
    Ok(Outcome { changed, consequences: change.conclude(mode).await? })
}

pub(super) async fn delete_subject(call: &Call, subject: SubjectName, heir: Heir) -> Result<Deleted> {
    let mode = RunMode { dry_run: heir.dry_run };
    let heir = heir.transfer_to.map_or(Ok(SubjectName::group("admins")), |name| name.parse())?;
    let (name, heir_name) = (subject.name().to_owned(), heir.to_string());
    let Outcome { consequences, .. } = run_step(call, Step::DeleteSubject { subject, heir }, mode).await?;
    Ok(Deleted { name, heir: Some(heir_name), consequences })
}
