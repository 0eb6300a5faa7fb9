//! SIGHUP. Each part is read by itself, and one that is at fault stays as it was.

use anyhow::bail;
use serde_json::{Value, json};
use wardmq_access::{Actor, Resource, SubjectId};
use wardmq_audit::Event;
use wardmq_broker::{Departure, RightsChange};
use wardmq_user_store::{Directory, Group, User};

use crate::config::Config;
use crate::logging::Logging;
use crate::services::Services;

/// Takes the log's level and the modes from the configuration file. Other keys need a restart.
pub(crate) async fn settings(services: &Services, running: &Config, logging: &Logging) -> anyhow::Result<()> {
    let Some(path) = running.file.path() else { return Ok(()) };
    let config = Config::load(Some(path), None)?;
    logging.set_levels(&config.log.level);
    let (before, after) = (services.access.modes(), config.access.modes());
    if before != after {
        services.access.set_modes(after);
        config.mode_warning().inspect(|warning| tracing::warn!("{warning}"));
        record(services, "modes.reload", json!({ "before": before, "after": after })).await;
    }
    Ok(())
}

/// Puts an edited user file in force. What a removed user or group owned passes to `group:admins`.
pub(crate) async fn users(node: &Services) -> anyhow::Result<()> {
    let Some(edited) = node.users.reload().await? else { return Ok(()) };
    let before = node.users.directory();
    for name in before.namespaces().map(|namespace| namespace.name()).filter(|name| edited.namespace(name).is_err()) {
        let is_built_in = |name: &str| name.is_empty() || name.starts_with("amq.");
        let is_used = |resource: &wardmq_broker::ResourceRef| {
            resource.kind() == wardmq_access::Kind::Queues || !is_built_in(resource.name())
        };
        if node.broker.resources(name).iter().any(is_used) {
            bail!(
                "it leaves out the namespace {name:?}, which is not empty; put it back and use `wardmq namespace delete`"
            );
        }
    }
    let subjects = before.users().map(User::subject).chain(before.groups().map(Group::subject));
    let gone = subjects.filter(|subject| edited.subject_name(subject).is_none());
    let departures: Vec<_> =
        gone.map(|subject| Departure { subject, heir: SubjectId::ADMINS, namespace: None }).collect();
    let rights = edited.policy().clone();
    let change = RightsChange { rights: &rights, departures: &departures, acl: None };
    node.broker.retire(change).await?;
    edited.commit().await?;
    // Again, for what they declared meanwhile.
    node.broker.retire(change).await?;

    let after = node.users.directory();
    for namespace in before.namespaces().filter(|namespace| after.namespace(namespace.name()).is_err()) {
        node.broker.delete_namespace(namespace.name()).await?;
    }
    let differences = differences(&before, &after);
    if differences != json!({}) || !have_same_details(&before, &after) {
        record(node, "user-file.reload", differences).await;
    }
    tracing::info!(users = after.users().count(), "reloaded the user file");
    Ok(())
}

async fn record(services: &Services, action: &str, details: Value) {
    if let Err(error) = services.audit.commit(Event::change(&Actor::root(), action).with_details(details)).await {
        tracing::error!(%error, action, "the change is in force, but is not in the audit log yet");
    }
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
        let expires =
            |token: &wardmq_user_store::Token| token.expires.map(|at| humantime::format_rfc3339(at).to_string());
        let tokens: Vec<_> = user
            .tokens
            .iter()
            .map(|token| json!({ "id": token.id(), "expires": expires(token), "only": token.only }))
            .collect();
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
