//! `wardmq serve`: the order of starting, signals, and the order of stopping.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use wardmq_admin::ControlSocket;
use wardmq_sasl::{LoginsBuilder, NoUsers};
use wardmq_transport::Tls;

use crate::admin_threads::AdminThreads;
use crate::auditing::Auditor;
use crate::config::{Address, Config, Protocol};
use crate::data_dir::DataDir;
use crate::logging::Logging;
use crate::node::Node;
use crate::{Registry, first_start, listeners, reload, storage, user_backend};

/// Where the system sets no hard limit, it still refuses an unlimited soft one.
const DESCRIPTORS_IF_UNLIMITED: u64 = 65_536;
const DESCRIPTORS_MADE_READY: u64 = 16_384;
const ECHO_OF_A_SIGNAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// The address of the first AMQP listener [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR")]
    amqp: Option<Address>,
    /// The address of the first HTTP listener [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Also accept guest/guest as an administrator; loopback only
    #[arg(long)]
    dev: bool,
    /// A file of tokens, one a line, that log in as root
    #[arg(long, value_name = "FILE")]
    root_tokens: Option<PathBuf>,
}

impl ServeArgs {
    fn apply_to(&self, logins: LoginsBuilder) -> LoginsBuilder {
        logins.dev(self.dev).root_tokens(self.root_tokens.as_deref())
    }
}

pub(crate) async fn run(args: ServeArgs, mut config: Config, registry: &Registry) -> anyhow::Result<()> {
    // First of all, or a signal during a long recovery would end the process in the middle of it.
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let logging = Logging::start(config.log.format, &config.log.level);
    raise_descriptor_limit();
    for (protocol, address) in [(Protocol::Amqp, &args.amqp), (Protocol::Http, &args.http)] {
        address.iter().try_for_each(|address| config.listen_at(protocol, address.clone()))?;
    }

    // A rehearsal without users, so that a start that cannot succeed leaves nothing behind.
    let plans =
        listeners::plan(&config, &config.build_logins(args.apply_to(config.logins(registry, Arc::new(NoUsers))))?)?;
    if args.dev {
        plans.iter().try_for_each(listeners::Plan::require_loopback)?;
    }
    user_backend::check(&config, registry)?;
    drop(config.access_builder(registry)?);
    let data_dir = DataDir::lock(&config.data_dir)?;
    storage::refuse_unreviewed_repair(&data_dir)?;
    plans.into_iter().try_for_each(|plan| plan.require_free())?;

    let node = Node::open_in(data_dir, &config, registry).await?;
    node.logging.get_or_init(|| logging.clone());
    let admin_threads = AdminThreads::start().context("cannot start the threads for administration")?;
    let mut tasks = JoinSet::new();
    let outcome = async {
        let certificates = start(&args, &config, registry, &node, &admin_threads, &mut tasks).await?;
        loop {
            tokio::select! {
                name = signals.stop.next() => {
                    tracing::info!(signal = name, "stopping");
                    return Ok(());
                }
                _ = signals.hangup.recv() => hang_up(&node, &config, &logging, &certificates).await,
                error = node.store.failed() => return Err(anyhow!(error).context("the message store failed")),
                Some(ended) = tasks.join_next() => return Err(anyhow!("a task of the broker ended: {ended:?}")),
            }
        }
    };
    let outcome = outcome.await;
    if let Err(error) = &outcome {
        tracing::error!("stopping: {error:#}");
    }

    let stop = async {
        tasks.shutdown().await;
        node.amqp.shutdown().await;
        node.close().await
    };
    tokio::select! {
        closed = stop => outcome.and(closed).inspect(|()| tracing::info!("stopped")),
        name = signals.stop.again() => Err(anyhow!("a second {name} cut the shutdown short")),
    }
}

/// The TCP listeners open last: people and scripts take an open port to mean that all else is ready.
async fn start(
    args: &ServeArgs,
    config: &Config,
    registry: &Registry,
    node: &Node,
    admin_threads: &AdminThreads,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<Tls>> {
    first_start::create_admin(&node.users, &node.data_dir).await.context("cannot create the first administrator")?;
    node.users.drop_unused_verifiers().await?;
    let users = Arc::new(node.users.clone());
    let logins = config.logins(registry, users.clone()).observer(users).observer(Arc::new(Auditor(node.audit.clone())));
    let logins = config.build_logins(args.apply_to(logins).delegation(node.access.clone()))?;
    let plans = listeners::plan(config, &logins)?;
    node.admin().set_logins(logins);

    for warning in plans.iter().filter_map(listeners::Plan::warning).chain(config.mode_warning()) {
        tracing::warn!("{warning}");
    }
    if args.dev {
        plans.iter().try_for_each(listeners::Plan::require_loopback)?;
        tracing::warn!("--dev: anyone on this machine can log in as guest, with an administrator's rights");
    }

    let broker = node.broker.clone();
    tasks.spawn(async move { broker.run().await });
    let control =
        admin_threads.within(|| ControlSocket::bind(node.data_dir.path())).context("cannot open the control socket")?;
    admin_threads.within(|| tasks.spawn(control.serve(node.admin().clone())));
    let certificates = listeners::open(plans, config, node, admin_threads, tasks)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?node.data_dir.path(), "ready");
    Ok(certificates)
}

async fn hang_up(node: &Node, config: &Config, logging: &Logging, certificates: &[Tls]) {
    let outcomes = [
        ("the configuration", reload::settings(node, config, logging).await),
        ("the user file", node.admin().exclusive(reload::users(node)).await),
    ];
    let outcomes =
        outcomes.into_iter().chain(certificates.iter().map(|tls| ("a certificate", tls.reload().map_err(Into::into))));
    let mut failures = 0;
    for (what, error) in outcomes.filter_map(|(what, outcome)| Some((what, outcome.err()?))) {
        tracing::error!("cannot reload {what}, so the one in use stays: {error:#}");
        failures += 1;
    }
    tracing::info!(failures, "reload finished");
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
pub(crate) fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(DESCRIPTORS_IF_UNLIMITED);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!(%error, limit = current, "cannot raise the limit on open files");
    }
    // Each time that Linux doubles a threaded process's table of descriptors, it stalls for tens of milliseconds.
    // Using a high number once gets that over with, before a crowd of clients has to wait for it.
    _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), wanted.min(DESCRIPTORS_MADE_READY) as i32 - 1);
}

pub(crate) struct Signals {
    pub(crate) stop: StopSignals,
    pub(crate) hangup: Signal,
}

pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub(crate) fn listen() -> std::io::Result<Self> {
        let stop =
            StopSignals { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
        Ok(Self { stop, hangup: signal(SignalKind::hangup())? })
    }
}

impl StopSignals {
    pub(crate) async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }

    /// Wrappers such as `timeout` signal both the process and its group, which is one request and not two.
    async fn again(&mut self) -> &'static str {
        let began = Instant::now();
        loop {
            let name = self.next().await;
            if began.elapsed() >= ECHO_OF_A_SIGNAL {
                return name;
            }
        }
    }
}
