//! `/api/ward/readers`

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Path, Query, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(forget_reader))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// The user whose reader it is. The default is the caller.
    user: Option<String>,
}

/// Forget where a named reader is in a stream
#[utoipa::path(
    delete, path = "/api/ward/readers/{namespace}/{stream}/{name}", params(Whose), responses((status = NO_CONTENT))
)]
async fn forget_reader(
    Call { admin, who }: Call,
    Path((namespace, stream, name)): Path<(String, String, String)>,
    Query(whose): Query<Whose>,
) -> Result<StatusCode> {
    admin.forget_reader(&who, &namespace, &stream, &name, whose.user.as_deref()).await?;
    Ok(StatusCode::NO_CONTENT)
}
