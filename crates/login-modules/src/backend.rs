//! What the modules that call out to a server have in common.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use reqwest::{ClientBuilder, RequestBuilder, Url};
use rustls::ClientConfig;
use wardmq_sasl::{Outage, Setup, SetupError, text_file};

/// The most requests that one module has open to its server. Further logins wait, within the module's timeout.
pub(crate) const MAX_OPEN_REQUESTS: usize = 64;
/// The most connections that a module keeps open between logins, to each of its servers.
pub const MAX_KEPT_CONNECTIONS: usize = 8;

/// A server's URL.
pub(crate) struct Server {
    pub(crate) url: Url,
}

impl Server {
    /// `schemes` is the plain one and then the one with TLS.
    pub(crate) fn parse(option: &str, url: &str, schemes: [&str; 2]) -> Result<Self, SetupError> {
        let url = Url::parse(url).map_err(|error| SetupError::option(option, error))?;
        if !schemes.contains(&url.scheme()) || url.host_str().is_none_or(str::is_empty) {
            return Err(SetupError::option(option, format!("write {}://HOST or {}://HOST", schemes[1], schemes[0])));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(SetupError::option(option, "must not hold a name or a password: secrets come from files"));
        }
        Ok(Self { url })
    }

    pub(crate) fn has_tls(&self) -> bool {
        matches!(self.url.scheme(), "https" | "ldaps")
    }

    /// An IPv6 address comes without its brackets.
    pub(crate) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host() == "localhost" || self.host().parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    /// The URL for a log, without its query, which may hold a key.
    pub(crate) fn label(&self) -> &str {
        self.url.as_str().split(['?', '#']).next().unwrap_or_default()
    }

    pub(crate) fn warn_of_clear_passwords(&self) {
        if !self.is_loopback() {
            tracing::warn!(server = self.label(), "passwords go to this login server in the clear; use TLS");
        }
    }

    /// Redirects are not followed: they would take a password, or the trust in a key, somewhere unconfigured.
    pub(crate) fn http_client(&self, setup: &Setup, ca_file: Option<&Path>) -> Result<ClientBuilder, SetupError> {
        let builder = ClientBuilder::new().redirect(reqwest::redirect::Policy::none()).user_agent("wardmq");
        let builder = builder.pool_max_idle_per_host(MAX_KEPT_CONNECTIONS);
        let builder = if self.has_tls() && !self.is_loopback() { builder } else { builder.no_proxy() };
        Ok(match ca_file {
            Some(_) if !self.has_tls() => return Err(SetupError::option("ca_file", "has no effect without https")),
            Some(file) => builder.tls_backend_preconfigured(trusting(setup, Some(file))?),
            None if self.has_tls() => builder,
            // Plain HTTP must work on a machine that has no system roots.
            None => builder.tls_certs_only([]),
        })
    }
}

/// A TLS client that trusts the authorities in `ca_file` and no others, or else the system's.
pub(crate) fn trusting(setup: &Setup, ca_file: Option<&Path>) -> Result<ClientConfig, SetupError> {
    let path = setup.path(ca_file.unwrap_or(Path::new("")));
    let fail = |why| SetupError::option("ca_file", format!("{}: {why}", path.display()));
    let pem = ca_file.map(|_| text_file::read_bytes(&path)).transpose().map_err(|error| fail(error.to_string()))?;
    Ok(wardmq_tls::client(pem.as_deref().map(Vec::as_slice)).map_err(fail)?.with_no_client_auth())
}

/// The body of a successful response, which may be at most `limit` bytes long.
pub(crate) async fn fetch(request: RequestBuilder, limit: usize) -> Result<Vec<u8>, Outage> {
    let again = request.try_clone();
    fetch_or_repeat(request, || again, limit).await
}

/// As [`fetch`]. A server may close a kept connection just as a request sets out, and then `again` is sent.
pub(crate) async fn fetch_or_repeat(
    request: RequestBuilder,
    again: impl FnOnce() -> Option<RequestBuilder>,
    limit: usize,
) -> Result<Vec<u8>, Outage> {
    let mut sent = request.send().await;
    if sent.as_ref().is_err_and(|error| error.is_request() && !error.is_connect() && !error.is_timeout())
        && let Some(again) = again()
    {
        sent = again.send().await;
    }
    let mut response = sent.map_err(reqwest::Error::without_url)?;
    if !response.status().is_success() {
        return Err(Outage::new(format_args!("it answered {}", response.status())));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        if body.len() + chunk.len() > limit {
            return Err(Outage::new(format_args!("its answer is over {limit} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Runs `work` against `server`, giving up just before the chain would, so that the log can name the server.
pub(crate) async fn call<T>(
    server: &Server,
    timeout: Duration,
    work: impl Future<Output = Result<T, Outage>>,
) -> Result<T, Outage> {
    let limit = timeout.mul_f32(0.95);
    let late = |_| Outage::new(format_args!("timed out after {} ms", limit.as_millis()));
    tokio::time::timeout(limit, work).await.map_err(late).flatten().map_err(|outage| outage.context(server.label()))
}
