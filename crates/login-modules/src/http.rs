//! `http`: asks an outside service, with the user check of RabbitMQ's HTTP auth backend.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Client;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;
use tokio::sync::Semaphore;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Setup, SetupError, Verdict, async_trait};

use crate::backend::{MAX_OPEN_REQUESTS, Server, call, fetch, outside_password};

/// A longer answer is an outage.
const MAX_ANSWER_BYTES: usize = 16 * 1024;

#[derive(Deserialize)]
struct Options {
    url: String,
    ca_file: Option<PathBuf>,
    authorization_file: Option<PathBuf>,
}

pub(crate) struct Http {
    server: Server,
    client: Client,
    timeout: Duration,
    requests: Semaphore,
}

impl Http {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let options: Options = setup.options()?;
        setup.require_realm()?;
        let server = Server::parse("url", &options.url, ["http", "https"])?;
        if !server.has_tls() {
            server.warn_of_clear_passwords();
        }
        let mut headers = HeaderMap::new();
        if let Some(file) = &options.authorization_file {
            let mut value = HeaderValue::from_bytes(setup.read_secret("authorization_file", file)?.expose())
                .map_err(|_| SetupError::option("authorization_file", "must be one line, such as `Bearer TOKEN`"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let client = server.http_client(setup, options.ca_file.as_deref())?.no_proxy().default_headers(headers);
        let client = client.build().map_err(|error| SetupError::new(Outage::from(error)))?;
        Ok(Self { server, client, timeout: setup.timeout(), requests: Semaphore::new(MAX_OPEN_REQUESTS) })
    }

    async fn ask(&self, name: &str, password: &str) -> Result<Verdict, Outage> {
        let _slot = self.requests.acquire().await?;
        let request = self.client.post(self.server.url.clone()).form(&[("username", name), ("password", password)]);
        let body = fetch(request, MAX_ANSWER_BYTES).await?;
        let mut words = str::from_utf8(&body).unwrap_or_default().split_whitespace();
        // The answer is never quoted in a log: an error page may echo the form.
        match words.next().map(str::to_ascii_lowercase).as_deref() {
            Some("allow") => Ok(Verdict::Accept(Claims::user(name).groups(words))),
            Some("deny") => Ok(Verdict::reject("the service answered deny")),
            Some("ignore") => Ok(Verdict::Ignore),
            _ => Err(Outage::new("its answer is not allow, deny or ignore")),
        }
    }
}

#[async_trait]
impl LoginModule for Http {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        match outside_password(attempt) {
            Some(password) => call(&self.server, self.timeout, self.ask(attempt.name(), password)).await,
            None => Ok(attempt.missing("password")),
        }
    }
}
