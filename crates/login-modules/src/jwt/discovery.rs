//! OpenID Connect Discovery: what an issuer publishes about itself.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use wardmq_sasl::{Outage, Setup, SetupError};

use super::options::Options;
use super::site::Site;
use crate::backend::Server;

const KEPT_FOR: Duration = Duration::from_secs(3600);
/// Strangers can ask for the document, and must not be able to turn that into load on the issuer.
const FAILURE_KEPT_FOR: Duration = Duration::from_secs(1);

/// Kubernetes publishes only the first two.
#[derive(Deserialize)]
pub(super) struct Metadata {
    pub(super) issuer: String,
    pub(super) jwks_uri: String,
    pub(super) authorization_endpoint: Option<String>,
    pub(super) token_endpoint: Option<String>,
    pub(super) userinfo_endpoint: Option<String>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
}

type Fetched = Result<Arc<Metadata>, Outage>;

pub(super) struct Discovery {
    pub(super) site: Site,
    issuer: String,
    /// With the time until which it is used. Held across a fetch, so that all who wait share one.
    last: Arc<Mutex<Option<(Fetched, Instant)>>>,
}

impl Discovery {
    pub(super) fn new(setup: &Setup, options: &Options) -> Result<Arc<Self>, SetupError> {
        let issuer = options.issuer.clone();
        if !(issuer.starts_with("https://") || issuer.starts_with("http://")) || issuer.contains(['?', '#']) {
            let why = match options.sign_in {
                Some(_) => "`sign_in` needs the issuer's https URL here",
                None => "write the issuer's https URL, or set one of `secret_file`, `key_file` and `jwks_url`",
            };
            return Err(SetupError::option("issuer", why));
        }
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        Ok(Arc::new(Self { site: Site::new(setup, "issuer", &url, options)?, issuer, last: Arc::default() }))
    }

    pub(super) async fn metadata(self: &Arc<Self>) -> Fetched {
        let mut last = Arc::clone(&self.last).lock_owned().await;
        if let Some((fetched, _)) = last.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return fetched.clone();
        }
        // A task of its own, so that a caller who hangs up cannot make the next one fetch again.
        let this = Arc::clone(self);
        let fetching = tokio::spawn(async move {
            let fetched = this.site.get(&this.site.server, |body| this.parse(body)).await;
            let kept_for = if fetched.is_ok() { KEPT_FOR } else { FAILURE_KEPT_FOR };
            *last = Some((fetched.clone(), Instant::now() + kept_for));
            fetched
        });
        fetching.await?
    }

    /// Has the document fetched again, because something that it names has failed and may have moved.
    pub(super) fn doubt(&self) {
        if let Ok(mut last) = self.last.try_lock() {
            last.take_if(|(fetched, _)| fetched.is_ok());
        }
    }

    pub(super) fn endpoint(&self, name: &str, url: Option<&str>) -> Result<Server, Outage> {
        let url = url.ok_or_else(|| Outage::new(format_args!("it names no `{name}`")));
        url.and_then(|url| self.site.endpoint(name, url)).map_err(|outage| outage.context(self.site.server.label()))
    }

    fn parse(&self, body: &[u8]) -> Fetched {
        let metadata: Metadata = serde_json::from_slice(body)
            .map_err(|error| Outage::from(error).context("it is not an OpenID Connect discovery document"))?;
        if metadata.issuer != self.issuer {
            let theirs: String = metadata.issuer.chars().take(200).collect();
            return Err(Outage::new(format_args!("it calls itself {theirs:?}, which `issuer` must match exactly")));
        }
        Ok(Arc::new(metadata))
    }
}
