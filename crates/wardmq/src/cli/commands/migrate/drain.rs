//! Watching the shovels until they have caught up, and counting on both sides.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::origin::Origin;
use super::plan::{Listed, Queue};
use crate::cli::context::Context;
use crate::cli::output::cell;
use crate::cli::progress;

const POLL: Duration = Duration::from_millis(200);
/// When no queue has got any further for so long, those that are not across are given up on.
const PATIENCE: Duration = Duration::from_secs(15);
/// A stream never empties, so its copy counts as whole once nothing has come for so long.
const QUIET: Duration = Duration::from_secs(2);
/// RabbitMQ's list of connections is up to five seconds old.
const STATISTICS_LAG: Duration = Duration::from_secs(6);

pub(super) struct Drain<'a> {
    pub(super) origin: &'a mut Origin,
    pub(super) queues: &'a mut [Queue],
    /// What each one's shovel had forwarded at the last look.
    forwarded: Vec<u64>,
}

fn number(figure: &Value) -> u64 {
    figure.as_u64().unwrap_or(0)
}

impl<'a> Drain<'a> {
    pub(super) async fn begin(
        cli: &mut Context,
        origin: &'a mut Origin,
        queues: &'a mut [Queue],
        shovels: &Listed,
    ) -> anyhow::Result<Self> {
        let forwarded = queues.iter().map(|it| number(&shovels.get(&it.namespace, &it.shovel_name())["forwarded"]));
        let mut drain = Self { forwarded: forwarded.collect(), origin, queues };
        drain.count_with(cli, shovels).await.map(|()| drain)
    }

    /// Brings each queue's figures up to date.
    pub(super) async fn count(&mut self, cli: &mut Context) -> anyhow::Result<()> {
        let shovels = self.look_at_shovels(cli).await?;
        self.count_with(cli, &shovels).await
    }

    async fn count_with(&mut self, cli: &mut Context, shovels: &Listed) -> anyhow::Result<()> {
        let here = Listed::queues(cli).await?;
        for queue in self.queues.iter_mut() {
            let depth = self.origin.depth(&queue.namespace, &queue.name).await?.unwrap_or_default();
            let is_consuming = shovels.get(&queue.namespace, &queue.shovel_name())["state"] == "running";
            (queue.there, queue.consumers_there) =
                (depth.ready.into(), depth.consumers.saturating_sub(is_consuming.into()));
            queue.here = number(&here.get(&queue.namespace, &queue.name)["messages"]);
        }
        Ok(())
    }

    async fn look_at_shovels(&mut self, cli: &mut Context) -> anyhow::Result<Listed> {
        let shovels = Listed::shovels(cli).await?;
        for (queue, before) in self.queues.iter_mut().zip(&mut self.forwarded) {
            let now = number(&shovels.get(&queue.namespace, &queue.shovel_name())["forwarded"]);
            // A link that starts afresh counts from nothing.
            queue.moved += now.checked_sub(std::mem::replace(before, now)).unwrap_or(now);
        }
        Ok(shovels)
    }

    /// Waits until what each queue held at the start is across. One that gets stuck is given its `problem`.
    pub(super) async fn catch_up(&mut self, cli: &mut Context) -> anyhow::Result<()> {
        let start = Instant::now();
        let backlogs = self.queues.iter().enumerate().filter(|(_, queue)| queue.is_to_move());
        let mut waiting: Vec<_> = backlogs.map(|(place, queue)| (place, queue.backlog(), (0, start))).collect();
        let (bar, mut last_progress) = (progress::counting("Moving"), start);
        bar.set_length(waiting.iter().map(|(_, backlog, _)| backlog).sum());
        while !waiting.is_empty() {
            tokio::time::sleep(POLL).await;
            let (shovels, mut still_waiting) = (self.look_at_shovels(cli).await?, Vec::new());
            for (place, backlog, mut last_move) in waiting {
                let queue = &mut self.queues[place];
                let shovel = shovels.get(&queue.namespace, &queue.shovel_name());
                if queue.moved != last_move.0 || shovel["state"] != "running" {
                    last_progress = if queue.moved == last_move.0 { last_progress } else { Instant::now() };
                    last_move = (queue.moved, Instant::now());
                }
                let is_idle =
                    shovel["pending"] == 0 && last_move.1.elapsed() >= if queue.is_stream { QUIET } else { POLL };
                let is_across = shovel["state"] == "running"
                    && shovel["reason"].is_null()
                    && ((queue.moved >= backlog && (!queue.is_stream || start.elapsed() >= QUIET))
                        || (is_idle && queue.is_stream)
                        || (is_idle
                            && self.origin.depth(&queue.namespace, &queue.name).await?.is_none_or(|it| it.ready == 0)));
                queue.problem = (!is_across).then(|| match &shovel["reason"] {
                    Value::Null => {
                        "RabbitMQ hands the shovel no messages; another consumer may have the sole right".into()
                    }
                    reason => cell(reason),
                });
                last_progress = if is_across { Instant::now() } else { last_progress };
                still_waiting.extend((!is_across).then_some((place, backlog, last_move)));
            }
            waiting = if last_progress.elapsed() < PATIENCE { still_waiting } else { Vec::new() };
            bar.set_position(self.queues.iter().map(|queue| queue.moved).sum());
        }
        Ok(())
    }

    /// Gives a `problem` to each queue that is still in use in RabbitMQ.
    pub(super) async fn require_quiet(&mut self, cli: &mut Context) -> anyhow::Result<()> {
        self.look_at_shovels(cli).await?;
        let before: Vec<_> = self.queues.iter().map(|queue| queue.moved).collect();
        tokio::time::sleep(QUIET).await;
        self.count(cli).await?;
        let shovels = Listed::shovels(cli).await?;
        for (queue, before) in self.queues.iter_mut().zip(before).filter(|(queue, _)| queue.left_because.is_none()) {
            let is_flowing =
                queue.moved > before || shovels.get(&queue.namespace, &queue.shovel_name())["pending"] != 0;
            let problem = if is_flowing || (queue.there > 0 && !queue.is_stream) {
                Some("messages still arrive in RabbitMQ")
            } else {
                (queue.consumers_there > 0).then_some("it still has consumers in RabbitMQ")
            };
            queue.problem = queue.problem.take().or(problem.map(String::from));
        }
        Ok(())
    }

    /// Who else is connected to RabbitMQ, and could still publish, consume or hold a message there.
    pub(super) async fn remaining_clients(&self, namespace: Option<&str>) -> anyhow::Result<Vec<String>> {
        let start = Instant::now();
        loop {
            let clients = self.origin.clients(namespace).await?;
            if start.elapsed() > if clients.is_empty() { STATISTICS_LAG } else { 2 * STATISTICS_LAG } {
                return Ok(clients);
            }
            tokio::time::sleep(POLL * 5).await;
        }
    }
}
