//! `wardmq perf`.

use clap::Args;
use serde_json::Value;

use crate::cli::context::Context;
use crate::cli::{Usage, output};

/// Put load on any AMQP 0-9-1 broker, check that nothing is lost or reordered, and report rates and latency
#[derive(Args)]
pub(crate) struct Perf {
    #[command(flatten)]
    options: wardmq_perf::Options,
}

impl Perf {
    pub(super) fn run(self, cli: &Context) -> anyhow::Result<()> {
        if cli.chosen_namespace().is_some() {
            return Err(Usage::new("the namespace is the end of --url; leave out --namespace").into());
        }
        let progress = |line: &str| {
            if !cli.out.json {
                output::note(line);
            }
        };
        let figures = match wardmq_perf::run(&self.options, &progress) {
            Err(wardmq_perf::Error::Usage(advice)) => return Err(Usage::new(advice).into()),
            outcome => outcome?,
        };
        cli.out.show(&Value::Object(figures.clone()), |page| {
            let labels = [
                ("per_s", "a second"),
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
