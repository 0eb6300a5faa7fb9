//! `/api/ward/namespaces`

use std::num::NonZeroU32;

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_access::{NamespaceSettings, Size};
use wardmq_admin::{NamespaceView, Step, parse_mode};

use super::outcome::{Deleted, run_step};
use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Path, Routes, nullable};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_namespaces, add_namespace)).routes(routes!(edit_namespace, delete_namespace))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewNamespace {
    name: String,
    #[serde(default)]
    settings: NamespaceEdit,
}

/// What is left out stays as it is. A limit of `null` is no limit.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NamespaceEdit {
    /// `enforce`, `audit`, `off`, or `inherit` for the broker's mode.
    read_mode: Option<String>,
    /// `enforce`, `audit`, `off`, or `inherit` for the broker's mode.
    write_mode: Option<String>,
    stamp: Option<bool>,
    /// `classic`, `quorum` or `stream`.
    default_queue_type: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    max_connections: Option<Option<u32>>,
    #[serde(default, deserialize_with = "nullable")]
    max_queues: Option<Option<u32>>,
    /// The size of the messages that it may hold: bytes, or a text such as `10 GiB`.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u64>)]
    max_bytes: Option<Option<Size>>,
    /// The messages that it may publish in a second.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_rate: Option<Option<NonZeroU32>>,
}

impl NamespaceEdit {
    fn apply_to(&self, settings: &mut NamespaceSettings) -> wardmq_admin::Result<()> {
        settings.modes.read = self.read_mode.as_deref().map_or(Ok(settings.modes.read), parse_mode)?;
        settings.modes.write = self.write_mode.as_deref().map_or(Ok(settings.modes.write), parse_mode)?;
        settings.stamp = self.stamp.unwrap_or(settings.stamp);
        settings.queue_type = self.default_queue_type.as_deref().map_or(Ok(settings.queue_type), str::parse)?;
        settings.limits.connections = self.max_connections.unwrap_or(settings.limits.connections);
        settings.limits.queues = self.max_queues.unwrap_or(settings.limits.queues);
        settings.limits.bytes = self.max_bytes.unwrap_or(settings.limits.bytes);
        settings.limits.rate = self.max_rate.unwrap_or(settings.limits.rate);
        Ok(())
    }
}

/// List the namespaces with their settings
#[utoipa::path(get, path = "/api/ward/namespaces", responses((status = OK, body = Vec<NamespaceView>)))]
async fn list_namespaces(Call { admin, who }: Call) -> Json<Vec<NamespaceView>> {
    Json(admin.namespaces(&who))
}

/// Add a namespace
#[utoipa::path(post, path = "/api/ward/namespaces", request_body = NewNamespace, responses((status = CREATED, body = NamespaceView)))]
async fn add_namespace(call: Call, Json(new): Json<NewNamespace>) -> Result<(StatusCode, Json<NamespaceView>)> {
    let mut settings = NamespaceSettings::default();
    new.settings.apply_to(&mut settings)?;
    let add = Step::AddNamespace { name: new.name.clone(), settings };
    let namespace = call.commit(|change| change.run(add).and_then(|()| change.namespace(&new.name))).await?;
    Ok((StatusCode::CREATED, Json(namespace)))
}

/// Change a namespace's settings
#[utoipa::path(
    patch, path = "/api/ward/namespaces/{name}", request_body = NamespaceEdit,
    responses((status = OK, body = NamespaceView))
)]
async fn edit_namespace(
    call: Call,
    Path(name): Path<String>,
    Json(edit): Json<NamespaceEdit>,
) -> Result<Json<NamespaceView>> {
    let mut change = call.change().await?;
    change.edit_namespace(&name, |settings| edit.apply_to(settings))?;
    let namespace = change.namespace(&name)?;
    change.commit().await?;
    Ok(Json(namespace))
}

/// Delete a namespace with its queues, messages, scopes and reservations
#[utoipa::path(delete, path = "/api/ward/namespaces/{name}", responses((status = OK, body = Deleted)))]
async fn delete_namespace(call: Call, Path(name): Path<String>) -> Result<Json<Deleted>> {
    run_step(&call, Step::DeleteNamespace { name: name.clone() }, Default::default()).await?;
    Ok(Json(Deleted { name, heir: None, consequences: Default::default() }))
}
