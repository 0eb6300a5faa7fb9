//! `wardmq serve`: the order of starting, reloading and stopping.

use anyhow::{Context, anyhow};
use tokio::task::JoinSet;
use wardmq_http_api::ControlSocket;
use wardmq_transport::{Listener, Tls, serve_amqp};

use crate::admin_threads::AdminThreads;
use crate::config::Config;
use crate::data_dir::DataDir;
use crate::descriptors::Needs;
use crate::listeners::{self, ListenerPlan, Speaks};
use crate::logging::Logging;
use crate::registry::Registry;
use crate::services::Services;
use crate::signals::Signals;
use crate::start_file::StartFile;
use crate::startup::{self, ServeArgs, dry_run, exit_if_stuck};
use crate::{descriptors, member, reload, storage};

pub(crate) async fn run(args: ServeArgs, mut config: Config, registry: &Registry) -> anyhow::Result<()> {
    // First of all, or a signal during a long recovery would end the process in the middle of it.
    let mut signals = Signals::listen()?;
    let logging = Logging::start(config.log.format, &config.log.level);
    descriptors::raise_limit();
    config.apply_flags(&args.amqp, &args.http)?;

    let plans = dry_run(&args, &config, registry)?;
    let start_file = StartFile::read(&config)?;
    let data_dir = DataDir::lock(&config.data_dir)?;
    storage::refuse_unreviewed_repair(&data_dir)?;
    plans.iter().try_for_each(ListenerPlan::require_free)?;
    if let Some(settings) = config.cluster_settings()? {
        let start = member::Start { args, config, registry, data_dir, logging, start_file };
        return member::run(start, settings, plans, signals).await;
    }
    drop(plans);

    let services = Services::open_in(data_dir, &config, registry).await?;
    services.logging.get_or_init(|| logging.clone());
    let admin_threads = AdminThreads::start().context("cannot start the threads for administration")?;
    let mut tasks = JoinSet::new();
    let Signals { stop, hangup } = &mut signals;
    let serve = async {
        let certificates = start(&args, &config, start_file, registry, &services, &admin_threads, &mut tasks).await?;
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
        services.admin.links().stop().await;
        services.amqp.shutdown().await;
        services.close().await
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
    start_file: Option<StartFile>,
    registry: &Registry,
    services: &Services,
    admin_threads: &AdminThreads,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<Tls>> {
    let logins = startup::open_logins(args, config, registry, services, &services.data_dir).await?;
    if let Some(file) = start_file {
        file.apply(services, false).await?;
    }
    let plans = listeners::plan(config, &logins)?;
    startup::warnings(&plans, config).iter().for_each(|warning| tracing::warn!("{warning}"));
    if args.dev {
        plans.iter().try_for_each(ListenerPlan::require_loopback)?;
        tracing::warn!("--dev: anyone on this machine can log in as guest, with an administrator's rights");
    }

    let broker = services.broker.clone();
    tasks.spawn(async move { broker.run().await });
    let followed = logins.clone();
    tasks.spawn(async move { followed.follow_absent_users().await });
    let links = services.admin.links().clone();
    tasks.spawn(async move { links.run().await });
    let control = admin_threads
        .within(|| ControlSocket::bind(services.data_dir.path()))
        .context("cannot open the control socket")?;
    admin_threads.within(|| tasks.spawn(control.serve(services.admin.clone(), wardmq_rabbitmq_compat::ROUTES)));
    let certificates = listeners::certificates(&plans);
    let bound = listeners::bind_all(plans, config, Needs::STANDALONE, |settings| {
        admin_threads.within(|| Listener::bind(settings))
    })?
    .listeners;
    services.admin.set_listeners(listeners::describe(&bound));
    for (listener, speaks) in bound {
        let (admin, amqp) = (services.admin.clone(), services.amqp.clone());
        match speaks {
            Speaks::Http(authenticator) => admin_threads.within(|| {
                tasks.spawn(wardmq_http_api::serve_http(listener, authenticator, admin, wardmq_rabbitmq_compat::ROUTES))
            }),
            Speaks::Amqp(mut greeting) => {
                listeners::introduce(&mut greeting, amqp.broker());
                tasks.spawn(serve_amqp(listener, greeting, move |client| amqp.serve(client)))
            }
        };
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?services.data_dir.path(), "ready");
    Ok(certificates)
}

async fn reload_all(services: &Services, config: &Config, logging: &Logging, certificates: &[Tls]) {
    let configuration = reload::configuration(config, logging);
    if let Ok(Some(config)) = &configuration {
        reload::modes(services, config).await;
    }
    let users = services.admin.reload_users().await.map_err(Into::into);
    reload::finish([("the configuration", configuration.map(drop)), ("the user file", users)], certificates);
}
