//! `/api/policies`

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{Action, Actor, Kind};
use wardmq_broker::{ApplyTo, Declaration, PolicyInfo, PolicySpec};

use super::acting::Acting;
use super::sight::{Sight, missing};
use super::table::{self, Object};
use super::{Body, Listing, Result, Routes, put_status};
use crate::Admin;
use crate::http::{Caller, Path};
use crate::service::standing_routes::author_names;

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
    #[serde(rename = "apply-to", default, deserialize_with = "super::body::or_default")]
    #[schema(value_type = String)]
    apply_to: ApplyTo,
    /// Of the policies that match, the highest is in force.
    #[serde(default, deserialize_with = "super::body::number")]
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
    let (sight, mut policies) = (Sight::of(admin, who), Vec::new());
    for vhost in sight.namespaces(vhost)? {
        let visible = admin
            .broker()
            .policies(&vhost)
            .into_iter()
            .filter(|policy| sight.allows(Kind::Policies, &vhost, &policy.spec.name));
        policies.extend(visible.map(|policy| PolicyView::of(&vhost, policy)));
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
    admin.access().authority(&who).may(Kind::Policies, Action::Get, &vhost, &name)?;
    let found = admin.broker().policies(&vhost).into_iter().find(|policy| policy.spec.name == name);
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
    wardmq_access::check_pattern_ends(&policy.pattern).map_err(super::Failure::invalid)?;
    let mut spec = PolicySpec::default();
    (spec.name, spec.pattern) = (name, policy.pattern.clone());
    (spec.apply_to, spec.priority, spec.definition) =
        (policy.apply_to, policy.priority, table::from_json(&policy.definition)?);
    let mut acting = Acting::begin(&admin, &who, &vhost)?;
    let rule = admin.access().authority(&who).may(Kind::Policies, Action::Update, &vhost, &spec.name)?;
    let stored = || admin.broker().policy(&vhost, &spec.name);
    let before = stored();
    let created = acting.declare(&Declaration::Policy(spec.clone()))?;
    if stored() != before {
        acting.note("policy.set", Kind::Policies, &spec.name, json!(policy)).rule = Some(rule.to_string());
    }
    acting.finish().await?;
    Ok(put_status(created))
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
    let mut acting = Acting::begin(&admin, &who, &vhost)?;
    let rule = admin.access().authority(&who).may(Kind::Policies, Action::Update, &vhost, &name)?;
    if !acting.client.delete_policy(&name)? {
        return Err(missing(Kind::Policies, &vhost, &name));
    }
    acting.note("policy.delete", Kind::Policies, &name, json!({})).rule = Some(rule.to_string());
    acting.finish().await?;
    Ok(StatusCode::NO_CONTENT)
}
