//! `/api/ward/resource`, `resources` and `routes`. A queue's name may be any text, `..` too, so none goes in a path.

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Pattern, SubjectName};
use wardmq_admin::{
    AclOutcome, Change, GrantOn, PatternGrantView, ResourceKind, ResourceRef, ResourceView, Revocation, RouteState,
    RouteView, RunMode, Transferred, default_namespace, parse_actions,
};

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Query, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_resources))
        .routes(routes!(show_resource))
        .routes(routes!(grant))
        .routes(routes!(revoke))
        .routes(routes!(transfer))
        .routes(routes!(transfer_all))
        .routes(routes!(list_pattern_grants))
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
    /// Only what has a grant.
    #[serde(default)]
    shared: bool,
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
    /// Words that must all be in its ends, key, kind or authors, in any letter case.
    search: Option<String>,
    /// The most to list.
    limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct GrantEdit {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    kind: ResourceKind,
    /// Of one queue or exchange. Give this or `on`.
    name: Option<String>,
    /// A pattern. It covers what the owner owns under it, now or later.
    on: Option<String>,
    /// With `on`: the owner, if that is not the caller.
    #[serde(rename = "as")]
    owner: Option<String>,
    /// A pattern over routing keys, which narrows `publish` or `bind`.
    key: Option<String>,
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

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewOwnerOfAll {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    /// The default is both kinds.
    kind: Option<ResourceKind>,
    /// A pattern.
    on: String,
    /// `NAME`, `user:NAME`, `group:NAME` or `REALM/NAME`.
    subject: String,
}

enum Granted {
    One(ResourceRef, Option<Pattern>),
    All(GrantOn),
}

impl GrantEdit {
    fn target(self, call: &Call, change: &Change<'_>, subject: &SubjectName) -> Result<Granted> {
        let Self { namespace, kind, name, on, owner, key, .. } = self;
        let keys = key.map(|text| text.parse()).transpose()?;
        match (name, on) {
            (Some(name), None) if owner.is_none() => Ok(Granted::One(call.admin.find(kind, &namespace, &name), keys)),
            (None, Some(on)) => {
                let (owner, subject) = (change.giving_as(owner.as_deref())?, subject.clone());
                Ok(Granted::All(GrantOn { namespace, owner, subject, kind: kind.into(), names: on.parse()?, keys }))
            }
            _ => Err(Error::invalid("give either `name`, or `on` and perhaps `as`")),
        }
    }
}

fn new_holder(text: &str) -> Result<SubjectName> {
    let subject: SubjectName = text.parse()?;
    subject.check_ends()?;
    Ok(subject)
}

/// List a namespace's queues and exchanges with their owners and grants
#[utoipa::path(get, path = "/api/ward/resources", params(ResourceFilter), responses((status = OK, body = Vec<ResourceView>)))]
async fn list_resources(call: Call, Query(filter): Query<ResourceFilter>) -> Result<Json<Vec<ResourceView>>> {
    Ok(Json(call.admin.resources(&call.who, &filter.namespace, filter.kind, filter.shared)?))
}

/// Show the owner and grants of a queue or an exchange
#[utoipa::path(get, path = "/api/ward/resource", params(ResourceName), responses((status = OK, body = ResourceView)))]
async fn show_resource(Call { admin, who }: Call, Query(named): Query<ResourceName>) -> Result<Json<ResourceView>> {
    Ok(Json(admin.resource(&who, &admin.find(named.kind, &named.namespace, &named.name))?))
}

/// Grant actions on a queue or an exchange, or on all of an owner's under a pattern
#[utoipa::path(post, path = "/api/ward/resource/grant", request_body = GrantEdit, responses((status = OK, body = AclOutcome)))]
async fn grant(call: Call, Json(edit): Json<GrantEdit>) -> Result<Json<AclOutcome>> {
    let (subject, actions) = (new_holder(&edit.subject)?, parse_actions(edit.kind.into(), &edit.actions)?);
    let change = call.change().await?;
    Ok(Json(match edit.target(&call, &change, &subject)? {
        Granted::One(target, keys) => change.grant(&target, &subject, (actions, keys.as_ref())).await?,
        Granted::All(on) => change.grant_on(&on, actions).await?,
    }))
}

/// Take back granted actions or a reply right
#[utoipa::path(post, path = "/api/ward/resource/revoke", params(RunMode), request_body = GrantEdit, responses((status = OK, body = AclOutcome)))]
async fn revoke(call: Call, Query(mode): Query<RunMode>, Json(edit): Json<GrantEdit>) -> Result<Json<AclOutcome>> {
    let (subject, revocation) = (edit.subject.parse()?, Revocation::parse(edit.kind.into(), &edit.actions)?);
    let change = call.change().await?;
    Ok(Json(match edit.target(&call, &change, &subject)? {
        Granted::One(target, keys) => change.revoke(&target, &subject, (revocation, keys.as_ref()), mode).await?,
        Granted::All(on) => change.revoke_on(&on, revocation.actions_alone()?, mode).await?,
    }))
}

/// Give a queue or an exchange a new owner
#[utoipa::path(post, path = "/api/ward/resource/transfer", params(RunMode), request_body = NewOwner, responses((status = OK, body = AclOutcome)))]
async fn transfer(call: Call, Query(mode): Query<RunMode>, Json(new): Json<NewOwner>) -> Result<Json<AclOutcome>> {
    let owner = new_holder(&new.subject)?;
    let change = call.change().await?;
    Ok(Json(change.transfer(&call.admin.find(new.kind, &new.namespace, &new.name), &owner, mode).await?))
}

/// Give all queues and exchanges under a pattern a new owner, with the routes between them
#[utoipa::path(post, path = "/api/ward/resources/transfer", params(RunMode), request_body = NewOwnerOfAll, responses((status = OK, body = Transferred)))]
async fn transfer_all(
    call: Call,
    Query(mode): Query<RunMode>,
    Json(new): Json<NewOwnerOfAll>,
) -> Result<Json<Transferred>> {
    let (owner, names) = (new_holder(&new.subject)?, new.on.parse()?);
    let change = call.change().await?;
    Ok(Json(change.transfer_all((&new.namespace, new.kind.map(Into::into), &names), &owner, mode).await?))
}

/// List a namespace's grants on patterns
#[utoipa::path(get, path = "/api/ward/pattern-grants", params(ResourceFilter), responses((status = OK, body = Vec<PatternGrantView>)))]
async fn list_pattern_grants(call: Call, Query(filter): Query<ResourceFilter>) -> Result<Json<Vec<PatternGrantView>>> {
    Ok(Json(call.admin.pattern_grants(&call.who, &filter.namespace, filter.kind.map(Into::into))?))
}

/// List routes with their authors
#[utoipa::path(get, path = "/api/ward/routes", params(RouteFilter), responses((status = OK, body = Vec<RouteView>)))]
async fn list_routes(Call { admin, who }: Call, Query(filter): Query<RouteFilter>) -> Result<Json<Vec<RouteView>>> {
    let all = admin.routes(&who, &filter.namespace, filter.state)?.into_iter();
    let found = all.filter(|route| filter.search.as_ref().is_none_or(|words| route.mentions(words)));
    Ok(Json(found.take(filter.limit.unwrap_or(usize::MAX)).collect()))
}
