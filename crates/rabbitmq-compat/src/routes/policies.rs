//! `/api/policies` and `/api/operator-policies`

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::Kind;
use wardmq_admin::table::Object;
use wardmq_admin::{ApplyTo, Declaration, PolicyEntry, PolicyInfo, PolicySpec, author_names, table};
use wardmq_http_api::{Call, Path, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use crate::body::Body;
use crate::failure::{Failure, Result, put_status};
use crate::listing::Listing;
use crate::paths::Place;

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_policies))
        .routes(routes!(show_policy, set_policy, delete_policy))
        .merge(for_one_or_all(routes!(list_operator_policies)))
        .routes(routes!(show_operator_policy, set_operator_policy, delete_operator_policy))
}

#[derive(Serialize, Deserialize, ToSchema)]
struct PolicyContent {
    /// A regular expression, not anchored.
    pattern: String,
    /// `all` (the default), `queues`, `classic_queues`, `quorum_queues` or `exchanges`.
    #[serde(rename = "apply-to", default, deserialize_with = "crate::body::or_default")]
    #[schema(value_type = String)]
    apply_to: ApplyTo,
    /// Of the policies that match, the highest is in force.
    #[serde(default, deserialize_with = "crate::body::number")]
    priority: i64,
    #[serde(deserialize_with = "table::object")]
    definition: Object,
}

impl PolicyContent {
    fn into_declaration(self, name: &str, is_operator: bool) -> Result<Declaration> {
        wardmq_access::check_pattern_ends(&self.pattern).map_err(Failure::invalid)?;
        let mut spec = PolicySpec::default();
        (spec.name, spec.pattern, spec.is_operator) = (name.into(), self.pattern, is_operator);
        (spec.apply_to, spec.priority) = (self.apply_to, self.priority);
        spec.definition = table::from_json(&self.definition)?;
        Ok(Declaration::Policy(spec))
    }
}

#[derive(Serialize, ToSchema)]
struct PolicyView {
    vhost: String,
    name: String,
    #[serde(flatten)]
    content: PolicyContent,
    /// Whose rights it acts with.
    author: String,
    /// Whose rights it acts with. `author` is the earliest of them.
    authors: Vec<String>,
    /// On how many matching queues and exchanges none of them holds the rights.
    suspended_on: usize,
}

impl PolicyView {
    fn of(vhost: &str, policy: PolicyInfo) -> Self {
        let PolicySpec { name, pattern, apply_to, priority, definition, .. } = policy.spec;
        let content = PolicyContent { pattern, apply_to, priority, definition: table::to_json(definition.view()) };
        let (author, authors) = author_names(&policy.authors);
        Self { vhost: vhost.to_owned(), name, content, author, authors, suspended_on: policy.suspended_on }
    }
}

/// List the policies of a namespace
#[utoipa::path(get, path = "/api/policies/{vhost}", params(Listing), responses((status = OK, body = Vec<PolicyView>)))]
async fn list_policies(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let mut policies = Vec::new();
    for vhost in call.visibility().namespaces(within.vhost.as_deref())? {
        policies.extend(call.visibility().policies(&vhost).map(|policy| PolicyView::of(&vhost, policy)));
    }
    listing.respond(&policies, |policy| (&policy.vhost, &policy.name), |policy| Some(*policy))
}

/// Show a policy
#[utoipa::path(get, path = "/api/policies/{vhost}/{name}", responses((status = OK, body = PolicyView)))]
async fn show_policy(call: Call, at: Place, listing: Listing) -> Result<Response> {
    let found = call.visibility().policy(&at.vhost, &at.name)?;
    Ok(listing.respond_one(PolicyView::of(&at.vhost, found.ok_or_else(|| at.missing(Kind::Policies))?)))
}

/// Add or replace a policy, which then acts with the caller's rights
#[utoipa::path(
    put, path = "/api/policies/{vhost}/{name}", request_body = PolicyContent,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn set_policy(Call { admin, who }: Call, at: Place, Body(policy): Body<PolicyContent>) -> Result<StatusCode> {
    Ok(put_status(admin.declare(&who, &at.vhost, &policy.into_declaration(&at.name, false)?).await?))
}

/// Delete a policy
#[utoipa::path(delete, path = "/api/policies/{vhost}/{name}", responses((status = NO_CONTENT)))]
async fn delete_policy(Call { admin, who }: Call, at: Place) -> Result<StatusCode> {
    let removed = admin.delete_policy(&who, &at.vhost, &at.name).await?;
    at.delete_status(Kind::Policies, removed)
}

/// List the operator policies of a namespace
#[utoipa::path(
    get, path = "/api/operator-policies/{vhost}", params(Listing), responses((status = OK, body = Vec<PolicyEntry>))
)]
async fn list_operator_policies(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let mut policies = Vec::new();
    for vhost in call.visibility().namespaces(within.vhost.as_deref())? {
        let each = call.visibility().operator_policies(&vhost);
        policies.extend(each.map(|spec| PolicyEntry::of(spec, Some(vhost.clone()))));
    }
    listing.respond(&policies, |it| (it.vhost.as_deref().unwrap_or_default(), &it.name), |it| Some(*it))
}

/// Show an operator policy
#[utoipa::path(get, path = "/api/operator-policies/{vhost}/{name}", responses((status = OK, body = PolicyEntry)))]
async fn show_operator_policy(call: Call, at: Place, listing: Listing) -> Result<Response> {
    let found = call.visibility().operator_policies(&at.vhost).find(|spec| spec.name == at.name);
    Ok(listing.respond_one(PolicyEntry::of(found.ok_or_else(|| at.missing(Kind::Policies))?, Some(at.vhost))))
}

/// Add or replace an operator policy, whose limits no owner can raise
#[utoipa::path(
    put, path = "/api/operator-policies/{vhost}/{name}", request_body = PolicyContent,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn set_operator_policy(
    Call { admin, who }: Call,
    at: Place,
    Body(policy): Body<PolicyContent>,
) -> Result<StatusCode> {
    Ok(put_status(admin.declare(&who, &at.vhost, &policy.into_declaration(&at.name, true)?).await?))
}

/// Delete an operator policy
#[utoipa::path(delete, path = "/api/operator-policies/{vhost}/{name}", responses((status = NO_CONTENT)))]
async fn delete_operator_policy(Call { admin, who }: Call, at: Place) -> Result<StatusCode> {
    let removed = admin.delete_operator_policy(&who, &at.vhost, &at.name).await?;
    at.delete_status(Kind::Policies, removed)
}
