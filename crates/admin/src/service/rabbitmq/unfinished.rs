//! Keeps an import all or nothing, although it spans the user store and the message log.
//!
//! Its topology is stored as an intent, then the user store takes its part in one batch, and then the topology is
//! declared. That batch is the point of no return: after a crash, the import is dropped if the users are as they were
//! before it, and finished otherwise. So no password hash ever enters the message log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use wardmq_access::Actor;
use wardmq_broker::Repeat;
use wardmq_user_store::{Directory, Password};

use super::topology::Topology;
use crate::error::{Error, Problem, Result};
use crate::service::{Admin, Change};

pub(in crate::service) const INTENT_ID: &str = "import";
const FORMAT: u32 = 1;

/// Stored as JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Unfinished {
    format: u32,
    author: Actor,
    /// A digest of the user store before the import, unless the import leaves that as it is.
    users_before: Option<String>,
    namespaces: BTreeMap<String, Topology>,
}

/// What was refused although the rehearsal passed, because a client or an edit of the user file came in between.
pub(super) type Refused = Vec<(String, String)>;

impl Unfinished {
    pub(super) fn new(change: &Change<'_>, namespaces: BTreeMap<String, Topology>) -> Self {
        let before = digest(&change.admin.user_store().directory());
        let users_before = (before != digest(change.directory())).then_some(before);
        Self { format: FORMAT, author: change.who.as_author(), users_before, namespaces }
    }

    pub(super) async fn store(&self, admin: &Admin) -> Result<()> {
        let stored = serde_json::to_vec(self).map_err(|error| Error::internal("cannot encode the import", error))?;
        Ok(admin.broker().put_intent(INTENT_ID, &stored).await?)
    }

    pub(super) async fn commit(self, mut change: Change<'_>) -> Result<Refused> {
        let (admin, _turn) = (change.admin, change.take_turn());
        self.store(admin).await?;
        let committed = change.carry_out(None).await;
        let refused = self.finish(admin).await;
        committed.and(refused)
    }

    /// It can be repeated without harm.
    async fn finish(&self, admin: &Admin) -> Result<Refused> {
        let mut refused = Refused::new();
        if self.users_before != Some(digest(&admin.user_store().directory())) {
            for (namespace, topology) in &self.namespaces {
                let mut note = |what: &str, refusal| {
                    refused.push((format!("{what} in {namespace:?}"), Error::from(refusal).to_string()))
                };
                let mut client = match admin.broker().client(&self.author, namespace) {
                    Ok(client) => client,
                    Err(refusal) => {
                        note("everything", refusal);
                        continue;
                    }
                };
                let (declarations, labels) = topology.declarations()?;
                for (declaration, label) in declarations.iter().zip(&labels) {
                    client
                        .declare(declaration, Repeat::Unchanged)
                        .map(drop)
                        .unwrap_or_else(|refusal| note(label, refusal));
                }
                client.finish().await?;
            }
        }
        admin.broker().clear_intent(INTENT_ID).await?;
        Ok(refused)
    }
}

impl Admin {
    /// The caller holds the turn, or is alone.
    pub(in crate::service) async fn finish_import(&self, stored: &[u8]) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable = |error| Error::internal("cannot read an unfinished import", error);
        let Versioned { format } = serde_json::from_slice(stored).map_err(unreadable)?;
        if format > FORMAT {
            let reason = format!("an unfinished import is stored in format {format}; run a newer WardMQ to finish it");
            return Err(Error::new(Problem::Internal, reason));
        }
        let import: Unfinished = serde_json::from_slice(stored).map_err(unreadable)?;
        let has_begun = import.users_before != Some(digest(&self.user_store().directory()));
        tracing::warn!(author = ?import.author.name(), "{} an import that was cut short", if has_begun { "finishing" } else { "dropping" });
        for (what, reason) in import.finish(self).await? {
            tracing::warn!(?what, ?reason, "left out of an import");
        }
        Ok(())
    }
}

/// Of all that an import can change. It has passwords by their ids, which a login's rehashing does not alter.
fn digest(directory: &Directory) -> String {
    let users = directory.users().map(|user| {
        let rights = (user.enabled, &user.groups, &user.scopes, user.limits);
        json!([
            user.id(),
            user.password().map(Password::id),
            rights,
            user.tags,
            user.permissions,
            user.topic_permissions
        ])
    });
    let mut digest = Sha256::new();
    users
        .chain(directory.namespaces().map(|namespace| json!(namespace)))
        .for_each(|part| digest.update(part.to_string()));
    hex::encode(digest.finalize())
}
