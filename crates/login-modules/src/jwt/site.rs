//! The issuer's web server.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Client;
use wardmq_sasl::{Outage, Setup, SetupError, text_file};

use super::options::Options;
use crate::backend::{Server, call, fetch};

/// A longer answer is an outage.
pub(super) const MAX_ANSWER_BYTES: usize = 1024 * 1024;
const SCHEMES: [&str; 2] = ["http", "https"];

pub(super) struct Site {
    /// The URL that the configuration names.
    pub(super) server: Server,
    pub(super) client: Client,
    pub(super) timeout: Duration,
    token_file: Option<PathBuf>,
    allows_http: bool,
}

impl Site {
    pub(super) fn new(setup: &Setup, option: &str, url: &str, options: &Options) -> Result<Self, SetupError> {
        let server = Server::parse(option, url, SCHEMES)?;
        let is_private = server.has_tls() || server.is_loopback();
        if !(is_private || options.jwks_allow_http) {
            let why = "whoever can alter the answer can log in as anyone: use https, or set `jwks_allow_http`";
            return Err(SetupError::option(option, why));
        }
        if let Some(file) = &options.jwks_token_file {
            setup.read_secret("jwks_token_file", file)?;
            if !is_private {
                return Err(SetupError::option("jwks_token_file", "would be sent in the clear: use https"));
            }
        }
        let client = server.http_client(setup, options.ca_file.as_deref())?.build();
        Ok(Self {
            client: client.map_err(|error| SetupError::new(Outage::from(error)))?,
            server,
            // The other half is for waiting on a fetch that had begun already.
            timeout: setup.timeout() / 2,
            token_file: options.jwks_token_file.as_ref().map(|file| setup.path(file)),
            allows_http: options.jwks_allow_http,
        })
    }

    /// A URL that the site itself has named. It may not be less safe than the configured one.
    pub(super) fn endpoint(&self, name: &str, url: &str) -> Result<Server, Outage> {
        let named = Server::parse(name, url, SCHEMES)?;
        let is_local = named.is_loopback() && self.server.is_loopback() && !self.server.has_tls();
        if named.has_tls() || is_local || self.allows_http {
            return Ok(named);
        }
        Err(Outage::new(format_args!("its `{name}` is not https")))
    }

    /// Fetches `target` and has `parse` read it. The token goes to the configured host and port alone.
    pub(super) async fn get<T>(
        &self,
        target: &Server,
        parse: impl FnOnce(&[u8]) -> Result<T, Outage>,
    ) -> Result<T, Outage> {
        let work = async {
            let mut request = self.client.get(target.url.clone());
            let is_ours = target.url.origin() == self.server.url.origin();
            if let Some(path) = self.token_file.clone().filter(|_| is_ours) {
                // Each time, since Kubernetes replaces it every hour.
                let token = tokio::task::spawn_blocking(move || text_file::read(&path)).await?;
                request =
                    request.bearer_auth(token.map_err(|it| Outage::from(it).context("`jwks_token_file`"))?.trim());
            }
            let body = fetch(request, MAX_ANSWER_BYTES).await.map_err(|outage| match self.token_file {
                Some(_) if !is_ours => outage.context("another host, which gets no token unless it is `jwks_url`"),
                _ => outage,
            });
            parse(&body?)
        };
        call(target, self.timeout, work).await
    }
}
