//! `wardmq group`

use anyhow::bail;
use serde_json::json;

use super::scope;
use crate::cli::args::Quota;
use crate::cli::client::Route;
use crate::cli::consequences::DryRun;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell};
use crate::cli::{Usage, prompt};

const LIST: &[Column] = &[
    ("NAME", "name"),
    ("MEMBERS", "members"),
    ("HELD BYTES", "held_bytes"),
    ("MAX BYTES", "max_bytes"),
    ("MAX RATE", "max_rate"),
];
const DETAILS: &[Column] = &[
    ("Name", "name"),
    ("Members", "members"),
    ("Held bytes", "held_bytes"),
    ("Max bytes", "max_bytes"),
    ("Max rate", "max_rate"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a group with no members and no rights
    #[command(after_help = "Example:
  wardmq group add payments")]
    Add {
        /// The group's name
        name: String,
    },
    /// Change the quotas on what a group owns, and on what its members publish together
    #[command(after_help = "Examples:
  wardmq group set payments --max-bytes 10GiB --max-rate 5000
  wardmq group set payments --max-rate none")]
    Set {
        /// The group's name
        name: String,
        #[command(flatten)]
        quota: Quota,
    },
    /// Delete a group, and hand on its queues and exchanges; its members stay
    #[command(after_help = "Examples:
  wardmq group delete payments
  wardmq group delete payments --transfer-to group:billing --yes")]
    Delete {
        /// The group's name
        name: String,
        /// Who gets what the group owns [default: group:admins]
        #[arg(long, value_name = "SUBJECT")]
        transfer_to: Option<String>,
        /// Do not ask first on a terminal
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        mode: DryRun,
    },
    /// List the groups
    #[command(after_help = "Example:
  wardmq group list")]
    List,
    /// Show a group's members, quotas and scopes
    #[command(after_help = "Example:
  wardmq group show apps")]
    Show {
        /// The group's name
        name: String,
    },
    /// Make a user a member
    #[command(after_help = "Example:
  wardmq group join payments alice")]
    Join {
        /// The group's name
        group: String,
        /// The user's name
        user: String,
    },
    /// Take a member out, and list the grants that they gave
    #[command(after_help = "Example:
  wardmq group leave payments alice")]
    Leave {
        /// The group's name
        group: String,
        /// The user's name
        user: String,
        #[command(flatten)]
        mode: DryRun,
    },
}

fn route(name: &str) -> Route {
    Route::ward("groups").name(name)
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name } => {
                let added = cli.post(Route::ward("groups"), json!({"name": name})).await?;
                cli.out.done(&added, format_args!("Added group {name}."))
            }
            Self::Set { name, quota } => {
                let mut body = json!({});
                quota.add_to(&mut body);
                if body == json!({}) {
                    bail!(Usage::new("nothing to set; see `wardmq group set --help`"));
                }
                let changed = cli.patch(route(&name), body).await?;
                cli.out.show(&changed, |page| page.fields(&changed, DETAILS))
            }
            Self::Delete { name, transfer_to, yes, mode } => {
                // No message and no credential goes with a group, so scripts need no --yes.
                prompt::confirm(
                    yes || mode.dry_run || !prompt::is_interactive(),
                    &format!("Delete group {name}, with its scopes and grants?"),
                )?;
                let deleted = cli.delete(mode.on(route(&name)).query("transfer_to", transfer_to.as_deref())).await?;
                let heir = cell(&deleted["heir"]);
                cli.out.changed(&deleted, format_args!("Deleted group {name}. What it owned now belongs to {heir}."))
            }
            Self::List => cli.list(Route::ward("groups"), LIST, "No groups.").await,
            Self::Show { name } => {
                let found = cli.get(route(&name)).await?;
                cli.out.show(&found, |page| {
                    page.fields(&found, DETAILS);
                    page.section("Scopes", &found["scopes"], scope::COLUMNS);
                })
            }
            Self::Join { group, user } => {
                let joined = cli.put(route(&group).name("members").name(&user), json!({})).await?;
                let state = if joined["changed"] == true { "now" } else { "already" };
                cli.out.changed(&joined, format_args!("{user} is {state} in {group}."))
            }
            Self::Leave { group, user, mode } => {
                let left = cli.delete(mode.on(route(&group).name("members").name(&user))).await?;
                let state = if left["changed"] == true { "is no longer" } else { "was not" };
                cli.out.changed(&left, format_args!("{user} {state} in {group}."))
            }
        }
    }
}
