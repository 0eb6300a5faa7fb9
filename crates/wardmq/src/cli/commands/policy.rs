//! `wardmq policy`

use serde_json::json;

use super::topology::{Field, Listing, field, object};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, note};
use crate::cli::prompt;

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("PATTERN", "pattern"),
    ("APPLIES TO", "apply-to"),
    ("PRIORITY", "priority"),
    ("DEFINITION", "definition"),
    ("AUTHORS", "authors"),
    ("SUSPENDED ON", "suspended_on"),
];

const FIELDS: &[Column] = &[
    ("Name", "name"),
    ("Namespace", "vhost"),
    ("Pattern", "pattern"),
    ("Applies to", "apply-to"),
    ("Priority", "priority"),
    ("Definition", "definition"),
    ("Authors", "authors"),
    ("Suspended on", "suspended_on"),
];

/// The keys that can remove what is in a queue now.
pub(super) const DISCARDING: [&str; 5] = ["message-ttl", "max-length", "max-length-bytes", "max-age", "expires"];

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Kind {
    /// Operator policies, with which admins set limits that no owner can raise
    #[arg(long)]
    operator: bool,
}

impl Kind {
    fn path(self) -> &'static str {
        if self.operator { "operator-policies" } else { "policies" }
    }

    /// An operator policy has no authors.
    fn shown(self, all: &[Column]) -> &[Column] {
        if self.operator { &all[..all.len() - 2] } else { all }
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List policies
    #[command(after_help = "Example:
  wardmq policy list --all")]
    List {
        #[command(flatten)]
        listing: Listing,
        #[command(flatten)]
        kind: Kind,
    },
    /// Show a policy
    #[command(after_help = "Example:
  wardmq policy show limits")]
    Show {
        /// The policy's name
        name: String,
        #[command(flatten)]
        kind: Kind,
    },
    /// Create or replace a policy; it acts with your rights
    #[command(
        visible_alias = "set",
        after_help = "Examples:
  wardmq policy create limits '^orders[.]' max-length=100000 dead-letter-exchange=overflow --yes
  wardmq policy create unrouted '^events$' alternate-exchange=lost --apply-to exchanges --priority 5
  wardmq policy create cap . max-length-bytes=10000000000 overflow=reject-publish --operator --yes"
    )]
    Create {
        /// The policy's name
        name: String,
        /// A regular expression for the names that it covers; not anchored
        pattern: String,
        /// What it sets: message-ttl, expires, max-length, max-length-bytes, overflow, delivery-limit,
        /// consumer-timeout, dead-letter-exchange, dead-letter-routing-key, dead-letter-strategy,
        /// alternate-exchange, max-age, delayed-retry-type, delayed-retry-min, delayed-retry-max,
        /// delayed-retry-multiplier, message-deduplication, deduplication-header, cache-size, cache-ttl,
        /// message-group-header, federation-upstream, federation-upstream-set or federation-upstream-pattern
        #[arg(value_name = "KEY=VALUE", value_parser = field, required = true)]
        definition: Vec<Field>,
        /// What it is for
        #[arg(long, value_name = "KIND", default_value = "all", ignore_case = true)]
        #[arg(value_parser = ["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"])]
        apply_to: String,
        /// Of the policies that match, the highest is in force
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
        /// Do not ask first, though it may discard messages
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        kind: Kind,
    },
    /// Delete a policy
    #[command(after_help = "Example:
  wardmq policy delete limits")]
    Delete {
        /// The policy's name
        name: String,
        #[command(flatten)]
        kind: Kind,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let namespace = cli.namespace().to_owned();
        let route = |kind: Kind, name: &str| Route::api(kind.path()).name(&namespace).name(name);
        match self {
            Self::List { listing, kind } => {
                let policies = cli.get(listing.route(cli, kind.path())).await?;
                listing.print(cli, &policies, kind.shown(COLUMNS), "policies")
            }
            Self::Show { name, kind } => {
                let policy = cli.get(route(kind, &name)).await?;
                cli.out.show(&policy, |page| page.fields(&policy, kind.shown(FIELDS)))
            }
            Self::Create { name, pattern, definition, apply_to, priority, yes, kind } => {
                let (definition, apply_to) = (object(&definition), apply_to.to_lowercase());
                if DISCARDING.iter().any(|key| definition.contains_key(*key)) {
                    prompt::confirm(
                        yes,
                        &format!("Set policy {name}, which may discard messages that are in matching queues now?"),
                    )?;
                }
                let body =
                    json!({"pattern": pattern, "definition": definition, "apply-to": apply_to, "priority": priority});
                cli.put(route(kind, &name), body).await?;
                // Setting a policy does not take the right to read it.
                let stored = cli.get(route(kind, &name)).await.unwrap_or_else(|_| json!({"name": name}));
                if let Some(count @ 1..) = stored["suspended_on"].as_u64() {
                    note(format_args!(
                        "note: it is suspended on {count} of its matches, where you lack the rights that it needs"
                    ));
                }
                cli.out.done(&stored, format_args!("Set policy {name}."))
            }
            Self::Delete { name, kind } => {
                cli.delete(route(kind, &name)).await?;
                cli.out.done(&json!({"name": name}), format_args!("Deleted policy {name}."))
            }
        }
    }
}
