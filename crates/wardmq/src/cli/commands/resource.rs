//! `grant`, `revoke` and `transfer`

use std::fmt;

use anyhow::bail;
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::cli::Usage;
use crate::cli::args::ResourceKind;
use crate::cli::client::Route;
use crate::cli::consequences::DryRun;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, print_notes};

const MOVED: &[Column] = &[("KIND", "kind"), ("NAME", "name"), ("FROM", "was")];

/// Let someone act on a queue or exchange, or on all of an owner's under a pattern
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq grant bob publish queue orders
  wardmq grant group:analytics get,bind exchange events -n staging
  wardmq grant group:shipping bind exchange payments.events --key 'order.*'
  wardmq grant checkout publish queue --on 'payments.in.*' --as group:payments")]
pub(crate) struct Grant {
    /// A user's name, group:NAME, or REALM/NAME for an outside user
    subject: String,
    /// Some of get, publish, consume, purge, bind, delete and grant, joined by commas; * is all
    #[arg(value_name = "ACTION[,ACTION]", value_parser = grantable)]
    actions: Actions,
    #[command(flatten)]
    resource: Granted,
}

/// Take back a grant, or with the action "reply" a reply right
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq revoke bob publish,consume queue orders
  wardmq revoke checkout publish queue --on 'payments.in.*' --as group:payments
  wardmq revoke worker reply queue results")]
pub(crate) struct Revoke {
    /// A user's name, group:NAME, or REALM/NAME for an outside user
    subject: String,
    /// Some of get, publish, consume, purge, bind, delete, grant and reply, joined by commas
    #[arg(value_name = "ACTION[,ACTION]", value_parser = revocable)]
    actions: Actions,
    #[command(flatten)]
    resource: Granted,
    #[command(flatten)]
    mode: DryRun,
}

#[derive(clap::Args)]
struct Granted {
    /// What NAME or PATTERN names
    #[arg(ignore_case = true)]
    kind: ResourceKind,
    /// The name of one queue or exchange
    #[arg(required_unless_present = "on", conflicts_with_all = ["on", "owner"])]
    name: Option<String>,
    /// All that the owner owns under this pattern, now or later
    #[arg(long, value_name = "PATTERN")]
    on: Option<String>,
    /// With --on: the owner, such as group:payments [default: you]
    #[arg(long = "as", value_name = "OWNER")]
    owner: Option<String>,
    /// Only for these routing keys; for publish and bind. A revoke without it covers every key
    #[arg(long, value_name = "PATTERN")]
    key: Option<String>,
}

impl fmt::Display for Granted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.as_str();
        match (&self.name, self.on.as_deref().unwrap_or_default(), &self.owner) {
            (Some(name), ..) => write!(f, "{kind} {name}")?,
            (None, on, Some(owner)) => write!(f, "the {kind}s of {owner} that match {on}")?,
            (None, on, None) => write!(f, "your {kind}s that match {on}")?,
        }
        self.key.iter().try_for_each(|key| write!(f, " for the keys {key}"))
    }
}

/// Give a queue or exchange a new owner, or all under a pattern with the routes between them
#[derive(clap::Args)]
#[command(
    override_usage = "wardmq transfer [OPTIONS] <queue|exchange> <NAME> <SUBJECT>
       wardmq transfer [OPTIONS] [queue|exchange] --on <PATTERN> <SUBJECT>",
    after_help = "Examples:
  wardmq transfer queue orders group:payments
  wardmq transfer --on 'payments.*' group:payments --dry-run"
)]
pub(crate) struct Transfer {
    /// What to hand over, and last the new owner: a user's name, group:NAME, or REALM/NAME
    #[arg(value_name = "WORD", required = true)]
    words: Vec<String>,
    /// All queues and exchanges that match, whoever owns them, in one step
    #[arg(long, value_name = "PATTERN")]
    on: Option<String>,
    #[command(flatten)]
    mode: DryRun,
}

#[derive(Clone)]
struct Actions(Vec<String>);

const GRANTABLE: [&str; 8] = ["get", "publish", "consume", "purge", "bind", "delete", "grant", "*"];

fn grantable(text: &str) -> Result<Actions, String> {
    actions(text, &GRANTABLE)
}

fn revocable(text: &str) -> Result<Actions, String> {
    actions(text, &[&GRANTABLE[..], &["reply"]].concat())
}

fn actions(text: &str, known: &[&str]) -> Result<Actions, String> {
    let actions: Vec<String> = text.split(',').map(|action| action.trim().to_ascii_lowercase()).collect();
    match actions.iter().find(|action| !known.contains(&action.as_str())) {
        Some(unknown) => Err(format!("{unknown:?} is not one of {}", known.join(", "))),
        None => Ok(Actions(actions)),
    }
}

fn body(cli: &Context, granted: &Granted, subject: &str, actions: &[String]) -> Value {
    let Granted { kind, name, on, owner, key } = granted;
    json!({
        "namespace": cli.namespace(), "kind": kind, "name": name, "on": on, "as": owner, "key": key,
        "subject": subject, "actions": actions,
    })
}

impl Grant {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self { subject, actions: Actions(actions), resource } = self;
        let body = body(cli, &resource, &subject, &actions);
        let answer = cli.post(Route::ward("resource").name("grant"), body).await?;
        match answer["changed"] == true {
            true => cli.out.done(&answer, format_args!("Granted {subject} {} on {resource}.", actions.join(",")))?,
            false => cli.out.done(&answer, format_args!("The grants on {resource} stay as they were."))?,
        }
        print_notes(&answer);
        Ok(())
    }
}

impl Revoke {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self { subject, actions: Actions(actions), resource, mode } = self;
        let body = body(cli, &resource, &subject, &actions);
        let answer = cli.post(mode.on(Route::ward("resource").name("revoke")), body).await?;
        let actions = actions.join(",");
        if answer["changed"] == true {
            cli.out.changed(&answer, format_args!("Revoked {actions} on {resource} from {subject}."))?;
        } else {
            cli.out.changed(&answer, format_args!("{subject} had no grant of {actions} on {resource}."))?;
        }
        print_notes(&answer);
        Ok(())
    }
}

impl Transfer {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self { words, on, mode } = self;
        let kind_of = |word: &String| {
            ResourceKind::from_str(word, true).map_err(|_| Usage::new(format!("{word:?} is not queue or exchange")))
        };
        let answer = match (&words[..], on) {
            ([kind, name, subject], None) => {
                let kind = kind_of(kind)?;
                let body = json!({"namespace": cli.namespace(), "kind": kind, "name": name, "subject": subject});
                let answer = cli.post(mode.on(Route::ward("resource").name("transfer")), body).await?;
                cli.out.changed(&answer, format_args!("{subject} now owns {} {name}.", kind.as_str()))?;
                answer
            }
            ([kind @ .., subject], Some(on)) if kind.len() <= 1 => {
                let kind = kind.first().map(kind_of).transpose()?;
                let body = json!({"namespace": cli.namespace(), "kind": kind, "on": on, "subject": subject});
                let answer = cli.post(mode.on(Route::ward("resources").name("transfer")), body).await?;
                show_all(cli, &answer, subject, &on)?;
                answer
            }
            _ => bail!(Usage::new("write `transfer queue|exchange NAME SUBJECT`, or `transfer --on PATTERN SUBJECT`")),
        };
        print_notes(&answer);
        Ok(())
    }
}

fn show_all(cli: &Context, answer: &Value, subject: &str, on: &str) -> anyhow::Result<()> {
    let (count, is_dry_run) = (answer["count"].as_u64().unwrap_or_default(), answer["dry_run"] == true);
    let unlisted = count - answer["resources"].as_array().map_or(0, |listed| listed.len() as u64);
    cli.out.show(answer, |page| {
        match (count, is_dry_run) {
            (0, _) => page.line(format_args!("Nothing that you may see matches {on} and has another owner.")),
            (_, true) => page.line("Dry run: nothing was changed."),
            (_, false) => page.line(format_args!("{subject} now owns {} more.", cell(&answer["count"]))),
        }
        let title = if is_dry_run { format!("It would hand over to {subject}") } else { "Handed over".into() };
        page.cut_section(&title, &answer["resources"], MOVED, &json!((unlisted > 0).then_some(unlisted)));
        page.consequences(answer, is_dry_run);
    })
}
