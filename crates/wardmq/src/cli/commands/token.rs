//! `wardmq token`

use anyhow::bail;
use serde_json::json;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, escape, note, rows};
use crate::cli::{Usage, args};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("USER", "user"),
    ("CREATED", "created"),
    ("EXPIRES", "expires"),
    ("LAST USED", "last_used"),
    ("VIA", "via"),
    ("LIMITED BY", "made_by"),
    ("ONLY", "only"),
    ("NAME", "name"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a token, and print it this once
    #[command(after_help = "Examples:
  wardmq token create billing --name 'nightly export' --ttl 30d > billing.token
  wardmq token create courier --via edge --ttl 7d
  wardmq token create billing --only queues:publish --only 'exchanges:publish on events' --json")]
    Create {
        /// The user whom the token stands for
        user: String,
        /// What the token is for, which listings show
        #[arg(long)]
        name: Option<String>,
        /// How long the token works, such as 30d [default: until it is revoked]
        #[arg(long, value_name = "SPAN", value_parser = args::seconds)]
        ttl: Option<u64>,
        /// Narrow the token to those of the user's rights that this scope covers, in every namespace unless -n names one; repeat for more
        #[arg(long, value_name = "SCOPE", value_parser = args::scope)]
        only: Vec<String>,
        /// Make a token that works through this proxy, and nowhere else
        #[arg(long, value_name = "PROXY")]
        via: Option<String>,
    },
    /// List tokens by their public ids
    #[command(after_help = "Examples:
  wardmq token list
  wardmq token list billing")]
    List {
        /// Only this user's
        user: Option<String>,
    },
    /// Revoke a token, which ends the connections that use it
    #[command(after_help = "Example:
  wardmq token revoke 3f9a61c2d07e")]
    Revoke {
        /// The token's id, from `wardmq token list`
        id: String,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Create { user, name, ttl, only, via } => {
                let only = Some(only).filter(|only| !only.is_empty());
                if only.is_none() && cli.chosen_namespace().is_some() {
                    bail!(Usage::new(
                        "-n alone does not narrow a token; add --only for each scope that it needs there"
                    ));
                }
                let body = json!({"user": user, "name": name, "ttl_seconds": ttl, "only": only, "via": via, "namespace": cli.chosen_namespace()});
                let created = cli.post(Route::ward("tokens"), body).await?;
                cli.out.show(&created, |page| {
                    let until = created["expires"].as_str().unwrap_or("it is revoked");
                    let id = cell(&created["id"]);
                    note(format_args!("Token {id} for {user} works until {until}. It cannot be shown again."));
                    if !rows(&created["made_by"]).is_empty() {
                        let makers = escape(&cell(&created["made_by"]));
                        note(format_args!("It allows only what {makers} may do too, and ends with that account."));
                    }
                    rows(&created["notes"]).iter().for_each(|it| note(format_args!("note: {}", escape(&cell(it)))));
                    page.line(cell(&created["token"]));
                })
            }
            Self::List { user } => {
                cli.list(Route::ward("tokens").query("user", user.as_deref()), COLUMNS, "No tokens.").await
            }
            Self::Revoke { id } => {
                // A secret must not travel in a URL, where proxies log it.
                if id.starts_with(wardmq_sasl::TOKEN_PREFIX) {
                    bail!(Usage::new("that is a token itself; give its id, from `wardmq token list`"));
                }
                let revoked = cli.delete(Route::ward("tokens").name(&id)).await?;
                let (id, user) = (cell(&revoked["id"]), cell(&revoked["user"]));
                cli.out.done(&revoked, format_args!("Revoked token {id} of {user}."))?;
                if revoked["from_file"] == true {
                    note(
                        "note: it came from a token_file; replace it there, or the next `wardmq apply` brings it back",
                    );
                }
                Ok(())
            }
        }
    }
}
