//! `wardmq queue move`

use anyhow::{Context as _, bail};
use serde_json::json;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{cell, note};
use crate::cli::{AnsweredNo, progress};

/// Move a queue's ready messages to another queue, or its dead letters back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq queue move orders.dead --back
  wardmq queue move orders --to orders.parked --count 100")]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub(crate) struct Move {
    /// The queue to take them from
    source: String,
    /// The queue to put them in
    #[arg(long, value_name = "QUEUE", group = "target")]
    to: Option<String>,
    /// Send each dead letter to the queue that it died in, with a fresh delivery count
    #[arg(long, group = "target")]
    back: bool,
    /// Move no more than this
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

impl Move {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let (bar, mut moved, mut among) = (progress::counting("Moving"), 0, None);
        let mut answer = loop {
            let count = self.count.map(|count| count - moved);
            let request = json!({"to": self.to, "back": self.back, "count": count, "among": among, "seconds": 1});
            let answer = cli.post(Route::ward("move").name(cli.namespace()).name(&self.source), request).await;
            let answer = if moved == 0 { answer? } else { answer.context(format!("{moved} messages have moved"))? };
            let [step, stayed, remaining] = ["moved", "stayed", "remaining"].map(|it| answer[it].as_u64().unwrap_or(0));
            (moved, among) = (moved + step, Some(stayed + remaining));
            bar.set_length((moved + remaining).min(self.count.unwrap_or(u64::MAX)));
            bar.set_position(moved);
            if remaining == 0 {
                break answer;
            }
        };
        drop(bar);
        answer["moved"] = moved.into();
        let target = self.to.map_or_else(|| "back".to_owned(), |to| format!("to {to}"));
        let messages = if moved == 1 { "message" } else { "messages" };
        cli.out.done(&answer, format_args!("Moved {moved} {messages} from {} {target}.", self.source))?;
        let stayed = answer["stayed"].as_u64().unwrap_or(0).min(self.count.unwrap_or(u64::MAX) - moved);
        if stayed > 0 {
            note(format_args!("{stayed} stayed, the first because: {}", cell(&answer["reason"])));
            bail!(AnsweredNo);
        }
        Ok(())
    }
}
