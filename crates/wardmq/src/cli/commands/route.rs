//! `wardmq route`

use crate::cli::client::Route;
use crate::cli::consequences::{COUNTS_FROM, SUSPENDED};
use crate::cli::context::Context;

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
        let mut routes = cli.get(route.query("state", suspended.then_some("suspended"))).await?;
        if !cli.out.json {
            for route in routes.as_array_mut().into_iter().flatten() {
                if route["state"] == "live" && route["destination_missing"] == true {
                    route["state"] = "no destination".into();
                }
            }
        }
        let (shared, counts) = SUSPENDED.split_at(COUNTS_FROM);
        let mut columns = [shared, &[("STATE", "state")], counts].concat();
        columns.retain(|&(_, field)| field != "namespace" || cli.namespace() == "*");
        cli.out.table(&routes, &columns, if suspended { "No suspended routes." } else { "No routes." })
    }
}
