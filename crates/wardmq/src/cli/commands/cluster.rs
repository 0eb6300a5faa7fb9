//! `wardmq cluster`

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use serde_json::{Value, json};

use super::storage::local_config;
use crate::cli::AnsweredNo;
use crate::cli::client::{Refused, Remote, Route};
use crate::cli::context::Context;
use crate::cli::output::{Column, Page, cell, rows};
use crate::storage;

const MEMBERS: &[Column] = &[
    ("NAME", "name"),
    ("ADDRESS", "address"),
    ("ROLE", "role"),
    ("LAG", "lag"),
    ("VERSION", "version"),
    ("PROBLEM", "problem"),
];
const POLL: Duration = Duration::from_millis(100);
/// How long a change of leader, or a member's leaving, is waited for.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the leader, and each member's role and lag; exits with 1 without a leader
    #[command(after_help = "Examples:
  wardmq cluster status
  wardmq cluster status --json")]
    Status,
    /// Wait until there is a leader, and every member is a voter and has caught up
    #[command(after_help = "Examples:
  wardmq cluster wait
  wardmq cluster wait --timeout 1h")]
    Wait {
        /// Give up after this long
        #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Make a running node with an empty data folder a member
    #[command(after_help = "Examples:
  wardmq cluster add n4 10.0.0.4:25672")]
    Add {
        /// The `name` in its configuration
        name: String,
        /// HOST:PORT of its cluster port
        address: String,
    },
    /// Take a member out of the cluster; if it runs, it stops
    #[command(after_help = "Examples:
  wardmq cluster remove n4")]
    Remove {
        /// The member
        name: String,
    },
    /// Have another member lead; all connections close
    #[command(after_help = "Examples:
  wardmq cluster transfer
  wardmq cluster transfer n2")]
    Transfer {
        /// The next leader [default: the fittest]
        name: Option<String>,
    },
    /// After a majority is lost for good, turn a stopped member's data into a standalone broker's
    #[command(after_help = "Without --force it only shows how far this member's log reaches.

Examples:
  wardmq cluster recover
  wardmq cluster recover --force")]
    Recover {
        /// Do it, although confirmed messages and revocations may be lost
        #[arg(long)]
        force: bool,
    },
}

fn route() -> Route {
    Route::ward("cluster")
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Status => {
                let status = status(cli).await?;
                cli.out.show(&status, |page| describe(page, &status))?;
                if status["leader"].is_null() { bail!(AnsweredNo) } else { Ok(()) }
            }
            Self::Wait { timeout } => {
                let status =
                    wait_until(cli, timeout, "the cluster has not settled", |status| status["settled"] == true).await?;
                cli.out.show(&status, |page| describe(page, &status))
            }
            Self::Add { name, address } => {
                cli.put(route().name("members").name(&name), json!({ "address": address })).await?;
                let sentence = format_args!(
                    "{name} is a member. `wardmq cluster wait` waits until it has caught up and has its vote."
                );
                cli.out.done(&json!({ "name": name, "address": address }), sentence)
            }
            Self::Remove { name } => remove(cli, &name).await,
            Self::Transfer { name } => transfer(cli, name).await,
            Self::Recover { force } => recover(cli, force).await,
        }
    }
}

/// It never opens the data folder, whose lock a node that is starting needs.
async fn status(cli: &mut Context) -> anyhow::Result<Value> {
    if !cli.has_broker().await? {
        bail!("no node runs on {}; `wardmq serve` starts one", cli.config()?.data_dir.display());
    }
    cli.get(route()).await
}

fn describe(page: &mut Page, status: &Value) {
    match status["leader"].as_str() {
        Some(leader) => page.line(format_args!("{leader} leads, in term {}.", cell(&status["term"]))),
        None => page.line(format_args!("{} knows of no leader, so its clients are not served.", cell(&status["node"]))),
    }
    page.line("");
    page.table(&status["members"], MEMBERS);
    rows(&status["warnings"]).iter().for_each(|warning| page.line(format_args!("Warning: {}.", cell(warning))));
}

/// Failures are waited out, since the node may be starting, and an election ends any request.
async fn wait_until(
    cli: &mut Context,
    patience: Duration,
    missed: &str,
    is_met: impl Fn(&Value) -> bool,
) -> anyhow::Result<Value> {
    if !Remote::is_named() && cli.config()?.cluster.is_none() && !cli.has_broker().await? {
        bail!("the configuration has no [cluster] table; name the node's with --config");
    }
    let (started, late) = (Instant::now(), format!("{missed} within {}", humantime::format_duration(patience)));
    loop {
        match status(cli).await {
            Ok(status) if is_met(&status) => return Ok(status),
            Err(error) if error.is::<Refused>() => return Err(error),
            _ if started.elapsed() < patience => tokio::time::sleep(POLL).await,
            Ok(status) => {
                cli.out.show(&status, |page| describe(page, &status))?;
                return Err(anyhow!(late));
            }
            Err(error) => return Err(error.context(late)),
        }
        cli.disconnect().await?;
    }
}

async fn transfer(cli: &mut Context, name: Option<String>) -> anyhow::Result<()> {
    let term = status(cli).await?["term"].clone();
    let next = cli.put(route().name("leader"), json!({ "name": name })).await?;
    let missed = format!("{} has not taken over", cell(&next["name"]));
    let is_over =
        |status: &Value| status["leader"] == next["name"] || (status["leader"].is_string() && status["term"] != term);
    let leader = wait_until(cli, PATIENCE, &missed, is_over).await?["leader"].take();
    ensure!(leader == next["name"], "{missed}, and {} leads; see `wardmq cluster status`", cell(&leader));
    cli.out.done(&next, format_args!("{} leads.", cell(&leader)))
}

async fn remove(cli: &mut Context, name: &str) -> anyhow::Result<()> {
    let is_this_node = status(cli).await?["node"] == name;
    cli.delete(route().name("members").name(name)).await?;
    // A node that is removed stops, and then cannot be asked.
    if !is_this_node {
        let is_gone = |status: &Value| {
            !status["leader"].is_null() && rows(&status["members"]).iter().all(|it| it["name"] != name)
        };
        wait_until(cli, PATIENCE, &format!("{name} has not lost its seat"), is_gone).await?;
    }
    let sentence = format_args!("Removed {name}. It still has the secret and a copy of all data, so wipe its disk.");
    cli.out.done(&json!({ "name": name }), sentence)
}

async fn recover(cli: &Context, is_forced: bool) -> anyhow::Result<()> {
    let config = local_config(cli)?;
    let (folder, reach) = storage::lock_member(&config)?;
    if !is_forced {
        return cli.out.show(&json!(reach), |page| {
            page.line(format_args!(
                "This member's log ends in term {}, after {} entries. Nothing was changed.",
                reach.term, reach.entries
            ));
            page.line("To go on, add --force on the survivor with the highest term, and among those the most entries.");
            page.line("Confirmed messages and revocations that only the lost members had will be gone.");
        });
    }
    storage::recover(&folder, reach, &config, &cli.registry).await?;
    cli.out.show(&json!(reach), |page| {
        page.line(format_args!("{} is now a standalone broker's folder.", folder.path().display()));
        page.line(
            "Confirmed messages and revocations that only the lost members had are gone, so review who may do what.",
        );
        page.line("To found a new cluster, empty the data folders of all other members and start every node.");
        page.line("To run it alone, remove the [cluster] table.");
    })
}
