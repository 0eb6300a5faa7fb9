//! `wardmq binding`

use anyhow::Context as _;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::topology::{Field, Listing, exchange_in_path, field, object};
use crate::cli::args::{Resource, ResourceKind};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, rows};

pub(super) const COLUMNS: &[Column] = &[
    ("FROM", "source"),
    ("TO", "destination"),
    ("KIND", "destination_type"),
    ("KEY", "routing_key"),
    ("ARGUMENTS", "arguments"),
    ("AUTHORS", "authors"),
    ("SUSPENDED", "suspended"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List bindings, without those of the default exchange
    #[command(after_help = "Example:
  wardmq binding list -n staging")]
    List(Listing),
    /// Show the bindings from one exchange to one queue or exchange
    #[command(after_help = "Example:
  wardmq binding show events queue orders")]
    Show(Ends),
    /// Bind a queue or an exchange to an exchange
    #[command(after_help = "Examples:
  wardmq binding create events queue orders --key 'order.#'
  wardmq binding create amq.headers exchange europe --arg x-match=all --arg region=eu")]
    Create(Binding),
    /// Remove a binding
    #[command(after_help = "Example:
  wardmq binding delete events queue orders --key 'order.#'")]
    Delete(Binding),
}

#[derive(clap::Args)]
pub(crate) struct Ends {
    /// The exchange that messages come from
    source: String,
    #[command(flatten)]
    destination: Resource,
}

#[derive(clap::Args)]
pub(crate) struct Binding {
    #[command(flatten)]
    ends: Ends,
    /// The binding key
    #[arg(long, default_value = "", hide_default_value = true)]
    key: String,
    /// An argument; the value is JSON if it reads as JSON, and else text
    #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = field)]
    arguments: Vec<Field>,
}

impl Ends {
    fn route(&self, cli: &Context) -> Route {
        let kind = if matches!(self.destination.kind, ResourceKind::Queue) { "q" } else { "e" };
        let from = Route::api("bindings").name(cli.namespace()).name("e").name(exchange_in_path(&self.source));
        from.name(kind).name(&self.destination.name)
    }
}

impl Binding {
    fn to_json(&self) -> Value {
        json!({"routing_key": self.key, "arguments": object(&self.arguments)})
    }

    /// Only the broker can tell that of a binding with arguments, and only to those who may see it.
    async fn properties_key(&self, cli: &mut Context) -> anyhow::Result<String> {
        if self.arguments.is_empty() {
            return Ok(format!("{}~", utf8_percent_encode(&self.key, NON_ALPHANUMERIC)));
        }
        let (bindings, wanted) = (cli.get(self.ends.route(cli)).await?, self.to_json());
        let found = rows(&bindings)
            .iter()
            .find(|found| ["routing_key", "arguments"].iter().all(|field| found[field] == wanted[field]));
        let found =
            found.context("no binding that you may see has that key and those arguments; see `wardmq binding show`")?;
        Ok(cell(&found["properties_key"]))
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::List(listing) => {
                let all = cli.get(listing.route(cli, "bindings")).await?;
                let made: Value = rows(&all).iter().filter(|binding| binding["source"] != "").cloned().collect();
                listing.print(cli, &made, COLUMNS, "bindings")
            }
            Self::Show(ends) => cli.list(ends.route(cli), COLUMNS, "No bindings between them that you may see.").await,
            Self::Create(binding) => {
                cli.post(binding.ends.route(cli), binding.to_json()).await?;
                let Ends { source, destination } = &binding.ends;
                cli.out.done(&binding.to_json(), format_args!("Bound {destination} to exchange {source}."))
            }
            Self::Delete(binding) => {
                let properties_key = binding.properties_key(cli).await?;
                cli.delete(binding.ends.route(cli).name(&properties_key)).await?;
                let Ends { source, destination } = &binding.ends;
                cli.out.done(&binding.to_json(), format_args!("Unbound {destination} from exchange {source}."))
            }
        }
    }
}
