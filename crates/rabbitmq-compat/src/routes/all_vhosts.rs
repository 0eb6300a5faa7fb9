//! Listings that exist for one virtual host and for all of them.

use serde::Deserialize;
use utoipa::openapi::path::PathsBuilder;
use utoipa_axum::router::UtoipaMethodRouter;
use wardmq_admin::Admin;
use wardmq_http_api::Routes;

/// The `{vhost}` of a listing's path, if it has one.
#[derive(Deserialize)]
pub(super) struct Within {
    pub(super) vhost: Option<String>,
}

/// Serves `/api/X/{vhost}` or `/api/vhosts/{vhost}/X`, and with the same handler `/api/X`.
pub(super) fn for_one_or_all((schemas, paths, handler): UtoipaMethodRouter<Admin>) -> Routes {
    let mut for_all = PathsBuilder::new();
    for (path, mut item) in paths.paths.clone() {
        if let Some(list) = &mut item.get {
            list.operation_id = list.operation_id.take().map(|id| id.replace("list_", "list_all_"));
            list.summary = list.summary.take().map(|text| text.replace("a namespace", "every namespace"));
        }
        for_all = for_all.path(path.replace("/vhosts", "").replace("/{vhost}", ""), item);
    }
    Routes::new().routes((Vec::new(), for_all.build(), handler.clone())).routes((schemas, paths, handler))
}
