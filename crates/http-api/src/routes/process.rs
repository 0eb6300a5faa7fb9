//! `/api/ward/backups` and `/api/ward/log-level`

use std::path::PathBuf;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::{Admin, Archive, place_of};

use crate::call::Call;
use crate::download::ARCHIVE_TYPE;
use crate::error::{Error, Problem, Result};
use crate::extract::{Json, Routes};
use crate::login::LocalCaller;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(make_backup))
        .routes(routes!(send_archive))
        .routes(routes!(show_log_level, set_log_level))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewBackup {
    /// The absolute path of a new or empty folder on the broker's machine.
    #[schema(value_type = String)]
    folder: PathBuf,
    /// What the path leads to for the caller, as `DEVICE:INODE+N`: its deepest part that exists, and the number of parts
    /// below that. The backup is refused if it leads elsewhere for the broker.
    place: Option<String>,
}

impl NewBackup {
    pub(crate) fn checked(self) -> Result<PathBuf> {
        let folder = self.folder.display();
        let unreachable =
            |error| Error::new(Problem::Conflict, format_args!("the broker cannot use {folder}: {error}"));
        if let Some(place) = &self.place
            && *place != place_of(&self.folder).map_err(unreachable)?
        {
            let reason =
                format!("{folder} is another place for the broker than for this command, so no backup was made");
            return Err(Error::new(Problem::Conflict, reason).hint(
                "the broker has mounts of its own; name a folder that both see, such as one in /var/backups/wardmq",
            ));
        }
        Ok(self.folder)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogLevel {
    /// A level, and levels for parts: `info,wardmq_sasl=debug`.
    pub level: String,
}

/// Write a backup; on the control socket only
#[utoipa::path(post, path = "/api/ward/backups", request_body = NewBackup, responses((status = OK, body = Object)))]
async fn make_backup(
    State(admin): State<Admin>,
    LocalCaller(who): LocalCaller,
    Json(new): Json<NewBackup>,
) -> Result<Json<Value>> {
    Ok(Json(admin.back_up(&who, new.checked()?).await?))
}

/// Send a backup as an archive; for administrators whom nothing limits
#[utoipa::path(post, path = "/api/ward/backups/archive", responses((status = OK, content_type = "application/x-tar")))]
async fn send_archive(Call { admin, who }: Call) -> Result<Response> {
    Ok(download(admin.archive(&who).await?))
}

/// A failure ends the connection in the middle of the body, so that no client takes it for whole.
pub(crate) fn download(archive: Archive) -> Response {
    let chunks = futures_util::stream::try_unfold(archive, async |mut archive| {
        archive.next().await.map(|chunk| chunk.map(|chunk| (chunk, archive)))
    });
    ([(header::CONTENT_TYPE, ARCHIVE_TYPE)], Body::from_stream(chunks)).into_response()
}

/// Show the level of the broker's log
#[utoipa::path(get, path = "/api/ward/log-level", responses((status = OK, body = LogLevel)))]
async fn show_log_level(Call { admin, who }: Call) -> Result<Json<LogLevel>> {
    Ok(Json(LogLevel { level: admin.log_levels(&who)? }))
}

/// Change the level of the broker's log, until the next restart or SIGHUP
#[utoipa::path(put, path = "/api/ward/log-level", request_body = LogLevel, responses((status = OK, body = LogLevel)))]
async fn set_log_level(Call { admin, who }: Call, Json(new): Json<LogLevel>) -> Result<Json<LogLevel>> {
    Ok(Json(LogLevel { level: admin.set_log_levels(&who, &new.level).await? }))
}
