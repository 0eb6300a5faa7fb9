//! `/api/definitions`, and `/api/ward/import`, which also answers with a report.

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_http_api::{Call, Json, Path, Routes, room_for_file};

use crate::definitions::Definitions;
use crate::failure::Result;

use crate::report::Report;
use crate::{export, import, upload};

/// A larger request is answered with 413.
const MAX_IMPORT_BYTES: usize = 96 << 20;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rabbit_definitions, rabbit_import))
        .routes(routes!(rabbit_vhost_definitions, rabbit_vhost_import))
        .routes(routes!(import))
        .layer(DefaultBodyLimit::max(MAX_IMPORT_BYTES))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ImportRequest {
    /// The text of the file.
    definitions: String,
    /// Where the export of one virtual host goes. The default is the name that it had, or else `/`.
    namespace: Option<String>,
    /// Check and report without changing anything.
    #[serde(default)]
    dry_run: bool,
}

/// Import RabbitMQ's definitions, all or nothing, and report what could not be carried over
#[utoipa::path(post, path = "/api/ward/import", request_body = ImportRequest, responses((status = OK, body = Report)))]
async fn import(call: Call, request: Request) -> wardmq_http_api::Result<Json<Report>> {
    // Before the body, so that not everyone who can log in can make the broker hold a large one.
    call.admin.may_import(&call.who, None)?;
    let _room = room_for_file(&request).await;
    let Json(ImportRequest { definitions, namespace, dry_run }) = Json::from_request(request, &()).await?;
    Ok(Json(import::import(&call, &definitions, namespace, dry_run).await?))
}

/// Export what the caller may see, without password hashes
#[utoipa::path(get, path = "/api/definitions", responses((status = OK, body = Definitions)))]
async fn rabbit_definitions(Call { admin, who }: Call) -> Result<Json<Definitions>> {
    Ok(Json(export::definitions(&admin, &who)?))
}

/// Export what the caller may see of one virtual host
#[utoipa::path(get, path = "/api/definitions/{vhost}", responses((status = OK, body = Definitions)))]
async fn rabbit_vhost_definitions(Call { admin, who }: Call, Path(vhost): Path<String>) -> Result<Json<Definitions>> {
    Ok(Json(export::vhost_definitions(&admin, &who, &vhost)?))
}

/// Import definitions, all or nothing; what cannot be carried over is logged
///
/// The file is the body, or the field `file` of a `multipart/form-data` form.
#[utoipa::path(post, path = "/api/definitions", request_body = Definitions, responses((status = NO_CONTENT)))]
async fn rabbit_import(call: Call, request: Request) -> Result<StatusCode> {
    import_quietly(&call, None, request).await
}

/// Import the definitions of one virtual host into this one
#[utoipa::path(post, path = "/api/definitions/{vhost}", request_body = Definitions, responses((status = NO_CONTENT)))]
async fn rabbit_vhost_import(call: Call, Path(vhost): Path<String>, request: Request) -> Result<StatusCode> {
    import_quietly(&call, Some(vhost), request).await
}

async fn import_quietly(call: &Call, namespace: Option<String>, request: Request) -> Result<StatusCode> {
    call.admin.may_import(&call.who, namespace.as_deref())?;
    let _room = room_for_file(&request).await;
    let text = upload::read_file(request).await?;
    let report = import::import(call, &text, namespace, false).await?;
    for omission in report.not_carried {
        tracing::warn!(what = ?omission.what, reason = ?omission.reason, "left out of an import");
    }
    for note in report.notes {
        tracing::warn!(?note, "a note on an import");
    }
    Ok(StatusCode::NO_CONTENT)
}
