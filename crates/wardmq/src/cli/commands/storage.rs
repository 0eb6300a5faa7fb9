//! `wardmq backup`, `restore`, `verify` and `repair`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::archive;
use crate::cli::client::{Remote, Route};
use crate::cli::context::Context;
use crate::cli::output::{Page, cell, note, rows};
use crate::cli::{AnsweredNo, Usage, prompt};
use crate::config::Config;
use crate::storage::{self, Findings};

const LOST_CHANGES: &str = "The write-ahead log is damaged. All that was in the damaged part is lost too: messages and \
    acknowledgements, but also declares, deletes, grants and revocations. So a repair withholds all owners, grants, bindings and policies \
    until you have reviewed them.";

/// Copy messages, topology, users and the audit log to a folder or an archive; a single node may be stopped, but a member of a cluster must run
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq backup /var/backups/wardmq/monday
  wardmq backup - > monday.tar")]
pub(crate) struct Backup {
    /// A new or empty folder that the broker's system user can write to, or - for an archive on standard output, which also works with WARDMQ_URL
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Fill a new or empty data folder from a backup
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq restore /var/backups/wardmq/monday --data-dir /var/lib/wardmq
  wardmq restore - --data-dir /var/lib/wardmq < monday.tar")]
pub(crate) struct Restore {
    /// The backup, or - for an archive on standard input
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// Check every checksum of a stopped broker's data, or of a backup; exit status 1 if anything is damaged
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq verify
  wardmq verify /var/backups/wardmq/monday
  wardmq verify - < monday.tar")]
pub(crate) struct Verify {
    /// A backup to check in place of the data folder, or - for an archive on standard input
    #[arg(value_name = "DIR")]
    backup: Option<PathBuf>,
}

/// Set a stopped broker's damaged message files aside, and save all that is whole
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq repair
  wardmq repair --yes
  wardmq repair --give-back data/damaged-TIME/rights.txt")]
pub(crate) struct Repair {
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// Give back the withheld rights that this list still names
    #[arg(long, value_name = "FILE")]
    give_back: Option<PathBuf>,
}

/// With WARDMQ_URL set, people would take these commands to act on that broker.
pub(super) fn local_config(cli: &Context) -> anyhow::Result<Config> {
    if Remote::is_named() {
        bail!(Usage::new(
            "this command works on a local data folder only; unset WARDMQ_URL and run it as the folder's owner"
        ));
    }
    cli.config()
}

fn refuse_file(backup: &Path) -> anyhow::Result<&Path> {
    let path = backup.display();
    ensure!(!backup.is_file(), Usage::new(format!("{path} is no folder; for an archive, write `- < {path}`")));
    Ok(backup)
}

fn list_problems(page: &mut Page, findings: &Value) {
    rows(&findings["problems"]).iter().for_each(|problem| page.line(cell(&problem["problem"])));
}

fn report_copy(cli: &Context, findings: &Value, verb: &str, place: &str) -> anyhow::Result<()> {
    cli.out.show(findings, |page| {
        list_problems(page, findings);
        let (messages, created) = (cell(&findings["messages"]), cell(&findings["created"]));
        page.line(format_args!(
            "{verb} users, topology, the audit log and {messages} messages as of {created} to {place}."
        ));
    })
}

fn losses(findings: &Findings) -> String {
    let counts = format!("{} messages are whole, and {} are lost.", findings.messages, findings.lost_messages);
    if findings.lost_changes { format!("{counts} {LOST_CHANGES}") } else { counts }
}

impl Backup {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        if self.folder == Path::new("-") {
            return archive::write_to_standard_output(cli).await;
        }
        let advice = "a remote broker writes to no folder; use `wardmq backup - > FILE`, or unset WARDMQ_URL";
        ensure!(!Remote::is_named(), Usage::new(advice));
        storage::require_data(&local_config(cli)?)?;
        let folder = std::path::absolute(&self.folder).context("cannot use that folder")?;
        let place = wardmq_admin::place_of(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
        let folder = folder.to_str().context("the folder's name must be UTF-8")?;
        let findings = cli.post(Route::ward("backups"), json!({ "folder": folder, "place": place })).await?;
        report_copy(cli, &findings, "Backed up", folder)
    }
}

impl Restore {
    pub(super) fn run(self, cli: &Context) -> anyhow::Result<()> {
        let config = local_config(cli)?;
        let findings = match self.folder == Path::new("-") {
            true => storage::restore_archive(archive::standard_input()?, &config, &cli.registry)?,
            false => storage::restore(refuse_file(&self.folder)?, &config, &cli.registry)?,
        };
        report_copy(cli, &serde_json::to_value(findings)?, "Restored", &config.data_dir.to_string_lossy())
    }
}

impl Verify {
    pub(super) fn run(self, cli: &Context) -> anyhow::Result<()> {
        let findings = match &self.backup {
            Some(backup) if backup == Path::new("-") => storage::verify_archive(archive::standard_input()?)?,
            Some(backup) => storage::verify_backup(refuse_file(backup)?)?,
            None => storage::verify_data(&local_config(cli)?, &cli.registry)?,
        };
        let answer = serde_json::to_value(&findings)?;
        cli.out.show(&answer, |page| {
            list_problems(page, &answer);
            if findings.torn_tail {
                page.line("The last write was cut short, as by a crash. The next start drops it.");
            }
            if findings.problems.is_empty() {
                page.line(format_args!(
                    "No damage in users, topology, the audit log or {} messages.",
                    findings.messages
                ));
                if findings.is_of_member {
                    page.line(
                        "The count leaves out the last moments before the stop, which are only in the cluster's log.",
                    );
                }
            } else if findings.is_repairable() && findings.is_of_member {
                page.line("Empty the data folder and start the node, and it copies all data from the other members.");
            } else if findings.is_repairable() {
                page.line(losses(&findings));
                if self.backup.is_none() {
                    page.line("Restore a backup, or run `wardmq repair` to set the damage aside and save the rest.");
                }
            }
        })?;
        if findings.problems.is_empty() { Ok(()) } else { bail!(AnsweredNo) }
    }
}

impl Repair {
    pub(super) async fn run(self, cli: &Context) -> anyhow::Result<()> {
        if let Some(list) = &self.give_back {
            return give_back(cli, list).await;
        }
        let agree = |found: &Findings| {
            if !self.yes {
                found.problems.iter().for_each(|problem| note(&problem.problem));
                note(losses(found));
            }
            prompt::confirm(self.yes, "Set the damaged files aside and go on without what is lost?")
        };
        let findings = storage::repair(&local_config(cli)?, &cli.registry, agree).await?;
        cli.out.show(&serde_json::to_value(&findings)?, |page| {
            match &findings.set_aside {
                Some(aside) => {
                    page.line(format_args!("Repaired. The damaged files are in {}.", aside.display()));
                    page.line(losses(&findings));
                }
                None => page.line("The message store has no damage."),
            }
            findings.mended.iter().for_each(|change| page.line(change));
            if let Some(list) = findings.withheld.as_deref().map(Path::display) {
                page.line("Queues and exchanges belong to group:admins, and routes and policies are suspended.");
                page.line(format_args!("{list} lists them as they were. The broker starts again after these steps:"));
                page.line("1. Delete each line of it that is out of date. `wardmq audit tail` shows the last changes.");
                page.line(format_args!("2. Run `wardmq repair --give-back {list}`."));
            }
        })
    }
}

async fn give_back(cli: &Context, list: &Path) -> anyhow::Result<()> {
    let done = storage::give_back(&local_config(cli)?, list).await?;
    cli.out.show(&serde_json::to_value(&done)?, |page| {
        for line in &done.skipped {
            page.line(format_args!("Skipped, as it has changed since the repair: {}", line.replace('\t', " ")));
        }
        page.line(format_args!(
            "Gave back the rights of {} queues, exchanges, bindings and policies.",
            done.given_back
        ));
    })
}
