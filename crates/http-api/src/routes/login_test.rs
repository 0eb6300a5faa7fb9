//! `/api/ward/login-test`

use std::net::{IpAddr, Ipv4Addr};

use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use wardmq_admin::TrialView;
use wardmq_sasl::{Credentials, DEFAULT_CHAIN, Peer, Proof};

use crate::call::Call;
use crate::error::Result;
use crate::extract::{Json, Routes};
use crate::secret::Secret;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(test_login))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LoginTest {
    user: String,
    /// A password or a token. Without one, the client is anonymous.
    #[schema(value_type = Option<String>, format = Password)]
    secret: Option<Secret>,
    /// The default is `default`.
    chain: Option<String>,
    /// The address that the client seems to come from. The default is 127.0.0.1.
    #[schema(value_type = Option<String>)]
    from: Option<IpAddr>,
}

/// Run a login chain and show each module's answer, without logging in; for root only
#[utoipa::path(post, path = "/api/ward/login-test", request_body = LoginTest, responses((status = OK, body = TrialView)))]
async fn test_login(Call { admin, who }: Call, Json(test): Json<LoginTest>) -> Result<Json<TrialView>> {
    let credentials = match test.secret {
        Some(secret) => Credentials::password(test.user, secret.expose()),
        None => Credentials::new("", Proof::Anonymous),
    };
    let peer = Peer::new((test.from.unwrap_or(Ipv4Addr::LOCALHOST.into()), 0).into());
    Ok(Json(admin.try_login(&who, test.chain.as_deref().unwrap_or(DEFAULT_CHAIN), &peer, credentials).await?))
}
