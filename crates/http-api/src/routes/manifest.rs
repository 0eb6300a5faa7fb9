//! `/api/ward/export` and `apply`

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{Applied, ApplyOptions, Export};

use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Routes};
use crate::request_limits::room_for_file;
use crate::secret::Secret;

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
    /// The text of each `password_file` and `token_file`, by its path as the file writes it.
    #[serde(default)]
    #[schema(value_type = Object)]
    secrets: BTreeMap<String, Secret>,
    /// For how long a password or a token that is replaced goes on working.
    keep_old_seconds: Option<u64>,
    /// Let `prune` delete queues that hold messages.
    #[serde(default)]
    delete_messages: bool,
    /// Also delete what the file leaves out.
    #[serde(default)]
    prune: bool,
    /// Check and list the changes without making them.
    #[serde(default)]
    dry_run: bool,
}

/// Export users, rights and topology, without any secret
#[utoipa::path(get, path = "/api/ward/export", responses((status = OK, body = Export)))]
async fn export(Call { admin, who }: Call) -> Result<Json<Export>> {
    let exported = tokio::task::spawn_blocking(move || admin.export(&who)).await;
    Ok(Json(exported.map_err(|failure| Error::internal("cannot write the export", failure))??))
}

/// Make the broker match an exported file, all or nothing
#[utoipa::path(post, path = "/api/ward/apply", request_body = ApplyRequest, responses((status = OK, body = Applied)))]
async fn apply(Call { admin, who }: Call, request: Request) -> Result<Json<Applied>> {
    // Before the body, so that not everyone who can log in can make the broker hold a large one.
    admin.may_export(&who)?;
    let _room = room_for_file(&request).await;
    let Json(ApplyRequest { toml, secrets, keep_old_seconds, delete_messages, prune, dry_run }) =
        Json::from_request(request, &()).await?;
    let secrets = secrets.into_iter().map(|(path, text)| (path, text.expose().to_owned().into())).collect();
    let options = ApplyOptions { prune, delete_messages, dry_run, keep_old: keep_old_seconds.map(Duration::from_secs) };
    Ok(Json(admin.apply(&who, toml, &secrets, options).await?))
}
