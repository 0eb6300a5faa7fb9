//! `wardmq migrate`. All its state is in the broker, as one shovel for each queue, so it can be cut off at any point.

mod drain;
mod origin;
mod plan;

use anyhow::{Context as _, bail};
use serde_json::{Value, json};

use self::drain::Drain;
use self::origin::{Address, Origin, SHOVEL_PREFIX};
use self::plan::{Listed, Queue};
use super::import;
use crate::cli::AnsweredNo;
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, Page, cell, rows};

const COLUMNS: &[Column] = &[
    ("NAMESPACE", "namespace"),
    ("QUEUE", "name"),
    ("MOVED", "moved"),
    ("IN RABBITMQ", "there"),
    ("CONSUMERS THERE", "consumers_there"),
    ("HERE", "here"),
];

/// Move in from a running RabbitMQ: import its definitions, and drain its queues across until you finish
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq migrate --from http://admin@rabbit.example.org:15672 --dry-run
  wardmq migrate --from http://admin@rabbit.example.org:15672
  wardmq migrate --from http://admin@rabbit.example.org:15672 --finish

With --namespace it imports all definitions, and drains the queues of that virtual host alone.")]
pub(crate) struct Migrate {
    #[command(flatten)]
    address: Address,
    /// Show what would happen, and change nothing on either side
    #[arg(long)]
    dry_run: bool,
    /// Once all applications have switched: drain once more, check that RabbitMQ is empty and unused, and remove the shovels
    #[arg(long, conflicts_with = "dry_run")]
    finish: bool,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Planned,
    Draining,
    Stuck,
    Finished,
}

impl Migrate {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        if !self.dry_run && !cli.has_broker().await? {
            bail!("no broker runs to take the messages; `wardmq serve` starts one");
        }
        let mut origin = Origin::reach(&self.address).await?;
        let outcome = self.migrate(cli, &mut origin).await;
        origin.close().await;
        outcome
    }

    async fn migrate(&self, cli: &mut Context, origin: &mut Origin) -> anyhow::Result<()> {
        if cli.get(Route::api("cluster-name")).await?["name"] == origin.cluster_name {
            bail!("--from names this broker, or one with the same cluster name");
        }
        let mut definitions = origin.definitions().await?;
        let is_there = |chosen: &&str| rows(&definitions["vhosts"]).iter().any(|vhost| vhost["name"] == *chosen);
        if let Some(missing) = cli.chosen_namespace().filter(|chosen| !is_there(chosen)) {
            bail!("RabbitMQ has no virtual host {missing:?}");
        }
        let shovels = Listed::shovels(cli).await?;
        let mut queues = plan::queues(cli, &definitions, &shovels).await?;
        // It looks at every queue, so a missing permission shows before anything changes.
        let mut drain = Drain::begin(cli, origin, &mut queues, &shovels).await?;
        let mut whole = definitions.clone();
        let mut held_back = plan::hold_back_links(&mut definitions);
        let mut report = import(cli, if self.dry_run { &whole } else { &definitions }, self.dry_run).await?;
        plan::check_policies(cli, &definitions, drain.queues).await?;
        let mut stage = if self.dry_run { Stage::Planned } else { self.drain(cli, &mut drain).await? };
        let mut clients = Vec::new();
        if stage == Stage::Draining && self.finish {
            drain.require_quiet(cli).await?;
            if !is_stuck(drain.queues) {
                clients = drain.remaining_clients(cli.chosen_namespace()).await?;
            }
            stage = if is_stuck(drain.queues) || !clients.is_empty() {
                Stage::Stuck
            } else {
                finish(cli, &mut drain).await?
            };
        }
        if stage == Stage::Finished {
            let is_due = |it: &Value| cli.chosen_namespace().is_none_or(|chosen| it["vhost"] == chosen);
            whole["parameters"].as_array_mut().into_iter().for_each(|all| all.retain(is_due));
            (report, held_back) = (import(cli, &whole, false).await?, Vec::new());
        }
        let answer =
            json!({"stage": stage, "import": report, "held_back": held_back, "queues": queues, "clients": clients});
        cli.out.show(&answer, |page| describe(page, &answer, &queues, stage))?;
        if stage == Stage::Stuck { Err(AnsweredNo.into()) } else { Ok(()) }
    }

    async fn drain(&self, cli: &mut Context, drain: &mut Drain<'_>) -> anyhow::Result<Stage> {
        let moving = drain.queues.iter().filter(|queue| queue.is_to_move());
        let shovels: Vec<_> = moving.map(|queue| queue.shovel(drain.origin)).collect();
        if let Some(refused) = rows(&import(cli, &json!({"parameters": shovels}), false).await?["not_carried"]).first()
        {
            bail!("cannot add the {}: {}", cell(&refused["what"]), cell(&refused["reason"]));
        }
        drain.catch_up(cli).await?;
        drain.count(cli).await?;
        Ok(if is_stuck(drain.queues) { Stage::Stuck } else { Stage::Draining })
    }
}

fn is_stuck(queues: &[Queue]) -> bool {
    queues.iter().any(|queue| queue.problem.is_some())
}

async fn import(cli: &mut Context, definitions: &Value, dry_run: bool) -> anyhow::Result<Value> {
    let request = json!({"definitions": definitions.to_string(), "dry_run": dry_run});
    cli.post(Route::ward("import"), request).await.context("cannot import RabbitMQ's definitions")
}

async fn finish(cli: &mut Context, drain: &mut Drain<'_>) -> anyhow::Result<Stage> {
    let shovels = Listed::shovels(cli).await?;
    // Those of queues that RabbitMQ no longer has go too.
    let is_ours = |(namespace, name): &&(String, String)| {
        name.starts_with(SHOVEL_PREFIX)
            && drain.origin.is_source_of(&shovels.get(namespace, name)["src_uri"], namespace)
    };
    let chosen = cli.chosen_namespace().map(String::from);
    for (namespace, name) in
        shovels.keys().filter(is_ours).filter(|it| chosen.as_ref().is_none_or(|only| *only == it.0))
    {
        cli.delete(Route::api("parameters/shovel").name(namespace).name(name)).await?;
    }
    drain.count(cli).await?;
    for queue in drain.queues.iter_mut().filter(|it| it.left_because.is_none() && !it.is_stream && it.there > 0) {
        queue.problem = Some("messages arrived in RabbitMQ after its shovel had gone".into());
    }
    Ok(if is_stuck(drain.queues) { Stage::Stuck } else { Stage::Finished })
}

fn describe(page: &mut Page, answer: &Value, queues: &[Queue], stage: Stage) {
    import::describe(page, &answer["import"]);
    page.list(
        "These fetch from other brokers, so they wait for --finish:",
        rows(&answer["held_back"]).iter().map(cell),
    );
    let columns: Vec<_> = COLUMNS.iter().copied().filter(|it| stage != Stage::Planned || it.1 != "moved").collect();
    page.section("Queues", &answer["queues"], &columns);
    let line = |queue: &Queue, why: &str| format!("{:?} in {:?}: {why}", queue.name, queue.namespace);
    page.list("Without a shovel:", queues.iter().filter_map(|it| Some(line(it, it.left_because?))));
    page.list("Not done:", queues.iter().filter_map(|it| Some(line(it, it.problem.as_ref()?))));
    page.list("Still connected to RabbitMQ:", rows(&answer["clients"]).iter().map(cell));
    page.line("");
    page.line(match stage {
        Stage::Planned => "This was a dry run: nothing was changed.",
        Stage::Draining => {
            "The backlog is across, and new messages follow. Switch the consumers, then the publishers, and run this \
             again with --finish."
        }
        Stage::Stuck => "What has not moved is still in RabbitMQ. Remove the cause, and run the same command again.",
        Stage::Finished => "Finished: no shovel draws from RabbitMQ any more, and you can stop it.",
    });
}
