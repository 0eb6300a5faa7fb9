//! `/api/permissions` and `/api/topic-permissions`

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use utoipa_axum::routes;
use wardmq_access::Actor;
use wardmq_admin::{Account, Admin, Error, Problem, is_dev_guest};
use wardmq_http_api::{Caller, Json, Path, Routes};

use crate::accounts::{account, accounts};
use crate::body::Body;
use crate::definitions::{Held, PermissionEntry, TopicPermissionEntry};
use crate::failure::{Failure, Result, put_status};
use crate::listing::Listing;
use crate::rights::scopes_of;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rabbit_permissions))
        .routes(routes!(rabbit_user_permissions))
        .routes(routes!(rabbit_vhost_permissions))
        .routes(routes!(rabbit_permission, rabbit_put_permission, rabbit_delete_permission))
        .routes(routes!(rabbit_topic_permissions))
        .routes(routes!(rabbit_user_topic_permissions))
        .routes(routes!(rabbit_vhost_topic_permissions))
        .routes(routes!(rabbit_topic_permission, rabbit_put_topic_permission, rabbit_delete_topic_permissions))
        .routes(routes!(rabbit_delete_topic_permission))
}

type Pick<T> = fn(Account) -> Vec<Held<T>>;

fn plain(account: Account) -> Vec<Held<PermissionEntry>> {
    account.permissions.into_iter().map(|given| PermissionEntry::of(&account.name, given)).collect()
}

fn topic(account: Account) -> Vec<Held<TopicPermissionEntry>> {
    account.topic_permissions.into_iter().map(|given| TopicPermissionEntry::of(&account.name, given)).collect()
}

fn find<T>(admin: &Admin, who: &Actor, pick: Pick<T>, vhost: Option<&str>, user: Option<&str>) -> Result<Vec<Held<T>>> {
    let accounts = match user {
        Some(user) => vec![account(admin, who, user)?],
        None => accounts(admin, who),
    };
    vhost.map_or(Ok(()), |vhost| admin.point_out_missing(who, vhost))?;
    Ok(accounts.into_iter().flat_map(pick).filter(|held| vhost.is_none_or(|vhost| held.vhost == vhost)).collect())
}

fn respond<T: Serialize>(listing: &Listing, found: &[Held<T>]) -> Result<Response> {
    listing.respond(found.iter().collect(), |held| (&held.vhost, &held.user), |held| Some(*held))
}

fn missing(user: &str, vhost: &str) -> Failure {
    Failure::not_found(format_args!("{user:?} has no such permission in {vhost:?}"))
}

/// RabbitMQ answers a `PUT` for a user or a virtual host that does not exist with 400.
fn as_bad_request(error: Error) -> Failure {
    if error.problem == Problem::NotFound { Failure::invalid(error) } else { error.into() }
}

/// List permissions
#[utoipa::path(get, path = "/api/permissions", tag = "rabbitmq", params(Listing), responses((status = OK, body = Vec<PermissionEntry>, description = "Each also has its `user` and `vhost`")))]
async fn rabbit_permissions(State(admin): State<Admin>, Caller(who): Caller, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&admin, &who, plain, None, None)?)
}

/// List a user's permissions
#[utoipa::path(
    get, path = "/api/users/{name}/permissions", tag = "rabbitmq", params(("name" = String, Path), Listing),
    responses((status = OK, body = Vec<PermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_user_permissions(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(user): Path<String>,
    listing: Listing,
) -> Result<Response> {
    respond(&listing, &find(&admin, &who, plain, None, Some(&user))?)
}

/// List the permissions in a virtual host
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/permissions", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<PermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_vhost_permissions(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    respond(&listing, &find(&admin, &who, plain, Some(&vhost), None)?)
}

/// Show a user's permission in a virtual host
#[utoipa::path(
    get, path = "/api/permissions/{vhost}/{user}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("user" = String, Path)), responses((status = OK, body = PermissionEntry, description = "It also has its `user` and `vhost`"))
)]
async fn rabbit_permission(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user)): Path<(String, String)>,
) -> Result<Json<Held<PermissionEntry>>> {
    find(&admin, &who, plain, Some(&vhost), Some(&user))?.pop().map(Json).ok_or_else(|| missing(&user, &vhost))
}

/// Set a user's permission in a virtual host, which gives the scopes that allow the same
#[utoipa::path(
    put, path = "/api/permissions/{vhost}/{user}", tag = "rabbitmq", request_body = PermissionEntry,
    params(("vhost" = String, Path), ("user" = String, Path)), responses((status = CREATED), (status = NO_CONTENT))
)]
async fn rabbit_put_permission(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user)): Path<(String, String)>,
    Body(entry): Body<PermissionEntry>,
) -> Result<StatusCode> {
    let mut change = admin.change(&who).await?;
    if is_dev_guest(&who, &user, change.directory()) && change.directory().namespace(&vhost).is_ok() {
        return Ok(StatusCode::NO_CONTENT);
    }
    entry.check()?;
    let (created, _) =
        change.set_permissions(&user, vec![entry.within(&vhost)], Vec::new(), scopes_of).map_err(as_bad_request)?;
    change.commit().await?;
    Ok(put_status(created == [true]))
}

/// Remove a user's permission in a virtual host, with its scopes
#[utoipa::path(
    delete, path = "/api/permissions/{vhost}/{user}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("user" = String, Path)), responses((status = NO_CONTENT))
)]
async fn rabbit_delete_permission(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user)): Path<(String, String)>,
) -> Result<StatusCode> {
    let mut change = admin.change(&who).await?;
    change.clear_permission(&user, &vhost, scopes_of)?;
    change.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List topic permissions
#[utoipa::path(
    get, path = "/api/topic-permissions", tag = "rabbitmq", params(Listing),
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_topic_permissions(
    State(admin): State<Admin>,
    Caller(who): Caller,
    listing: Listing,
) -> Result<Response> {
    respond(&listing, &find(&admin, &who, topic, None, None)?)
}

/// List a user's topic permissions
#[utoipa::path(
    get, path = "/api/users/{name}/topic-permissions", tag = "rabbitmq", params(("name" = String, Path), Listing),
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_user_topic_permissions(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(user): Path<String>,
    listing: Listing,
) -> Result<Response> {
    respond(&listing, &find(&admin, &who, topic, None, Some(&user))?)
}

/// List the topic permissions in a virtual host
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/topic-permissions", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_vhost_topic_permissions(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    respond(&listing, &find(&admin, &who, topic, Some(&vhost), None)?)
}

/// List a user's topic permissions in a virtual host
#[utoipa::path(
    get, path = "/api/topic-permissions/{vhost}/{user}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("user" = String, Path)), responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_topic_permission(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user)): Path<(String, String)>,
) -> Result<Json<Vec<Held<TopicPermissionEntry>>>> {
    let found = find(&admin, &who, topic, Some(&vhost), Some(&user))?;
    if found.is_empty() { Err(missing(&user, &vhost)) } else { Ok(Json(found)) }
}

/// Set a user's topic permission on an exchange, which denies the routing keys that do not match
#[utoipa::path(
    put, path = "/api/topic-permissions/{vhost}/{user}", tag = "rabbitmq", request_body = TopicPermissionEntry,
    params(("vhost" = String, Path), ("user" = String, Path)), responses((status = CREATED), (status = NO_CONTENT))
)]
async fn rabbit_put_topic_permission(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user)): Path<(String, String)>,
    Body(entry): Body<TopicPermissionEntry>,
) -> Result<StatusCode> {
    let mut change = admin.change(&who).await?;
    entry.check()?;
    let (_, created) =
        change.set_permissions(&user, Vec::new(), vec![entry.within(&vhost)], scopes_of).map_err(as_bad_request)?;
    change.commit().await?;
    Ok(put_status(created == [true]))
}

/// Remove all of a user's topic permissions in a virtual host
#[utoipa::path(
    delete, path = "/api/topic-permissions/{vhost}/{user}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("user" = String, Path)), responses((status = NO_CONTENT))
)]
async fn rabbit_delete_topic_permissions(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user)): Path<(String, String)>,
) -> Result<StatusCode> {
    clear_topic(&admin, &who, &vhost, &user, None).await
}

/// Remove a user's topic permission on one exchange
#[utoipa::path(
    delete, path = "/api/topic-permissions/{vhost}/{user}/{exchange}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("user" = String, Path), ("exchange" = String, Path)), responses((status = NO_CONTENT))
)]
async fn rabbit_delete_topic_permission(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, user, exchange)): Path<(String, String, String)>,
) -> Result<StatusCode> {
    clear_topic(&admin, &who, &vhost, &user, Some(&exchange)).await
}

async fn clear_topic(
    admin: &Admin,
    who: &Actor,
    vhost: &str,
    user: &str,
    exchange: Option<&str>,
) -> Result<StatusCode> {
    let mut change = admin.change(who).await?;
    change.clear_topic_permissions(user, vhost, exchange, scopes_of)?;
    change.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
