//! `wardmq exchange`

use serde_json::json;

use super::binding;
use super::topology::{Field, Listing, exchange_in_path, field, object};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;
use crate::cli::prompt;

const COLUMNS: &[Column] =
    &[("NAME", "name"), ("TYPE", "type"), ("DURABLE", "durable"), ("POLICY", "policy"), ("OWNER", "owner")];

const FIELDS: &[Column] = &[
    ("Name", "name"),
    ("Namespace", "vhost"),
    ("Owner", "owner"),
    ("Type", "type"),
    ("Durable", "durable"),
    ("Auto-delete", "auto_delete"),
    ("Internal", "internal"),
    ("Arguments", "arguments"),
    ("Policy", "policy"),
    ("Duplicates dropped", "messages_deduplicated"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List exchanges; the one without a name is the default exchange
    #[command(after_help = "Example:
  wardmq exchange list --name events")]
    List {
        /// Only names that contain this
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show an exchange with the bindings from it
    #[command(after_help = "Example:
  wardmq exchange show events")]
    Show {
        /// The exchange's name
        name: String,
    },
    /// Create an exchange, unless the same one exists
    #[command(after_help = "Example:
  wardmq exchange create events --type topic --arg alternate-exchange=unrouted")]
    Create {
        /// The exchange's name
        name: String,
        /// direct, fanout, topic, headers, x-consistent-hash or x-delayed-message
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Do not keep it across a restart
        #[arg(long)]
        transient: bool,
        /// Delete it when its last binding goes
        #[arg(long)]
        auto_delete: bool,
        /// Let only other exchanges publish to it
        #[arg(long)]
        internal: bool,
        /// An argument; the value is JSON if it reads as JSON, and else text
        #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = field)]
        arguments: Vec<Field>,
    },
    /// Delete an exchange with its bindings
    #[command(after_help = "Example:
  wardmq exchange delete events --if-unused --yes")]
    Delete {
        /// The exchange's name
        name: String,
        /// Refuse if anything is bound to it
        #[arg(long)]
        if_unused: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let namespace = cli.namespace().to_owned();
        let route = |name: &str| Route::api("exchanges").name(&namespace).name(exchange_in_path(name));
        match self {
            Self::List { name, listing } => {
                let exchanges = cli.get(listing.route(cli, "exchanges").query("name", name.as_deref())).await?;
                listing.print(cli, &exchanges, COLUMNS, "exchanges")
            }
            Self::Show { name } => {
                let mut exchange = cli.get(route(&name)).await?;
                exchange["bindings"] = cli.get(route(&name).name("bindings").name("source")).await?;
                cli.out.show(&exchange, |page| {
                    page.fields(&exchange, FIELDS);
                    page.section("Bindings", &exchange["bindings"], binding::COLUMNS);
                })
            }
            Self::Create { name, kind, transient, auto_delete, internal, arguments } => {
                let body = json!({
                    "type": kind, "durable": !transient, "auto_delete": auto_delete, "internal": internal,
                    "arguments": object(&arguments),
                });
                cli.put(route(&name), body).await?;
                cli.out.done(&json!({"name": name}), format_args!("Declared exchange {name}."))
            }
            Self::Delete { name, if_unused, yes } => {
                prompt::confirm(yes, &format!("Delete exchange {name} in namespace {namespace}, with its bindings?"))?;
                cli.delete(route(&name).query("if-unused", if_unused.then_some("true"))).await?;
                cli.out.done(&json!({"name": name}), format_args!("Deleted exchange {name}."))
            }
        }
    }
}
