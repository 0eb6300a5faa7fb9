//! `wardmq proxy`

use anyhow::ensure;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::output::note;
use crate::config::{self, Address, Protocol};
use crate::signals::Signals;
use crate::{listeners, proxy};

/// Run an edge proxy, which logs clients in and relays them to a broker
#[derive(clap::Args)]
#[command(after_help = "The configuration is ./proxy.toml unless --config names another.

Examples:
  wardmq proxy --config proxy.toml
  wardmq proxy --config proxy.toml --check")]
pub(crate) struct Proxy {
    /// The address of the first AMQP listener
    #[arg(long, value_name = "ADDR")]
    amqp: Option<Address>,
    /// The address of the first HTTP listener, which serves health and metrics
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Check the configuration and the files that it names, without starting anything
    #[arg(long)]
    check: bool,
}

impl Proxy {
    pub(super) async fn run(self, cli: &Context) -> anyhow::Result<()> {
        let signals = Signals::listen()?;
        let (mut config, logins, proxy) = config::proxy::load(cli.config_file(), &cli.registry)?;
        config.apply_flags(&self.amqp, &self.http)?;
        let plans = listeners::plan(&config, &logins)?;
        ensure!(plans.iter().any(|plan| plan.protocol == Protocol::Amqp), "a proxy needs a [[listener]] for AMQP");
        if !self.check {
            proxy.report_on(logins);
            return proxy::run(proxy, plans, &config, signals).await;
        }
        let warnings = proxy::warnings(&plans, &proxy, &config);
        warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        let listeners: Vec<_> =
            plans.iter().map(|plan| format!("{} on {}", plan.protocol, plan.settings.bind)).collect();
        let answer = json!({"valid": true, "listeners": listeners, "warnings": warnings});
        cli.out.done(&answer, format_args!("The configuration is valid: {}.", listeners.join(", ")))
    }
}
