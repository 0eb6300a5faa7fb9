//! What every command is handed: the common options, the output, and calls to the API.

use std::path::PathBuf;

use hyper::Method;
use serde_json::Value;
use wardmq_access::DEFAULT_NAMESPACE;
use wardmq_http_api::ControlSocket;

use super::client::{Body, Client, Local, Remote, Route};
use super::output::{Column, Output};
use crate::config::Config;
use crate::registry::Registry;

#[derive(clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub(super) struct Options {
    /// The configuration file [default: ./broker.toml if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data folder, in place of the configuration's
    #[arg(long, global = true, value_name = "DIR", env = "WARDMQ_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// The namespace (AMQP virtual host) to work in [default: /]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

pub(crate) struct Context {
    pub(crate) out: Output,
    options: Options,
    pub(crate) registry: Registry,
    /// Made at the first call, so that a question on the terminal never holds the data folder's lock.
    client: Option<Client>,
}

impl Context {
    pub(super) fn new(options: Options, registry: Registry) -> Self {
        Self { out: Output { json: options.json }, options, registry, client: None }
    }

    pub(crate) fn config(&self) -> anyhow::Result<Config> {
        Config::load(self.options.config.as_deref(), self.options.data_dir.as_deref())
    }

    pub(crate) fn config_file(&self) -> Option<&std::path::Path> {
        self.options.config.as_deref()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.chosen_namespace().unwrap_or(DEFAULT_NAMESPACE)
    }

    /// The namespace only if `--namespace` was given, for listings that otherwise cover all of them.
    pub(crate) fn chosen_namespace(&self) -> Option<&str> {
        self.options.namespace.as_deref()
    }

    pub(crate) async fn get(&mut self, route: Route) -> anyhow::Result<Value> {
        self.call(Method::GET, route, None).await
    }

    pub(crate) async fn post(&mut self, route: Route, body: Value) -> anyhow::Result<Value> {
        self.call(Method::POST, route, Some(body)).await
    }

    pub(crate) async fn put(&mut self, route: Route, body: Value) -> anyhow::Result<Value> {
        self.call(Method::PUT, route, Some(body)).await
    }

    pub(crate) async fn patch(&mut self, route: Route, body: Value) -> anyhow::Result<Value> {
        self.call(Method::PATCH, route, Some(body)).await
    }

    pub(crate) async fn delete(&mut self, route: Route) -> anyhow::Result<Value> {
        self.call(Method::DELETE, route, None).await
    }

    pub(crate) async fn download(&mut self, route: Route) -> anyhow::Result<Body> {
        self.client().await?.download(&route).await
    }

    /// Prints the list at `route`, or says `when_empty`.
    pub(crate) async fn list(&mut self, route: Route, columns: &[Column], when_empty: &str) -> anyhow::Result<()> {
        self.out.table(&self.get(route).await?, columns, when_empty)
    }

    /// Sets up the configuration's login chains, unless a running broker answers, which has its own.
    pub(crate) async fn load_chains(&mut self) -> anyhow::Result<()> {
        self.client().await?;
        match &self.client {
            Some(Client::Local(local)) => local.load_chains(&self.config()?, &self.registry),
            _ => Ok(()),
        }
    }

    async fn call(&mut self, method: Method, route: Route, body: Option<Value>) -> anyhow::Result<Value> {
        self.client().await?.call(method, &route, body.as_ref()).await
    }

    async fn client(&mut self) -> anyhow::Result<&mut Client> {
        let client = match self.client.take() {
            Some(client) => client,
            None => match Remote::from_environment()? {
                Some(remote) => Client::Remote(remote),
                None => Client::Local(Local::connect(&self.config()?, &self.registry).await?),
            },
        };
        Ok(self.client.insert(client))
    }

    /// Whether calls go to a running broker, rather than to stores that this process would open.
    pub(crate) async fn has_broker(&self) -> anyhow::Result<bool> {
        // A socket that cannot be opened is left for the call to explain.
        Ok(Remote::is_named() || !matches!(ControlSocket::connect(&self.config()?.data_dir).await, Ok(None)))
    }

    /// Lets go of the broker or the data folder. A later call connects again.
    pub(crate) async fn disconnect(&mut self) -> anyhow::Result<()> {
        match self.client.take() {
            Some(Client::Local(local)) => local.close().await,
            _ => Ok(()),
        }
    }
}
