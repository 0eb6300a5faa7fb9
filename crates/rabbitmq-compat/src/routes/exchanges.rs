//! `/api/exchanges`

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::{Actor, Kind};
use wardmq_admin::table::{Object, flag};
use wardmq_admin::{
    Admin, DEFAULT_EXCHANGE, Declaration, DeleteIf, ExchangeOptions, Visibility, Visible, key_of, table,
};
use wardmq_http_api::{Caller, Path, Query, Routes};

use crate::body::Body;
use crate::failure::{Result, missing, put_status};
use crate::listing::Listing;
use crate::paths::exchange_name;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_all_exchanges)).routes(routes!(list_exchanges)).routes(routes!(
        show_exchange,
        declare_exchange,
        delete_exchange
    ))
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
    #[schema(value_type = Object)]
    arguments: Object,
    /// `user:NAME` or `group:NAME`.
    owner: Option<String>,
    /// The policy in force on it.
    policy: Option<String>,
}

/// An exchange that the caller may inspect.
pub(super) enum VisibleExchange {
    DefaultOf(String),
    Declared(Visible),
}

/// A queue or a declared exchange, by its name in a path.
pub(super) fn inspect(admin: &Admin, who: &Actor, kind: Kind, vhost: &str, name: &str) -> Result<Visible> {
    Visibility::of(admin, who).resource(kind, vhost, name)?.ok_or_else(|| missing(kind, vhost, name))
}

impl VisibleExchange {
    pub(super) fn all(visibility: Visibility, vhost: Option<&str>) -> Result<Vec<Self>> {
        let defaults =
            visibility.namespaces(vhost)?.into_iter().filter(|vhost| visibility.sees_default_exchange(vhost));
        let declared = visibility.resources(Kind::Exchanges, vhost)?.into_iter().map(Self::Declared);
        Ok(defaults.map(Self::DefaultOf).chain(declared).collect())
    }

    pub(super) fn one(admin: &Admin, who: &Actor, vhost: &str, name: &str) -> Result<Self> {
        if name != DEFAULT_EXCHANGE {
            return inspect(admin, who, Kind::Exchanges, vhost, name).map(Self::Declared);
        }
        let exists = Visibility::of(admin, who).default_exchange(vhost)?;
        exists.then(|| Self::DefaultOf(vhost.into())).ok_or_else(|| missing(Kind::Exchanges, vhost, name))
    }

    fn key(&self) -> (&str, &str) {
        match self {
            Self::DefaultOf(vhost) => (vhost, ""),
            Self::Declared(seen) => key_of(seen),
        }
    }

    fn view(&self, admin: &Admin, who: &Actor) -> Option<ExchangeView> {
        let (vhost, name) = self.key();
        let named = ExchangeView { name: name.to_owned(), vhost: vhost.to_owned(), ..ExchangeView::default() };
        let Self::Declared(seen) = self else {
            return Some(ExchangeView { kind: "direct".to_owned(), durable: true, ..named });
        };
        let exchange = Visibility::of(admin, who).exchange_info(seen)?;
        Some(ExchangeView {
            kind: exchange.kind,
            durable: exchange.durable,
            auto_delete: exchange.auto_delete,
            internal: exchange.internal,
            arguments: table::to_json(exchange.arguments.view()),
            owner: Visibility::of(admin, who).owner(seen),
            policy: exchange.policy,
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
    #[schema(value_type = Object)]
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

fn list(admin: &Admin, who: &Actor, vhost: Option<&str>, listing: &Listing) -> Result<Response> {
    listing.respond(VisibleExchange::all(Visibility::of(admin, who), vhost)?, VisibleExchange::key, |exchange| {
        exchange.view(admin, who)
    })
}

/// List the exchanges of every namespace
#[utoipa::path(get, path = "/api/exchanges", tag = "rabbitmq", params(Listing), responses((status = OK, body = Vec<ExchangeView>)))]
async fn list_all_exchanges(State(admin): State<Admin>, Caller(who): Caller, listing: Listing) -> Result<Response> {
    list(&admin, &who, None, &listing)
}

/// List the exchanges of a namespace
#[utoipa::path(
    get, path = "/api/exchanges/{vhost}", tag = "rabbitmq", params(("vhost" = String, Path), Listing),
    responses((status = OK, body = Vec<ExchangeView>))
)]
async fn list_exchanges(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path(vhost): Path<String>,
    listing: Listing,
) -> Result<Response> {
    list(&admin, &who, Some(&vhost), &listing)
}

/// Show an exchange
#[utoipa::path(
    get, path = "/api/exchanges/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    responses((status = OK, body = ExchangeView))
)]
async fn show_exchange(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    listing: Listing,
) -> Result<Response> {
    let view = VisibleExchange::one(&admin, &who, &vhost, &name)?.view(&admin, &who);
    Ok(listing.respond_one(view.ok_or_else(|| missing(Kind::Exchanges, &vhost, &name))?))
}

/// Declare an exchange
#[utoipa::path(
    put, path = "/api/exchanges/{vhost}/{name}", tag = "rabbitmq", params(("vhost" = String, Path), ("name" = String, Path)),
    request_body = ExchangeDeclaration, responses((status = CREATED), (status = NO_CONTENT))
)]
async fn declare_exchange(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    Body(exchange): Body<ExchangeDeclaration>,
) -> Result<StatusCode> {
    let (kind, arguments) = (exchange.kind.clone(), table::from_json(&exchange.arguments)?);
    let options = ExchangeOptions {
        kind,
        durable: exchange.durable,
        auto_delete: exchange.auto_delete,
        internal: exchange.internal,
        arguments,
    };
    Ok(put_status(admin.declare(&who, &vhost, &Declaration::Exchange(exchange_name(&name).into(), options)).await?))
}

/// Delete an exchange with its bindings
#[utoipa::path(
    delete, path = "/api/exchanges/{vhost}/{name}", tag = "rabbitmq",
    params(("vhost" = String, Path), ("name" = String, Path), Conditions), responses((status = NO_CONTENT))
)]
async fn delete_exchange(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Path((vhost, name)): Path<(String, String)>,
    Query(only): Query<Conditions>,
) -> Result<StatusCode> {
    let only = DeleteIf { unused: only.if_unused, empty: false };
    let removed = admin.delete_exchange(&who, &vhost, exchange_name(&name), only).await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| missing(Kind::Exchanges, &vhost, &name))
}
