//! `/api/ward/export` and `apply`

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{Applied, ApplyOptions, Export};

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Routes};
use crate::request_limits::room_for_file;

/// A larger request is answered with 413.
const MAX_APPLY_BYTES: usize = 32 << 20;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(apply)).layer(DefaultBodyLimit::max(MAX_APPLY_BYTES)).routes(routes!(export))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ApplyRequest {
    /// The file.
    toml: String,
    /// Also delete the users, groups and reservations that the file leaves out.
    #[serde(default)]
    prune: bool,
    /// Check and list the changes without making them.
    #[serde(default)]
    dry_run: bool,
}

/// Export namespaces, groups, users, scopes and reservations, without any secret
#[utoipa::path(get, path = "/api/ward/export", responses((status = OK, body = Export)))]
async fn export(Call { admin, who }: Call) -> Result<Json<Export>> {
    Ok(Json(admin.export(&who)?))
}

/// Make the broker match an exported file, all or nothing
#[utoipa::path(post, path = "/api/ward/apply", request_body = ApplyRequest, responses((status = OK, body = Applied)))]
async fn apply(Call { admin, who }: Call, request: Request) -> Result<Json<Applied>> {
    // Before the body, so that not everyone who can log in can make the broker hold a large one.
    admin.may_export(&who)?;
    let _room = room_for_file(&request).await;
    let Json(ApplyRequest { toml, prune, dry_run }) = Json::from_request(request, &()).await?;
    Ok(Json(admin.apply(&who, toml, ApplyOptions { prune, dry_run }).await?))
}
