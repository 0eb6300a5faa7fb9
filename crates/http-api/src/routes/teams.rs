//! `/api/ward/teams`

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{Team, TeamDetails, TeamView, default_namespace};

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Path, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_teams, add_team)).routes(routes!(show_team))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTeam {
    name: String,
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    /// Stored users who join it.
    #[serde(default)]
    members: Vec<String>,
    /// The patterns that are reserved for it. The default is `NAME.*`.
    #[serde(default)]
    names: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct TeamOutcome {
    /// False if it was so already.
    changed: bool,
    /// The patterns that this request reserves.
    names: Vec<String>,
    notes: Vec<String>,
}

/// List the groups that have reserved names
#[utoipa::path(get, path = "/api/ward/teams", responses((status = OK, body = Vec<TeamView>)))]
async fn list_teams(Call { admin, who }: Call) -> Json<Vec<TeamView>> {
    Json(admin.teams(&who))
}

/// Add a team, or add members and names to one
#[utoipa::path(post, path = "/api/ward/teams", request_body = NewTeam, responses((status = OK, body = TeamOutcome)))]
async fn add_team(call: Call, Json(new): Json<NewTeam>) -> Result<Json<TeamOutcome>> {
    let team = Team::new(&new.name, &new.namespace, new.names.iter().map(|text| text.parse()))?;
    let mut change = call.change().await?;
    let notes = change.add_team(&team, new.members)?;
    let (changed, names) = (change.is_changed(), team.names().iter().map(ToString::to_string).collect());
    change.commit().await?;
    Ok(Json(TeamOutcome { changed, names, notes }))
}

/// Show a team with its rights, what it owns, and its pattern grants
#[utoipa::path(get, path = "/api/ward/teams/{name}", responses((status = OK, body = TeamDetails)))]
async fn show_team(Call { admin, who }: Call, Path(name): Path<String>) -> Result<Json<TeamDetails>> {
    Ok(Json(admin.team(&who, &name)?))
}
