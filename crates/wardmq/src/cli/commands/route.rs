//! `wardmq route`

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;

const COLUMNS: &[Column] = &[
    ("KIND", "kind"),
    ("FROM", "source"),
    ("TO", "destination"),
    ("KEY", "key"),
    ("POLICY", "policy"),
    ("AUTHORS", "authors"),
    ("STATE", "state"),
    ("WAITING", "waiting"),
    ("TURNED AWAY", "turned_away"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List routes; one is suspended while none of its authors holds the rights for it
    #[command(after_help = "Examples:
  wardmq route list
  wardmq route list --suspended -n staging")]
    List {
        /// Only those that are suspended
        #[arg(long)]
        suspended: bool,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self::List { suspended } = self;
        let route = Route::ward("routes").query("namespace", cli.namespace());
        let routes = cli.get(route.query("state", suspended.then_some("suspended"))).await?;
        let place: &[Column] = if cli.namespace() == "*" { &[("NAMESPACE", "namespace")] } else { &[] };
        cli.out.table(
            &routes,
            &[place, COLUMNS].concat(),
            if suspended { "No suspended routes." } else { "No routes." },
        )
    }
}
