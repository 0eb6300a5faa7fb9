//! The files in `console/`, served as they are.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Scripts and styles from this origin alone, nothing inline, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "app.js",
    "frame.js",
    "icon.svg",
    "index.html",
    "lib/address.js",
    "lib/api.js",
    "lib/chart.js",
    "lib/dialog.js",
    "lib/dom.js",
    "lib/fields.js",
    "lib/format.js",
    "lib/live.js",
    "lib/notice.js",
    "lib/provider.js",
    "lib/table.js",
    "lib/widgets.js",
    "pages.js",
    "pages/audit.js",
    "pages/broker.js",
    "pages/cluster.js",
    "pages/connections.js",
    "pages/exchanges.js",
    "pages/files.js",
    "pages/groups.js",
    "pages/links.js",
    "pages/me.js",
    "pages/messages.js",
    "pages/namespaces.js",
    "pages/overview.js",
    "pages/policies.js",
    "pages/queue.js",
    "pages/queues.js",
    "pages/quotas.js",
    "pages/refusals.js",
    "pages/routes.js",
    "pages/scopes.js",
    "pages/sharing.js",
    "pages/tokens.js",
    "pages/users.js",
    "parts/access.js",
    "parts/columns.js",
    "parts/consequences.js",
    "parts/flow.js",
    "parts/grants.js",
    "parts/holdings.js",
    "parts/limits.js",
    "parts/messaging.js",
    "parts/password.js",
    "parts/resource.js",
    "parts/routes.js",
    "parts/scopes.js",
    "parts/tokens.js",
    "pictures.css",
    "style.css",
    "widgets.css",
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, content)| {
        let headers = [
            (header::CONTENT_TYPE, content_type(name)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "same-origin"),
        ];
        let path = if name == "index.html" { "/".to_owned() } else { format!("/console/{name}") };
        router.route(&path, get(async move || (headers, content)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
