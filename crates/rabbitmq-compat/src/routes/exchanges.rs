//! `/api/exchanges`

use std::cmp::Ordering;

use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::Kind;
use wardmq_admin::table::{Object, flag};
use wardmq_admin::{DEFAULT_EXCHANGE, Declaration, DeleteIf, ExchangeOptions, Visibility, Visible, key_of, table};
use wardmq_http_api::{Call, Path, Query, Routes};

use super::all_vhosts::{Within, for_one_or_all};
use crate::body::Body;
use crate::failure::{Result, put_status};
use crate::listing::{Listing, Rank};
use crate::paths::{Place, exchange_name};

pub(super) fn routes() -> Routes {
    for_one_or_all(routes!(list_exchanges)).routes(routes!(show_exchange, declare_exchange, delete_exchange))
}

#[derive(Default, Serialize, ToSchema)]
struct ExchangeView {
    /// Empty for the default exchange, which is `amq.default` in a path.
    name: String,
    vhost: String,
    #[serde(rename = "type")]
    kind: String,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    arguments: Object,
    /// `user:NAME` or `group:NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    /// The policy in force on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// The duplicates that it has dropped since the broker started.
    messages_deduplicated: u64,
}

impl ExchangeView {
    fn rank(self, field: &str) -> Option<Rank> {
        Some(match field {
            "type" => Rank::Text(self.kind),
            "durable" => self.durable.into(),
            "auto_delete" => self.auto_delete.into(),
            "internal" => self.internal.into(),
            "owner" => self.owner.into(),
            "policy" => self.policy.into(),
            _ => return None,
        })
    }
}

/// An exchange that the caller may inspect.
pub(super) enum VisibleExchange {
    DefaultOf(String),
    Declared(Visible),
}

/// A queue or a declared exchange, by its name in a path.
pub(super) fn inspect(call: &Call, kind: Kind, at: &Place) -> Result<Visible> {
    call.visibility().resource(kind, &at.vhost, &at.name)?.ok_or_else(|| at.missing(kind))
}

impl VisibleExchange {
    pub(super) fn all(visibility: Visibility, vhost: Option<&str>) -> Result<impl Iterator<Item = Self>> {
        let defaults =
            visibility.namespaces(vhost)?.into_iter().filter(move |vhost| visibility.sees_default_exchange(vhost));
        let declared = visibility.resources(Kind::Exchanges, vhost)?.map(Self::Declared);
        Ok(defaults.map(Self::DefaultOf).chain(declared))
    }

    pub(super) fn one(call: &Call, at: &Place) -> Result<Self> {
        if at.name != DEFAULT_EXCHANGE {
            return inspect(call, Kind::Exchanges, at).map(Self::Declared);
        }
        let exists = call.visibility().default_exchange(&at.vhost)?;
        exists.then(|| Self::DefaultOf(at.vhost.clone())).ok_or_else(|| at.missing(Kind::Exchanges))
    }

    fn key(&self) -> (&str, &str) {
        match self {
            Self::DefaultOf(vhost) => (vhost, ""),
            Self::Declared(seen) => key_of(seen),
        }
    }

    fn view(&self, call: &Call) -> Option<ExchangeView> {
        let (vhost, name) = self.key();
        let named = ExchangeView { name: name.to_owned(), vhost: vhost.to_owned(), ..ExchangeView::default() };
        let Self::Declared(seen) = self else {
            return Some(ExchangeView { kind: "direct".to_owned(), durable: true, ..named });
        };
        let exchange = call.visibility().exchange_info(seen)?;
        Some(ExchangeView {
            kind: exchange.kind,
            durable: exchange.durable,
            auto_delete: exchange.auto_delete,
            internal: exchange.internal,
            arguments: table::to_json(exchange.arguments.view()),
            owner: call.visibility().owner(seen),
            policy: exchange.policy,
            messages_deduplicated: exchange.duplicates,
            ..named
        })
    }
}

#[derive(Deserialize, ToSchema)]
struct ExchangeDeclaration {
    /// The default is `direct`.
    #[serde(rename = "type", default = "direct")]
    kind: String,
    #[serde(default, deserialize_with = "flag")]
    durable: bool,
    #[serde(default, deserialize_with = "flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "flag")]
    internal: bool,
    #[serde(default, deserialize_with = "table::object")]
    arguments: Object,
}

fn direct() -> String {
    "direct".to_owned()
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, rename_all = "kebab-case")]
#[into_params(parameter_in = Query)]
struct Conditions {
    /// Refuse if anything is bound to it.
    #[serde(deserialize_with = "flag")]
    if_unused: bool,
}

/// List the exchanges of a namespace
#[utoipa::path(
    get, path = "/api/exchanges/{vhost}", params(Listing), responses((status = OK, body = Vec<ExchangeView>))
)]
async fn list_exchanges(call: Call, Path(within): Path<Within>, listing: Listing) -> Result<Response> {
    let exchanges = VisibleExchange::all(call.visibility(), within.vhost.as_deref())?;
    let rank = |exchange: &VisibleExchange, field: &str| exchange.view(&call)?.rank(field);
    listing.respond_ranked(
        exchanges,
        VisibleExchange::key,
        |exchange| exchange.view(&call),
        rank,
        |_, _| Ordering::Equal,
    )
}

/// Show an exchange
#[utoipa::path(get, path = "/api/exchanges/{vhost}/{name}", responses((status = OK, body = ExchangeView)))]
async fn show_exchange(call: Call, at: Place, listing: Listing) -> Result<Response> {
    let view = VisibleExchange::one(&call, &at)?.view(&call);
    Ok(listing.respond_one(view.ok_or_else(|| at.missing(Kind::Exchanges))?))
}

/// Declare an exchange
#[utoipa::path(
    put, path = "/api/exchanges/{vhost}/{name}", request_body = ExchangeDeclaration,
    responses((status = CREATED), (status = NO_CONTENT))
)]
async fn declare_exchange(call: Call, at: Place, Body(new): Body<ExchangeDeclaration>) -> Result<StatusCode> {
    let ExchangeDeclaration { kind, durable, auto_delete, internal, arguments } = new;
    let options = ExchangeOptions { kind, durable, auto_delete, internal, arguments: table::from_json(&arguments)? };
    let declaration = Declaration::Exchange(exchange_name(&at.name).into(), options);
    Ok(put_status(call.admin.declare(&call.who, &at.vhost, &declaration).await?))
}

/// Delete an exchange with its bindings
#[utoipa::path(delete, path = "/api/exchanges/{vhost}/{name}", params(Conditions), responses((status = NO_CONTENT)))]
async fn delete_exchange(Call { admin, who }: Call, at: Place, Query(only): Query<Conditions>) -> Result<StatusCode> {
    let only = DeleteIf { unused: only.if_unused, ..DeleteIf::default() };
    at.delete_status(Kind::Exchanges, admin.delete_exchange(&who, &at.vhost, exchange_name(&at.name), only).await?)
}
