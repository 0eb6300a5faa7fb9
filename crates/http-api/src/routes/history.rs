//! `/api/ward/history`

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use wardmq_access::Kind;
use wardmq_admin::HistoryView;

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Query, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_history))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Choice {
    /// Without it, all namespaces.
    namespace: Option<String>,
    /// One queue of that namespace.
    queue: Option<String>,
    /// One exchange of that namespace.
    exchange: Option<String>,
}

/// Show the last hour of depths and rates, for all the queues that the caller may see, or for one queue or exchange
#[utoipa::path(get, path = "/api/ward/history", params(Choice), responses((status = OK, body = HistoryView)))]
async fn show_history(call: Call, Query(choice): Query<Choice>) -> Result<Json<HistoryView>> {
    let read = move || {
        let seen = call.visibility();
        Ok(Json(match (choice.namespace.as_deref(), choice.queue, choice.exchange) {
            (namespace, None, None) => seen.history(namespace)?,
            (Some(namespace), Some(queue), None) => seen.history_of(Kind::Queues, namespace, &queue)?,
            (Some(namespace), None, Some(exchange)) => seen.history_of(Kind::Exchanges, namespace, &exchange)?,
            _ => return Err(Error::invalid("give `namespace` together with either `queue` or `exchange`")),
        }))
    };
    tokio::task::spawn_blocking(read).await.map_err(|failure| Error::internal("cannot read the history", failure))?
}
