//! The services on a set of open stores. A standalone broker has one engine, and a cluster's leader opens one each time
//! that it is elected.

use std::sync::Arc;

use anyhow::Context;
use wardmq_access::{Access, AccessBuilder, Policy};
use wardmq_admin::Admin;
use wardmq_amqp_server::Server;
use wardmq_audit::Audit;
use wardmq_broker::{Broker, Clock};
use wardmq_message_store::{Recovered, Store};
use wardmq_user_store::{UserStore, Users};

use crate::auditing::Auditor;
use crate::config::Config;
use crate::registry::Registry;

/// The half of an engine that needs no messages.
pub(crate) struct Rights {
    users: Users,
    access: Arc<Access>,
    audit: Audit,
}

impl Rights {
    pub(crate) async fn open(
        config: &Config,
        registry: &Registry,
        backend: Box<dyn UserStore>,
        audit: Audit,
    ) -> anyhow::Result<Self> {
        let access = AccessBuilder { observer: Some(Arc::new(audit.clone())), ..config.access_builder(registry)? };
        let access = access.build(Policy::default());
        Ok(Self { users: Users::open(backend, access.clone(), &config.scram_hashes()).await?, access, audit })
    }
}

pub(crate) struct Engine {
    pub(crate) admin: Admin,
    pub(crate) broker: Broker,
    pub(crate) amqp: Server,
    pub(crate) store: Store,
    pub(crate) users: Users,
    pub(crate) access: Arc<Access>,
    pub(crate) audit: Audit,
}

impl Engine {
    pub(crate) async fn open(
        config: &Config,
        Rights { users, access, audit }: Rights,
        (store, recovered): (Store, Recovered),
        clock: Clock,
    ) -> anyhow::Result<Self> {
        let mut settings = config.broker_settings();
        settings.observer = Some(Arc::new(Auditor(audit.clone())));
        let broker = Broker::open(store.clone(), recovered, access.clone(), settings, clock)?;
        let amqp = Server::new(broker.clone(), Some(audit.clone()));
        let admin = Admin::open(users.clone(), access.clone(), amqp.clone(), audit.clone()).await?;
        admin.set_realms(config.realms());
        Ok(Self { admin, broker, amqp, store, users, access, audit })
    }

    /// Leaves the message store and the audit log open.
    pub(crate) async fn close(&self) -> anyhow::Result<()> {
        self.admin.close().await;
        self.broker.close();
        self.users.close().await.context("cannot close the user store")
    }
}
