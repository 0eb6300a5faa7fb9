//! `/api/parameters` and `/api/global-parameters`

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{COMPONENTS, ShownParameter};
use wardmq_http_api::{Call, Json, Path, Routes};

use crate::body::Body;
use crate::failure::{Failure, Result, put_status};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_all_parameters))
        .routes(routes!(list_component_parameters))
        .routes(routes!(list_parameters))
        .routes(routes!(show_parameter, set_parameter, delete_parameter))
        .routes(routes!(list_global_parameters))
        .routes(routes!(show_global_parameter, set_global_parameter, delete_global_parameter))
}

#[derive(Deserialize, ToSchema)]
struct ParameterContent {
    value: Value,
}

#[derive(Serialize, ToSchema)]
struct ParameterView {
    component: String,
    vhost: String,
    name: String,
    /// With `****` for each password.
    value: Value,
    /// Whose rights it acts with.
    authors: Vec<String>,
}

impl From<ShownParameter> for ParameterView {
    fn from(ShownParameter { namespace, component, name, value, authors, .. }: ShownParameter) -> Self {
        Self { component, vhost: namespace, name, value, authors }
    }
}

#[derive(Serialize, ToSchema)]
struct GlobalParameterView {
    name: String,
    value: Value,
}

fn list(call: &Call, component: Option<&str>, vhost: Option<&str>, listing: &Listing) -> Result<Response> {
    if let Some(unknown) = component.filter(|component| !COMPONENTS.contains(component)) {
        return Err(Failure::not_found(format_args!("no component '{unknown}'; they are {}", COMPONENTS.join(", "))));
    }
    let all = call.visibility().namespaces(vhost)?.into_iter().flat_map(|name| call.visibility().parameters(&name));
    let chosen = all.filter(|it| component.is_none_or(|component| component == it.component));
    let views: Vec<_> = chosen.map(ParameterView::from).collect();
    listing.respond(&views, |view| (&view.vhost, &view.name), |view| Some(*view))
}

fn missing(component: &str, vhost: &str, name: &str) -> Failure {
    Failure::not_found(format_args!("no {component} '{name}' in vhost '{vhost}'"))
}

/// List the definitions of shovels and federation in every namespace
#[utoipa::path(get, path = "/api/parameters", params(Listing), responses((status = OK, body = Vec<ParameterView>)))]
async fn list_all_parameters(call: Call, listing: Listing) -> Result<Response> {
    list(&call, None, None, &listing)
}

/// List the parameters of `shovel`, `federation-upstream` or `federation-upstream-set` in every namespace
#[utoipa::path(
    get, path = "/api/parameters/{component}", params(Listing), responses((status = OK, body = Vec<ParameterView>))
)]
async fn list_component_parameters(call: Call, Path(component): Path<String>, listing: Listing) -> Result<Response> {
    list(&call, Some(&component), None, &listing)
}

/// List a component's parameters in a namespace
#[utoipa::path(
    get, path = "/api/parameters/{component}/{vhost}", params(Listing),
    responses((status = OK, body = Vec<ParameterView>))
)]
async fn list_parameters(
    call: Call,
    Path((component, vhost)): Path<(String, String)>,
    listing: Listing,
) -> Result<Response> {
    list(&call, Some(&component), Some(&vhost), &listing)
}

/// Show a parameter
#[utoipa::path(get, path = "/api/parameters/{component}/{vhost}/{name}", responses((status = OK, body = ParameterView)))]
async fn show_parameter(
    call: Call,
    Path((component, vhost, name)): Path<(String, String, String)>,
) -> Result<Json<ParameterView>> {
    let found = call.visibility().parameter(&vhost, &component, &name);
    Ok(Json(found.ok_or_else(|| missing(&component, &vhost, &name))?.into()))
}

/// Add or replace a parameter, which then acts with the caller's rights
#[utoipa::path(
    put, path = "/api/parameters/{component}/{vhost}/{name}", request_body = ParameterContent,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn set_parameter(
    Call { admin, who }: Call,
    Path((component, vhost, name)): Path<(String, String, String)>,
    Body(content): Body<ParameterContent>,
) -> Result<StatusCode> {
    Ok(put_status(admin.set_parameter(&who, (&vhost, &component, &name), content.value).await?))
}

/// Delete a parameter, and end its links
#[utoipa::path(delete, path = "/api/parameters/{component}/{vhost}/{name}", responses((status = NO_CONTENT)))]
async fn delete_parameter(
    Call { admin, who }: Call,
    Path((component, vhost, name)): Path<(String, String, String)>,
) -> Result<StatusCode> {
    let was_there = admin.delete_parameter(&who, (&vhost, &component, &name)).await?;
    was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(|| missing(&component, &vhost, &name))
}

fn missing_global(name: &str) -> Failure {
    Failure::not_found(format_args!("no global parameter '{name}'"))
}

/// List the global parameters
#[utoipa::path(get, path = "/api/global-parameters", responses((status = OK, body = Vec<GlobalParameterView>)))]
async fn list_global_parameters(Call { admin, who }: Call) -> Json<Vec<GlobalParameterView>> {
    Json(admin.global_parameters(&who).into_iter().map(|(name, value)| GlobalParameterView { name, value }).collect())
}

/// Show a global parameter
#[utoipa::path(get, path = "/api/global-parameters/{name}", responses((status = OK, body = GlobalParameterView)))]
async fn show_global_parameter(
    Call { admin, who }: Call,
    Path(name): Path<String>,
) -> Result<Json<GlobalParameterView>> {
    let value = admin.global_parameters(&who).remove(&name).ok_or_else(|| missing_global(&name))?;
    Ok(Json(GlobalParameterView { name, value }))
}

/// Add or replace a global parameter
#[utoipa::path(
    put, path = "/api/global-parameters/{name}", request_body = ParameterContent,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn set_global_parameter(
    Call { admin, who }: Call,
    Path(name): Path<String>,
    Body(content): Body<ParameterContent>,
) -> Result<StatusCode> {
    Ok(put_status(!admin.set_global_parameter(&who, &name, Some(&content.value)).await?))
}

/// Delete a global parameter
#[utoipa::path(delete, path = "/api/global-parameters/{name}", responses((status = NO_CONTENT)))]
async fn delete_global_parameter(Call { admin, who }: Call, Path(name): Path<String>) -> Result<StatusCode> {
    let was_there = admin.set_global_parameter(&who, &name, None).await?;
    was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(|| missing_global(&name))
}
