//! `/api/whoami`, `/api/users` and `/api/user-limits`

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{SubjectId, SubjectName};
use wardmq_admin::table::Object;
use wardmq_admin::{Account, Problem, Step};
use wardmq_http_api::{Call, Json, Path, Routes};

use crate::accounts::{account, accounts, set_tags, shown_tags};
use crate::body::Body;
use crate::definitions::{UserEntry, WITHHELD_HASH};
use crate::failure::{Failure, Result, put_status};
use crate::import::new_password;
use crate::limits::{Limited, limits_to_json};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rabbit_whoami))
        .routes(routes!(rabbit_users))
        .routes(routes!(rabbit_users_without_permissions))
        .routes(routes!(rabbit_delete_users))
        .routes(routes!(rabbit_user, rabbit_put_user, rabbit_delete_user))
        .routes(routes!(rabbit_user_limits))
        .routes(routes!(rabbit_limits_of_user))
        .routes(routes!(rabbit_put_user_limit, rabbit_delete_user_limit))
}

#[derive(Serialize, ToSchema)]
struct RabbitWhoami {
    name: String,
    tags: Vec<String>,
    is_internal_user: bool,
}

#[derive(Serialize, ToSchema)]
struct RabbitUser {
    name: String,
    /// `(withheld)`, since hashes are never given out, or empty if the user has no password.
    password_hash: &'static str,
    hashing_algorithm: &'static str,
    tags: Vec<String>,
    limits: Object,
    enabled: bool,
}

impl RabbitUser {
    fn of(account: &Account) -> Self {
        Self {
            name: account.name.clone(),
            password_hash: if account.has_password { WITHHELD_HASH } else { "" },
            hashing_algorithm: "argon2id",
            tags: account.tags.clone(),
            limits: limits_to_json(account.limits),
            enabled: account.enabled,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct RabbitUserLimits {
    user: String,
    value: Object,
}

#[derive(Deserialize, ToSchema)]
struct RabbitUserNames {
    users: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct RabbitLimit {
    /// A negative number lifts the limit.
    pub(super) value: Value,
}

/// Names a user or a virtual host, and one of its limits.
pub(super) type LimitPath = Path<(String, String)>;

fn respond(listing: &Listing, accounts: Vec<Account>) -> Result<Response> {
    listing.respond(accounts, |account| ("", &account.name), |account| Some(RabbitUser::of(account)))
}

/// Show the caller's name and tags
#[utoipa::path(get, path = "/api/whoami", responses((status = OK, body = RabbitWhoami)))]
async fn rabbit_whoami(Call { admin, who }: Call) -> Json<RabbitWhoami> {
    let is_internal_user = matches!(who.subject(), Some(SubjectId::User(_)));
    let own = admin.own_account(&who);
    Json(RabbitWhoami { tags: shown_tags(&own.tags, &own.groups), name: own.name, is_internal_user })
}

/// List users
#[utoipa::path(get, path = "/api/users", params(Listing), responses((status = OK, body = Vec<RabbitUser>)))]
async fn rabbit_users(Call { admin, who }: Call, listing: Listing) -> Result<Response> {
    respond(&listing, accounts(&admin, &who))
}

/// List the users who have no permission in any virtual host
#[utoipa::path(
    get, path = "/api/users/without-permissions", params(Listing), responses((status = OK, body = Vec<RabbitUser>))
)]
async fn rabbit_users_without_permissions(Call { admin, who }: Call, listing: Listing) -> Result<Response> {
    respond(&listing, accounts(&admin, &who).into_iter().filter(|account| account.holds_nothing).collect())
}

/// Show a user
#[utoipa::path(get, path = "/api/users/{name}", responses((status = OK, body = RabbitUser)))]
async fn rabbit_user(Call { admin, who }: Call, Path(name): Path<String>) -> Result<Json<RabbitUser>> {
    Ok(Json(RabbitUser::of(&account(&admin, &who, &name)?)))
}

/// Add or change a user
///
/// As in RabbitMQ, a body with neither `password` nor `password_hash` removes the password. A `password_hash` of
/// `null` or `(withheld)` keeps it.
#[utoipa::path(
    put, path = "/api/users/{name}", request_body = UserEntry, responses((status = CREATED), (status = NO_CONTENT))
)]
async fn rabbit_put_user(call: Call, Path(name): Path<String>, Body(entry): Body<UserEntry>) -> Result<StatusCode> {
    let password = new_password(&call, &name, &entry).await?;
    let tags = entry.tags().ok_or_else(|| Failure::invalid("tags_not_present"))?;
    let mut change = call.change().await?;
    let created = change.ensure_user(&name)?;
    set_tags(&mut change, &name, tags)?;
    if password.is_some() || entry.password_hash.is_none() {
        // RabbitMQ has no rotation, so the old password ends at once.
        change.set_password(&name, password.flatten(), None)?;
    }
    change.commit().await?;
    Ok(put_status(created))
}

fn deletion(name: &str) -> Step {
    Step::DeleteSubject { subject: SubjectName::user(name), heir: SubjectName::group("admins") }
}

/// Delete a user; what they own passes to the group admins
#[utoipa::path(delete, path = "/api/users/{name}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_user(call: Call, Path(name): Path<String>) -> Result<StatusCode> {
    call.commit(|change| change.run(deletion(&name))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete several users, all or none; names that do not exist are passed over
#[utoipa::path(post, path = "/api/users/bulk-delete", request_body = RabbitUserNames, responses((status = NO_CONTENT)))]
async fn rabbit_delete_users(call: Call, Body(names): Body<RabbitUserNames>) -> Result<StatusCode> {
    let mut change = call.change().await?;
    for name in &names.users {
        let deleted = change.run(deletion(name));
        deleted.or_else(|error| if error.problem == Problem::NotFound { Ok(()) } else { Err(error) })?;
    }
    change.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

fn limits_of(accounts: Vec<Account>) -> Json<Vec<RabbitUserLimits>> {
    let all = accounts
        .into_iter()
        .map(|account| RabbitUserLimits { value: limits_to_json(account.limits), user: account.name });
    Json(all.filter(|limits| !limits.value.is_empty()).collect())
}

/// List users' limits
#[utoipa::path(get, path = "/api/user-limits", responses((status = OK, body = Vec<RabbitUserLimits>)))]
async fn rabbit_user_limits(Call { admin, who }: Call) -> Json<Vec<RabbitUserLimits>> {
    limits_of(accounts(&admin, &who))
}

/// Show a user's limits
#[utoipa::path(get, path = "/api/user-limits/{user}", responses((status = OK, body = Vec<RabbitUserLimits>)))]
async fn rabbit_limits_of_user(call: Call, Path(user): Path<String>) -> Result<Json<Vec<RabbitUserLimits>>> {
    Ok(limits_of(vec![account(&call.admin, &call.who, &user)?]))
}

/// Set a user's max-connections, max-channels or max-queues
#[utoipa::path(
    put, path = "/api/user-limits/{user}/{limit}", request_body = RabbitLimit, responses((status = NO_CONTENT))
)]
async fn rabbit_put_user_limit(call: Call, at: LimitPath, Body(body): Body<RabbitLimit>) -> Result<StatusCode> {
    set_user_limit(&call, at, &body.value).await
}

/// Lift a user's limit
#[utoipa::path(delete, path = "/api/user-limits/{user}/{limit}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_user_limit(call: Call, at: LimitPath) -> Result<StatusCode> {
    set_user_limit(&call, at, &(-1).into()).await
}

async fn set_user_limit(call: &Call, Path((name, limit)): LimitPath, value: &Value) -> Result<StatusCode> {
    let mut change = call.change().await?;
    let mut limits = change.directory().user(&name).map(|user| user.limits).unwrap_or_default();
    Limited::User.set_known(&mut limits, &limit, value)?;
    change.run(Step::SetLimits { user: name, limits })?;
    change.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
