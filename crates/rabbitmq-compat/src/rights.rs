//! The scopes and groups that RabbitMQ's permissions and tags stand for.

use std::collections::BTreeSet;

use wardmq_access::{Action, Kind, Pattern, Scope};
use wardmq_admin::{AccountSettings, DEFAULT_EXCHANGE, Error, Result};
use wardmq_user_store::{Permission, TopicPermission};

use crate::expression::Matcher;

/// These two tags reach only the namespaces where their user has a permission, so they become scopes of that user.
const MANAGEMENT: &str = "management";
const POLICYMAKER: &str = "policymaker";

/// A tag whose rights are the same in every namespace, and so are a group's.
pub(crate) struct TagGroup {
    pub(crate) tag: &'static str,
    pub(crate) group: &'static str,
    /// What the group is made with when it is first needed.
    pub(crate) scopes: &'static [&'static str],
}

/// The names have a prefix, so that a tag never leads into a group that somebody made for another purpose.
pub(crate) const TAG_GROUPS: [TagGroup; 3] = [
    TagGroup { tag: "administrator", group: "admins", scopes: &[] },
    TagGroup {
        tag: "monitoring",
        group: "rabbitmq-monitoring",
        scopes: &[
            "queues:get in *",
            "exchanges:get in *",
            "connections:get in *",
            "channels:get in *",
            "policies:get in *",
            "namespaces:get",
            "metrics:get",
        ],
    },
    TagGroup { tag: "impersonator", group: "rabbitmq-impersonator", scopes: &["users:impersonate"] },
];

pub(crate) fn is_known_tag(tag: &str) -> bool {
    matches!(tag, MANAGEMENT | POLICYMAKER) || TAG_GROUPS.iter().any(|known| known.tag == tag)
}

/// The user's own scopes.
pub(crate) fn scopes_of(settings: &AccountSettings) -> Result<Vec<Scope>> {
    let mut scopes = Vec::new();
    for permission in &settings.permissions {
        scopes.extend(allowed_by(&settings.tags, permission)?);
    }
    for permission in &settings.topic_permissions {
        scopes.extend(denied_by(permission)?);
    }
    Ok(scopes)
}

fn allowed_by(tags: &[String], permission: &Permission) -> Result<Vec<Scope>> {
    use {Action::*, Kind::*};
    let matcher = |expression: &str| Matcher::of_names(expression).map_err(Error::invalid);
    let (configure, write) = (matcher(&permission.configure)?, matcher(&permission.write)?);
    let read = matcher(&permission.read)?;
    let all_if = |condition: bool| if condition { Matcher::Everything } else { Matcher::Nothing };
    let has = |tag: &str| tags.iter().any(|held| held == tag);
    let (sees, sets_policies) = (all_if(has(MANAGEMENT) || has(POLICYMAKER)), all_if(has(POLICYMAKER)));

    let mut scopes = Vec::new();
    for (kind, action, names) in [
        (Queues, Create, &configure),
        (Queues, Delete, &configure),
        (Exchanges, Create, &configure),
        (Exchanges, Delete, &configure),
        (Exchanges, Publish, &write),
        (Queues, Bind, &write),
        (Queues, Publish, &all_if(write.matches(DEFAULT_EXCHANGE))),
        (Queues, Consume, &read),
        (Queues, Purge, &read),
        (Exchanges, Bind, &read),
        (Queues, Get, &sees),
        (Exchanges, Get, &sees),
        (Policies, Get, &sees),
        (Policies, Update, &sets_policies),
    ] {
        let scope = Scope::new(kind, Some(action), &permission.namespace)?;
        // Or whoever may configure a queue would own it, and so could read it.
        let scope = if action == Create { scope.unowned()? } else { scope };
        match names {
            Matcher::Nothing => {}
            Matcher::Everything => scopes.push(scope),
            Matcher::Some(names) => scopes.push(scope.on(names.clone())?),
        }
    }
    if scopes.is_empty() {
        // Any permission lets its user connect. Here that takes a scope, so this is one over no queue.
        scopes.push(Scope::new(Queues, Some(Get), &permission.namespace)?.on("re:^$".parse()?)?);
    }
    Ok(scopes)
}

/// What is left of a permission for a user with these scopes: an expression that has lost one of its own reads as `^$`.
pub(crate) fn as_held(permission: &Permission, held: &BTreeSet<&Scope>) -> Permission {
    let [configure, write, read] = Default::default();
    let nothing = Permission { namespace: permission.namespace.clone(), configure, write, read };
    let left = |expression: &str, part: fn(&mut Permission) -> &mut String| {
        let mut alone = nothing.clone();
        expression.clone_into(part(&mut alone));
        let is_held = |scope: &Scope| scope.action() == Some(Action::Get) || held.contains(scope);
        let is_whole = allowed_by(&[], &alone).is_ok_and(|scopes| scopes.iter().all(is_held));
        if is_whole { expression } else { "^$" }.to_owned()
    };
    Permission {
        configure: left(&permission.configure, |alone| &mut alone.configure),
        write: left(&permission.write, |alone| &mut alone.write),
        read: left(&permission.read, |alone| &mut alone.read),
        namespace: permission.namespace.clone(),
    }
}

/// The same for a topic permission, whose scopes are denies: an expression that has lost its own reads as `.*`.
pub(crate) fn topic_as_held(permission: &TopicPermission, held: &BTreeSet<&Scope>) -> TopicPermission {
    let mut left = permission.clone();
    for lost in denied_by(permission).unwrap_or_default().iter().filter(|scope| !held.contains(scope)) {
        *if lost.action() == Some(Action::Publish) { &mut left.write } else { &mut left.read } = ".*".into();
    }
    left
}

/// A topic permission only restricts.
fn denied_by(permission: &TopicPermission) -> Result<Vec<Scope>> {
    let mut scopes = Vec::new();
    for (action, expression) in [(Action::Publish, &permission.write), (Action::Bind, &permission.read)] {
        let Matcher::Some(others) = Matcher::of_keys(expression).map_err(Error::invalid)?.inverted()? else {
            continue;
        };
        let scope = Scope::new(Kind::Exchanges, Some(action), &permission.namespace)?;
        scopes.push(scope.on(Pattern::literal(&permission.exchange)?)?.key(others)?.deny());
    }
    Ok(scopes)
}
