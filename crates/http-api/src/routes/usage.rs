//! `/api/ward/usage`

use utoipa_axum::routes;
use wardmq_admin::UsageView;

use crate::call::Call;
use crate::extract::{Json, Routes};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_usage))
}

/// List what owners and namespaces hold, and whose publishers are held back
#[utoipa::path(get, path = "/api/ward/usage", responses((status = OK, body = Vec<UsageView>)))]
async fn list_usage(Call { admin, who }: Call) -> Json<Vec<UsageView>> {
    Json(admin.usage(&who))
}
