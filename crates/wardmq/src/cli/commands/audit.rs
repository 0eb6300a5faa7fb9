//! `wardmq audit`

use std::time::Duration;

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use serde_json::Value;
use wardmq_audit::names;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{self, Column, cell, rows};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// The most that the API gives at once.
const FOLLOW_BATCH: u64 = 10_000;
const PROBLEM_COLUMNS: &[Column] = &[("FILE", "file"), ("LINE", "line"), ("PROBLEM", "problem")];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the newest records
    #[command(after_help = "Examples:
  wardmq audit tail --limit 50
  wardmq audit tail --follow")]
    Tail {
        /// How many records to show
        #[arg(short, long, visible_alias = "lines", default_value_t = 20)]
        limit: u64,
        /// Go on showing new records; with --json, one object at a time
        #[arg(short, long)]
        follow: bool,
    },
    /// Find records, in every namespace unless -n names one
    #[command(after_help = "Examples:
  wardmq audit search orders
  wardmq audit search --event refused --actor bob --since 2h")]
    Search(Search),
    /// Check that no record was altered or removed; the exit status is 1 if one was
    #[command(after_help = "Example:
  wardmq audit verify")]
    Verify,
    /// Print the commands that would allow what audit mode let through; none is run
    #[command(after_help = "Examples:
  wardmq audit suggest
  wardmq audit suggest --since 7d -n staging > rights.sh")]
    Suggest(Filter),
}

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only what this user did
    #[arg(long, visible_alias = "user", value_name = "NAME")]
    actor: Option<String>,
    /// From this time on: an age such as 2h, or UTC as 2030-01-31 or 2030-01-31T08:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Search {
    /// Words that must all be in the record, in any letter case
    text: Option<String>,
    /// Only this kind of record
    #[arg(long, value_parser = PossibleValuesParser::new(names::ALL))]
    event: Option<String>,
    /// Only what was done to this queue, exchange, user or other name
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only records with a lower number, to page back
    #[arg(long, value_name = "SEQ")]
    before: Option<u64>,
    /// How many of the newest matches to show
    #[arg(short, long, default_value_t = 1000)]
    limit: u64,
}

impl Filter {
    fn narrow(&self, route: Route, cli: &Context) -> Route {
        route
            .query("actor", self.actor.as_deref())
            .query("since", self.since.as_deref())
            .query("namespace", cli.chosen_namespace())
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Tail { limit, follow: false } => {
                let records = cli.get(newest(limit).query("namespace", cli.chosen_namespace())).await?;
                show(cli, &records)
            }
            Self::Tail { limit, follow: true } => follow(cli, limit).await,
            Self::Search(search) => search.run(cli).await,
            Self::Verify => verify(cli).await,
            Self::Suggest(filter) => suggest(cli, &filter).await,
        }
    }
}

impl Search {
    async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let route = newest(self.limit)
            .query("text", self.text.as_deref())
            .query("event", self.event.as_deref())
            .query("target", self.target.as_deref())
            .query("until", self.until.as_deref())
            .query("before", self.before.map(|seq| seq.to_string()).as_deref());
        let records = cli.get(self.filter.narrow(route, cli)).await?;
        if let Some(oldest) = rows(&records).first().filter(|_| rows(&records).len() as u64 == self.limit) {
            output::note(format_args!("note: there may be more; add --before {}", oldest["seq"]));
        }
        show(cli, &records)
    }
}

fn newest(limit: u64) -> Route {
    Route::ward("audit").query("limit", limit.to_string().as_str())
}

fn show(cli: &Context, records: &Value) -> anyhow::Result<()> {
    if rows(records).is_empty() {
        return cli.out.done(records, "No records.");
    }
    cli.out.show(records, |page| rows(records).iter().for_each(|record| page.line(describe(record))))
}

/// One line. Values that are not plain words are quoted, so that a name cannot pass for another field.
fn describe(record: &Value) -> String {
    const FIELDS: &[&str] = &[
        "actor",
        "via",
        "action",
        "kind",
        "target",
        "namespace",
        "key",
        "count",
        "credential",
        "address",
        "rule",
        "details",
    ];
    let is_plain = |text: &str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "\"=\\".contains(c));
    let field = |name: &&str| match &record[*name] {
        Value::Null => None,
        Value::String(text) if is_plain(text) => Some(format!(" {name}={text}")),
        value => Some(format!(" {name}={value}")),
    };
    let fields: String = FIELDS.iter().filter_map(field).collect();
    format!("{} {} {}{fields}", record["seq"], cell(&record["time"]), cell(&record["event"]))
}

async fn follow(cli: &mut Context, limit: u64) -> anyhow::Result<()> {
    let mut seen = None::<u64>;
    loop {
        // One record is always fetched at first, to learn where the log ends.
        let route = seen
            .map_or_else(|| newest(limit.max(1)), |seq| newest(FOLLOW_BATCH).query("after", seq.to_string().as_str()));
        let records = cli.get(route.query("namespace", cli.chosen_namespace())).await?;
        let records = rows(&records);
        if seen.is_some() && records.len() as u64 == FOLLOW_BATCH {
            output::note("note: records came too fast, and some were passed over; `wardmq audit search` finds them");
        }
        for record in records.iter().filter(|_| seen.is_some() || limit > 0) {
            cli.out.done(record, describe(record))?;
        }
        seen = records.last().and_then(|record| record["seq"].as_u64()).or(seen).or(Some(0));
        // With no broker running, staying connected would hold the data folder's lock and keep one from starting.
        cli.disconnect().await?;
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

async fn verify(cli: &mut Context) -> anyhow::Result<()> {
    let found = cli.get(Route::ward("audit").name("verify")).await?;
    let is_whole = rows(&found["problems"]).is_empty();
    cli.out.show(&found, |page| match &found["hash"] {
        _ if !is_whole => page.table(&found["problems"], PROBLEM_COLUMNS),
        Value::String(hash) => {
            page.line(format_args!("The chain is whole, from record {} to record {}.", found["first"], found["last"]));
            page.line(format_args!("Newest hash: {hash}"));
            describe_rotation(&found).into_iter().for_each(|line| page.line(line));
        }
        _ => page.line("No records."),
    })?;
    if !is_whole {
        bail!("the audit log has been altered or damaged; compare it with a copy kept elsewhere");
    }
    Ok(())
}

fn describe_rotation(found: &Value) -> Vec<String> {
    let Some(first) = found["first"].as_u64().filter(|first| *first > 1) else { return Vec::new() };
    let changes = |what: &str| {
        let [admins, delegates, users] = ["admins", "delegates", "users"].map(|share| cell(&found[what][share]));
        format!("Changes {what}: {admins} by administrators, {delegates} by delegates, {users} by users.")
    };
    let mut lines = vec![format!("Records 1 to {} have rotated out.", first - 1), changes("kept"), changes("dropped")];
    if let Some(from) = found["counted_from"].as_u64().filter(|from| *from > 1) {
        lines.push(format!("Changes before record {from} are gone, and were not counted."));
    }
    if let Some(count) = found["damaged_rotations"].as_u64().filter(|count| *count > 0) {
        lines.push(format!("Warning: {count} of the rotations found records altered or missing."));
    }
    lines
}

async fn suggest(cli: &mut Context, filter: &Filter) -> anyhow::Result<()> {
    let found = cli.get(filter.narrow(Route::ward("audit").name("suggest"), cli)).await?;
    cli.out.show(&found, |page| {
        rows(&found["notes"]).iter().for_each(|note| page.line(format_args!("# {}", cell(note))));
        rows(&found["commands"]).iter().for_each(|command| page.line(cell(command)));
        if rows(&found["commands"]).is_empty() {
            page.line("# Nothing to suggest.");
        }
    })
}
