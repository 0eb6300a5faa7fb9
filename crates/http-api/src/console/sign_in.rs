//! `/api/ward/session`: one login through the listener's chain, which a session then stands for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardmq_admin::Admin;
use wardmq_sasl::{Authenticator, BrowserAnswer, Credentials, Peer, Proof};

use super::{assets, provider};
use crate::error::{Error, Problem, Result};
use crate::extract::Json;
use crate::login::log_in;
use crate::secret::Secret;
use crate::sessions;
use crate::sessions::{PROOF_HEADER, Secrets, Sessions};

type SignInState = (Authenticator, Arc<Sessions>);

fn routes() -> OpenApiRouter<SignInState> {
    OpenApiRouter::new()
        .routes(routes!(begin_session, end_session))
        .routes(routes!(provider::show_provider, provider::start_sign_in))
        .routes(routes!(finish_sign_in))
}

/// What a browser needs before it has logged in.
pub(crate) fn router(authenticator: Authenticator, sessions: Arc<Sessions>) -> Router<Admin> {
    assets::router().merge(routes().split_for_parts().0.with_state((authenticator, sessions)))
}

/// These routes' part of the OpenAPI document.
pub(crate) fn describe() -> OpenApi {
    routes().into_openapi()
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SignIn {
    /// It may be empty for a token.
    user: String,
    /// A password or a token.
    #[schema(value_type = String, format = Password)]
    password: Secret,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ProviderAnswer {
    /// As at the start of the sign-in.
    console_url: String,
    /// What the start returned.
    #[schema(value_type = String, format = Password)]
    ticket: Secret,
    /// The query that the provider sent the browser back with, without its `?`.
    #[schema(value_type = String, format = Password)]
    query: Secret,
}

#[derive(Serialize, ToSchema)]
struct NewSession {
    /// To be sent as the header `X-Ward-Session`, beside the cookie.
    proof: String,
}

/// Begin a session, as the console does
#[utoipa::path(
    post, path = "/api/ward/session", request_body = SignIn, security(()), responses((status = CREATED, body = NewSession))
)]
async fn begin_session(
    State(state): State<SignInState>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(SignIn { user, password }): Json<SignIn>,
) -> Result<impl IntoResponse> {
    begin(state, peer, headers, Credentials::password(user, password.expose())).await
}

/// Begin a session with an identity provider's answer
#[utoipa::path(
    post, path = "/api/ward/session/provider/answer", request_body = ProviderAnswer, security(()),
    responses((status = CREATED, body = NewSession))
)]
async fn finish_sign_in(
    State(state): State<SignInState>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Json(ProviderAnswer { console_url, ticket, query }): Json<ProviderAnswer>,
) -> Result<impl IntoResponse> {
    provider::of(&state.0)?;
    let [ticket, query] = [ticket, query].map(|secret| wardmq_sasl::Secret::new(secret.expose()));
    let answer = Proof::Custom(Arc::new(BrowserAnswer { console_url, ticket, query }));
    begin(state, peer, headers, Credentials::new("", answer)).await
}

async fn begin(
    (authenticator, sessions): SignInState,
    peer: Peer,
    headers: HeaderMap,
    credentials: Credentials,
) -> Result<impl IntoResponse> {
    let (login, actor) = log_in(&authenticator, sessions.admission(), &peer, &headers, credentials).await?;
    let Secrets { cookie, proof } = sessions.begin(login, actor, &peer, Instant::now())?;
    Ok((StatusCode::CREATED, set_cookie(&cookie, sessions::LIFETIME, &peer, &headers), Json(NewSession { proof })))
}

/// End the session that the request presents
#[utoipa::path(delete, path = "/api/ward/session", security(()), responses((status = NO_CONTENT)))]
async fn end_session(
    State((_, sessions)): State<SignInState>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    if !Secrets::of(&headers).is_some_and(|secrets| sessions.end(&secrets)) {
        return Err(Error::new(Problem::NotLoggedIn, "there is no such session"));
    }
    Ok((StatusCode::NO_CONTENT, set_cookie("", Duration::ZERO, &peer, &headers)))
}

fn set_cookie(value: &str, lifetime: Duration, peer: &Peer, request: &HeaderMap) -> [(HeaderName, String); 1] {
    // Behind a proxy that ends TLS, only the browser's own header tells.
    let is_https =
        peer.is_tls() || request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let (name, seconds, secure) =
        (sessions::cookie_name(request), lifetime.as_secs(), if is_https { "; Secure" } else { "" });
    [(header::SET_COOKIE, format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"))]
}

/// The console has its own form. A Basic challenge would put the browser's password dialog on top of it.
pub(crate) async fn omit_basic_challenge(request: Request, next: Next) -> Response {
    let is_console = request.headers().contains_key(PROOF_HEADER);
    let mut response = next.run(request).await;
    if is_console {
        response.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    response
}
