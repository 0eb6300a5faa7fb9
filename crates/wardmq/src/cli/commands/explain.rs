//! Questions about rights: `can`, `who-can` and `whoami`.

use super::{grants, reservation, scope};
use crate::cli::AnsweredNo;
use crate::cli::args::{self, Resource};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, rows};

/// Say whether a user may do something, and which rule decides; the exit status is 0 for yes and 1 for no
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq can bob consume queue orders
  wardmq can corp/alice publish exchange events --key orders.created
  wardmq can sso/alice consume queue public.news --via edge")]
pub(crate) struct Can {
    /// A user's name, or REALM/NAME for an outside user
    user: String,
    #[command(flatten)]
    question: Question,
    /// Ask about a connection through this proxy
    #[arg(long, value_name = "PROXY")]
    via: Option<String>,
}

/// List everyone who may do something, each with the deciding rule
#[derive(clap::Args)]
#[command(after_help = "Example:
  wardmq who-can consume queue orders")]
pub(crate) struct WhoCan {
    #[command(flatten)]
    question: Question,
}

/// Show whom you act as, and your rights
#[derive(clap::Args)]
#[command(after_help = "Example:
  WARDMQ_URL=http://127.0.0.1:15672 WARDMQ_USER=alice wardmq whoami")]
pub(crate) struct Whoami {}

#[derive(clap::Args)]
struct Question {
    /// One of create, get, publish, consume, purge, bind, delete, grant and proxy
    #[arg(value_parser = args::readable_as::<wardmq_access::Action>)]
    action: String,
    #[command(flatten)]
    resource: Resource,
    /// The routing key, where scopes or grants with --key matter
    #[arg(long)]
    key: Option<String>,
}

impl Question {
    fn ask_at(&self, route: Route, cli: &Context) -> Route {
        route
            .query("namespace", cli.namespace())
            .query("action", self.action.as_str())
            .query("kind", self.resource.kind.as_str())
            .query("name", self.resource.name.as_str())
            .query("key", self.key.as_deref())
    }
}

impl Can {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let route = Route::ward("can").name(&self.user).query("via", self.via.as_deref());
        let answer = cli.get(self.question.ask_at(route, cli)).await?;
        cli.out.show(&answer, |page| {
            page.line(format_args!("{}: {}", cell(&answer["allowed"]), cell(&answer["rule"])));
            for note in rows(&answer["notes"]) {
                page.line(format_args!("note: {}", cell(note)));
            }
            for (label, field) in [("routing keys", "keys"), ("missing", "missing"), ("to allow it", "remedy")] {
                if let Some(text) = answer[field].as_str() {
                    page.line(format_args!("{label}: {text}"));
                }
            }
        })?;
        if answer["allowed"] == true { Ok(()) } else { Err(AnsweredNo.into()) }
    }
}

impl WhoCan {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let holders = cli.get(self.question.ask_at(Route::ward("who-can"), cli)).await?;
        cli.out.table(&holders, &[("SUBJECT", "subject"), ("RULE", "rule"), ("ROUTING KEYS", "keys")], "Nobody.")
    }
}

impl Whoami {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        const FIELDS: &[Column] = &[
            ("Name", "name"),
            ("Root", "root"),
            ("Groups", "groups"),
            ("Credential", "credential"),
            ("Expires", "expires"),
            ("Narrowed to", "only"),
        ];
        const HELD: &[Column] = &[
            ("NAMESPACE", "namespace"),
            ("KIND", "kind"),
            ("NAME", "name"),
            ("OWNED", "owned"),
            ("ACTIONS", "actions"),
        ];
        let me = cli.get(Route::ward("whoami")).await?;
        cli.out.show(&me, |page| {
            page.fields(&me, FIELDS);
            page.section("Scopes", &me["scopes"], scope::COLUMNS);
            page.section("Queues and exchanges", &me["resources"], HELD);
            page.section("Pattern grants", &me["pattern_grants"], grants::PATTERN_COLUMNS);
            page.section("Reservations", &me["reservations"], reservation::COLUMNS);
        })
    }
}
