//! `wardmq import`

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::{Value, json};

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Page, cell, rows};
use crate::cli::{input, progress};

/// A larger file is refused here, as the broker would refuse it.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;
const LISTS: [&str; 11] = [
    "vhosts",
    "users",
    "permissions",
    "topic_permissions",
    "exchanges",
    "queues",
    "bindings",
    "policies",
    "operator_policies",
    "parameters",
    "global_parameters",
];

/// Import a RabbitMQ definitions export, all or nothing, and list what cannot be carried over
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq import definitions.json --dry-run
  wardmq import definitions.json
  wardmq import one-vhost.json --namespace shop")]
pub(crate) struct Import {
    /// The JSON file from `rabbitmqctl export_definitions` or GET /api/definitions, or - for standard input
    file: PathBuf,
    /// Check the file and report, without changing anything
    #[arg(long)]
    dry_run: bool,
}

impl Import {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let text = input::read_text(&self.file, MAX_FILE_BYTES)?;
        let request = json!({"definitions": *text, "namespace": cli.chosen_namespace(), "dry_run": self.dry_run});
        let report = progress::during("Importing", cli.post(Route::ward("import"), request)).await;
        let report = report.with_context(|| format!("cannot import {}", self.file.display()))?;
        cli.out.show(&report, |page| {
            describe(page, &report);
            page.line("");
            page.line(if self.dry_run { "This was a dry run: nothing was changed." } else { "Imported." });
        })
    }
}

pub(super) fn describe(page: &mut Page, report: &Value) {
    let counts = LISTS.iter().filter_map(|list| {
        let count = report["imported"].get(list)?;
        Some(json!({"list": list.replace('_', " "), "new": count["new"], "existing": count["existing"]}))
    });
    page.table(&counts.collect(), &[("", "list"), ("NEW", "new"), ("EXISTING", "existing")]);
    let omissions =
        rows(&report["not_carried"]).iter().map(|each| format!("{}: {}", cell(&each["what"]), cell(&each["reason"])));
    page.list("Not carried over:", omissions);
    page.list("Notes:", rows(&report["notes"]).iter().map(cell));
}
