//! `wardmq connection` and `wardmq channel`

use serde_json::json;

use super::topology::Listing;
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;

const CONNECTION_COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("USER", "user"),
    ("STATE", "state"),
    ("CHANNELS", "channels"),
    ("TLS", "ssl"),
    ("VIA", "via"),
    ("CLIENT", "client_properties.product"),
    ("CALLS ITSELF", "user_provided_name"),
    ("OLD PASSWORD", "old_password"),
];

const CHANNEL_COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("USER", "user"),
    ("STATE", "state"),
    ("CONSUMERS", "consumer_count"),
    ("PREFETCH", "prefetch_count"),
    ("UNACKED", "messages_unacknowledged"),
    ("UNCONFIRMED", "messages_unconfirmed"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Connection {
    /// List connections
    #[command(after_help = "Example:
  wardmq connection list --all")]
    List(Listing),
    /// Close a connection; its unacked messages return to their queues
    #[command(after_help = "Examples:
  wardmq connection close 93
  wardmq connection close --user alice --reason 'moving to the new broker'")]
    Close {
        /// Its name, or the number that its name ends with
        #[arg(required_unless_present = "user", conflicts_with = "user")]
        name: Option<String>,
        /// Close all of this user's connections, in every namespace
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// What the client is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum Channel {
    /// List channels
    #[command(after_help = "Example:
  wardmq channel list")]
    List(Listing),
    /// Close a channel; its unacked messages return to their queues
    #[command(after_help = "Example:
  wardmq channel close 93.1 --reason 'stuck'")]
    Close {
        /// Its name, or CONNECTION.CHANNEL by their numbers
        name: String,
        /// What the client is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

impl Connection {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::List(listing) => {
                let connections = cli.get(listing.vhost_route(cli, "connections")).await?;
                listing.print(cli, &connections, CONNECTION_COLUMNS, "connections")
            }
            Self::Close { user: Some(user), reason, .. } => {
                cli.delete(Route::api("connections/username").name(&user).query("reason", reason.as_deref())).await?;
                cli.out
                    .done(&json!({"user": user}), format_args!("Closed any connections of {user} that you may close."))
            }
            Self::Close { name, reason, .. } => {
                let name = name.unwrap_or_default();
                cli.delete(Route::api("connections").name(&name).query("reason", reason.as_deref())).await?;
                cli.out.done(&json!({"name": name}), format_args!("Closed connection {name}."))
            }
        }
    }
}

impl Channel {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::List(listing) => {
                let channels = cli.get(listing.vhost_route(cli, "channels")).await?;
                listing.print(cli, &channels, CHANNEL_COLUMNS, "channels")
            }
            Self::Close { name, reason } => {
                cli.delete(Route::api("channels").name(&name).query("reason", reason.as_deref())).await?;
                cli.out.done(&json!({"name": name}), format_args!("Closed channel {name}."))
            }
        }
    }
}
