//! `/api/ward/cluster`

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_cluster::Status;

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Path, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_cluster))
        .routes(routes!(show_leader, transfer_leadership))
        .routes(routes!(add_member, remove_member))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewMember {
    /// `HOST:PORT` of its cluster port.
    address: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Leader {
    /// A member. In a request without one, the fittest is chosen.
    name: Option<String>,
}

/// Show the leader, and each member's role and lag
#[utoipa::path(get, path = "/api/ward/cluster", responses((status = OK, body = Object)))]
async fn show_cluster(Call { admin, who }: Call) -> Result<Json<Status>> {
    Ok(Json(admin.cluster_status(&who).await?))
}

/// Show the member that leads
#[utoipa::path(get, path = "/api/ward/cluster/leader", responses((status = OK, body = Leader)))]
async fn show_leader(Call { admin, who }: Call) -> Result<Json<Leader>> {
    Ok(Json(Leader { name: Some(admin.leader(&who)?) }))
}

/// Have another member lead; it takes over just after the answer, and all connections close
#[utoipa::path(put, path = "/api/ward/cluster/leader", request_body = Leader, responses((status = OK, body = Leader)))]
async fn transfer_leadership(Call { admin, who }: Call, Json(wanted): Json<Leader>) -> Result<Json<Leader>> {
    Ok(Json(Leader { name: Some(admin.transfer_leadership(&who, wanted.name.as_deref()).await?) }))
}

/// Make a running node with an empty data folder a member
#[utoipa::path(put, path = "/api/ward/cluster/members/{name}", request_body = NewMember, responses((status = NO_CONTENT)))]
async fn add_member(
    Call { admin, who }: Call,
    Path(name): Path<String>,
    Json(new): Json<NewMember>,
) -> Result<StatusCode> {
    admin.add_member(&who, &name, &new.address).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a member out of the cluster
#[utoipa::path(delete, path = "/api/ward/cluster/members/{name}", responses((status = NO_CONTENT)))]
async fn remove_member(Call { admin, who }: Call, Path(name): Path<String>) -> Result<StatusCode> {
    admin.remove_member(&who, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
