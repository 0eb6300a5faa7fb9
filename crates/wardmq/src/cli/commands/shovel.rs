//! `wardmq shovel`

use serde_json::{Value, json};

use super::link_uri;
use super::topology::{Field, Listing, field, object};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell};

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("STATE", "state"),
    ("FROM", "from"),
    ("TO", "to"),
    ("FORWARDED", "forwarded"),
    ("AUTHORS", "authors"),
    ("REASON", "reason"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Add(Box<Add>),
    /// List shovels, with their state
    #[command(after_help = "Example:
  wardmq shovel list --all")]
    List(Listing),
    /// Delete a shovel; what it has not moved stays in its source queue
    #[command(after_help = "Example:
  wardmq shovel delete to-archive")]
    Delete {
        /// The shovel's name
        name: String,
    },
}

/// Add or replace a shovel; it acts with your rights
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq shovel add to-archive --src-queue done --dest-queue archive
  wardmq shovel add eu --src-exchange events --src-exchange-key 'eu.#' --dest-uri amqp:///eu --dest-exchange events
  wardmq shovel add offsite --src-queue out --dest-uri amqps://relay@mq.example.org/shop --dest-queue in")]
#[command(group = clap::ArgGroup::new("source").required(true))]
#[command(group = clap::ArgGroup::new("destination").required(true))]
pub(crate) struct Add {
    /// The shovel's name
    name: String,
    /// Where the source is: amqp:///NAMESPACE, or for admins another broker [default: this namespace]
    #[arg(long, value_name = "URI")]
    src_uri: Option<String>,
    /// The queue to take messages from
    #[arg(long, value_name = "NAME", group = "source")]
    src_queue: Option<String>,
    /// The exchange to take copies from
    #[arg(long, value_name = "NAME", group = "source")]
    src_exchange: Option<String>,
    /// The binding key for that exchange; '#' matches all on a topic exchange [default: empty]
    #[arg(long, value_name = "KEY", conflicts_with = "src_queue")]
    src_exchange_key: Option<String>,
    /// Where the destination is [default: this namespace]
    #[arg(long, value_name = "URI")]
    dest_uri: Option<String>,
    /// The queue to put them in
    #[arg(long, value_name = "NAME", group = "destination")]
    dest_queue: Option<String>,
    /// The exchange to publish them to
    #[arg(long, value_name = "NAME", group = "destination")]
    dest_exchange: Option<String>,
    /// The routing key to publish with [default: each message's own]
    #[arg(long, value_name = "KEY", conflicts_with = "dest_queue")]
    dest_exchange_key: Option<String>,
    /// Another key of the definition, such as src-delete-after=queue-length
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = field)]
    others: Vec<Field>,
    /// Read the password for a URI that names only a user from standard input
    #[arg(long)]
    password_stdin: bool,
}

impl Add {
    fn definition(self, namespace: &str) -> anyhow::Result<Value> {
        let mut value = object(&self.others);
        for (key, uri) in [("src-uri", self.src_uri), ("dest-uri", self.dest_uri)] {
            if let Some(uri) = uri.or_else(|| (!value.contains_key(key)).then(|| link_uri::local(namespace))) {
                value.insert(key.into(), link_uri::with_password(&uri, self.password_stdin)?.as_str().into());
            }
        }
        let names = [
            ("src-queue", self.src_queue),
            ("src-exchange", self.src_exchange),
            ("src-exchange-key", self.src_exchange_key),
            ("dest-queue", self.dest_queue),
            ("dest-exchange", self.dest_exchange),
            ("dest-exchange-key", self.dest_exchange_key),
        ];
        value.extend(names.into_iter().filter_map(|(key, name)| Some((key.into(), name?.into()))));
        Ok(value.into())
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let namespace = cli.namespace().to_owned();
        let route = |name: &str| Route::api("parameters/shovel").name(&namespace).name(name);
        match self {
            Self::Add(add) => {
                let name = add.name.clone();
                cli.put(route(&name), json!({"value": add.definition(&namespace)?})).await?;
                let sentence = format_args!("Set shovel {name}. `wardmq shovel list` shows how it is doing.");
                cli.out.done(&json!({"name": name}), sentence)
            }
            Self::List(listing) => {
                let mut shovels = cli.get(listing.route(cli, "shovels")).await?;
                for shovel in shovels.as_array_mut().into_iter().flatten().filter(|_| !cli.out.json) {
                    (shovel["from"], shovel["to"]) = (end(shovel, "src").into(), end(shovel, "dest").into());
                    if shovel["blocked_status"] == "blocked" {
                        shovel["state"] = "blocked".into();
                    }
                }
                listing.print(cli, &shovels, COLUMNS, "shovels")
            }
            Self::Delete { name } => {
                cli.delete(route(&name)).await?;
                cli.out.done(&json!({"name": name}), format_args!("Deleted shovel {name}."))
            }
        }
    }
}

fn end(shovel: &Value, side: &str) -> String {
    let [uri, queue, exchange] = ["uri", "queue", "exchange"].map(|part| &shovel[format!("{side}_{part}")]);
    let what = if queue.is_null() { format!("exchange {}", cell(exchange)) } else { format!("queue {}", cell(queue)) };
    let what = shovel[format!("{side}_exchange_key")].as_str().map_or(what.clone(), |key| format!("{what} ({key})"));
    if *uri == link_uri::local(&cell(&shovel["vhost"])) { what } else { format!("{what} at {}", cell(uri)) }
}
