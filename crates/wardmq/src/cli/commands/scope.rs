//! `wardmq scope`

use serde_json::{Value, json};
use wardmq_access::Pattern;

use crate::cli::args;
use crate::cli::client::Route;
use crate::cli::consequences::DryRun;
use crate::cli::context::Context;
use crate::cli::output::{Column, print_notes};

pub(super) const COLUMNS: &[Column] = &[
    ("SUBJECT", "subject"),
    ("EFFECT", "effect"),
    ("SCOPE", "scope"),
    ("NAMESPACE", "namespace"),
    ("ON", "on"),
    ("KEY", "key"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Give scopes to a user or group, in one namespace or with -n '*' in all
    #[command(after_help = "Examples:
  wardmq scope add group:payments queues:create exchanges:create --on 'payments.*'
  wardmq scope add bob exchanges:publish --on events --key 'orders.*'
  wardmq scope add group:interns queues:delete queues:purge --deny -n '*'")]
    Add(Scopes),
    /// Take scopes away; the options must be those that they were added with
    #[command(after_help = "Examples:
  wardmq scope remove bob exchanges:publish --on events --key 'orders.*'
  wardmq scope remove group:interns queues:purge --deny -n '*'")]
    Remove(Scopes),
    /// List scopes, in every namespace unless -n names one
    #[command(after_help = "Examples:
  wardmq scope list
  wardmq scope list group:apps -n /")]
    List {
        /// Only those given to this user or group:NAME
        subject: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Scopes {
    /// A user's name, group:NAME, or REALM/NAME for an outside user
    subject: String,
    /// KIND:ACTION, such as queues:consume or exchanges:*
    #[arg(value_name = "SCOPE", required = true, value_parser = args::scope)]
    scopes: Vec<String>,
    /// Only names that match this glob, or re:REGEX
    #[arg(long, value_name = "PATTERN", value_parser = args::readable_as::<Pattern>)]
    on: Option<String>,
    /// Only routing keys that match this glob, or re:REGEX
    #[arg(long, value_name = "PATTERN", value_parser = args::readable_as::<Pattern>)]
    key: Option<String>,
    /// Prohibit instead of allowing; a deny beats every other rule
    #[arg(long)]
    deny: bool,
    #[command(flatten)]
    mode: DryRun,
}

impl Scopes {
    async fn send(self, cli: &mut Context, verb: &str) -> anyhow::Result<Value> {
        let Self { subject, scopes, on, key, deny, mode } = self;
        let namespace = cli.namespace();
        let body =
            json!({"subject": subject, "scopes": scopes, "namespace": namespace, "on": on, "key": key, "deny": deny});
        cli.post(mode.on(Route::ward("scopes").name(verb)), body).await
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Add(scopes) => {
                let added = scopes.send(cli, "add").await?;
                cli.out.show_change(&added, |page| {
                    page.line(if added["changed"] == true { "Added:" } else { "Held already:" });
                    page.table(&added["scopes"], COLUMNS);
                })?;
                print_notes(&added);
                Ok(())
            }
            Self::Remove(scopes) => {
                let removed = scopes.send(cli, "remove").await?;
                cli.out.show_change(&removed, |page| {
                    page.line("Removed:");
                    page.table(&removed["scopes"], COLUMNS);
                })
            }
            Self::List { subject } => {
                let route = Route::ward("scopes").query("subject", subject.as_deref());
                cli.list(route.query("namespace", cli.chosen_namespace()), COLUMNS, "No scopes.").await
            }
        }
    }
}
