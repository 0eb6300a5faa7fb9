//! `/api/ward/move`

use utoipa_axum::routes;
use wardmq_admin::{MoveOutcome, MoveRequest};

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Path, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(move_messages))
}

/// Move a queue's ready messages to another queue, or its dead letters back
#[utoipa::path(
    post, path = "/api/ward/move/{namespace}/{queue}", request_body = MoveRequest,
    responses((status = OK, body = MoveOutcome))
)]
async fn move_messages(
    Call { admin, who }: Call,
    Path((namespace, queue)): Path<(String, String)>,
    Json(request): Json<MoveRequest>,
) -> Result<Json<MoveOutcome>> {
    Ok(Json(admin.move_messages(&who, &namespace, &queue, request).await?))
}
