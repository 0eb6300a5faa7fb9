//! `wardmq log-level`

use serde_json::json;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::cell;

/// Show or change the running broker's log level, until its next restart or SIGHUP
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq log-level
  wardmq log-level debug
  wardmq log-level info,wardmq_sasl=debug")]
pub(crate) struct LogLevel {
    /// off, error, warn, info, debug or trace, and PART=LEVEL for single parts, with commas between
    level: Option<String>,
}

impl LogLevel {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let answer = match self.level {
            Some(level) => cli.put(Route::ward("log-level"), json!({ "level": level })).await?,
            None => cli.get(Route::ward("log-level")).await?,
        };
        cli.out.done(&answer, cell(&answer["level"]))
    }
}
