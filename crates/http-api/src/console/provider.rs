//! `/api/ward/session/provider`: sending a browser to the chain's identity provider. Nothing is kept until it is back.

use std::sync::{Arc, LazyLock};

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wardmq_sasl::{Authenticator, BrowserSignIn, Secret};
use wardmq_transport::LogThrottle;

use crate::error::{Error, Problem, Result};
use crate::extract::Json;
use crate::sessions::{Sessions, random_secret};

/// Anyone can start a sign-in, so a provider's outage must not let them fill the log.
static OUTAGES: LazyLock<LogThrottle> = LazyLock::new(LogThrottle::default);

#[derive(Serialize, ToSchema)]
pub(super) struct Provider {
    name: String,
    /// The console's addresses from which a sign-in can start.
    console_urls: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignInStart {
    /// One of the provider's `console_urls`.
    console_url: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct StartedSignIn {
    /// Where the browser goes.
    url: String,
    /// A secret for the browser to keep, and to send with the provider's answer.
    ticket: String,
}

pub(super) fn of(authenticator: &Authenticator) -> Result<&dyn BrowserSignIn> {
    authenticator
        .browser_sign_in()
        .ok_or_else(|| Error::new(Problem::NotFound, "this listener has no identity provider"))
}

/// Show the identity provider that the console offers, or null
#[utoipa::path(get, path = "/api/ward/session/provider", security(()), responses((status = OK, body = Option<Provider>)))]
pub(super) async fn show_provider(
    State((authenticator, _)): State<(Authenticator, Arc<Sessions>)>,
) -> Json<Option<Provider>> {
    let provider = authenticator.browser_sign_in();
    Json(provider.map(|it| Provider { name: it.name().into(), console_urls: it.console_urls().into() }))
}

/// Start a sign-in at the identity provider
#[utoipa::path(
    post, path = "/api/ward/session/provider", request_body = SignInStart, security(()),
    responses((status = OK, body = StartedSignIn))
)]
pub(super) async fn start_sign_in(
    State((authenticator, _)): State<(Authenticator, Arc<Sessions>)>,
    Json(SignInStart { console_url }): Json<SignInStart>,
) -> Result<Json<StartedSignIn>> {
    let provider = of(&authenticator)?;
    if !provider.console_urls().contains(&console_url) {
        return Err(Error::invalid("a sign-in cannot start from this address"));
    }
    let ticket = random_secret()?;
    let url = provider.start(&console_url, &Secret::new(ticket.as_str())).await.map_err(|outage| {
        if OUTAGES.is_due() {
            tracing::error!(cause = ?outage.to_string(), "the identity provider is unavailable");
        }
        Error::new(Problem::Unavailable, "the identity provider is unavailable; the broker's log says why")
    })?;
    Ok(Json(StartedSignIn { url, ticket }))
}
