//! `/api/ward/situation`, `may`, `holdings` and `flow`, from which the console builds its pages.

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use wardmq_admin::{FlowView, Holdings, Proposal, ResourceKind, Situation, default_namespace};

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Query, Routes};

/// It changes nothing, and is a POST only because its questions do not fit in a URL.
pub(crate) const MAY: &str = "/api/ward/may";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_situation))
        .routes(routes!(may))
        .routes(routes!(show_holdings))
        .routes(routes!(show_flow))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Holder {
    /// `NAME`, `user:NAME` or `group:NAME`. The default is the caller.
    subject: Option<String>,
    /// Only the queues and exchanges that were shared with the caller without `get`.
    #[serde(default)]
    unlisted: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Around {
    /// The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    #[param(inline)]
    kind: ResourceKind,
    name: String,
    /// Only those of its own routes with this text in their key or in the name of their other end.
    #[serde(default)]
    filter: String,
}

/// Show what the caller can do anywhere, with the alarms and suspended routes
#[utoipa::path(get, path = "/api/ward/situation", responses((status = OK, body = Situation)))]
async fn show_situation(Call { admin, who }: Call) -> Result<Json<Situation>> {
    Ok(Json(admin.situation(&who)?))
}

/// Say of each operation whether the caller would be allowed it, without a record
#[utoipa::path(post, path = "/api/ward/may", request_body = Vec<Proposal>, responses((status = OK, body = Vec<bool>)))]
async fn may(Call { admin, who }: Call, Json(proposals): Json<Vec<Proposal>>) -> Result<Json<Vec<bool>>> {
    Ok(Json(admin.may(&who, &proposals)?))
}

/// Show the scopes, resources, reservations and pattern grants of a user or a group
#[utoipa::path(get, path = "/api/ward/holdings", params(Holder), responses((status = OK, body = Holdings)))]
async fn show_holdings(Call { admin, who }: Call, Query(holder): Query<Holder>) -> Result<Json<Holdings>> {
    let subject = holder.subject.map(|name| name.parse()).transpose()?;
    Ok(Json(admin.holdings_of(&who, subject.as_ref(), holder.unlisted)?))
}

/// Show what feeds a queue or an exchange, and where its messages go
#[utoipa::path(get, path = "/api/ward/flow", params(Around), responses((status = OK, body = FlowView)))]
async fn show_flow(Call { admin, who }: Call, Query(around): Query<Around>) -> Result<Json<FlowView>> {
    Ok(Json(admin.flow(&who, &admin.find(around.kind, &around.namespace, &around.name), &around.filter)?))
}
