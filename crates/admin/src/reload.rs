//! Putting an edited user file in force.

use serde_json::{Value, json};
use wardmq_access::{Actor, Kind, Resource, SubjectId};
use wardmq_audit::Event;
use wardmq_broker::ResourceRef;
use wardmq_user_store::{Directory, Group, Token, User};

use crate::change::Change;
use crate::error::{Error, Result};
use crate::intent::RELOAD_KEY;
use crate::service::Admin;
use crate::topology::RESERVED_PREFIX;

impl Admin {
    /// What a removed user or group owned passes to `group:admins`.
    pub async fn reload_users(&self) -> Result<()> {
        let root = Actor::root();
        let Some(change) = self.begin_reload(&root).await? else { return Ok(()) };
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

fn describe(directory: &Directory) -> serde_json::Map<String, Value> {
    let users = directory.users().map(|user| {
        let groups: Vec<_> = user.groups.iter().filter_map(|id| directory.group_by_id(*id)).map(Group::name).collect();
        let passwords: Vec<_> = user.password().into_iter().chain(user.old_password()).map(|each| each.id()).collect();
        let expires = |token: &Token| token.expires.map(|at| humantime::format_rfc3339(at).to_string());
        let token = |token: &Token| json!({ "id": token.id(), "expires": expires(token), "only": token.only });
        let tokens: Vec<_> = user.tokens.iter().map(token).collect();
        let entry = json!({
            "id": user.id(), "enabled": user.enabled, "groups": groups, "scopes": user.scopes,
            "passwords": passwords, "tokens": tokens, "addresses": user.addresses, "limits": user.limits,
        });
        (format!("user:{}", user.name()), entry)
    });
    let groups = directory.groups().map(|group| (format!("group:{}", group.name()), json!(group)));
    let outsiders = directory.outsiders().map(|user| (format!("user:{}", user.name), json!(user)));
    let namespaces =
        directory.namespaces().map(|namespace| (format!("namespace:{}", namespace.name()), json!(namespace)));
    let reservations = directory.reservations().map(|reserved| {
        let name = format!("reservation:{} in {}", reserved.pattern, reserved.namespace);
        (name, json!({ "owner": directory.subject_name(&reserved.owner) }))
    });
    users.chain(groups).chain(outsiders).chain(namespaces).chain(reservations).collect()
}
