//! A standalone broker's stores and its engine, without listeners: all that `serve` and the offline commands share.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use wardmq_audit::Audit;
use wardmq_broker::Clock;

use crate::config::Config;
use crate::data_dir::{AUDIT, DataDir, MESSAGES};
use crate::engine::{Engine, Rights};
use crate::host::AdminHost;
use crate::logging::Logging;
use crate::registry::Registry;
use crate::storage::{self, Stores};
use crate::{catalog_users, user_backend};

#[derive(derive_more::Deref)]
pub(crate) struct Services {
    #[deref]
    engine: Engine,
    pub(crate) logging: Arc<OnceLock<Logging>>,
    /// Last, so that the lock is the last to go.
    pub(crate) data_dir: DataDir,
}

impl Services {
    /// If another process has the data folder, the error is a [`Locked`](crate::data_dir::Locked).
    pub(crate) async fn open(config: &Config, registry: &Registry) -> anyhow::Result<Self> {
        let data_dir = DataDir::lock(&config.data_dir)?;
        // A change here would make standalone data, which keeps the node from joining its cluster.
        ensure!(
            config.cluster.is_none() || storage::has_standalone_data(&data_dir)?,
            "no node runs on {}, and a cluster's data can be used only through one; start it with `wardmq serve`",
            data_dir.path().display()
        );
        Self::open_in(data_dir, config, registry).await
    }

    pub(crate) async fn open_in(data_dir: DataDir, config: &Config, registry: &Registry) -> anyhow::Result<Self> {
        storage::refuse_unfinished(&data_dir)?;
        ensure!(
            !wardmq_cluster::is_member(&data_dir.join(MESSAGES))?,
            "{} belongs to a member of a cluster, and the configuration has no [cluster] table; put that back, or if the \
             other members are lost for good, see `wardmq cluster recover --help`",
            data_dir.path().display()
        );
        let backend = user_backend::open(config, registry, data_dir.path())?;
        let audit = Audit::open(&data_dir.join(AUDIT), config.audit).context("cannot open the audit log")?;
        let rights = Rights::open(config, registry, backend, audit).await?;
        let store = catalog_users::open_standalone(&data_dir.join(MESSAGES), config.store_options())?;
        let engine = Engine::open(config, rights, store, Clock::system()).await?;
        let stores = Stores::Standalone { messages: engine.store.clone(), users: engine.users.clone() };
        let logging = Arc::default();
        engine.admin.attach(Arc::new(AdminHost::new(stores, engine.audit.clone(), Arc::clone(&logging))));
        Ok(Self { engine, logging, data_dir })
    }

    /// Closes every store, whichever of them fails.
    pub(crate) async fn close(self) -> anyhow::Result<()> {
        let users = self.engine.close().await;
        let store = self.store.close().context("cannot close the message store");
        let audit = self.audit.close().context("cannot close the audit log");
        store.and(users).and(audit)
    }
}
