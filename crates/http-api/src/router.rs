//! The routes put together, with the guards that every request passes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Router, middleware};
use wardmq_admin::Admin;
use wardmq_transport::Slot;

use crate::error::{Error, Problem, Result};
use crate::login::{Authentication, Caller};
use crate::request_limits::RequestLimits;
use crate::routes::ExtraRoutes;
use crate::{console, cross_site, login, openapi, routes};

/// A larger request is answered with 413, unless its route sets its own limit.
pub(crate) const MAX_BODY_BYTES: usize = 256 << 10;

/// The whole API. Requests pass the layers from the last to the first.
pub(crate) fn router(admin: Admin, extra: ExtraRoutes, authentication: Authentication) -> Router {
    let api = routes::groups(extra)
        .chain([openapi::routes().layer(Extension(extra))])
        .fold(Router::new(), |api, group| api.merge(group.split_for_parts().0));
    let console = match &authentication {
        Authentication::Root => Router::new(),
        Authentication::Login(authenticator, sessions) => console::router(authenticator.clone(), sessions.clone()),
    };
    let routed = api
        .route_layer(middleware::from_fn_with_state(admin.clone(), confirm_in_cluster))
        .route_layer(middleware::from_fn_with_state(RequestLimits::new(), outlive_the_client))
        .route_layer(middleware::from_fn_with_state(authentication, login::identify))
        .merge(routes::probes().split_for_parts().0)
        .merge(console)
        .fallback(async || Error::new(Problem::NotFound, "no such route").hint("see /api/ward/openapi.json"))
        .method_not_allowed_fallback(async || Error::new(Problem::WrongMethod, "this route does not take that method"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(cross_site::refuse))
        .layer(middleware::from_fn(console::omit_basic_challenge))
        .layer(middleware::map_response(harden))
        .with_state(admin);
    // A router's own layers run only after it has matched the path.
    Router::new().fallback_service(routed).layer(middleware::map_request_with_state(extra, rewrite_path))
}

async fn rewrite_path(State(extra): State<ExtraRoutes>, mut request: Request) -> Request {
    if let Some(mut target) = (extra.rewrite_path)(request.uri().path()) {
        target.extend(request.uri().query().into_iter().flat_map(|query| ["?", query]));
        if let Ok(uri) = target.parse() {
            *request.uri_mut() = uri;
        }
    }
    request
}

/// hyper drops a handler when its client hangs up, which would leave half a change. A task of its own finishes it.
async fn outlive_the_client(
    State(request_limits): State<Arc<RequestLimits>>,
    Extension(Caller(who)): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    // Work for a client that has gone still counts against the limits.
    let counted = (request_limits.take(who.name())?, request.extensions().get::<Slot>().map(Slot::hold));
    request.extensions_mut().insert(request_limits);
    let handler = tokio::spawn(async move {
        let response = next.run(request).await;
        drop(counted);
        response
    });
    handler.await.map_err(|failure| Error::internal("the request failed", failure))
}

/// In a cluster a change, even one that changes nothing, is answered only once it holds on every node.
async fn confirm_in_cluster(State(admin): State<Admin>, request: Request, next: Next) -> Result<Response> {
    let only_reads = request.method().is_safe() || request.uri().path() == routes::console::MAY;
    let pending = if only_reads { None } else { admin.begin_request().await };
    let response = next.run(request).await;
    if let Some(pending) = pending {
        pending.confirm().await?;
    }
    Ok(response)
}

/// Keeps browsers from caching, framing or sniffing an answer. A route may set its own values.
pub(crate) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
