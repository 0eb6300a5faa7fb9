//! `wardmq perf`.

use std::sync::Arc;

use anyhow::bail;
use clap::Args;
use serde_json::Value;
use tokio::sync::oneshot;
use wardmq_perf::{Error, Figures, Options, Queues};

use crate::cli::context::Context;
use crate::cli::{Usage, output};
use crate::signals::Signals;

/// Put load on any AMQP 0-9-1 broker, check that nothing is lost or reordered, and report rates and latency
#[derive(Args)]
pub(crate) struct Perf {
    #[command(flatten)]
    options: Options,
}

impl Perf {
    pub(super) async fn run(self, cli: &Context) -> anyhow::Result<()> {
        if cli.chosen_namespace().is_some() {
            return Err(Usage::new("the namespace is the end of --url; leave out --namespace").into());
        }
        let rate = format!("{} a second", self.options.counted());
        let figures = match run_until_stopped(self.options, cli.out.json).await? {
            Err(Error::Usage(advice)) => return Err(Usage::new(advice).into()),
            outcome => outcome?,
        };
        cli.out.show(&Value::Object(figures.clone()), |page| {
            let labels = [
                ("per_s", rate.as_str()),
                ("p50_us", "µs, median latency"),
                ("p99_us", "µs, 99th percentile"),
                ("p999_us", "µs, 99.9th percentile"),
                ("rss_mb", "MB resident"),
            ];
            for (figure, label) in labels.iter().filter_map(|(name, label)| Some((figures.get(*name)?, label))) {
                page.line(format_args!("{:>12} {label}", figure.to_string()));
            }
        })
    }
}

/// A signal ends the run, but its queues are deleted first, since they may hold gigabytes.
async fn run_until_stopped(options: Options, is_quiet: bool) -> anyhow::Result<Result<Figures, Error>> {
    let mut stop = Signals::listen()?.stop;
    let run = Arc::new((options, Queues::default()));
    let shared = Arc::clone(&run);
    let progress = move |line: &str| {
        if !is_quiet {
            output::note(line);
        }
    };
    tokio::select! {
        outcome = detach(move || wardmq_perf::run(&shared.0, &shared.1, &progress)) => return Ok(outcome?),
        _ = stop.next() => {}
    }
    tokio::select! {
        deleted = detach(move || run.1.delete(&run.0)) => Ok(deleted?.and(Err(Error::Interrupted))),
        _ = stop.again() => bail!("the run was interrupted, and may have left queues named load.*"),
    }
}

/// Unlike a blocking task, it does not keep the process from ending.
fn detach<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (answer, answered) = oneshot::channel();
    std::thread::spawn(move || _ = answer.send(work()));
    answered
}
