//! `wardmq reserve` and `wardmq reservation`

use serde_json::json;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;

pub(super) const COLUMNS: &[Column] = &[("NAMESPACE", "namespace"), ("PATTERN", "pattern"), ("OWNER", "owner")];

/// Make new queues and exchanges under a pattern belong to one owner
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq reserve 'payments.*' group:payments
  wardmq reserve 're:(invoices|refunds)\\..+' group:billing -n staging")]
pub(crate) struct Reserve {
    /// A glob over the whole name, or re:REGEX
    pattern: String,
    /// The owner: a user's name, group:NAME, or REALM/NAME
    subject: String,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List reservations, in every namespace unless -n names one
    #[command(after_help = "Example:
  wardmq reservation list")]
    List,
    /// Remove a reservation; what exists keeps its owner
    #[command(after_help = "Example:
  wardmq reservation remove 'payments.*'")]
    Remove {
        /// The pattern, as it was reserved
        pattern: String,
    },
}

impl Reserve {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self { pattern, subject } = self;
        let body = json!({"namespace": cli.namespace(), "pattern": pattern, "owner": subject});
        let reserved = cli.post(Route::ward("reservations").name("add"), body).await?;
        cli.out.done(&reserved, format_args!("Reserved {pattern} for {subject}. What exists already keeps its owner."))
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::List => {
                let reservations =
                    cli.get(Route::ward("reservations").query("namespace", cli.chosen_namespace())).await?;
                cli.out.table(&reservations, COLUMNS, "No reservations.")
            }
            Self::Remove { pattern } => {
                let body = json!({"namespace": cli.namespace(), "pattern": pattern});
                let removed = cli.post(Route::ward("reservations").name("remove"), body).await?;
                cli.out.done(&removed, format_args!("Removed the reservation of {pattern}."))
            }
        }
    }
}
