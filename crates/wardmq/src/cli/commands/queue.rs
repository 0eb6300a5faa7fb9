//! `wardmq queue`

use serde_json::json;

use super::topology::{Field, Listing, field, object};
use super::{binding, consumer, moving};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;
use crate::cli::prompt;

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("READY", "messages_ready"),
    ("UNACKED", "messages_unacknowledged"),
    ("CONSUMERS", "consumers"),
    ("DURABLE", "durable"),
    ("POLICY", "policy"),
    ("OWNER", "owner"),
    ("TYPE", "type"),
];

const FIELDS: &[Column] = &[
    ("Name", "name"),
    ("Namespace", "vhost"),
    ("Owner", "owner"),
    ("Type", "type"),
    ("Durable", "durable"),
    ("Auto-delete", "auto_delete"),
    ("Exclusive", "exclusive"),
    ("Arguments", "arguments"),
    ("Policy", "policy"),
    ("Operator policy", "operator_policy"),
    ("Set by the policy", "effective_policy_definition"),
    ("Ready", "messages_ready"),
    ("Ready bytes", "message_bytes_ready"),
    ("Unacked", "messages_unacknowledged"),
    ("Delayed", "messages_delayed"),
    ("Dead letters waiting", "dead_letters_waiting"),
    ("Duplicates dropped", "messages_deduplicated"),
    ("Published a second", "message_stats.publish_details.rate"),
    ("Delivered a second", "message_stats.deliver_get_details.rate"),
];

const STREAM_FIELDS: &[Column] = &[("First offset", "first_offset"), ("Next offset", "next_offset")];

const READER_COLUMNS: &[Column] =
    &[("NAME", "name"), ("USER", "user"), ("OFFSET", "offset"), ("LAG", "lag"), ("CONNECTED", "connected")];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List queues with their depth
    #[command(after_help = "Examples:
  wardmq queue list
  wardmq queue list --all --name orders --deepest")]
    List {
        /// Only names that contain this
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        /// Sort by the number of messages, most first
        #[arg(long)]
        deepest: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show a queue with its bindings and consumers
    #[command(after_help = "Example:
  wardmq queue show orders")]
    Show {
        /// The queue's name
        name: String,
    },
    /// Create a queue, unless the same one exists
    #[command(after_help = "Examples:
  wardmq queue create orders
  wardmq queue create jobs --arg x-delayed-retry-type=all --arg x-delayed-retry-min=1000
  wardmq queue create events --arg x-queue-type=stream --arg x-max-age=7D")]
    Create {
        /// The queue's name
        name: String,
        /// Do not keep it across a restart
        #[arg(long)]
        transient: bool,
        /// Delete it when its last consumer leaves
        #[arg(long)]
        auto_delete: bool,
        /// An argument; the value is JSON if it reads as JSON, and else text
        #[arg(long = "arg", value_name = "KEY=VALUE", value_parser = field)]
        arguments: Vec<Field>,
    },
    /// Delete a queue with its messages
    #[command(after_help = "Examples:
  wardmq queue delete orders
  wardmq queue delete orders --if-empty --yes")]
    Delete {
        /// The queue's name
        name: String,
        /// Refuse if it has messages
        #[arg(long)]
        if_empty: bool,
        /// Refuse if it has consumers
        #[arg(long)]
        if_unused: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Remove all of a queue's ready messages
    #[command(after_help = "Example:
  wardmq queue purge orders --yes")]
    Purge {
        /// The queue's name
        name: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    Move(moving::Move),
    /// Forget where a named reader is in a stream
    #[command(after_help = "Examples:
  wardmq queue forget events indexer
  wardmq queue forget events indexer --of search")]
    Forget {
        /// The stream's name
        name: String,
        /// The reader's consumer tag
        reader: String,
        /// The user whose reader it is, if not your own
        #[arg(long, value_name = "NAME")]
        of: Option<String>,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let namespace = cli.namespace().to_owned();
        let route = |name: &str| Route::api("queues").name(&namespace).name(name);
        match self {
            Self::List { name, deepest, listing } => {
                let mut route = listing.route(cli, "queues").query("name", name.as_deref());
                if deepest {
                    route = route.query("sort", "messages").query("sort_reverse", "true");
                }
                let queues = cli.get(route).await?;
                listing.print(cli, &queues, COLUMNS, "queues")
            }
            Self::Show { name } => {
                let mut queue = cli.get(route(&name)).await?;
                queue["bindings"] = cli.get(route(&name).name("bindings")).await?;
                cli.out.show(&queue, |page| {
                    page.fields(
                        &queue,
                        &[FIELDS, if queue["type"] == "stream" { STREAM_FIELDS } else { &[] }].concat(),
                    );
                    page.section("Bindings", &queue["bindings"], binding::COLUMNS);
                    page.section("Consumers", &queue["consumer_details"], consumer::COLUMNS);
                    page.section("Named readers", &queue["named_readers"], READER_COLUMNS);
                })
            }
            Self::Create { name, transient, auto_delete, arguments } => {
                let body = json!({"durable": !transient, "auto_delete": auto_delete, "arguments": object(&arguments)});
                cli.put(route(&name), body).await?;
                cli.out.done(&json!({"name": name}), format_args!("Declared queue {name}."))
            }
            Self::Delete { name, if_empty, if_unused, yes } => {
                prompt::confirm(yes, &format!("Delete queue {name} in namespace {namespace}, with its messages?"))?;
                let route = route(&name).query("if-empty", if_empty.then_some("true"));
                cli.delete(route.query("if-unused", if_unused.then_some("true"))).await?;
                cli.out.done(&json!({"name": name}), format_args!("Deleted queue {name}."))
            }
            Self::Purge { name, yes } => {
                prompt::confirm(yes, &format!("Remove all ready messages of queue {name} in namespace {namespace}?"))?;
                cli.delete(route(&name).name("contents")).await?;
                cli.out.done(&json!({"name": name}), format_args!("Purged queue {name}."))
            }
            Self::Move(command) => command.run(cli).await,
            Self::Forget { name, reader, of } => {
                let route = Route::ward("readers").name(&namespace).name(&name).name(&reader);
                cli.delete(route.query("user", of.as_deref())).await?;
                cli.out.done(&json!({"name": reader}), format_args!("Forgot reader {reader} of stream {name}."))
            }
        }
    }
}
