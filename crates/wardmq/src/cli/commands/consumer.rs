//! `wardmq consumer`

use super::topology::Listing;
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;

pub(super) const COLUMNS: &[Column] = &[
    ("QUEUE", "queue.name"),
    ("TAG", "consumer_tag"),
    ("USER", "channel_details.user"),
    ("CHANNEL", "channel_details.name"),
    ("PREFETCH", "prefetch_count"),
    ("UNACKED", "messages_unacknowledged"),
    ("WAITS FOR", "waiting_for"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List consumers, and why each waits
    #[command(after_help = "A consumer waits for:
  messages  it has room, and is in line for the next one
  acks      it holds as many unacked messages as its prefetch allows
  socket    it does not read fast enough
  turn      another is the single active consumer

Examples:
  wardmq consumer list
  wardmq consumer list orders")]
    List {
        /// Only those of this queue
        #[arg(conflicts_with = "all")]
        queue: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self::List { queue, listing } = self;
        let consumers = match queue {
            Some(queue) => {
                cli.get(Route::api("queues").name(cli.namespace()).name(&queue)).await?["consumer_details"].take()
            }
            None => cli.get(listing.route(cli, "consumers")).await?,
        };
        listing.print(cli, &consumers, COLUMNS, "consumers")
    }
}
