//! The routes: JSON in, an operation of the service, JSON out. WardMQ's own are under `/api/ward/`.
//!
//! To add some, write a file whose handlers carry `#[utoipa::path]` and take a [`Caller`](crate::http::Caller), and
//! list its `routes` in [`OWN`]. That puts them behind the login and into the OpenAPI document.

mod audit;
mod explain;
mod groups;
mod login_test;
mod manifest;
mod monitoring;
mod namespaces;
mod openapi;
mod process;
mod reservations;
mod resources;
mod scopes;
mod tokens;
mod users;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use wardmq_access::{Actor, SubjectName};

pub(crate) use self::monitoring::probes;
use crate::Admin;
use crate::error::Result;
use crate::manifest::default_namespace;
use crate::service::Step;
use crate::service::consequences::{Consequences, Mode};

type Routes = OpenApiRouter<Admin>;

const OWN: &[fn() -> Routes] = &[
    users::routes,
    groups::routes,
    tokens::routes,
    namespaces::routes,
    scopes::routes,
    reservations::routes,
    resources::routes,
    explain::routes,
    login_test::routes,
    manifest::routes,
    audit::routes,
    process::routes,
    monitoring::routes,
    openapi::routes,
];

/// Each group comes with its description, which is large: one group at a time keeps that from staying in the heap.
pub(crate) fn groups() -> impl Iterator<Item = Routes> {
    OWN.iter().chain(crate::rabbit::GROUPS).map(|group| group())
}

/// The answer to a change that may have been made before.
#[derive(Serialize, ToSchema)]
struct Outcome {
    /// False if it was so already.
    changed: bool,
    #[serde(flatten)]
    consequences: Consequences,
}

/// The answer to a deletion.
#[derive(Serialize, ToSchema)]
struct Deleted {
    name: String,
    /// Who has taken over a user's or a group's queues, exchanges and reservations.
    #[serde(skip_serializing_if = "Option::is_none")]
    heir: Option<String>,
    #[serde(flatten)]
    consequences: Consequences,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Heir {
    /// Who gets what it owns. The default is `group:admins`.
    transfer_to: Option<String>,
    /// Changes nothing, and answers as if it had.
    #[serde(default)]
    dry_run: bool,
}

/// Makes a change of one step.
async fn run_step(admin: &Admin, who: &Actor, step: Step, mode: Mode) -> Result<Outcome> {
    let mut change = admin.change(who).await?;
    change.run(step)?;
    let changed = change.is_changed();
    Ok(Outcome { changed, consequences: change.conclude(mode).await? })
}

async fn delete_subject(admin: &Admin, who: &Actor, subject: SubjectName, heir: Heir) -> Result<Deleted> {
    let mode = Mode { dry_run: heir.dry_run };
    let heir = heir.transfer_to.map_or(Ok(SubjectName::group("admins")), |name| name.parse())?;
    let (name, heir_name) = (subject.name().to_owned(), heir.to_string());
    let Outcome { consequences, .. } = run_step(admin, who, Step::DeleteSubject { subject, heir }, mode).await?;
    Ok(Deleted { name, heir: Some(heir_name), consequences })
}

/// With `#[serde(default)]`, tells a field that is `null` (`Some(None)`) from one that is left out (`None`).
pub(crate) fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}
