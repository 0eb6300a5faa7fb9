//! `wardmq refusals`

use serde_json::Value;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Page, cell, note, rows};

/// Show what you were refused, and what others were refused that you could allow, each with the command for it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq refusals
  wardmq refusals --since 2d -n staging")]
pub(crate) struct Refusals {
    /// An age such as 10m or 2d, or a time in UTC
    #[arg(long, value_name = "TIME", default_value = "1h")]
    since: String,
}

impl Refusals {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let route = Route::ward("refusals").query("since", &*self.since).query("namespace", cli.chosen_namespace());
        let answer = cli.get(route).await?;
        cli.out.show(&answer, |page| match rows(&answer["refusals"]) {
            [] => page.line(format_args!("No refusals for you to see (--since {}).", self.since)),
            refusals => refusals.iter().for_each(|refusal| describe(page, refusal)),
        })?;
        if answer["complete"] == false {
            note("note: there were too many to show them all; try a shorter --since");
        }
        Ok(())
    }
}

fn describe(page: &mut Page, refusal: &Value) {
    let [user, action, kind, name, count, last] =
        ["user", "action", "kind", "name", "count", "last"].map(|field| cell(&refusal[field]));
    let part = |words: &str, text: Option<&str>| text.map(|text| format!(" {words} {text}")).unwrap_or_default();
    let place =
        part("in", refusal["namespace"].as_str().filter(|it| *it != wardmq_access::DEFAULT_NAMESPACE && **it != name));
    let (key, times) = (part("with key", refusal["key"].as_str()), if count == "1" { "time" } else { "times" });
    let mode = if refusal["let_through"] == true { ", let through by audit mode" } else { "" };
    page.line(format_args!("{user}: {action} {kind} {name}{key}{place} ({count} {times}, last at {last}{mode})"));
    match (refusal["remedy"].as_str(), refusal["rule"].as_str()) {
        _ if refusal["allowed_now"] == true => page.line("  allowed by now"),
        (Some(remedy), _) => page.line(format_args!("  to allow it: {remedy}")),
        (None, Some(rule)) => page.line(format_args!("  because {rule}")),
        (None, None) => page.line("  any grant or scope in that namespace allows it, as does joining a team there"),
    }
}
