//! `wardmq export` and `wardmq apply`

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::{Value, json};

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Page, cell, escape, note, rows};
use crate::cli::{input, prompt};

/// A larger file is refused here, as the broker would refuse it.
const MAX_FILE_BYTES: u64 = 24 << 20;

/// Print namespaces, groups, users, scopes and reservations as TOML, without any secret
#[derive(clap::Args)]
#[command(after_help = "Example:
  wardmq export > access.toml")]
pub(crate) struct Export {}

/// Make the broker match a file such as `export` prints, all or nothing, and show what changed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq apply access.toml --dry-run
  wardmq apply access.toml --prune --yes")]
pub(crate) struct Apply {
    /// The TOML file, or - for standard input
    file: PathBuf,
    /// Show the changes without making them
    #[arg(long)]
    dry_run: bool,
    /// Also delete the users, groups and reservations that the file leaves out
    #[arg(long)]
    prune: bool,
    /// Do not ask before --prune deletes anything
    #[arg(short, long)]
    yes: bool,
}

impl Export {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let export = cli.get(Route::ward("export")).await?;
        if cli.out.json { cli.out.show(&export["manifest"], |_| {}) } else { cli.out.verbatim(&cell(&export["toml"])) }
    }
}

impl Apply {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let text = input::read_text(&self.file, MAX_FILE_BYTES)?;
        let request = |dry_run: bool| json!({"toml": *text, "prune": self.prune, "dry_run": dry_run});
        let failed = || format!("{} was not applied", self.file.display());

        if self.prune && !self.dry_run && !self.yes {
            let plan = cli.post(Route::ward("apply"), request(true)).await.with_context(failed)?;
            let doomed: Vec<_> = rows(&plan["changes"]).iter().filter(|change| change["op"] == "delete").collect();
            if !doomed.is_empty() {
                cli.disconnect().await?;
                doomed.iter().for_each(|change| note(escape(&line(change))));
                prompt::confirm(false, "Delete these?")?;
            }
        }
        let applied = cli.post(Route::ward("apply"), request(self.dry_run)).await.with_context(failed)?;
        cli.out.show(&applied, |page| describe(page, &applied, self.dry_run))
    }
}

fn line(change: &Value) -> String {
    let sign = match change["op"].as_str() {
        Some("add") => '+',
        Some("remove" | "delete") => '-',
        _ => '~',
    };
    match change["detail"].as_str() {
        Some(detail) => format!("{sign} {}: {detail}", cell(&change["target"])),
        None => format!("{sign} {}", cell(&change["target"])),
    }
}

fn describe(page: &mut Page, applied: &Value, dry_run: bool) {
    let changes = rows(&applied["changes"]);
    changes.iter().for_each(|change| page.line(line(change)));
    let count = if changes.len() == 1 { "1 change".to_owned() } else { format!("{} changes", changes.len()) };
    match (changes.is_empty(), dry_run) {
        (true, _) => page.line("Nothing to change."),
        (false, true) => page.line(format_args!("{count} to make. This was a dry run.")),
        (false, false) => page.line(format_args!("Made {count}.")),
    }
    let kept: Vec<_> = rows(&applied["kept"]).iter().map(cell).collect();
    if !kept.is_empty() {
        page.line(format_args!("Not in the file, and kept without --prune: {}", kept.join(", ")));
    }
    page.consequences(applied, dry_run);
}
