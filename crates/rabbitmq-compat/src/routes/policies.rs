//! `/api/policies`

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Actor, Kind};
use wardmq_admin::table::Object;
use wardmq_admin::{Admin, ApplyTo, Declaration, PolicyInfo, PolicySpec, Visibility, author_names, table};
use wardmq_http_api::{Caller, Path, Routes};

use crate::body::Body;
use crate::failure::{Failure, Result, missing, put_status};
use crate::listing::Listing;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_all_policies)).routes(routes!(list_policies)).routes(routes!(
        show_policy,
        set_policy,
        delete_policy
    ))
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
    #[schema(value_type = Object)]
    definition: Object,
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
        Self {
            vhost: vhost.to_owned(),
            name,
            content,
            author: author_names(&policy.authors).0,
            authors: author_names(&policy.authors).1,
            suspended_on: policy.suspended_on,
        }
    }
}

fn list(admin: &Admin, who: &Actor, vhost: Option<&str>, listing: &Listing) -> Result<Response> {
    let (visibility, mut policies) = (Visibility::of(admin, who), Vec::new());
    for vhost in visibility.namespaces(vhost)? {
        policies.extend(visibility.policies(&vhost).map(|policy| PolicyView::of(&vhost, policy)));
    }
    listing.respond(policies.iter().collect(), |policy| (&policy.vhost, &policy.name), |policy| Some(*policy))
}

/// List the policies of every namespace
#[utoipa::path(get, path = "/api/policies", tag = "rabbitmq", params(Listing), responses((status = OK, body = Vec<PolicyView>)))]
async fn list_all_policies(State(admin): State<Admin>, Caller(who): Caller, listing: Listing) -> Result<Response> {
    list(&admin, &who, None, &listing)
}

/// List the policies of a namespace
#[utoipa::path(
    get, path = "/api/policies/{vhost}", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<PolicyView>))
)]
async fn list_policies(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    list(&admin, &who, Some(&vhost), &listing)
}

/// Show a policy
#[utoipa::path(
    get, path = "/api/policies/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    responses((status = OK, body = PolicyView))
)]
async fn show_policy(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Result<Response> {
    let found = Visibility::of(&admin, &who).policy(&vhost, &name)?;
    Ok(listing.respond_one(PolicyView::of(&vhost, found.ok_or_else(|| missing(Kind::Policies, &vhost, &name))?)))
}

/// Add or replace a policy, which then acts with the caller's rights
#[utoipa::path(
    put, path = "/api/policies/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    request_body = PolicyContent, responses((status = CREATED), (status = NO_CONTENT))
)]
async fn set_policy(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    Body(policy): Body<PolicyContent>,
) -> Result<StatusCode> {
    wardmq_access::check_pattern_ends(&policy.pattern).map_err(Failure::invalid)?;
    let mut spec = PolicySpec::default();
    (spec.name, spec.pattern) = (name, policy.pattern.clone());
    (spec.apply_to, spec.priority, spec.definition) =
        (policy.apply_to, policy.priority, table::from_json(&policy.definition)?);
    Ok(put_status(admin.declare(&who, &vhost, &Declaration::Policy(spec)).await?))
}

/// Delete a policy
#[utoipa::path(
    delete, path = "/api/policies/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    responses((status = NO_CONTENT))
)]
async fn delete_policy(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let removed = admin.delete_policy(&who, &vhost, &name).await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| missing(Kind::Policies, &vhost, &name))
}
