//! `wardmq serve`: the order of starting, reloading and stopping.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::task::JoinSet;
use wardmq_http_api::ControlSocket;
use wardmq_sasl::{LoginsBuilder, NoUsers};
use wardmq_transport::{Listener, Tls, serve_amqp};

use crate::admin_threads::AdminThreads;
use crate::auditing::Auditor;
use crate::config::{Address, Config};
use crate::data_dir::DataDir;
use crate::listeners::{self, ListenerPlan, Speaks};
use crate::logging::Logging;
use crate::registry::Registry;
use crate::services::Services;
use crate::signals::Signals;
use crate::{descriptors, first_start, reload, storage, user_backend};

/// Under the 30 seconds after which Kubernetes kills a process.
const LONGEST_STOP: Duration = Duration::from_secs(20);

#[derive(Default, clap::Args)]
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
        LoginsBuilder { dev: self.dev, root_tokens: self.root_tokens.clone(), ..logins }
    }
}

/// Checks the configuration and the files that it names, and returns warnings.
pub(crate) fn check(config: &Config, registry: &Registry) -> anyhow::Result<Vec<String>> {
    Ok(warnings(&dry_run(&ServeArgs::default(), config, registry)?, config))
}

/// Sets up all that needs no store, so that a start that cannot succeed leaves nothing behind.
fn dry_run(args: &ServeArgs, config: &Config, registry: &Registry) -> anyhow::Result<Vec<ListenerPlan>> {
    let logins = config.build_logins(args.apply_to(config.logins(registry, Arc::new(NoUsers))))?;
    let plans = listeners::plan(config, &logins)?;
    if args.dev {
        plans.iter().try_for_each(ListenerPlan::require_loopback)?;
    }
    user_backend::check(config, registry)?;
    drop(config.access_builder(registry)?);
    Ok(plans)
}

fn warnings(plans: &[ListenerPlan], config: &Config) -> Vec<String> {
    plans.iter().filter_map(ListenerPlan::warning).chain(config.mode_warning()).collect()
}

pub(crate) async fn run(args: ServeArgs, mut config: Config, registry: &Registry) -> anyhow::Result<()> {
    // First of all, or a signal during a long recovery would end the process in the middle of it.
    let mut signals = Signals::listen()?;
    let logging = Logging::start(config.log.format, &config.log.level);
    descriptors::raise_limit();
    config.apply_flags(&args.amqp, &args.http)?;

    let plans = dry_run(&args, &config, registry)?;
    let data_dir = DataDir::lock(&config.data_dir)?;
    storage::refuse_unreviewed_repair(&data_dir)?;
    plans.into_iter().try_for_each(|plan| plan.require_free())?;

    let services = Services::open_in(data_dir, &config, registry).await?;
    services.logging.get_or_init(|| logging.clone());
    let admin_threads = AdminThreads::start().context("cannot start the threads for administration")?;
    let mut tasks = JoinSet::new();
    let Signals { stop, hangup } = &mut signals;
    let serve = async {
        let certificates = start(&args, &config, registry, &services, &admin_threads, &mut tasks).await?;
        let reloads = async {
            while hangup.recv().await.is_some() {
                reload_all(&services, &config, &logging, &certificates).await;
            }
        };
        // A reload can wait for the disk, so it runs beside all that ends the broker.
        tokio::select! {
            name = stop.next() => {
                tracing::info!(signal = name, "stopping");
                Ok(())
            }
            () = reloads => Err(anyhow!("cannot listen for signals any more")),
            error = services.store.failed() => Err(anyhow!(error).context("the message store failed")),
            Some(ended) = tasks.join_next() => Err(anyhow!("a task of the broker ended: {ended:?}")),
        }
    };
    let outcome = serve.await;
    exit_if_stuck();
    if let Err(error) = &outcome {
        tracing::error!("stopping: {error:#}");
    }

    let stop = async {
        tasks.shutdown().await;
        services.amqp.shutdown().await;
        services.close().await
    };
    tokio::select! {
        closed = stop => outcome.and(closed).inspect(|()| tracing::info!("stopped")),
        name = signals.stop.again() => Err(anyhow!("a second {name} cut the shutdown short")),
    }
}

/// A stop that waits for a disk may never end. Cutting it short loses no more than a crash: nothing that was confirmed.
fn exit_if_stuck() {
    let watch = || {
        std::thread::sleep(LONGEST_STOP);
        tracing::error!("the stores have not closed within {} seconds; exiting without that", LONGEST_STOP.as_secs());
        std::process::exit(1);
    };
    if let Err(error) = std::thread::Builder::new().name("stop-watch".into()).spawn(watch) {
        tracing::warn!(%error, "cannot limit the time that stopping takes");
    }
}

/// The TCP listeners open last: people and scripts take an open port to mean that all else is ready.
async fn start(
    args: &ServeArgs,
    config: &Config,
    registry: &Registry,
    services: &Services,
    admin_threads: &AdminThreads,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<Tls>> {
    first_start::create_admin(&services.users, &services.data_dir)
        .await
        .context("cannot create the first administrator")?;
    services.users.drop_unused_verifiers().await?;
    let users = Arc::new(services.users.clone());
    let mut logins = args.apply_to(config.logins(registry, users.clone()));
    logins.observers = vec![users, Arc::new(Auditor(services.audit.clone()))];
    logins.delegation = Some(services.access.clone());
    let logins = config.build_logins(logins)?;
    let plans = listeners::plan(config, &logins)?;
    services.admin.set_logins(logins);

    warnings(&plans, config).iter().for_each(|warning| tracing::warn!("{warning}"));
    if args.dev {
        plans.iter().try_for_each(ListenerPlan::require_loopback)?;
        tracing::warn!("--dev: anyone on this machine can log in as guest, with an administrator's rights");
    }

    let broker = services.broker.clone();
    tasks.spawn(async move { broker.run().await });
    let control = admin_threads
        .within(|| ControlSocket::bind(services.data_dir.path()))
        .context("cannot open the control socket")?;
    admin_threads.within(|| tasks.spawn(control.serve(services.admin.clone(), wardmq_rabbitmq_compat::ROUTES)));
    let certificates = listeners::certificates(&plans);
    let bound = listeners::bind_all(plans, config, 1, |settings| admin_threads.within(|| Listener::bind(settings)))?;
    services.admin.set_listeners(bound.iter().map(describe).collect());
    for (listener, speaks) in bound {
        let (admin, amqp) = (services.admin.clone(), services.amqp.clone());
        match speaks {
            Speaks::Http(authenticator) => admin_threads.within(|| {
                tasks.spawn(wardmq_http_api::serve_http(listener, authenticator, admin, wardmq_rabbitmq_compat::ROUTES))
            }),
            Speaks::Amqp(greeting) => tasks.spawn(serve_amqp(listener, greeting, move |client| amqp.serve(client))),
        };
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?services.data_dir.path(), "ready");
    Ok(certificates)
}

/// A listener's protocol by RabbitMQ's name for it, and its address.
fn describe((listener, speaks): &(Listener, Speaks)) -> (&'static str, SocketAddr) {
    let [plain, secure] = if matches!(speaks, Speaks::Amqp(_)) { ["amqp", "amqp/ssl"] } else { ["http", "https"] };
    (if listener.is_tls() { secure } else { plain }, listener.local_addr())
}

async fn reload_all(services: &Services, config: &Config, logging: &Logging, certificates: &[Tls]) {
    let outcomes = [
        ("the configuration", reload::settings(services, config, logging).await),
        ("the user file", services.admin.reload_users().await.map_err(Into::into)),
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
