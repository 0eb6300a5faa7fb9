//! The RabbitMQ that is moved from. It is only ever read here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::Value;
use wardmq_shovel::{Counter, Depth};
use zeroize::Zeroizing;

use super::super::import::MAX_FILE_BYTES;
use crate::cli::client::{encoded, http_client, variable};
use crate::cli::output::{cell, rows};
use crate::cli::{Usage, prompt};

pub(super) const SHOVEL_PREFIX: &str = "migrate:";
const PASSWORD_VARIABLE: &str = "RABBITMQ_PASSWORD";

#[derive(clap::Args)]
pub(crate) struct Address {
    /// RabbitMQ's management API, with an administrator's name: http[s]://USER@HOST:PORT
    #[arg(long, value_name = "URL")]
    from: String,
    /// Its AMQP listener, as amqp[s]://HOST:PORT [default: the same host, and the port that RabbitMQ names]
    #[arg(long, value_name = "URI")]
    amqp: Option<String>,
    /// The authority of RabbitMQ's certificate, if that is private; the broker must be able to read it too
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Read that user's password from standard input, and not from RABBITMQ_PASSWORD or the terminal
    #[arg(long)]
    password_stdin: bool,
}

struct Api {
    http: reqwest::Client,
    base: String,
    user: String,
    password: Zeroizing<String>,
}

impl Api {
    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        let unreachable = |error: reqwest::Error| {
            let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
            anyhow!(
                "cannot reach {}: {cause}\nhint: --from names RabbitMQ's management API, usually on port 15672",
                self.base
            )
        };
        let request = self.http.get(format!("{}/api/{path}", self.base)).basic_auth(&self.user, Some(&*self.password));
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Zeroizing::new(Vec::new()));
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) {
            bail!(
                "RabbitMQ refused {:?}\nhint: check the password, and that the user has the tag administrator",
                self.user
            );
        }
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > MAX_FILE_BYTES {
                bail!("RabbitMQ's definitions are larger than {} MiB", MAX_FILE_BYTES >> 20);
            }
        }
        let answer = serde_json::from_slice(&body)
            .ok()
            .filter(|it: &Value| (it.is_object() || it.is_array()) && response.status().is_success());
        answer
            .with_context(|| format!("the answer of {} ({}) is not from RabbitMQ's API", self.base, response.status()))
    }
}

pub(super) struct Origin {
    api: Api,
    pub(super) cluster_name: Value,
    amqp: Url,
    counters: BTreeMap<String, Counter>,
}

impl Origin {
    pub(super) async fn reach(address: &Address) -> anyhow::Result<Self> {
        let url = Url::parse(&address.from).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.filter(|url| !url.username().is_empty() && url.query().is_none()).ok_or_else(|| {
            Usage::new("--from names RabbitMQ's management API and a user, such as http://admin@127.0.0.1:15672")
        })?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = decode(url.username());
        let password = match url.password().map(decode).or(variable(PASSWORD_VARIABLE)?) {
            Some(password) if !address.password_stdin => Zeroizing::new(password),
            _ => prompt::password(&format!("RabbitMQ's password for {user}: "), address.password_stdin)?,
        };
        _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);
        let http = http_client(&url, "--from", address.ca_file.as_deref().map(|path| ("--ca-file", path)))?;
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/api").to_owned();
        let api = Api { http, base, user, password };
        let overview = api.get("overview").await?;
        let amqp = amqp_address(address.amqp.as_deref(), &url, &overview, address.ca_file.as_deref())?;
        Ok(Self { api, cluster_name: overview["cluster_name"].clone(), amqp, counters: BTreeMap::new() })
    }

    pub(super) async fn definitions(&self) -> anyhow::Result<Value> {
        self.api.get("definitions").await
    }

    /// Its connections over the network, without those of the migration.
    pub(super) async fn clients(&self, vhost: Option<&str>) -> anyhow::Result<Vec<String>> {
        let all = self.api.get("connections?columns=name,user,vhost,type,client_properties.connection_name").await?;
        let is_other = |it: &&Value| {
            let name = it["client_properties"]["connection_name"].as_str().unwrap_or_default();
            let is_ours =
                name == Counter::NAME || name.strip_prefix("shovel ").is_some_and(|it| it.starts_with(SHOVEL_PREFIX));
            it["type"] != "direct" && !is_ours && vhost.is_none_or(|vhost| it["vhost"] == vhost)
        };
        Ok(rows(&all)
            .iter()
            .filter(is_other)
            .map(|it| format!("{} in {}: {}", it["user"], it["vhost"], cell(&it["name"])))
            .collect())
    }

    /// It holds the password.
    pub(super) fn uri(&self, vhost: &str) -> Zeroizing<String> {
        let (Api { user, password, .. }, amqp) = (&self.api, &self.amqp);
        let options = amqp.query().map(|query| format!("?{query}")).unwrap_or_default();
        let [user, password, vhost] = [user.as_str(), password.as_str(), vhost].map(encoded);
        Zeroizing::new(format!("{}://{user}:{password}@{}/{vhost}{options}", amqp.scheme(), amqp.authority()))
    }

    /// Whether a shovel's URI, as the API shows it, leads here.
    pub(super) fn is_source_of(&self, uri: &Value, vhost: &str) -> bool {
        uri.as_str().is_some_and(|uri| uri.contains(&format!("@{}/{}", self.amqp.authority(), encoded(vhost))))
    }

    /// `None` if the queue has gone.
    pub(super) async fn depth(&mut self, vhost: &str, queue: &str) -> anyhow::Result<Option<Depth>> {
        let (uri, Self { amqp, api, counters, .. }) = (self.uri(vhost), self);
        let failed = |why| {
            anyhow!(
                "cannot look into RabbitMQ's virtual host {vhost:?} at {}: {why}\nhint: check that address, which --amqp \
                 changes, and that {:?} has the permission to read there",
                amqp.authority(),
                api.user
            )
        };
        // An idle connection may have been dropped, so a used one gets a second chance.
        if let Entry::Occupied(mut known) = counters.entry(vhost.into()) {
            match known.get_mut().depth(queue).await {
                Ok(depth) => return Ok(depth),
                Err(_) => drop(known.remove()),
            }
        }
        let counter = Counter::connect(&uri).await.map_err(failed)?;
        counters.entry(vhost.into()).or_insert(counter).depth(queue).await.map_err(failed)
    }

    pub(super) async fn close(self) {
        for counter in self.counters.into_values() {
            counter.close().await;
        }
    }
}

/// With an API over TLS, the messages and the password never travel without it unless that is asked for.
fn amqp_address(given: Option<&str>, api: &Url, overview: &Value, ca_file: Option<&Path>) -> anyhow::Result<Url> {
    let (protocol, scheme) = if api.scheme() == "https" { ("amqp/ssl", "amqps") } else { ("amqp", "amqp") };
    let listener = rows(&overview["listeners"]).iter().find(|listener| listener["protocol"] == protocol);
    let named = listener.map(|it| format!("{scheme}://{}:{}", api.host_str().unwrap_or_default(), it["port"]));
    let text = given.map(String::from).or(named).with_context(|| {
        format!(
            "RabbitMQ names no {scheme} listener\nhint: give --amqp, and check that the user has the tag administrator"
        )
    })?;
    let url = Url::parse(&text).ok().filter(|url| ["amqp", "amqps"].contains(&url.scheme()) && url.has_host());
    let mut url = url
        .filter(|url| !url.authority().contains('@') && url.path().len() <= 1)
        .ok_or_else(|| Usage::new("--amqp is amqp[s]://HOST:PORT, without a user or a virtual host"))?;
    if let Some(path) = ca_file.filter(|_| url.scheme() == "amqps") {
        url.query_pairs_mut().append_pair("cacertfile", &std::path::absolute(path)?.to_string_lossy());
    }
    Ok(url)
}
