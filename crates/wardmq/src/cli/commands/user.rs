//! `wardmq user`

use anyhow::bail;
use serde_json::{Value, json};
use wardmq_sasl::AddressRange;

use super::scope;
use crate::cli::args::{self, UserLimits};
use crate::cli::client::Route;
use crate::cli::consequences::DryRun;
use crate::cli::context::Context;
use crate::cli::output::{Column, Page, cell, rows};
use crate::cli::{Usage, prompt};

const LIST: &[Column] = &[
    ("NAME", "name"),
    ("ENABLED", "enabled"),
    ("PASSWORD", "has_password"),
    ("GROUPS", "groups"),
    ("HELD BYTES", "held_bytes"),
    ("MAX BYTES", "max_bytes"),
    ("MAX RATE", "max_rate"),
];
const DETAILS: &[Column] = &[
    ("Name", "name"),
    ("Enabled", "enabled"),
    ("Groups", "groups"),
    ("Password", "has_password"),
    ("Old password until", "old_password_expires"),
    ("Only from", "addresses"),
    ("Max connections", "max_connections"),
    ("Max channels", "max_channels"),
    ("Max queues", "max_queues"),
    ("Held bytes", "held_bytes"),
    ("Max bytes", "max_bytes"),
    ("Max rate", "max_rate"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a user; asks for the password on a terminal
    #[command(after_help = "Examples:
  wardmq user add alice --group apps
  wardmq user add billing --group apps --password-stdin < billing.secret
  wardmq user add ci --no-password --from 10.0.0.0/8")]
    Add {
        /// The user's name
        name: String,
        /// A group to join; repeat for more
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// Read the password from standard input
        #[arg(long)]
        password_stdin: bool,
        /// Set no password, for a user who logs in with a token or a certificate
        #[arg(long, conflicts_with = "password_stdin")]
        no_password: bool,
        #[command(flatten)]
        restrictions: Restrictions,
    },
    /// Replace a password, which ends the connections that used the old one
    #[command(after_help = "Examples:
  wardmq user passwd alice
  wardmq user passwd billing --password-stdin --keep-old 24h < billing.secret")]
    Passwd {
        /// The user's name
        name: String,
        /// Read the password from standard input
        #[arg(long)]
        password_stdin: bool,
        /// Keep the old password working for this long, such as 24h
        #[arg(long, value_name = "SPAN", value_parser = args::seconds)]
        keep_old: Option<u64>,
    },
    /// Change where a user may log in from, and their limits
    #[command(after_help = "Examples:
  wardmq user set billing --from 10.1.0.0/16 --from 192.168.7.20
  wardmq user set billing --max-bytes 10GiB --max-rate 5000
  wardmq user set billing --from-anywhere --max-connections 50 --max-queues none")]
    Set {
        /// The user's name
        name: String,
        /// Let the user log in from any address
        #[arg(long, conflicts_with = "addresses")]
        from_anywhere: bool,
        #[command(flatten)]
        restrictions: Restrictions,
    },
    /// List the users
    #[command(after_help = "Example:
  wardmq user list --json")]
    List,
    /// Show a user's groups, restrictions and scopes, and who still uses their old password
    #[command(after_help = "Example:
  wardmq user show alice")]
    Show {
        /// The user's name
        name: String,
    },
    /// Refuse a user's logins and end their connections; nothing is deleted
    #[command(after_help = "Example:
  wardmq user disable alice")]
    Disable {
        /// The user's name
        name: String,
        #[command(flatten)]
        mode: DryRun,
    },
    /// Let a disabled user log in again
    #[command(after_help = "Example:
  wardmq user enable alice")]
    Enable {
        /// The user's name
        name: String,
    },
    /// Delete a user, and hand on their queues and exchanges
    #[command(after_help = "Examples:
  wardmq user delete alice
  wardmq user delete alice --transfer-to group:payments --yes")]
    Delete {
        /// The user's name
        name: String,
        /// Who gets what the user owns [default: group:admins]
        #[arg(long, value_name = "SUBJECT")]
        transfer_to: Option<String>,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        mode: DryRun,
    },
}

#[derive(clap::Args)]
pub(crate) struct Restrictions {
    /// Allow logins only from this address or range; repeat for more
    #[arg(long = "from", value_name = "RANGE", value_parser = args::readable_as::<AddressRange>)]
    addresses: Vec<String>,
    #[command(flatten)]
    limits: UserLimits,
}

impl Restrictions {
    fn add_to(&self, body: &mut Value) {
        if !self.addresses.is_empty() {
            body["addresses"] = json!(self.addresses);
        }
        self.limits.add_to(body);
    }
}

fn user(name: &str) -> Route {
    Route::ward("users").name(name)
}

fn show_rotation(page: &mut Page, user: &Value) {
    const COLUMNS: &[Column] =
        &[("NAME", "name"), ("NAMESPACE", "namespace"), ("CLIENT", "client"), ("CONNECTED", "connected")];
    let used = &user["old_password_use"];
    match used["count"].as_u64() {
        None => {}
        Some(0) => page.line("No connection uses the old password."),
        Some(count) => {
            page.line(format_args!("Connections that still use the old password: {count}"));
            if !rows(&used["connections"]).is_empty() {
                page.table(&used["connections"], COLUMNS);
            }
        }
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name, groups, password_stdin, no_password, restrictions } => {
                let mut body = json!({"name": name, "groups": groups});
                if !no_password {
                    body["password"] = prompt::new_password(password_stdin)?.as_str().into();
                }
                restrictions.add_to(&mut body);
                let added = cli.post(Route::ward("users"), body).await?;
                cli.out.done(&added, format_args!("Added user {name}."))
            }
            Self::Passwd { name, password_stdin, keep_old } => {
                let body = json!({"password": *prompt::new_password(password_stdin)?, "keep_old_seconds": keep_old});
                let changed = cli.put(user(&name).name("password"), body).await?;
                cli.out.show(&changed, |page| {
                    if changed["replaced"] == false {
                        page.line(format_args!("{name} has this password already."));
                    } else {
                        page.line(format_args!("Changed the password of {name}."));
                    }
                    if let Some(until) = changed["old_password_expires"].as_str() {
                        page.line(format_args!("The old one works until {until}."));
                    }
                    show_rotation(page, &changed);
                })
            }
            Self::Set { name, from_anywhere, restrictions } => {
                let mut body = if from_anywhere { json!({"addresses": []}) } else { json!({}) };
                restrictions.add_to(&mut body);
                if body == json!({}) {
                    bail!(Usage::new("nothing to set; see `wardmq user set --help`"));
                }
                let changed = cli.patch(user(&name), body).await?;
                cli.out.show(&changed, |page| page.fields(&changed, DETAILS))
            }
            Self::List => cli.list(Route::ward("users"), LIST, "No users.").await,
            Self::Show { name } => {
                let found = cli.get(user(&name)).await?;
                cli.out.show(&found, |page| {
                    page.fields(&found, DETAILS);
                    page.section("Scopes", &found["scopes"], scope::COLUMNS);
                    show_rotation(page, &found);
                })
            }
            Self::Disable { name, mode } => {
                let changed = cli.patch(mode.on(user(&name)), json!({"enabled": false})).await?;
                cli.out.changed(&changed, format_args!("Disabled user {name}."))
            }
            Self::Enable { name } => {
                let changed = cli.patch(user(&name), json!({"enabled": true})).await?;
                cli.out.done(&changed, format_args!("Enabled user {name}."))
            }
            Self::Delete { name, transfer_to, yes, mode } => {
                prompt::confirm(
                    yes || mode.dry_run,
                    &format!("Delete user {name}, with their tokens, scopes and grants?"),
                )?;
                let deleted = cli.delete(mode.on(user(&name)).query("transfer_to", transfer_to.as_deref())).await?;
                let heir = cell(&deleted["heir"]);
                cli.out.changed(&deleted, format_args!("Deleted user {name}. What they owned now belongs to {heir}."))
            }
        }
    }
}
