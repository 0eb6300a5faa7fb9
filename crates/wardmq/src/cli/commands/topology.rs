//! What the commands for queues, exchanges, bindings, policies and clients share.

use serde_json::{Map, Value};

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;

/// `KEY=VALUE`. The value is read as JSON if it is JSON, and is text otherwise.
#[derive(Clone)]
pub(crate) struct Field(pub(super) String, pub(super) Value);

pub(super) fn field(text: &str) -> Result<Field, &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok(Field(key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

/// Of a repeated key the last value counts.
pub(super) fn object(fields: &[Field]) -> Map<String, Value> {
    fields.iter().map(|Field(key, value)| (key.clone(), value.clone())).collect()
}

/// How an exchange is named in a path.
pub(super) fn exchange_in_path(name: &str) -> &str {
    if name.is_empty() { "amq.default" } else { name }
}

/// Which namespaces a listing covers.
#[derive(clap::Args)]
pub(crate) struct Listing {
    /// List every namespace
    #[arg(short, long)]
    all: bool,
}

impl Listing {
    /// `/api/PATH`, or `/api/PATH/NAMESPACE`.
    pub(super) fn route(&self, cli: &Context, path: &'static str) -> Route {
        if self.all { Route::api(path) } else { Route::api(path).name(cli.namespace()) }
    }

    /// `/api/PATH`, or `/api/vhosts/NAMESPACE/PATH`.
    pub(super) fn vhost_route(&self, cli: &Context, path: &'static str) -> Route {
        if self.all { Route::api(path) } else { Route::api("vhosts").name(cli.namespace()).name(path) }
    }

    pub(super) fn print(&self, cli: &Context, list: &Value, columns: &[Column], what: &str) -> anyhow::Result<()> {
        // A consumer names its namespace only as that of its queue.
        let namespace = if list[0]["vhost"].is_null() { "queue.vhost" } else { "vhost" };
        let namespace = self.all.then_some(("NAMESPACE", namespace));
        let columns: Vec<_> = namespace.into_iter().chain(columns.iter().copied()).collect();
        cli.out.table(list, &columns, &format!("No {what} that you may see."))
    }
}
