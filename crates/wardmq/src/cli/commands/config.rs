//! `wardmq config`

use serde_json::json;

use crate::cli::context::Context;
use crate::cli::output::note;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check the configuration and the files that it names, without starting anything
    #[command(after_help = "Examples:
  wardmq config check
  wardmq config check --config /etc/wardmq/broker.toml")]
    Check,
}

impl Command {
    pub(super) fn run(self, cli: &Context) -> anyhow::Result<()> {
        let Self::Check = self;
        let config = cli.config()?;
        let warnings = crate::startup::check(&config, &cli.registry)?;
        for warning in &warnings {
            note(format_args!("warning: {warning}"));
        }
        let data_dir = config.data_dir.to_string_lossy();
        let answer = json!({"valid": true, "data_dir": data_dir, "warnings": warnings});
        cli.out.done(&answer, format_args!("The configuration is valid. The data folder is {data_dir}."))
    }
}
