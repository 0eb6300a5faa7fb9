//! `wardmq export` and `wardmq apply`

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use serde_json::{Map, Value, json};

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Page, cell, escape, note, print_notes, rows};
use crate::cli::{Usage, args, input, prompt};
use crate::user_files::{MAX_MANIFEST_BYTES, read_secrets};

/// Of what is kept, only so much is named. `--json` has more.
const MAX_KEPT_NAMED: usize = 20;

/// Print users, teams, rights, queues, exchanges, bindings and policies as TOML, without any secret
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
    /// Also delete what the file leaves out, as far as it speaks of such things and of their owners
    #[arg(long)]
    prune: bool,
    /// Let --prune delete queues that hold messages
    #[arg(long, requires = "prune")]
    delete_messages: bool,
    /// Keep a password or token that is replaced working for this long, such as 24h
    #[arg(long, value_name = "SPAN", value_parser = args::seconds)]
    keep_old: Option<u64>,
    /// Do not ask before --prune deletes anything
    #[arg(short, long)]
    yes: bool,
}

impl Export {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        refuse_namespace(cli)?;
        // An empty export could overwrite the real one.
        if !cli.has_broker().await? {
            let folder = cli.config()?.data_dir;
            ensure!(
                folder.exists(),
                "no broker runs here, and there is no data folder {}; use --data-dir",
                folder.display()
            );
        }
        let export = cli.get(Route::ward("export")).await?;
        if cli.out.json { cli.out.show(&export["manifest"], |_| {}) } else { cli.out.verbatim(&cell(&export["toml"])) }
    }
}

impl Apply {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        refuse_namespace(cli)?;
        let text = input::read_text(&self.file, MAX_MANIFEST_BYTES)?;
        let failed = || format!("{} was not applied", self.file.display());
        let secrets = read_secrets(&text, &self.file).with_context(failed)?;
        let secrets: Map<_, _> = secrets.iter().map(|(path, text)| (path.clone(), text.as_str().into())).collect();
        let request = |dry_run: bool| {
            json!({
                "toml": *text, "secrets": secrets, "keep_old_seconds": self.keep_old, "prune": self.prune,
                "delete_messages": self.delete_messages, "dry_run": dry_run,
            })
        };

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
        cli.out.show(&applied, |page| describe(page, &applied, self.dry_run))?;
        print_notes(&applied);
        Ok(())
    }
}

fn refuse_namespace(cli: &Context) -> anyhow::Result<()> {
    let why = "the file covers all namespaces, and each entry names its own; leave out --namespace";
    cli.chosen_namespace().map_or(Ok(()), |_| Err(Usage::new(why).into()))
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
    let mut kept: Vec<_> = rows(&applied["kept"]).iter().map(cell).collect();
    if kept.len() > MAX_KEPT_NAMED {
        kept.splice(MAX_KEPT_NAMED.., ["and more, which --prune --dry-run lists".into()]);
    }
    if !kept.is_empty() {
        page.line(format_args!("Not in the file, and kept without --prune: {}", kept.join(", ")));
    }
    page.consequences(applied, dry_run);
}
