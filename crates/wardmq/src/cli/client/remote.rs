//! Acting as an ordinary user over HTTP, as the environment describes.

use std::env::{self, VarError};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};
use reqwest::{Certificate, Url, redirect};
use wardmq_sasl::text_file;
use zeroize::Zeroizing;

use super::{Body, Failure};
use crate::cli::output::note;
use crate::cli::{Usage, prompt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a silent broker is waited for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Remote {
    http: reqwest::Client,
    base: String,
    credential: Credential,
}

enum Credential {
    Password { user: String, password: Zeroizing<String> },
    Token(Zeroizing<String>),
}

impl Remote {
    pub(crate) fn is_named() -> bool {
        is_set("WARDMQ_URL")
    }

    /// `None` if the environment names no broker and no user.
    pub(crate) fn from_environment() -> anyhow::Result<Option<Self>> {
        let Some(url) = variable("WARDMQ_URL")? else {
            // Someone who means to act as a user must not end up acting as root.
            for name in ["WARDMQ_USER", "WARDMQ_PASSWORD", "WARDMQ_TOKEN"] {
                if is_set(name) {
                    bail!(Usage::new(format!(
                        "{name} is set but WARDMQ_URL is not; set WARDMQ_URL to act as that user, \
                         or unset {name} to act as root on the data folder"
                    )));
                }
            }
            return Ok(None);
        };
        let url = parse_url(&url)?;
        let credential = Credential::from_environment()?;
        let ca_file = variable("WARDMQ_CA_FILE")?;
        let http = http_client(&url, "WARDMQ_URL", ca_file.as_ref().map(|path| ("WARDMQ_CA_FILE", Path::new(path))))?;
        Ok(Some(Self { http, base: url.as_str().trim_end_matches('/').to_owned(), credential }))
    }

    pub(super) async fn send(
        &self,
        method: Method,
        target: &str,
        body: Option<Bytes>,
    ) -> Result<(StatusCode, Body), Failure> {
        let mut request = self.http.request(method, format!("{}{target}", self.base));
        request = match &self.credential {
            Credential::Password { user, password } => request.basic_auth(user, Some(password.as_str())),
            Credential::Token(token) => request.bearer_auth(token.as_str()),
        };
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let response = request.send().await.map_err(|error| self.failure(error))?;
        Ok((
            response.status(),
            reqwest::Body::from(response).map_err(|error| error.without_url().into()).boxed_unsync(),
        ))
    }

    fn failure(&self, error: reqwest::Error) -> Failure {
        let unsent = error.is_connect() || error.is_builder();
        let error = anyhow::Error::new(error.without_url());
        if !unsent {
            return Failure::NoAnswer(error);
        }
        let trust =
            if self.base.starts_with("https:") { ", and WARDMQ_CA_FILE if its certificate is private" } else { "" };
        Failure::NotSent(anyhow!(
            "cannot reach {}: {}\nhint: check that the broker runs and that WARDMQ_URL names its HTTP listener{trust}",
            self.base,
            error.root_cause()
        ))
    }
}

impl Credential {
    fn from_environment() -> anyhow::Result<Self> {
        let password = variable("WARDMQ_PASSWORD")?.map(Zeroizing::new);
        let token = variable("WARDMQ_TOKEN")?.map(Zeroizing::new);
        match (variable("WARDMQ_USER")?, password, token) {
            (_, Some(_), Some(_)) => bail!(Usage::new("both WARDMQ_PASSWORD and WARDMQ_TOKEN are set; unset one")),
            (None, None, Some(token)) => Ok(Self::Token(Zeroizing::new(token.trim().to_owned()))),
            // Sent with the name, so that the broker refuses a token that belongs to someone else.
            (Some(user), None, Some(token)) => {
                Ok(Self::Password { user, password: Zeroizing::new(token.trim().to_owned()) })
            }
            (Some(user), Some(password), None) => Ok(Self::Password { user, password }),
            (Some(user), None, None) if prompt::is_interactive() => {
                Ok(Self::Password { password: prompt::secret(&format!("Password for {user}: "))?, user })
            }
            _ => bail!(Usage::new("WARDMQ_URL needs WARDMQ_USER and WARDMQ_PASSWORD, or WARDMQ_TOKEN")),
        }
    }
}

/// A client that sends credentials to `url` alone. The two names say in messages where the user gave each.
pub(crate) fn http_client(
    url: &Url,
    url_name: &str,
    ca_file: Option<(&str, &Path)>,
) -> anyhow::Result<reqwest::Client> {
    let mut http = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(ANSWER_TIMEOUT);
    // A proxy only tunnels https, but would read a plain request, credential included.
    if is_loopback(url) || url.scheme() == "http" {
        http = http.no_proxy();
    }
    if !is_loopback(url) && url.scheme() == "http" {
        note(format_args!("warning: {url_name} is not https, so your credential crosses the network in the clear"));
    }
    if let Some((name, path)) = ca_file {
        let pem = text_file::read_bytes(path).with_context(|| format!("cannot read {name} {}", path.display()))?;
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        http =
            http.tls_certs_only(roots.with_context(|| format!("{name} {} holds no PEM certificate", path.display()))?);
    } else if url.scheme() == "http" {
        // Plain HTTP must work on a machine that has no certificate store.
        http = http.tls_certs_only([]);
    }
    http.build().context("cannot set up the HTTP client")
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !value.is_empty())
}

/// An empty variable counts as unset. The value never appears in the error.
pub(crate) fn variable(name: &str) -> anyhow::Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!(Usage::new(format!("{name} is not UTF-8 text"))),
    }
}

fn parse_url(text: &str) -> Result<Url, Usage> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none())
        .ok_or_else(|| Usage::new("WARDMQ_URL must name the broker's HTTP listener, such as http://127.0.0.1:15672"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Usage::new("WARDMQ_URL holds a credential; move it to WARDMQ_USER and WARDMQ_PASSWORD"));
    }
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
