//! Opening an engine each time that this node takes office, and throwing it away when that ends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::watch;
use tokio::task::JoinSet;
use wardmq_admin::Host;
use wardmq_audit::Audit;
use wardmq_broker::Clock;
use wardmq_cluster::{Cluster, Office};
use wardmq_message_store::{Recovered, Store};

use super::doors::{Doors, Frame};
use crate::catalog_users::CatalogUsers;
use crate::config::Config;
use crate::data_dir::DataDir;
use crate::engine::{Engine, Rights};
use crate::registry::Registry;
use crate::start_file::StartFile;
use crate::startup::{self, ServeArgs};
use crate::{reload, storage};

/// After an engine could not open, others get their turn before this node tries again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Nobody is served while clients are waited for to answer the closing of their connections.
const FAREWELL: Duration = Duration::from_millis(100);

/// All that outlasts an engine.
pub(super) struct Terms<'a> {
    pub(super) args: &'a ServeArgs,
    /// Until it has been dealt with.
    pub(super) start_file: Option<&'a StartFile>,
    pub(super) registry: &'a Registry,
    pub(super) data_dir: &'a DataDir,
    /// That of the start, with the modes of the last reload.
    pub(super) config: watch::Receiver<Config>,
    pub(super) cluster: &'a Cluster,
    pub(super) audit: &'a Audit,
    pub(super) host: Arc<dyn Host>,
    pub(super) frame: Frame,
    pub(super) listeners: Vec<(&'static str, SocketAddr)>,
}

impl Terms<'_> {
    /// Ends only if the node cannot go on.
    pub(super) async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let (office, store, recovered) = self.cluster.take_office().await?;
            let (audit, outbox) = self.audit.for_sharing();
            let sharing = tokio::spawn(office.clone().share_changes(outbox));
            let outcome = self.serve(&office, store, recovered, audit.clone()).await;
            audit.stop_sharing();
            let failure = outcome.err().filter(|_| !office.has_ended());
            sharing.await?;
            office.leave().await?;
            match failure {
                None => tracing::info!("this node no longer serves"),
                Some(error) => {
                    tracing::error!("this node cannot serve: {error:#}");
                    if let Ok((_, hand_over)) = office.hand_over(None) {
                        hand_over.await;
                    }
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    async fn serve(
        &mut self,
        office: &Office,
        store: Store,
        mut recovered: Recovered,
        audit: Audit,
    ) -> anyhow::Result<()> {
        let config = self.config.borrow_and_update().clone();
        storage::set_users_aside(self.data_dir)?;
        let users = Box::new(CatalogUsers::take(&store, &mut recovered));
        let rights = Rights::open(&config, self.registry, users, audit).await?;
        let engine = Engine::open(&config, rights, (store, recovered), Clock::continuing(office.broker_ms())).await?;
        let outcome = self.keep_open(office, &engine, config).await;
        // Without the lease all of this fails at once, and nothing is lost: the next leader has what was confirmed.
        _ = tokio::time::timeout(FAREWELL, engine.admin.links().stop()).await;
        _ = tokio::time::timeout(FAREWELL, engine.amqp.shutdown()).await;
        _ = engine.close().await;
        _ = engine.store.wait(engine.store.latest()).await;
        outcome
    }

    async fn keep_open(&mut self, office: &Office, engine: &Engine, config: Config) -> anyhow::Result<()> {
        engine.admin.attach(self.host.clone());
        engine.admin.set_cluster(self.cluster.clone(), office.clone());
        engine.admin.set_listeners(self.listeners.clone());
        let logins = startup::open_logins(self.args, &config, self.registry, engine, self.data_dir).await?;
        if let Some(file) = self.start_file {
            match file.apply(engine, true).await {
                Ok(()) => self.start_file = None,
                // Every member has that file, so giving up would leave the cluster without a leader.
                Err(error) => {
                    tracing::error!("the cluster serves without its file: {error:#}");
                    engine.admin.set_start_fault(format!("{error:#}"));
                }
            }
        }
        let (mut timers, broker) = (JoinSet::new(), engine.broker.clone());
        timers.spawn(async move { broker.run().await });
        let followed = logins.clone();
        timers.spawn(async move { followed.follow_absent_users().await });
        let links = engine.admin.links().clone();
        timers.spawn(async move { links.run().await });
        let doors = Doors::new(self.frame.clone(), config, logins, engine.admin.clone(), engine.amqp.clone());
        office.open(doors, engine.broker.now_ms());
        tracing::info!("this node leads, and serves the cluster's clients");
        let reloads = async {
            while self.config.changed().await.is_ok() {
                let config = self.config.borrow_and_update().clone();
                reload::modes(engine, &config).await;
            }
        };
        tokio::select! {
            () = office.closing() => Ok(()),
            () = reloads => Ok(()),
            ended = timers.join_next() => Err(anyhow!("a task of the broker ended: {ended:?}")),
        }
    }
}
