//! `/api/ward/groups`

use std::num::NonZeroU32;

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Size, SubjectName};
use wardmq_admin::{GroupView, RunMode, Step};

use super::outcome::{Deleted, Heir, Outcome, delete_subject, run_step};
use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Path, Query, Routes, nullable};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups, add_group))
        .routes(routes!(show_group, edit_group, delete_group))
        .routes(routes!(join_group, leave_group))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewGroup {
    name: String,
}

/// What is left out stays as it is. A limit of `null` is no limit.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct GroupEdit {
    /// The size of the messages that it may hold: bytes, or a text such as `10 GiB`.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u64>)]
    max_bytes: Option<Option<Size>>,
    /// The messages that it may publish in a second.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_rate: Option<Option<NonZeroU32>>,
}

#[derive(Deserialize, IntoParams)]
struct Membership {
    /// The group.
    name: String,
    user: String,
}

/// List the groups
#[utoipa::path(get, path = "/api/ward/groups", responses((status = OK, body = Vec<GroupView>)))]
async fn list_groups(Call { admin, who }: Call) -> Json<Vec<GroupView>> {
    Json(admin.groups(&who))
}

/// Add a group
#[utoipa::path(post, path = "/api/ward/groups", request_body = NewGroup, responses((status = CREATED, body = GroupView)))]
async fn add_group(call: Call, Json(new): Json<NewGroup>) -> Result<(StatusCode, Json<GroupView>)> {
    let add = Step::AddGroup { name: new.name.clone() };
    let group = call.commit(|change| change.run(add).and_then(|()| change.group(&new.name))).await?;
    Ok((StatusCode::CREATED, Json(group)))
}

/// Show a group
#[utoipa::path(get, path = "/api/ward/groups/{name}", responses((status = OK, body = GroupView)))]
async fn show_group(Call { admin, who }: Call, Path(name): Path<String>) -> Result<Json<GroupView>> {
    Ok(Json(admin.group(&who, &name)?))
}

/// Change a group's quotas
#[utoipa::path(
    patch, path = "/api/ward/groups/{name}", request_body = GroupEdit,
    responses((status = OK, body = GroupView))
)]
async fn edit_group(call: Call, Path(name): Path<String>, Json(edit): Json<GroupEdit>) -> Result<Json<GroupView>> {
    let mut change = call.change().await?;
    change.edit_group_quota(&name, |quota| {
        quota.bytes = edit.max_bytes.unwrap_or(quota.bytes);
        quota.rate = edit.max_rate.unwrap_or(quota.rate);
    })?;
    let group = change.group(&name)?;
    change.commit().await?;
    Ok(Json(group))
}

/// Delete a group, and hand on what it owns
#[utoipa::path(delete, path = "/api/ward/groups/{name}", params(Heir), responses((status = OK, body = Deleted)))]
async fn delete_group(call: Call, Path(name): Path<String>, Query(heir): Query<Heir>) -> Result<Json<Deleted>> {
    delete_subject(&call, SubjectName::group(&name), heir).await.map(Json)
}

/// Make a user a member
#[utoipa::path(put, path = "/api/ward/groups/{name}/members/{user}", params(Membership, RunMode), responses((status = OK, body = Outcome)))]
async fn join_group(call: Call, Path(member): Path<Membership>, Query(mode): Query<RunMode>) -> Result<Json<Outcome>> {
    run_step(&call, Step::Join { group: member.name, user: member.user }, mode).await.map(Json)
}

/// Take a member out
#[utoipa::path(delete, path = "/api/ward/groups/{name}/members/{user}", params(Membership, RunMode), responses((status = OK, body = Outcome)))]
async fn leave_group(call: Call, Path(member): Path<Membership>, Query(mode): Query<RunMode>) -> Result<Json<Outcome>> {
    run_step(&call, Step::Leave { group: member.name, user: member.user }, mode).await.map(Json)
}
