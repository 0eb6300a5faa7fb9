//! `/api/ward/users`

use std::num::NonZeroU32;
use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Limits, Quota, Size, SubjectName};
use wardmq_admin::{Consequences, RunMode, Step, UserView};
use wardmq_sasl::AddressRange;

use super::outcome::{Deleted, Heir, delete_subject};
use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Path, Query, Routes, nullable};
use crate::login::Recheck;
use crate::secret::Secret;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_users, add_user))
        .routes(routes!(show_user, edit_user, delete_user))
        .routes(routes!(set_password))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewUser {
    name: String,
    /// Without one, the user logs in with a token or a certificate.
    #[schema(value_type = Option<String>, format = Password)]
    password: Option<Secret>,
    #[serde(default)]
    groups: Vec<String>,
    /// Where the user may log in from. Empty means anywhere.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    addresses: Vec<AddressRange>,
    max_connections: Option<u32>,
    /// Over all its connections.
    max_channels: Option<u32>,
    max_queues: Option<u32>,
    /// The size of the messages that it may hold: bytes, or a text such as `10 GiB`.
    #[schema(value_type = Option<u64>)]
    max_bytes: Option<Size>,
    /// The messages that it may publish in a second.
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_rate: Option<NonZeroU32>,
}

/// What is left out stays as it is. A limit of `null` is no limit.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UserEdit {
    enabled: Option<bool>,
    /// Replaces the list. Empty means anywhere.
    #[schema(value_type = Option<Vec<String>>)]
    addresses: Option<Vec<AddressRange>>,
    #[serde(default, deserialize_with = "nullable")]
    max_connections: Option<Option<u32>>,
    /// Over all its connections.
    #[serde(default, deserialize_with = "nullable")]
    max_channels: Option<Option<u32>>,
    #[serde(default, deserialize_with = "nullable")]
    max_queues: Option<Option<u32>>,
    /// The size of the messages that it may hold: bytes, or a text such as `10 GiB`.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u64>)]
    max_bytes: Option<Option<Size>>,
    /// The messages that it may publish in a second.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_rate: Option<Option<NonZeroU32>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPassword {
    #[schema(value_type = String, format = Password)]
    password: Secret,
    /// What the caller signed in with. A session needs it to change its own user's password.
    #[schema(value_type = Option<String>, format = Password)]
    current_password: Option<Secret>,
    /// For how long the old password goes on working.
    keep_old_seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct PasswordOutcome {
    /// False if the user had this password already.
    replaced: bool,
    #[serde(flatten)]
    user: UserView,
}

#[derive(Serialize, ToSchema)]
struct EditedUser {
    #[serde(flatten)]
    user: UserView,
    #[serde(flatten)]
    consequences: Consequences,
}

/// List the stored users
#[utoipa::path(get, path = "/api/ward/users", responses((status = OK, body = Vec<UserView>)))]
async fn list_users(Call { admin, who }: Call) -> Json<Vec<UserView>> {
    Json(admin.users(&who))
}

/// Add a user
#[utoipa::path(post, path = "/api/ward/users", request_body = NewUser, responses((status = CREATED, body = UserView)))]
async fn add_user(call: Call, Json(new): Json<NewUser>) -> Result<(StatusCode, Json<UserView>)> {
    let NewUser { name, password, groups, addresses, max_connections, max_channels, max_queues, max_bytes, max_rate } =
        new;
    let password = match password {
        Some(password) => Some(call.admin.hash_password(&call.who, &name, password.expose()).await?),
        None => None,
    };
    let mut change = call.change().await?;
    change.run(Step::AddUser { name: name.clone() })?;
    if let Some(password) = password {
        change.set_password(&name, Some(password), None)?;
    }
    for group in groups {
        change.run(Step::Join { group, user: name.clone() })?;
    }
    change.run(Step::SetAddresses { user: name.clone(), addresses })?;
    let quota = Quota { bytes: max_bytes, rate: max_rate };
    let limits = Limits::new(max_connections, max_queues).with_channels(max_channels).with_quota(quota);
    change.run(Step::SetLimits { user: name.clone(), limits })?;
    let user = change.user(&name)?;
    change.commit().await?;
    Ok((StatusCode::CREATED, Json(user)))
}

/// Show a user
#[utoipa::path(get, path = "/api/ward/users/{name}", responses((status = OK, body = UserView)))]
async fn show_user(Call { admin, who }: Call, Path(name): Path<String>) -> Result<Json<UserView>> {
    Ok(Json(admin.user(&who, &name)?))
}

/// Enable or disable a user, or change their addresses or limits
#[utoipa::path(
    patch, path = "/api/ward/users/{name}", params(RunMode), request_body = UserEdit,
    responses((status = OK, body = EditedUser))
)]
async fn edit_user(
    call: Call,
    Path(name): Path<String>,
    Query(mode): Query<RunMode>,
    Json(edit): Json<UserEdit>,
) -> Result<Json<EditedUser>> {
    let mut change = call.change().await?;
    // Even when it changes nothing, this is what keeps an empty edit from showing the user to anyone.
    change.edit_limits(&name, |limits| {
        limits.connections = edit.max_connections.unwrap_or(limits.connections);
        limits.channels = edit.max_channels.unwrap_or(limits.channels);
        limits.queues = edit.max_queues.unwrap_or(limits.queues);
        limits.bytes = edit.max_bytes.unwrap_or(limits.bytes);
        limits.rate = edit.max_rate.unwrap_or(limits.rate);
    })?;
    if let Some(enabled) = edit.enabled {
        change.run(Step::SetEnabled { user: name.clone(), enabled })?;
    }
    if let Some(addresses) = edit.addresses {
        change.run(Step::SetAddresses { user: name.clone(), addresses })?;
    }
    let user = change.user(&name)?;
    Ok(Json(EditedUser { user, consequences: change.conclude(mode).await? }))
}

/// Replace a user's password
#[utoipa::path(
    put, path = "/api/ward/users/{name}/password", request_body = NewPassword,
    responses((status = OK, body = PasswordOutcome))
)]
async fn set_password(
    call: Call,
    Path(name): Path<String>,
    recheck: Option<Extension<Recheck>>,
    headers: HeaderMap,
    Json(new): Json<NewPassword>,
) -> Result<Json<PasswordOutcome>> {
    let call = Recheck::confirm(recheck, call, new.current_password.as_ref(), &headers).await?;
    let password = call.admin.hash_password(&call.who, &name, new.password.expose()).await?;
    let mut change = call.change().await?;
    let replaced = change.set_password(&name, Some(password), new.keep_old_seconds.map(Duration::from_secs))?;
    let user = change.user(&name)?;
    change.commit().await?;
    Ok(Json(PasswordOutcome { replaced, user }))
}

/// Delete a user, and hand on what they own
#[utoipa::path(delete, path = "/api/ward/users/{name}", params(Heir), responses((status = OK, body = Deleted)))]
async fn delete_user(call: Call, Path(name): Path<String>, Query(heir): Query<Heir>) -> Result<Json<Deleted>> {
    delete_subject(&call, SubjectName::user(&name), heir).await.map(Json)
}
