//! `/api/ward/reservations`

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_admin::{ReservationView, RunMode, Step, default_namespace};

use super::outcome::{Outcome, run_step};
use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Query, Routes};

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
async fn list_reservations(call: Call, Query(filter): Query<ReservationFilter>) -> Json<Vec<ReservationView>> {
    Json(call.admin.reservations(&call.who, filter.namespace.as_deref()))
}

/// Reserve a pattern, or give its reservation to another owner
#[utoipa::path(post, path = "/api/ward/reservations/add", request_body = NewReservation, responses((status = OK, body = Outcome)))]
async fn add_reservation(call: Call, Json(new): Json<NewReservation>) -> Result<Json<Outcome>> {
    let step = Step::Reserve { namespace: new.namespace, pattern: new.pattern.parse()?, owner: new.owner.parse()? };
    run_step(&call, step, RunMode::default()).await.map(Json)
}

/// Remove a reservation
#[utoipa::path(post, path = "/api/ward/reservations/remove", request_body = ReservedPattern, responses((status = OK, body = Outcome)))]
async fn remove_reservation(call: Call, Json(old): Json<ReservedPattern>) -> Result<Json<Outcome>> {
    let step = Step::Unreserve { namespace: old.namespace, pattern: old.pattern.parse()? };
    run_step(&call, step, RunMode::default()).await.map(Json)
}
