//! `/api/permissions` and `/api/topic-permissions`

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;
use wardmq_admin::{Account, Change, Error, Problem, is_dev_guest};
use wardmq_http_api::{Call, Json, Path, Routes};

use crate::accounts::{account, accounts, plain, topic};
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

#[derive(Deserialize)]
struct Holder {
    vhost: String,
    user: String,
    /// Only in the path of one topic permission.
    exchange: Option<String>,
}

impl Holder {
    /// The guest of `--dev` is not stored, so there is nothing to give or to take.
    fn holds_everything_anyway(&self, change: &Change) -> bool {
        let directory = change.directory();
        is_dev_guest(change.author(), &self.user, directory) && directory.namespace(&self.vhost).is_ok()
    }
}

type Pick<T> = fn(&Account) -> Vec<Held<T>>;

fn find<T>(call: &Call, pick: Pick<T>, vhost: Option<&str>, user: Option<&str>) -> Result<Vec<Held<T>>> {
    let accounts = match user {
        Some(user) => vec![account(&call.admin, &call.who, user)?],
        None => accounts(&call.admin, &call.who),
    };
    vhost.map_or(Ok(()), |vhost| call.admin.point_out_missing(&call.who, vhost))?;
    Ok(accounts.iter().flat_map(pick).filter(|held| vhost.is_none_or(|vhost| held.vhost == vhost)).collect())
}

fn respond<T: Serialize>(listing: &Listing, found: &[Held<T>]) -> Result<Response> {
    listing.respond(found, |held| (&held.vhost, &held.user), |held| Some(*held))
}

fn missing(user: &str, vhost: &str) -> Failure {
    Failure::not_found(format_args!("{user:?} has no such permission in {vhost:?}"))
}

/// RabbitMQ answers a `PUT` for a user or a virtual host that does not exist with 400.
fn as_bad_request(error: Error) -> Failure {
    if error.problem == Problem::NotFound { Failure::invalid(error) } else { error.into() }
}

/// List permissions
#[utoipa::path(get, path = "/api/permissions", params(Listing), responses((status = OK, body = Vec<PermissionEntry>, description = "Each also has its `user` and `vhost`")))]
async fn rabbit_permissions(call: Call, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&call, plain, None, None)?)
}

/// List a user's permissions
#[utoipa::path(
    get, path = "/api/users/{name}/permissions", params(Listing),
    responses((status = OK, body = Vec<PermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_user_permissions(call: Call, Path(user): Path<String>, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&call, plain, None, Some(&user))?)
}

/// List the permissions in a virtual host
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/permissions", params(Listing),
    responses((status = OK, body = Vec<PermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_vhost_permissions(call: Call, Path(vhost): Path<String>, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&call, plain, Some(&vhost), None)?)
}

/// Show a user's permission in a virtual host
#[utoipa::path(
    get, path = "/api/permissions/{vhost}/{user}",
    responses((status = OK, body = PermissionEntry, description = "It also has its `user` and `vhost`"))
)]
async fn rabbit_permission(call: Call, Path(at): Path<Holder>) -> Result<Json<Held<PermissionEntry>>> {
    find(&call, plain, Some(&at.vhost), Some(&at.user))?.pop().map(Json).ok_or_else(|| missing(&at.user, &at.vhost))
}

/// Set a user's permission in a virtual host, which gives the scopes that allow the same
#[utoipa::path(
    put, path = "/api/permissions/{vhost}/{user}", request_body = PermissionEntry,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn rabbit_put_permission(
    call: Call,
    Path(at): Path<Holder>,
    Body(entry): Body<PermissionEntry>,
) -> Result<StatusCode> {
    let mut change = call.change().await?;
    if at.holds_everything_anyway(&change) {
        return Ok(StatusCode::NO_CONTENT);
    }
    entry.check()?;
    let given = vec![entry.within(&at.vhost)];
    let (created, _) = change.set_permissions(&at.user, given, Vec::new(), scopes_of).map_err(as_bad_request)?;
    change.commit().await?;
    Ok(put_status(created == [true]))
}

/// Remove a user's permission in a virtual host, with its scopes
#[utoipa::path(delete, path = "/api/permissions/{vhost}/{user}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_permission(call: Call, Path(at): Path<Holder>) -> Result<StatusCode> {
    let mut change = call.change().await?;
    if !at.holds_everything_anyway(&change) {
        change.clear_permission(&at.user, &at.vhost, scopes_of)?;
        change.commit().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// List topic permissions
#[utoipa::path(
    get, path = "/api/topic-permissions", params(Listing),
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_topic_permissions(call: Call, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&call, topic, None, None)?)
}

/// List a user's topic permissions
#[utoipa::path(
    get, path = "/api/users/{name}/topic-permissions", params(Listing),
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_user_topic_permissions(call: Call, Path(user): Path<String>, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&call, topic, None, Some(&user))?)
}

/// List the topic permissions in a virtual host
#[utoipa::path(
    get, path = "/api/vhosts/{vhost}/topic-permissions", params(Listing),
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_vhost_topic_permissions(call: Call, Path(vhost): Path<String>, listing: Listing) -> Result<Response> {
    respond(&listing, &find(&call, topic, Some(&vhost), None)?)
}

/// List a user's topic permissions in a virtual host
#[utoipa::path(
    get, path = "/api/topic-permissions/{vhost}/{user}",
    responses((status = OK, body = Vec<TopicPermissionEntry>, description = "Each also has its `user` and `vhost`"))
)]
async fn rabbit_topic_permission(call: Call, Path(at): Path<Holder>) -> Result<Json<Vec<Held<TopicPermissionEntry>>>> {
    let found = find(&call, topic, Some(&at.vhost), Some(&at.user))?;
    if found.is_empty() { Err(missing(&at.user, &at.vhost)) } else { Ok(Json(found)) }
}

/// Set a user's topic permission on an exchange, which denies the routing keys that do not match
#[utoipa::path(
    put, path = "/api/topic-permissions/{vhost}/{user}", request_body = TopicPermissionEntry,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn rabbit_put_topic_permission(
    call: Call,
    Path(at): Path<Holder>,
    Body(entry): Body<TopicPermissionEntry>,
) -> Result<StatusCode> {
    let mut change = call.change().await?;
    entry.check()?;
    let given = vec![entry.within(&at.vhost)];
    let (_, created) = change.set_permissions(&at.user, Vec::new(), given, scopes_of).map_err(as_bad_request)?;
    change.commit().await?;
    Ok(put_status(created == [true]))
}

/// Remove all of a user's topic permissions in a virtual host
#[utoipa::path(delete, path = "/api/topic-permissions/{vhost}/{user}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_topic_permissions(call: Call, Path(at): Path<Holder>) -> Result<StatusCode> {
    let exchange = at.exchange.as_deref();
    call.commit(|change| change.clear_topic_permissions(&at.user, &at.vhost, exchange, scopes_of)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a user's topic permission on one exchange
#[utoipa::path(delete, path = "/api/topic-permissions/{vhost}/{user}/{exchange}", responses((status = NO_CONTENT)))]
async fn rabbit_delete_topic_permission(call: Call, at: Path<Holder>) -> Result<StatusCode> {
    rabbit_delete_topic_permissions(call, at).await
}
