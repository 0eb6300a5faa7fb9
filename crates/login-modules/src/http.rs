//! `http`: asks an outside service, with the user check of RabbitMQ's HTTP auth backend.

use std::path::PathBuf;

use reqwest::Client;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;
use tokio::sync::Semaphore;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Secret, Setup, SetupError, Verdict, async_trait};

use crate::backend::{MAX_OPEN_REQUESTS, Server, fetch_or_repeat};
use crate::failover::{Servers, Urls};
use crate::text::{folded, quoted};

/// A longer answer is an outage.
const MAX_ANSWER_BYTES: usize = 16 * 1024;

#[derive(Deserialize)]
struct Options {
    url: Urls,
    ca_file: Option<PathBuf>,
    authorization_file: Option<PathBuf>,
    #[serde(default)]
    send_jwts: bool,
}

pub(crate) struct Http {
    servers: Servers<Clients>,
    send_jwts: bool,
    mapped_groups: Vec<String>,
    requests: Semaphore,
}

struct Clients {
    usual: Client,
    /// Keeps no connections. When one that was kept has broken, the others often have too.
    fresh: Client,
}

impl Http {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let options: Options = setup.options()?;
        setup.require_realm()?;
        let mut headers = HeaderMap::new();
        if let Some(file) = &options.authorization_file {
            let mut value = HeaderValue::from_bytes(setup.read_secret("authorization_file", file)?.expose())
                .map_err(|_| SetupError::option("authorization_file", "must be one line, such as `Bearer TOKEN`"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let servers = Servers::new(options.url, ["http", "https"], setup.timeout(), |server| {
            if !server.has_tls() {
                server.warn_of_clear_passwords();
            }
            let builder = || server.http_client(setup, options.ca_file.as_deref());
            let build = |builder: reqwest::ClientBuilder| {
                let built = builder.no_proxy().default_headers(headers.clone()).build();
                built.map_err(|error| SetupError::new(Outage::from(error)))
            };
            Ok(Clients { usual: build(builder()?)?, fresh: build(builder()?.pool_max_idle_per_host(0))? })
        })?;
        let (mapped_groups, requests) = (setup.mapped_groups().into(), Semaphore::new(MAX_OPEN_REQUESTS));
        Ok(Self { servers, send_jwts: options.send_jwts, mapped_groups, requests })
    }

    async fn ask(&self, server: &Server, clients: &Clients, name: &str, password: &str) -> Result<Verdict, Outage> {
        let form = [("username", name), ("password", password)];
        let request = |client: &Client| client.post(server.url.clone()).form(&form);
        let body = fetch_or_repeat(request(&clients.usual), || Some(request(&clients.fresh)), MAX_ANSWER_BYTES).await?;
        let body = str::from_utf8(&body).unwrap_or_default().trim();
        let (answer, rest) = body.split_once(char::is_whitespace).unwrap_or((body, ""));
        match answer.to_ascii_lowercase().as_str() {
            "allow" => {
                let tags: Vec<_> = rest.split_whitespace().map(folded).collect();
                let groups = self.mapped_groups.iter().filter(|key| tags.contains(&folded(key)));
                Ok(Verdict::Accept(Claims::user(name).groups(groups)))
            }
            "deny" if rest.is_empty() => Ok(Verdict::reject("the service answered deny")),
            // People type secrets into the name field too.
            "deny" => Ok(Verdict::reject(format!("the service answered deny: {}", quoted(rest, &[password, name])))),
            "ignore" => Ok(Verdict::Ignore),
            // Never quoted: an error page may echo the form.
            _ => Err(Outage::new("its answer is not allow, deny or ignore")),
        }
    }
}

#[async_trait]
impl LoginModule for Http {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let password = if self.send_jwts { attempt.outside_password_or_jwt() } else { attempt.outside_password() };
        let Some(password) = password.and_then(Secret::expose_str) else {
            return Ok(attempt.missing("password"));
        };
        let mut call = self.servers.call(&self.requests).await?;
        call.any(|server| self.ask(&server.address, &server.own, attempt.name(), password)).await
    }
}
