//! Ownership and grants on one queue or exchange: `grant`, `revoke`, `transfer` and `grants`.

use serde_json::{Value, json};

use crate::cli::args::{Resource, ResourceKind};
use crate::cli::client::Route;
use crate::cli::consequences::DryRun;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, print_notes, rows};

const GRANT_COLUMNS: &[Column] = &[("SUBJECT", "subject"), ("ACTIONS", "actions")];
const COLUMNS: &[Column] =
    &[("KIND", "kind"), ("NAME", "name"), ("EXISTS", "exists"), ("OWNER", "owner"), ("GRANTS", "grants")];
const FIELDS: &[Column] =
    &[("Namespace", "namespace"), ("Kind", "kind"), ("Name", "name"), ("Exists", "exists"), ("Owner", "owner")];

/// Let someone act on a queue or exchange
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq grant bob publish queue orders
  wardmq grant group:analytics get,bind exchange events -n staging")]
pub(crate) struct Grant {
    /// A user's name, group:NAME, or REALM/NAME for an outside user
    subject: String,
    /// Some of get, publish, consume, purge, bind, delete and grant, joined by commas; * is all
    #[arg(value_name = "ACTION[,ACTION]", value_parser = grantable)]
    actions: Actions,
    #[command(flatten)]
    resource: Resource,
}

/// Take back a grant, or with the action "reply" a reply right
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq revoke bob publish,consume queue orders
  wardmq revoke worker reply queue results")]
pub(crate) struct Revoke {
    /// A user's name, group:NAME, or REALM/NAME for an outside user
    subject: String,
    /// Some of get, publish, consume, purge, bind, delete, grant and reply, joined by commas
    #[arg(value_name = "ACTION[,ACTION]", value_parser = revocable)]
    actions: Actions,
    #[command(flatten)]
    resource: Resource,
    #[command(flatten)]
    mode: DryRun,
}

/// Give a queue or exchange a new owner
#[derive(clap::Args)]
#[command(after_help = "Example:
  wardmq transfer queue orders group:payments")]
pub(crate) struct Transfer {
    #[command(flatten)]
    resource: Resource,
    /// The new owner: a user's name, group:NAME, or REALM/NAME
    subject: String,
    #[command(flatten)]
    mode: DryRun,
}

/// Show the owner and grants of one queue or exchange, or of all in the namespace
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq grants queue orders
  wardmq grants -n staging")]
pub(crate) struct Grants {
    /// Only queues, or only exchanges
    #[arg(ignore_case = true)]
    kind: Option<ResourceKind>,
    /// The name of one queue or exchange
    name: Option<String>,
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

fn body(cli: &Context, resource: &Resource, subject: &str) -> Value {
    json!({"namespace": cli.namespace(), "kind": resource.kind, "name": resource.name, "subject": subject})
}

impl Grant {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self { subject, actions: Actions(actions), resource } = self;
        let mut body = body(cli, &resource, &subject);
        body["actions"] = json!(actions);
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
        let mut body = body(cli, &resource, &subject);
        body["actions"] = json!(actions);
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
        let Self { resource, subject, mode } = self;
        let answer =
            cli.post(mode.on(Route::ward("resource").name("transfer")), body(cli, &resource, &subject)).await?;
        cli.out.changed(&answer, format_args!("{subject} now owns {resource}."))?;
        print_notes(&answer);
        Ok(())
    }
}

impl Grants {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let within =
            |route: Route| route.query("namespace", cli.namespace()).query("kind", self.kind.map(ResourceKind::as_str));
        let Some(name) = &self.name else {
            let mut resources = cli.get(within(Route::ward("resources"))).await?;
            for resource in resources.as_array_mut().filter(|_| !cli.out.json).into_iter().flatten() {
                let spelled = |grant: &Value| format!("{}={}", cell(&grant["subject"]), cell(&grant["actions"]));
                let grants: Vec<_> = rows(&resource["grants"]).iter().map(spelled).collect();
                resource["grants"] = if grants.is_empty() { Value::Null } else { grants.join(" ").into() };
            }
            return cli.out.table(&resources, COLUMNS, "Nothing that you may see.");
        };
        let found = cli.get(within(Route::ward("resource")).query("name", name.as_str())).await?;
        cli.out.show(&found, |page| {
            page.fields(&found, FIELDS);
            page.section("Grants", &found["grants"], GRANT_COLUMNS);
        })
    }
}
