//! `/api/ward/tokens`

use std::time::Duration;

use axum::Extension;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use wardmq_access::ALL_NAMESPACES;
use wardmq_admin::TokenView;
use wardmq_user_store::Token;

use super::scopes::parse_scopes;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::extract::{Json, Path, Query, Routes};
use crate::login::Recheck;
use crate::secret::Secret;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(revoke_token))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct TokenFilter {
    /// Only this user's.
    user: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    user: String,
    /// What it is for.
    name: Option<String>,
    /// Without it, the token works until it is revoked.
    ttl_seconds: Option<u64>,
    /// Narrows the token to those of the user's rights that these scopes cover. An empty list allows nothing.
    only: Option<Vec<String>>,
    /// Where the scopes in `only` hold, unless they say. The default is every namespace.
    namespace: Option<String>,
    /// The user of the proxy through which alone the token works.
    via: Option<String>,
    /// What the caller signed in with. A session needs it to make a token for its own user.
    #[schema(value_type = Option<String>, format = Password)]
    current_password: Option<Secret>,
}

#[derive(Serialize, ToSchema)]
struct CreatedToken {
    /// The secret. It cannot be shown again.
    token: String,
    /// What makes it allow less than it seems to.
    notes: Vec<String>,
    #[serde(flatten)]
    details: TokenView,
}

/// List tokens, without their secrets
#[utoipa::path(get, path = "/api/ward/tokens", params(TokenFilter), responses((status = OK, body = Vec<TokenView>)))]
async fn list_tokens(Call { admin, who }: Call, Query(filter): Query<TokenFilter>) -> Result<Json<Vec<TokenView>>> {
    Ok(Json(admin.tokens(&who, filter.user.as_deref())?))
}

/// Create a token
#[utoipa::path(post, path = "/api/ward/tokens", request_body = NewToken, responses((status = CREATED, body = CreatedToken)))]
async fn create_token(
    call: Call,
    recheck: Option<Extension<Recheck>>,
    headers: HeaderMap,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, Json<CreatedToken>)> {
    let call = Recheck::confirm(recheck, call, new.current_password.as_ref(), &headers).await?;
    let namespace = new.namespace.as_deref().unwrap_or(ALL_NAMESPACES);
    Token::check_narrowing(new.only.as_deref().unwrap_or_default())?;
    let only = new.only.map(|texts| parse_scopes(&texts, namespace)).transpose()?;
    only.iter().flatten().try_for_each(wardmq_access::Scope::check_ends)?;
    let (lifetime, via) = (new.ttl_seconds.map(Duration::from_secs), new.via.as_deref());
    let (user, name) = (new.user.as_str(), new.name.as_deref().unwrap_or_default());
    let wanted = wardmq_admin::NewToken { user, name, lifetime, only: only.as_deref(), via };
    let (details, secret) = call.commit(|change| change.create_token(wanted)).await?;
    // After the change, since every other one would wait for it, revocations too.
    let advise = move || only.map(|only| call.admin.idle_scopes(&new.user, &only)).unwrap_or_default();
    let notes = tokio::task::spawn_blocking(advise).await;
    let notes = notes.map_err(|failure| Error::internal("cannot look at the token's scopes", failure))?;
    Ok((StatusCode::CREATED, Json(CreatedToken { token: secret.to_string(), notes, details })))
}

/// Revoke a token, which ends the connections that use it
#[utoipa::path(delete, path = "/api/ward/tokens/{id}", responses((status = OK, body = TokenView)))]
async fn revoke_token(call: Call, Path(id): Path<String>) -> Result<Json<TokenView>> {
    Ok(Json(call.commit(|change| change.revoke_token(&id)).await?))
}
