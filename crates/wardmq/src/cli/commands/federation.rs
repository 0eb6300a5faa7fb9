//! `wardmq federation`

use serde_json::json;

use super::link_uri;
use super::topology::{Field, Listing, field, object};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, note};

const UPSTREAMS: &str = "parameters/federation-upstream";
const UPSTREAM_COLUMNS: &[Column] = &[("NAME", "name"), ("DEFINITION", "value")];
const LINK_COLUMNS: &[Column] = &[
    ("EXCHANGE", "exchange"),
    ("QUEUE", "queue"),
    ("UPSTREAM", "upstream"),
    ("STATE", "status"),
    ("FORWARDED", "forwarded"),
    ("REASON", "reason"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add or replace an upstream: another broker that a policy can fetch messages from
    #[command(after_help = "Example:
  wardmq federation add paris amqps://relay@paris.example.org/shop --set max-hops=2")]
    Add {
        /// The upstream's name, for the policy key federation-upstream
        name: String,
        /// Its address
        uri: String,
        /// Another key of the definition
        #[arg(long = "set", value_name = "KEY=VALUE", value_parser = field)]
        others: Vec<Field>,
        /// Read the password for a URI that names only a user from standard input
        #[arg(long)]
        password_stdin: bool,
    },
    /// List upstreams
    #[command(after_help = "Example:
  wardmq federation list")]
    List(Listing),
    /// List the links of federated exchanges and queues, with their state
    #[command(after_help = "Example:
  wardmq federation status --all")]
    Status(Listing),
    /// Delete an upstream, and end its links
    #[command(after_help = "Example:
  wardmq federation delete paris")]
    Delete {
        /// The upstream's name
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let namespace = cli.namespace().to_owned();
        let route = |name: &str| Route::api(UPSTREAMS).name(&namespace).name(name);
        match self {
            Self::Add { name, uri, others, password_stdin } => {
                let mut value = object(&others);
                value.insert("uri".into(), link_uri::with_password(&uri, password_stdin)?.as_str().into());
                cli.put(route(&name), json!({"value": value})).await?;
                let sentence =
                    format_args!("Set upstream {name}. A policy with federation-upstream={name} puts it to use.");
                cli.out.done(&json!({"name": name}), sentence)
            }
            Self::List(listing) => {
                let upstreams = cli.get(listing.route(cli, UPSTREAMS)).await?;
                listing.print(cli, &upstreams, UPSTREAM_COLUMNS, "upstreams")
            }
            Self::Status(listing) => {
                let links = cli.get(listing.route(cli, "federation-links")).await?;
                if links == json!([]) {
                    note(
                        "note: a link takes a policy whose federation-upstream is in `wardmq federation list`, and a match for it",
                    );
                }
                listing.print(cli, &links, LINK_COLUMNS, "federation links")
            }
            Self::Delete { name } => {
                cli.delete(route(&name)).await?;
                cli.out.done(&json!({"name": name}), format_args!("Deleted upstream {name}."))
            }
        }
    }
}
