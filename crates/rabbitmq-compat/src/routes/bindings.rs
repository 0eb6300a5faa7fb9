//! `/api/bindings`, and the bindings of one queue or exchange.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Kind, Resource};
use wardmq_admin::table::Object;
use wardmq_admin::{BindingSpec, Declaration, RouteInfo, Visible, author_names, key_of, table};
use wardmq_http_api::{Call, Json, Path, Routes};
use wardmq_protocol::Table;

use super::all_vhosts::{Within, for_one_or_all};
use super::exchanges::{VisibleExchange, inspect};
use crate::body::Body;
use crate::failure::{Failure, Result};
use crate::listing::{Listing, Rank};
use crate::paths::{Place, exchange_name};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const DIGEST_BYTES: usize = 9;

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_bindings))
        .routes(routes!(list_bindings_between, add_binding))
        .routes(routes!(show_binding, delete_binding))
        .routes(routes!(list_queue_bindings))
        .routes(routes!(list_exchange_bindings))
}

#[derive(Serialize, ToSchema)]
struct BindingView {
    /// Empty for the default exchange, to which every queue is bound by its name.
    source: String,
    vhost: String,
    destination: String,
    /// `queue` or `exchange`.
    destination_type: &'static str,
    routing_key: String,
    arguments: Object,
    /// Stands for the key and the arguments in a path.
    properties_key: String,
    /// Whose rights it acts with.
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<String>,
    /// Whose rights it acts with. `author` is the earliest of them.
    authors: Vec<String>,
    /// Whether none of them holds the rights for it.
    suspended: bool,
}

impl BindingView {
    fn of(route: &RouteInfo) -> Self {
        let key = route.key.as_deref().unwrap_or_default();
        Self {
            source: route.source.name().to_owned(),
            destination_type: route.target.kind().singular(),
            routing_key: key.to_owned(),
            arguments: table::to_json(route.arguments.view()),
            properties_key: pack(key, &route.arguments),
            author: route.authors.first().map(|author| author.name().to_owned()),
            authors: author_names(&route.authors).1,
            suspended: !route.is_live(),
            ..Self::implicit((route.target.namespace(), route.target.name()))
        }
    }

    fn implicit((vhost, queue): (&str, &str)) -> Self {
        Self {
            source: String::new(),
            vhost: vhost.to_owned(),
            destination: queue.to_owned(),
            destination_type: "queue",
            routing_key: queue.to_owned(),
            arguments: Object::new(),
            properties_key: pack(queue, &Table::default()),
            author: None,
            authors: Vec::new(),
            suspended: false,
        }
    }
}

/// The escaped key, then `~` and a digest if there are arguments. With neither it is `~`.
fn pack(key: &str, arguments: &Table) -> String {
    let escaped = escape(key).replace("%20", "+");
    match digest(arguments) {
        digest if digest.is_empty() && !key.is_empty() => escaped,
        digest => format!("{escaped}~{digest}"),
    }
}

/// The key and the digest.
fn unpack(packed: &str) -> (String, &str) {
    let (key, digest) = packed.split_once('~').unwrap_or((packed, ""));
    (percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(), digest)
}

fn digest(arguments: &Table) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    URL_SAFE_NO_PAD.encode(&Sha256::digest(arguments.as_bytes())[..DIGEST_BYTES])
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
enum DestinationType {
    #[serde(rename = "q")]
    Queue,
    #[serde(rename = "e")]
    Exchange,
}

#[derive(Deserialize, IntoParams)]
struct Ends {
    vhost: String,
    source: String,
    /// `q` for a queue, `e` for an exchange.
    #[param(inline)]
    kind: DestinationType,
    destination: String,
}

#[derive(Deserialize, IntoParams)]
struct Chosen {
    /// The binding's `properties_key`.
    props: String,
}

impl Ends {
    fn kind(&self) -> Kind {
        match self.kind {
            DestinationType::Queue => Kind::Queues,
            DestinationType::Exchange => Kind::Exchanges,
        }
    }

    fn bindings(&self, call: &Call) -> Result<Vec<VisibleBinding>> {
        call.admin.point_out_missing(&call.who, &self.vhost)?;
        let bindings = VisibleBinding::all_to(call, self.kind(), &self.vhost, &self.destination);
        Ok(bindings.filter(|binding| binding.key().1 == exchange_name(&self.source)).collect())
    }

    fn spec(&self, key: String, arguments: Table) -> BindingSpec {
        let (source, destination) = (exchange_name(&self.source).to_owned(), self.destination.clone());
        BindingSpec { source, destination, to_exchange: self.kind() == Kind::Exchanges, key, arguments }
    }
}

#[derive(Deserialize, ToSchema)]
struct NewBinding {
    #[serde(default, deserialize_with = "crate::body::or_default")]
    routing_key: String,
    #[serde(default, deserialize_with = "table::object")]
    arguments: Object,
}

#[derive(Deserialize)]
struct Side {
    end: End,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum End {
    Source,
    Destination,
}

/// A binding that the caller may see.
enum VisibleBinding {
    /// From the default exchange to this queue.
    Implicit(Visible),
    Declared(RouteInfo),
}

impl VisibleBinding {
    fn all(
        queues: impl IntoIterator<Item = Visible>,
        routes: impl IntoIterator<Item = RouteInfo>,
    ) -> impl Iterator<Item = Self> {
        queues.into_iter().map(Self::Implicit).chain(routes.into_iter().map(Self::Declared))
    }

    fn all_to(call: &Call, kind: Kind, vhost: &str, name: &str) -> impl Iterator<Item = Self> {
        let (destination, routes) = call.visibility().bindings_to(kind, vhost, name);
        Self::all(destination.filter(|_| kind == Kind::Queues), routes)
    }

    /// Its namespace and source.
    fn key(&self) -> (&str, &str) {
        match self {
            Self::Implicit(queue) => (key_of(queue).0, ""),
            Self::Declared(route) => (route.source.namespace(), route.source.name()),
        }
    }

    /// Its destination, routing key and arguments.
    fn details(&self) -> (&str, &str, &[u8]) {
        match self {
            Self::Implicit(queue) => (key_of(queue).1, key_of(queue).1, &[]),
            Self::Declared(route) => {
                (route.target.name(), route.key.as_deref().unwrap_or_default(), route.arguments.as_bytes())
            }
        }
    }

    fn rank(&self, field: &str) -> Option<Rank> {
        let text = match field {
            "source" => self.key().1,
            "destination" => self.details().0,
            "routing_key" => self.details().1,
            _ => return None,
        };
        Some(Rank::Text(text.to_owned()))
    }

    fn view(&self) -> BindingView {
        match self {
            Self::Implicit(queue) => BindingView::implicit(key_of(queue)),
            Self::Declared(route) => BindingView::of(route),
        }
    }
}

fn respond(listing: &Listing, bindings: impl IntoIterator<Item = VisibleBinding>) -> Result<Response> {
    let tie = |a: &VisibleBinding, b: &VisibleBinding| a.details().cmp(&b.details());
    listing.respond_ranked(bindings, VisibleBinding::key, |binding| Some(binding.view()), VisibleBinding::rank, tie)
}

fn no_such_binding() -> Failure {
    Failure::not_found("there is no such binding")
}

/// List the bindings of a namespace
#[utoipa::path(get, path = "/api/bindings/{vhost}", params(Listing), responses((status = OK, body = Vec<BindingView>)))]
async fn list_bindings(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let (visibility, vhost) = (call.visibility(), within.vhost.as_deref());
    respond(&listing, VisibleBinding::all(visibility.resources(Kind::Queues, vhost)?, visibility.bindings(vhost)?))
}

/// List the bindings to a queue
#[utoipa::path(
    get, path = "/api/queues/{vhost}/{name}/bindings", params(Listing),
    responses((status = OK, body = Vec<BindingView>))
)]
async fn list_queue_bindings(call: Call, at: Place, listing: Listing) -> Result<Response> {
    inspect(&call, Kind::Queues, &at)?;
    respond(&listing, VisibleBinding::all_to(&call, Kind::Queues, &at.vhost, &at.name))
}

/// List the bindings of which an exchange is the source, or the destination
#[utoipa::path(
    get, path = "/api/exchanges/{vhost}/{name}/bindings/{end}", params(("end" = inline(End), Path), Listing),
    responses((status = OK, body = Vec<BindingView>))
)]
async fn list_exchange_bindings(call: Call, at: Place, Path(side): Path<Side>, listing: Listing) -> Result<Response> {
    VisibleExchange::one(&call, &at)?;
    match side.end {
        End::Source => {
            let (visibility, source) = (call.visibility(), exchange_name(&at.name));
            let queues = source.is_empty().then(|| visibility.resources(Kind::Queues, Some(&at.vhost))).transpose()?;
            respond(
                &listing,
                VisibleBinding::all(queues.into_iter().flatten(), visibility.bindings_from(&at.vhost, source)),
            )
        }
        End::Destination => respond(&listing, VisibleBinding::all_to(&call, Kind::Exchanges, &at.vhost, &at.name)),
    }
}

/// List the bindings from one exchange to one queue or exchange
#[utoipa::path(
    get, path = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}", params(Ends, Listing),
    responses((status = OK, body = Vec<BindingView>))
)]
async fn list_bindings_between(call: Call, Path(ends): Path<Ends>, listing: Listing) -> Result<Response> {
    respond(&listing, ends.bindings(&call)?)
}

/// Bind a queue or an exchange to an exchange
#[utoipa::path(
    post, path = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}", params(Ends), request_body = NewBinding,
    responses((status = CREATED))
)]
async fn add_binding(call: Call, Path(ends): Path<Ends>, Body(new): Body<NewBinding>) -> Result<Response> {
    let spec = ends.spec(new.routing_key, table::from_json(&new.arguments)?);
    call.admin.declare(&call.who, &ends.vhost, &Declaration::Binding(spec.clone())).await?;
    let location = format!("{}/{}", escape(&ends.destination), escape(&pack(&spec.key, &spec.arguments)));
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

/// Show a binding
#[utoipa::path(
    get, path = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{props}", params(Ends, Chosen),
    responses((status = OK, body = BindingView))
)]
async fn show_binding(call: Call, Path(ends): Path<Ends>, Path(chosen): Path<Chosen>) -> Result<Json<BindingView>> {
    let wanted = |binding: &BindingView| unpack(&binding.properties_key) == unpack(&chosen.props);
    ends.bindings(&call)?.iter().map(VisibleBinding::view).rfind(wanted).map(Json).ok_or_else(no_such_binding)
}

/// Remove a binding
#[utoipa::path(
    delete, path = "/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{props}", params(Ends, Chosen),
    responses((status = NO_CONTENT))
)]
async fn delete_binding(call: Call, Path(ends): Path<Ends>, Path(chosen): Path<Chosen>) -> Result<StatusCode> {
    let (key, wanted) = unpack(&chosen.props);
    let binding = ends.spec(key, Table::default());
    let removed = call.admin.unbind(&call.who, &ends.vhost, binding, |arguments| digest(arguments) == wanted).await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(no_such_binding)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_key_survives_packing() {
        let arguments = table::from_json(json!({"x-match": "all"}).as_object().unwrap()).unwrap();
        for key in ["", "~", "a b+c", "logs.#", "%20", "a/é~b"] {
            for arguments in [&Table::default(), &arguments] {
                assert_eq!(unpack(&pack(key, arguments)), (key.to_owned(), digest(arguments).as_str()));
            }
        }
    }
}
