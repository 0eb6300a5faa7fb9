//! Putting an edited user file in force.

use std::time::Duration;

use serde_json::{Value, json};
use wardmq_access::{Actor, Kind, Resource, SubjectId};
use wardmq_audit::Event;
use wardmq_broker::ResourceRef;
use wardmq_user_store::{Directory, Group, User};

use crate::change::Change;
use crate::error::{Error, Result};
use crate::intent::{RELOAD_KEY, describe};
use crate::service::Admin;
use crate::topology::RESERVED_PREFIX;

impl Admin {
    /// What a removed user or group owned passes to `group:admins`.
    pub async fn reload_users(&self) -> Result<()> {
        let root = Actor::root();
        let Some(mut change) = self.begin_reload(&root).await? else { return Ok(()) };
        // The file is durable already, and a full disk must not hold up its revocations.
        change.sync_patience = Duration::ZERO;
        // A log that cannot be written has been reported, and the file is in force all the same.
        change.make(RELOAD_KEY).await?;
        tracing::info!(users = self.user_store().directory().users().count(), "reloaded the user file");
        Ok(())
    }

    /// `None` if there is no edit.
    pub(crate) async fn begin_reload<'a>(&'a self, root: &'a Actor) -> Result<Option<Change<'a>>> {
        let turn = self.0.turn.lock().await;
        let Some(edited) = self.user_store().reload().await.map_err(Error::invalid)? else { return Ok(None) };
        let (before, mut change) = (self.user_store().directory(), Change::begin(self, root, edited, Some(turn)));
        for name in before.namespaces().map(|old| old.name()).filter(|name| change.draft.namespace(name).is_err()) {
            if !self.broker().resources(name).iter().all(is_built_in) {
                return Err(Error::invalid(format_args!(
                    "it leaves out the namespace {name:?}, which is not empty; put it back and use `wardmq namespace delete`"
                )));
            }
            change.deletions.namespaces.push(name.to_owned());
        }
        let subjects = before.users().map(User::subject).chain(before.groups().map(Group::subject));
        let gone = subjects.filter(|subject| change.draft.subject_name(subject).is_none());
        change.deletions.subjects.extend(gone.map(|subject| (subject, SubjectId::ADMINS)));

        let differences = differences(&before, &change.draft);
        if differences != json!({}) || !have_same_details(&before, &change.draft) {
            change.effects.push(Event::change(root, "user-file.reload").with_details(differences));
        }
        Ok(Some(change))
    }
}

fn is_built_in(resource: &ResourceRef) -> bool {
    resource.kind() != Kind::Queues && (resource.name().is_empty() || resource.name().starts_with(RESERVED_PREFIX))
}

/// What the entries that differ were and are, without their secrets.
fn differences(before: &Directory, after: &Directory) -> Value {
    let (before, after) = (describe(before), describe(after));
    let names = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
    names.map(|name| (name.clone(), json!({ "before": before.get(name), "after": after.get(name) }))).collect()
}

/// Compares what [`describe`] leaves out of users, such as their tokens' hashes.
fn have_same_details(before: &Directory, after: &Directory) -> bool {
    fn details(user: &User) -> impl PartialEq {
        let rotation = user.old_password().map(|old| old.expires());
        (&user.tokens, &user.tags, &user.permissions, &user.topic_permissions, rotation)
    }
    before.users().map(details).eq(after.users().map(details))
}
