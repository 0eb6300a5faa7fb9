//! `wardmq team`

use serde_json::{Value, json};

use super::{grants, reservation, scope};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, print_notes, rows};

const LIST: &[Column] = &[("NAME", "name"), ("MEMBERS", "members"), ("NAMES", "names"), ("HELD BYTES", "held_bytes")];
const DETAILS: &[Column] = &[
    ("Name", "name"),
    ("Members", "members"),
    ("Held bytes", "held_bytes"),
    ("Max bytes", "max_bytes"),
    ("Max rate", "max_rate"),
];
const OWNED: &[Column] = &[("NAMESPACE", "namespace"), ("KIND", "kind"), ("NAME", "name"), ("GRANTS", "grants")];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a group that owns its names and looks after itself; repeat it to add members or names
    #[command(after_help = "Examples:
  wardmq team add payments --member alice --member bob
  wardmq team add workers --names 'celery*' --names '*.celery.pidbox' -n staging")]
    Add {
        /// The team's name; in other commands it is group:NAME
        name: String,
        /// A user who joins it; repeat for more
        #[arg(long = "member", value_name = "USER")]
        members: Vec<String>,
        /// Names of queues, exchanges and policies that are the team's; repeat for more [default: NAME.*]
        #[arg(long, value_name = "PATTERN")]
        names: Vec<String>,
    },
    /// List the teams
    #[command(after_help = "Example:
  wardmq team list")]
    List,
    /// Show a team's members, names and rights, and what it owns and shares
    #[command(after_help = "Example:
  wardmq team show payments")]
    Show {
        /// The team's name
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name, members, names } => {
                let body = json!({"name": name, "namespace": cli.namespace(), "members": members, "names": names});
                let added = cli.post(Route::ward("teams"), body).await?;
                let names = rows(&added["names"]).iter().map(cell).collect::<Vec<_>>().join(" or ");
                match added["changed"] == true {
                    true => cli.out.done(&added, format_args!("Team {name} owns what is created under {names}."))?,
                    false => cli.out.done(&added, format_args!("Team {name} has all of this already."))?,
                }
                print_notes(&added);
                Ok(())
            }
            Self::List => {
                let mut teams = cli.get(Route::ward("teams")).await?;
                for team in teams.as_array_mut().filter(|_| !cli.out.json).into_iter().flatten() {
                    team["names"] = rows(&team["names"]).iter().map(spelled).collect();
                }
                cli.out.table(&teams, LIST, "No teams.")
            }
            Self::Show { name } => {
                let found = cli.get(Route::ward("teams").name(&name)).await?;
                cli.out.show(&found, |page| {
                    page.fields(&found, DETAILS);
                    page.section("Names", &found["names"], &reservation::COLUMNS[..2]);
                    page.section("Queues and exchanges", &grants::in_one_cell(&found["resources"]), OWNED);
                    page.section("Pattern grants", &found["pattern_grants"], grants::PATTERN_COLUMNS);
                    page.section("Scopes", &found["scopes"], scope::COLUMNS);
                })
            }
        }
    }
}

fn spelled(reserved: &Value) -> String {
    match cell(&reserved["namespace"]).as_str() {
        wardmq_access::DEFAULT_NAMESPACE => cell(&reserved["pattern"]),
        namespace => format!("{} in {namespace}", cell(&reserved["pattern"])),
    }
}
