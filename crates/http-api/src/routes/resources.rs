//! `/api/ward/resource`, `resources` and `routes`. A queue's name may be any text, `..` too, so none goes in a path.

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::SubjectName;
use wardmq_admin::{
    AclOutcome, ResourceKind, ResourceView, Revocation, RouteState, RouteView, RunMode, default_namespace,
    parse_actions,
};

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Query, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_resources))
        .routes(routes!(show_resource))
        .routes(routes!(grant))
        .routes(routes!(revoke))
        .routes(routes!(transfer))
        .routes(routes!(list_routes))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ResourceFilter {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    #[param(inline)]
    kind: Option<ResourceKind>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ResourceName {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    #[param(inline)]
    kind: ResourceKind,
    name: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RouteFilter {
    /// A namespace, or `*` for all. The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    #[param(inline)]
    state: Option<RouteState>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct GrantEdit {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    kind: ResourceKind,
    name: String,
    /// `NAME`, `user:NAME`, `group:NAME` or `REALM/NAME`.
    subject: String,
    /// `*` is every action. In a revocation, `reply` is the subject's reply right, which `publish` ends too.
    actions: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewOwner {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    kind: ResourceKind,
    name: String,
    /// `NAME`, `user:NAME`, `group:NAME` or `REALM/NAME`.
    subject: String,
}

fn new_holder(text: &str) -> Result<SubjectName> {
    let subject: SubjectName = text.parse()?;
    subject.check_ends()?;
    Ok(subject)
}

/// List a namespace's queues and exchanges with their owners and grants
#[utoipa::path(get, path = "/api/ward/resources", params(ResourceFilter), responses((status = OK, body = Vec<ResourceView>)))]
async fn list_resources(call: Call, Query(filter): Query<ResourceFilter>) -> Result<Json<Vec<ResourceView>>> {
    Ok(Json(call.admin.resources(&call.who, &filter.namespace, filter.kind)?))
}

/// Show the owner and grants of a queue or an exchange
#[utoipa::path(get, path = "/api/ward/resource", params(ResourceName), responses((status = OK, body = ResourceView)))]
async fn show_resource(Call { admin, who }: Call, Query(named): Query<ResourceName>) -> Result<Json<ResourceView>> {
    Ok(Json(admin.resource(&who, &admin.find(named.kind, &named.namespace, &named.name))?))
}

/// Grant actions on a queue or an exchange
#[utoipa::path(post, path = "/api/ward/resource/grant", request_body = GrantEdit, responses((status = OK, body = AclOutcome)))]
async fn grant(call: Call, Json(edit): Json<GrantEdit>) -> Result<Json<AclOutcome>> {
    let (subject, actions) = (new_holder(&edit.subject)?, parse_actions(edit.kind.into(), &edit.actions)?);
    let change = call.change().await?;
    Ok(Json(change.grant(&call.admin.find(edit.kind, &edit.namespace, &edit.name), &subject, actions).await?))
}

/// Take back granted actions or a reply right
#[utoipa::path(post, path = "/api/ward/resource/revoke", params(RunMode), request_body = GrantEdit, responses((status = OK, body = AclOutcome)))]
async fn revoke(call: Call, Query(mode): Query<RunMode>, Json(edit): Json<GrantEdit>) -> Result<Json<AclOutcome>> {
    let (subject, revocation) = (edit.subject.parse()?, Revocation::parse(edit.kind.into(), &edit.actions)?);
    let change = call.change().await?;
    Ok(Json(change.revoke(&call.admin.find(edit.kind, &edit.namespace, &edit.name), &subject, revocation, mode).await?))
}

/// Give a queue or an exchange a new owner
#[utoipa::path(post, path = "/api/ward/resource/transfer", params(RunMode), request_body = NewOwner, responses((status = OK, body = AclOutcome)))]
async fn transfer(call: Call, Query(mode): Query<RunMode>, Json(new): Json<NewOwner>) -> Result<Json<AclOutcome>> {
    let owner = new_holder(&new.subject)?;
    let change = call.change().await?;
    Ok(Json(change.transfer(&call.admin.find(new.kind, &new.namespace, &new.name), &owner, mode).await?))
}

/// List routes with their authors
#[utoipa::path(get, path = "/api/ward/routes", params(RouteFilter), responses((status = OK, body = Vec<RouteView>)))]
async fn list_routes(Call { admin, who }: Call, Query(filter): Query<RouteFilter>) -> Result<Json<Vec<RouteView>>> {
    Ok(Json(admin.routes(&who, &filter.namespace, filter.state)?))
}
