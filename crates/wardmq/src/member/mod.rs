//! `wardmq serve` on a member of a cluster. Its listeners are always open, and an engine runs only while it leads.

mod amqp;
mod doors;
mod terms;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::task::JoinSet;
use wardmq_admin::Process;
use wardmq_audit::Audit;
use wardmq_cluster::{Cluster, Door, Settings};
use wardmq_http_api::{ControlSocket, Gateway};
use wardmq_sasl::text_file;
use wardmq_transport::Listener;

use self::doors::Frame;
use self::terms::Terms;
use crate::admin_threads::AdminThreads;
use crate::config::Config;
use crate::data_dir::{AUDIT, DataDir};
use crate::descriptors::Needs;
use crate::host::AdminHost;
use crate::listeners::{self, ListenerPlan, Speaks};
use crate::logging::Logging;
use crate::registry::Registry;
use crate::reload;
use crate::signals::Signals;
use crate::start_file::StartFile;
use crate::startup::{self, ServeArgs};
use crate::storage::{self, Stores};

/// What `serve` has before it knows that the node is a member.
pub(crate) struct Start<'a> {
    pub(crate) args: ServeArgs,
    pub(crate) config: Config,
    pub(crate) registry: &'a Registry,
    pub(crate) data_dir: DataDir,
    pub(crate) logging: Logging,
    pub(crate) start_file: Option<StartFile>,
}

pub(crate) async fn run(
    start: Start<'_>,
    mut settings: Settings,
    plans: Vec<ListenerPlan>,
    mut signals: Signals,
) -> anyhow::Result<()> {
    let Start { config, registry, data_dir, .. } = &start;
    storage::refuse_unfinished(data_dir)?;
    storage::set_users_aside(data_dir)?;
    settings.has_standalone_data = storage::has_standalone_data(data_dir)?;
    let audit = Audit::open(&data_dir.join(AUDIT), config.audit).context("cannot open the audit log")?;
    let (its_config, its_registry) = (config.clone(), (*registry).clone());
    let convert = move || storage::move_users_in(&its_config, &its_registry).map_err(|error| format!("{error:#}"));
    let cluster = Cluster::start(settings, audit.clone(), Box::new(convert))?;

    let outcome = serve(&start, &cluster, &audit, plans, &mut signals).await;
    let close = async {
        let closed = cluster.close().await.context("cannot close the message store");
        closed.and(audit.close().context("cannot close the audit log"))
    };
    tokio::select! {
        closed = close => outcome.and(closed).inspect(|()| tracing::info!("stopped")),
        name = signals.stop.again() => Err(anyhow!("a second {name} cut the shutdown short")),
    }
}

async fn serve(
    start: &Start<'_>,
    cluster: &Cluster,
    audit: &Audit,
    plans: Vec<ListenerPlan>,
    signals: &mut Signals,
) -> anyhow::Result<()> {
    let Start { args, config, registry, data_dir, logging, start_file } = start;
    cluster.set_digests(digests(args, config)?);
    startup::warnings(&plans, config).iter().for_each(|warning| tracing::warn!("{warning}"));
    let admin_threads = AdminThreads::start().context("cannot start the threads for administration")?;
    let (stores, its_logging) = (Stores::Member(cluster.clone()), Arc::new(OnceLock::from(logging.clone())));
    let host = Arc::new(AdminHost::new(stores, audit.clone(), its_logging));

    let memory_watermark = config.broker_settings().watermark();
    let (mut tasks, gateway) = (JoinSet::new(), |door| Gateway { cluster: cluster.clone(), door, memory_watermark });
    let control =
        admin_threads.within(|| ControlSocket::bind(data_dir.path())).context("cannot open the control socket")?;
    let process = Process { host: host.clone(), audit: audit.clone() };
    admin_threads.within(|| tasks.spawn(gateway(Door::Control).serve_control(control, process)));
    let certificates = listeners::certificates(&plans);
    let bound = listeners::bind_all(plans, config, Needs::MEMBER, |settings| {
        admin_threads.within(|| Listener::bind(settings))
    })?;
    let mut frame = Frame {
        admin_threads: admin_threads.handle(),
        connections: bound.connections.clone(),
        max_clients: 1,
        certificates: certificates.clone(),
    };
    let listeners = listeners::describe(&bound.listeners);
    for (listener, speaks) in bound.listeners {
        frame.max_clients = frame.max_clients.max(listener.max_clients());
        match speaks {
            Speaks::Http(authenticator) => {
                let door = Door::Http { chain: authenticator.chain_name().into() };
                admin_threads.within(|| tasks.spawn(gateway(door).serve(listener)))
            }
            Speaks::Amqp(greeting) => {
                let (chain, mechanisms) =
                    (greeting.authenticator.chain_name().into(), greeting.authenticator.mechanisms().to_vec());
                tasks.spawn(amqp::serve(
                    listener,
                    Door::Amqp { chain, mechanisms },
                    cluster.clone(),
                    greeting.connections,
                ))
            }
        };
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), data_dir = ?data_dir.path(), "ready");

    let (reloaded, config) = watch::channel(config.clone());
    let start_file = start_file.as_ref();
    let mut terms =
        pin!(Terms { args, start_file, registry, data_dir, config, cluster, audit, host, frame, listeners }.run());
    let Signals { stop, hangup } = signals;
    let outcome = loop {
        tokio::select! {
            name = stop.next() => {
                tracing::info!(signal = name, "stopping");
                break Ok(());
            }
            Some(()) = hangup.recv() => reload::finish([("the configuration", reload_configuration(start, cluster, &reloaded))], &certificates),
            error = cluster.failed() => break Err(error.into()),
            ended = &mut terms => {
                startup::exit_if_stuck();
                return ended;
            }
            Some(ended) = tasks.join_next() => break Err(anyhow!("a task of the broker ended: {ended:?}")),
        }
    };
    startup::exit_if_stuck();
    if let Err(error) = &outcome {
        tracing::error!("stopping: {error:#}");
    }
    tokio::select! {
        () = cluster.resign() => {}
        _ = terms => {}
    }
    tasks.shutdown().await;
    outcome
}

/// Only the modes, the members' addresses and the log's level change without a restart.
fn reload_configuration(start: &Start, cluster: &Cluster, running: &watch::Sender<Config>) -> anyhow::Result<()> {
    let Some(new) = reload::configuration(&start.config, &start.logging)? else { return Ok(()) };
    new.cluster.inspect(|section| cluster.set_addresses(section.members.clone()));
    running.send_modify(|running| running.access.take_modes_of(&new.access));
    cluster.set_digests(digests(&start.args, &running.borrow())?);
    Ok(())
}

fn digests(args: &ServeArgs, config: &Config) -> anyhow::Result<BTreeMap<String, String>> {
    let mut digests = config.digests()?;
    if let Some(path) = &args.root_tokens {
        let tokens = text_file::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        digests.insert("--root-tokens".into(), hex::encode(Sha256::digest(tokens.trim())));
    }
    Ok(digests)
}
