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
    "icon.svg",
    "index.html",
    "lib/api.js",
    "lib/chart.js",
    "lib/dialog.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/provider.js",
    "lib/table.js",
    "lib/view.js",
    "pages/access.js",
    "pages/audit.js",
    "pages/connections.js",
    "pages/exchanges.js",
    "pages/groups.js",
    "pages/me.js",
    "pages/overview.js",
    "pages/queue-list.js",
    "pages/queues.js",
    "pages/scopes.js",
    "pages/tokens.js",
    "pages/users.js",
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
