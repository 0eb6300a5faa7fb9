//! What `wardmq serve` does both on a standalone broker and on a member of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use wardmq_sasl::{Logins, LoginsBuilder, NoUsers};

use crate::auditing::Auditor;
use crate::config::{Address, Config};
use crate::data_dir::DataDir;
use crate::engine::Engine;
use crate::listeners::{self, ListenerPlan};
use crate::registry::Registry;
use crate::start_file::StartFile;
use crate::{first_start, user_backend};

/// Under the 30 seconds after which Kubernetes kills a process.
const LONGEST_STOP: Duration = Duration::from_secs(20);

#[derive(Default, clap::Args)]
pub(crate) struct ServeArgs {
    /// The address of the first AMQP listener [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR", env = "WARDMQ_AMQP_BIND")]
    pub(crate) amqp: Option<Address>,
    /// The address of the first HTTP listener [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR", env = "WARDMQ_HTTP_BIND")]
    pub(crate) http: Option<Address>,
    /// Also accept guest/guest as an administrator; loopback only
    #[arg(long)]
    pub(crate) dev: bool,
    /// A file of tokens, one a line, that log in as root
    #[arg(long, value_name = "FILE")]
    pub(crate) root_tokens: Option<PathBuf>,
}

impl ServeArgs {
    fn apply_to(&self, logins: LoginsBuilder) -> LoginsBuilder {
        LoginsBuilder { dev: self.dev, root_tokens: self.root_tokens.clone(), ..logins }
    }
}

/// Checks the configuration and the files that it names, and returns warnings.
pub(crate) fn check(config: &Config, registry: &Registry) -> anyhow::Result<Vec<String>> {
    StartFile::read(config)?;
    Ok(warnings(&dry_run(&ServeArgs::default(), config, registry)?, config))
}

/// Sets up all that needs no store, so that a start that cannot succeed leaves nothing behind.
pub(crate) fn dry_run(args: &ServeArgs, config: &Config, registry: &Registry) -> anyhow::Result<Vec<ListenerPlan>> {
    let logins = config.build_logins(args.apply_to(config.logins(registry, Arc::new(NoUsers))))?;
    let plans = listeners::plan(config, &logins)?;
    if args.dev {
        plans.iter().try_for_each(ListenerPlan::require_loopback)?;
    }
    ensure!(
        !args.dev || config.cluster.is_none(),
        "--dev does not work in a cluster, where clients of other machines reach this node; leave it out"
    );
    if let Some(port) = config.cluster_settings()?.map(|settings| settings.bind) {
        let is_same = |at: SocketAddr| {
            at.port() == port.port() && (at == port || at.ip().is_unspecified() || port.ip().is_unspecified())
        };
        if let Some(ListenerPlan { protocol, .. }) = plans.iter().find(|plan| is_same(plan.settings.bind)) {
            let why =
                format!("the {protocol} listener has {port} too; give the cluster a port of its own, such as 25672");
            return Err(config.cluster_fault(&["members"], why));
        }
    }
    first_start::check(config)?;
    user_backend::check(config, registry)?;
    drop(config.access_builder(registry)?);
    Ok(plans)
}

pub(crate) fn warnings(plans: &[ListenerPlan], config: &Config) -> Vec<String> {
    let size = config.cluster.as_ref().and_then(|cluster| wardmq_cluster::size_warning(cluster.members.len()));
    plans
        .iter()
        .filter_map(ListenerPlan::warning)
        .chain(config.mode_warning())
        .chain(size)
        .chain(config.chain_warnings())
        .collect()
}

/// Makes the first administrator if there has been none, and the login chains over the engine's users.
pub(crate) async fn open_logins(
    args: &ServeArgs,
    config: &Config,
    registry: &Registry,
    engine: &Engine,
    data_dir: &DataDir,
) -> anyhow::Result<Arc<Logins>> {
    first_start::create_admin(engine, config, data_dir).await.context("cannot create the first administrator")?;
    engine.users.drop_unused_verifiers().await?;
    let users = Arc::new(engine.users.clone());
    let mut logins = args.apply_to(config.logins(registry, users.clone()));
    logins.observers = vec![users, Arc::new(Auditor(engine.audit.clone()))];
    logins.delegation = Some(engine.access.clone());
    let logins = Arc::new(config.build_logins(logins)?);
    engine.admin.set_logins(logins.clone());
    Ok(logins)
}

/// A stop that waits for a disk may never end. Cutting it short loses no more than a crash: nothing that was confirmed.
pub(crate) fn exit_if_stuck() {
    let watch = || {
        std::thread::sleep(LONGEST_STOP);
        tracing::error!("the stores have not closed within {} seconds; exiting without that", LONGEST_STOP.as_secs());
        std::process::exit(1);
    };
    if let Err(error) = std::thread::Builder::new().name("stop-watch".into()).spawn(watch) {
        tracing::warn!(%error, "cannot limit the time that stopping takes");
    }
}
