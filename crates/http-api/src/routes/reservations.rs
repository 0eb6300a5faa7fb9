//! `/api/ward/reservations`

use axum::extract::State;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_admin::{Admin, ReservationView, RunMode, Step, default_namespace};

use super::outcome::{Outcome, run_step};
use crate::error::Result;
use crate::extract::{Json, Query, Routes};
use crate::login::Caller;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_reservations))
        .routes(routes!(add_reservation))
        .routes(routes!(remove_reservation))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ReservationFilter {
    /// Only those that hold in this namespace.
    namespace: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewReservation {
    /// A namespace, or `*` for all. The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    pattern: String,
    /// `NAME`, `user:NAME`, `group:NAME` or `REALM/NAME`.
    owner: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReservedPattern {
    /// A namespace, or `*` for all. The default is `/`.
    #[serde(default = "default_namespace")]
    namespace: String,
    pattern: String,
}

/// List reservations
#[utoipa::path(get, path = "/api/ward/reservations", params(ReservationFilter), responses((status = OK, body = Vec<ReservationView>)))]
async fn list_reservations(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Query(filter): Query<ReservationFilter>,
) -> Json<Vec<ReservationView>> {
    Json(admin.reservations(&who, filter.namespace.as_deref()))
}

/// Reserve a pattern, or give its reservation to another owner
#[utoipa::path(post, path = "/api/ward/reservations/add", request_body = NewReservation, responses((status = OK, body = Outcome)))]
async fn add_reservation(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Json(new): Json<NewReservation>,
) -> Result<Json<Outcome>> {
    let step = Step::Reserve { namespace: new.namespace, pattern: new.pattern.parse()?, owner: new.owner.parse()? };
    run_step(&admin, &who, step, RunMode::default()).await.map(Json)
}

/// Remove a reservation
#[utoipa::path(post, path = "/api/ward/reservations/remove", request_body = ReservedPattern, responses((status = OK, body = Outcome)))]
async fn remove_reservation(
    State(admin): State<Admin>,
    Caller(who): Caller,
    Json(old): Json<ReservedPattern>,
) -> Result<Json<Outcome>> {
    run_step(
        &admin,
        &who,
        Step::Unreserve { namespace: old.namespace, pattern: old.pattern.parse()? },
        RunMode::default(),
    )
    .await
    .map(Json)
}
