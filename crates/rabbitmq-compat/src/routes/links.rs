//! How shovels and federation links are doing: `/api/shovels` and `/api/federation-links`.

use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{LinkName, LinkState, ShownLink};
use wardmq_http_api::{Call, Json, Path, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use super::node::node_name;
use crate::failure::{Failure, Result};
use crate::listing::Listing;
use crate::paths::Place;

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_shovels))
        .merge(for_one_or_all(routes!(list_federation_links)))
        .routes(routes!(show_shovel, delete_shovel))
        .routes(routes!(restart_shovel))
        .routes(routes!(restart_federation_link))
}

/// What both kinds of link show.
#[derive(Serialize, ToSchema)]
struct LinkFigures {
    node: &'static str,
    vhost: String,
    /// When it came into its state, in UTC.
    timestamp: String,
    /// Why no messages flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// What its destination has confirmed since the link started.
    forwarded: u64,
    /// What it holds, and is not confirmed yet.
    pending: u64,
    /// How often it has failed since it started.
    failures: u64,
}

impl LinkFigures {
    fn of(ShownLink { status, parameter, .. }: &ShownLink) -> Self {
        Self {
            node: node_name(),
            vhost: parameter.namespace.clone(),
            timestamp: humantime::format_rfc3339_seconds(status.since).to_string().replace('T', " ").replace('Z', ""),
            reason: status.state.reason().map(Into::into),
            forwarded: status.forwarded,
            pending: status.pending,
            failures: status.failures,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ShovelView {
    name: String,
    /// Always `dynamic`.
    #[serde(rename = "type")]
    kind: &'static str,
    /// `starting`, `running`, or `terminated` while it waits to try again or for rights.
    state: &'static str,
    /// `blocked` while its destination takes nothing, and else `running`.
    blocked_status: &'static str,
    /// How many more it moves before it deletes itself, or `unlimited`.
    remaining: Value,
    /// The same as `remaining`.
    remaining_unacked: Value,
    /// Whose rights it acts with.
    authors: Vec<String>,
    #[serde(flatten)]
    figures: LinkFigures,
    /// `src_uri`, `src_protocol`, `src_queue`, `src_exchange` and `src_exchange_key`, and the same for `dest_`.
    #[serde(flatten)]
    ends: serde_json::Map<String, Value>,
}

impl ShovelView {
    fn of(link: &ShownLink) -> Option<Self> {
        let LinkName::Shovel(name) = &link.name else { return None };
        let mut ends = serde_json::Map::new();
        for side in ["src", "dest"] {
            ends.insert(format!("{side}_protocol"), "amqp091".into());
            for part in ["uri", "queue", "exchange", "exchange-key"] {
                let key = format!("{side}-{part}");
                ends.extend(first_text(&link.parameter.value[&key]).map(|text| (key.replace('-', "_"), text.into())));
            }
        }
        let (state, blocked_status) = match link.status.state {
            LinkState::Starting => ("starting", "running"),
            LinkState::Running => ("running", "running"),
            LinkState::Blocked(_) => ("running", "blocked"),
            LinkState::Failed(_) | LinkState::Suspended => ("terminated", "running"),
        };
        let remaining = link.status.remaining.map_or("unlimited".into(), Value::from);
        Some(Self {
            name: name.clone(),
            kind: "dynamic",
            state,
            blocked_status,
            remaining_unacked: remaining.clone(),
            remaining,
            authors: link.parameter.authors.clone(),
            figures: LinkFigures::of(link),
            ends,
        })
    }
}

fn first_text(one_or_more: &Value) -> Option<&str> {
    one_or_more.as_str().or(one_or_more[0].as_str())
}

#[derive(Serialize, ToSchema)]
struct FederationLinkView {
    /// It names the link in the route that restarts it.
    id: String,
    /// `exchange` or `queue`.
    #[serde(rename = "type")]
    kind: &'static str,
    upstream: String,
    uri: String,
    /// `starting`, `running`, or `error` while it waits to try again.
    status: &'static str,
    /// The same as `reason`.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    figures: LinkFigures,
    /// `exchange` and `upstream_exchange`, or `queue` and `upstream_queue`.
    #[serde(flatten)]
    names: serde_json::Map<String, Value>,
}

impl FederationLinkView {
    fn of(link: &ShownLink) -> Option<Self> {
        let LinkName::Federation { kind, name, upstream, name_there } = &link.name else { return None };
        let (word, figures) = (kind.singular(), LinkFigures::of(link));
        let names = [(word.into(), name), (format!("upstream_{word}"), name_there)];
        Some(Self {
            id: hex::encode(&Sha256::digest(format!("{:?}", link.name))[..8]),
            kind: word,
            upstream: upstream.clone(),
            uri: first_text(&link.parameter.value["uri"]).unwrap_or_default().into(),
            status: match link.status.state {
                LinkState::Starting => "starting",
                LinkState::Running | LinkState::Blocked(_) => "running",
                LinkState::Failed(_) | LinkState::Suspended => "error",
            },
            error: figures.reason.clone(),
            figures,
            names: names.into_iter().map(|(key, name)| (key, name.as_str().into())).collect(),
        })
    }

    fn name(&self) -> &str {
        self.names[self.kind].as_str().unwrap_or_default()
    }
}

/// List the shovels of a namespace, with their state
#[utoipa::path(get, path = "/api/shovels/{vhost}", params(Listing), responses((status = OK, body = Vec<ShovelView>)))]
async fn list_shovels(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let views: Vec<_> = call.visibility().links(within.vhost.as_deref())?.iter().filter_map(ShovelView::of).collect();
    listing.respond(&views, |view| (&view.figures.vhost, &view.name), |view| Some(*view))
}

fn missing_shovel(at: &Place) -> Failure {
    Failure::not_found(format_args!("no shovel '{}' in vhost '{}'", at.name, at.vhost))
}

fn find_shovel(call: &Call, at: &Place) -> Result<ShownLink> {
    let (links, name) = (call.visibility().links(Some(&at.vhost))?, LinkName::Shovel(at.name.clone()));
    links.into_iter().find(|link| link.name == name).ok_or_else(|| missing_shovel(at))
}

/// Show a shovel's state
#[utoipa::path(get, path = "/api/shovels/vhost/{vhost}/{name}", responses((status = OK, body = ShovelView)))]
async fn show_shovel(call: Call, at: Place) -> Result<Json<Option<ShovelView>>> {
    Ok(Json(ShovelView::of(&find_shovel(&call, &at)?)))
}

/// Delete a shovel
#[utoipa::path(delete, path = "/api/shovels/vhost/{vhost}/{name}", responses((status = NO_CONTENT)))]
async fn delete_shovel(Call { admin, who }: Call, at: Place) -> Result<StatusCode> {
    let was_there = admin.delete_parameter(&who, (&at.vhost, wardmq_admin::SHOVEL, &at.name)).await?;
    was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(|| missing_shovel(&at))
}

/// Make a shovel connect afresh
#[utoipa::path(delete, path = "/api/shovels/vhost/{vhost}/{name}/restart", responses((status = NO_CONTENT)))]
async fn restart_shovel(call: Call, at: Place) -> Result<StatusCode> {
    call.admin.restart_link(&call.who, &find_shovel(&call, &at)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the federation links of a namespace, with their state
#[utoipa::path(
    get, path = "/api/federation-links/{vhost}", params(Listing), responses((status = OK, body = Vec<FederationLinkView>))
)]
async fn list_federation_links(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let links = call.visibility().links(within.vhost.as_deref())?;
    let views: Vec<_> = links.iter().filter_map(FederationLinkView::of).collect();
    listing.respond(&views, |view| (&view.figures.vhost, view.name()), |view| Some(*view))
}

/// Make a federation link connect afresh; `node` can be anything
#[utoipa::path(delete, path = "/api/federation-links/vhost/{vhost}/{id}/{node}/restart", responses((status = NO_CONTENT)))]
async fn restart_federation_link(
    call: Call,
    Path((vhost, id, _)): Path<(String, String, String)>,
) -> Result<StatusCode> {
    let links = call.visibility().links(Some(&vhost))?;
    let found = links.iter().find(|link| FederationLinkView::of(link).is_some_and(|view| view.id == id));
    let link = found.ok_or_else(|| Failure::not_found(format_args!("no federation link '{id}' in vhost '{vhost}'")))?;
    call.admin.restart_link(&call.who, link).await?;
    Ok(StatusCode::NO_CONTENT)
}
