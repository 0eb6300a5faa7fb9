//! Acting on one namespace, through the code and the decisions that serve AMQP.

use serde_json::Value;
use wardmq_access::{Actor, Kind};
use wardmq_audit::Event;
use wardmq_broker::{Client, Declaration, Repeat};

use super::Result;
use crate::Admin;
use crate::error::Error;

pub(super) struct Acting<'a> {
    pub(super) client: Client,
    admin: &'a Admin,
    who: &'a Actor,
    vhost: &'a str,
    change: Option<Event>,
}

impl<'a> Acting<'a> {
    pub(super) fn begin(admin: &'a Admin, who: &'a Actor, vhost: &'a str) -> Result<Self> {
        admin.point_out_missing(who, vhost)?;
        Ok(Self { client: admin.broker().client(who, vhost)?, admin, who, vhost, change: None })
    }

    /// Returns whether it is new.
    pub(super) fn declare(&mut self, declaration: &Declaration) -> Result<bool> {
        Ok(self.client.declare(declaration, Repeat::AsAuthor)?)
    }

    /// Notes what was done, for the audit log. `details` must hold no message content.
    pub(super) fn note(&mut self, action: &str, kind: Kind, name: &str, details: Value) -> &mut Event {
        let event = Event::change(self.who, action).on(kind.singular(), name);
        self.change.insert(event.in_namespace(self.vhost).with_details(details))
    }

    /// Returns once what was done is synced and in the audit log.
    pub(super) async fn finish(self) -> Result<()> {
        let synced = self.client.finish().await;
        if let Some(change) = self.change {
            record(self.admin, change).await?;
        }
        Ok(synced?)
    }

    /// For messages that are already taken, which the caller must get even if the audit log cannot be written.
    pub(super) async fn finish_regardless(mut self) -> Result<()> {
        self.change.take().into_iter().for_each(|change| self.admin.audit().record(change));
        self.finish().await
    }
}

/// Waits until all that the broker has done so far is synced.
pub(super) async fn synced(admin: &Admin) -> Result<(), Error> {
    let store = admin.message_store()?;
    store.wait(store.latest()).await.map_err(|error| Error::internal("the message store has failed", error))
}

pub(super) async fn record(admin: &Admin, change: Event) -> Result<()> {
    let written = admin.audit().commit(change).await;
    Ok(written.map_err(|error| Error::internal("the change is made, but the audit log cannot be written", error))?)
}
