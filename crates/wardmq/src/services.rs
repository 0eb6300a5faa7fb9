//! The stores and the services on them, without listeners: all that `serve` and the offline commands share.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use wardmq_access::{Access, AccessBuilder, Policy};
use wardmq_admin::Admin;
use wardmq_amqp_server::Server;
use wardmq_audit::Audit;
use wardmq_broker::{Broker, Clock};
use wardmq_message_store::Store;
use wardmq_user_store::Users;

use crate::auditing::Auditor;
use crate::config::Config;
use crate::data_dir::{AUDIT, DataDir, MESSAGES};
use crate::host::AdminHost;
use crate::logging::Logging;
use crate::registry::Registry;
use crate::storage::{self, Stores};
use crate::user_backend;

pub(crate) struct Services {
    pub(crate) admin: Admin,
    pub(crate) broker: Broker,
    pub(crate) amqp: Server,
    pub(crate) store: Store,
    pub(crate) users: Users,
    pub(crate) access: Arc<Access>,
    pub(crate) audit: Audit,
    pub(crate) logging: Arc<OnceLock<Logging>>,
    /// Last, so that the lock is the last to go.
    pub(crate) data_dir: DataDir,
}

impl Services {
    /// If another process has the data folder, the error is a [`Locked`](crate::data_dir::Locked).
    pub(crate) async fn open(config: &Config, registry: &Registry) -> anyhow::Result<Self> {
        Self::open_in(DataDir::lock(&config.data_dir)?, config, registry).await
    }

    pub(crate) async fn open_in(data_dir: DataDir, config: &Config, registry: &Registry) -> anyhow::Result<Self> {
        storage::refuse_unfinished(&data_dir)?;
        let backend = user_backend::open(config, registry, data_dir.path())?;
        let audit = Audit::open(&data_dir.join(AUDIT), config.audit).context("cannot open the audit log")?;
        let access = AccessBuilder { observer: Some(Arc::new(audit.clone())), ..config.access_builder(registry)? };
        let access = access.build(Policy::default());
        let users = Users::open(backend, access.clone(), &config.scram_hashes()).await?;

        let (store, recovered) = Store::open(&data_dir.join(MESSAGES), config.store_options())?;
        let mut settings = config.broker_settings();
        settings.observer = Some(Arc::new(Auditor(audit.clone())));
        let broker = Broker::open(store.clone(), recovered, access.clone(), settings, Clock::system())?;
        let amqp = Server::new(broker.clone(), Some(audit.clone()));
        let admin = Admin::open(users.clone(), access.clone(), amqp.clone(), audit.clone()).await?;
        admin.set_realms(config.realms());
        let stores = Stores { messages: store.clone(), users: users.clone(), audit: audit.clone() };
        let logging = Arc::default();
        admin.attach(AdminHost { stores, logging: Arc::clone(&logging) });
        Ok(Self { admin, broker, amqp, store, users, access, audit, logging, data_dir })
    }

    /// Closes every store, whichever of them fails.
    pub(crate) async fn close(self) -> anyhow::Result<()> {
        self.admin.close().await;
        self.broker.close();
        let users = self.users.close().await.context("cannot close the user store");
        let store = self.store.close().context("cannot close the message store");
        let audit = self.audit.close().context("cannot close the audit log");
        store.and(users).and(audit)
    }
}
