//! What is recorded.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wardmq_access::{ALL_NAMESPACES, Actor, Denied};

/// Longer text is cut, so that a client cannot choose the size of a record.
const MAX_TEXT_BYTES: usize = 1024;
/// Of larger details, the largest members are replaced by a note of their size.
const MAX_DETAILS_BYTES: usize = 4096;

/// The values of [`Event::event`].
pub mod names {
    /// A login succeeded.
    pub const LOGIN: &str = "login";
    /// A login was refused.
    pub const LOGIN_REFUSED: &str = "login-refused";
    /// An outside source has ended a user's logins, or changed their groups.
    pub const LOGIN_RECHECKED: &str = "login-rechecked";
    /// An operation was refused.
    pub const REFUSED: &str = "refused";
    /// An operation was allowed only because the mode is `audit`.
    pub const WOULD_REFUSE: &str = "would-refuse";
    /// Something was changed.
    pub const CHANGE: &str = "change";
    /// A route lost the right behind it.
    pub const ROUTE_SUSPENDED: &str = "route-suspended";
    /// A suspended route is live again.
    pub const ROUTE_RESUMED: &str = "route-resumed";
    /// The log's own news: a half-written record was removed, records were lost, or files rotated out.
    pub const LOG: &str = "log";
    /// All of the above.
    pub const ALL: &[&str] =
        &[LOGIN, LOGIN_REFUSED, LOGIN_RECHECKED, REFUSED, WOULD_REFUSE, CHANGE, ROUTE_SUSPENDED, ROUTE_RESUMED, LOG];
}

/// Something that happened. Start from a constructor, and set what else is known. Never put a secret in one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event {
    /// One of [`names`].
    pub event: String,
    /// Who did it, or whom a refused login named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// Whether they made this change as root or a member of `admins`, with all of those rights.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) admin: bool,
    /// Who makes a change, until the log has worked out `admin`.
    #[serde(skip)]
    pub(crate) author: Option<Actor>,
    /// The public id of their credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    /// The proxy that they came through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// The client's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<SocketAddr>,
    /// What was done or tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// The namespace of the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The kind of the target, such as `queue`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The name of the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The routing key, if it was the key that was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The rule that decided, or the reason for a refused login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Anything else, such as the content of a change.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
    /// Set on a change that every member of a cluster has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shared: Option<Mark>,
}

/// A change's place among all that a cluster has shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub cluster: u64,
    pub number: u64,
}

impl Event {
    /// An event with only its name, one of [`names`].
    pub fn new(event: &str) -> Self {
        Self { event: event.into(), ..Self::default() }
    }

    /// A login that succeeded.
    pub fn login(name: &str, credential: &str, address: Option<SocketAddr>) -> Self {
        Self { actor: Some(name.into()), credential: Some(credential.into()), address, ..Self::new(names::LOGIN) }
    }

    /// A login that was refused.
    pub fn login_refused(name: &str, reason: &str, address: Option<SocketAddr>) -> Self {
        Self { actor: Some(name.into()), address, ..Self::new(names::LOGIN_REFUSED) }.with_rule(reason)
    }

    /// A change, with an action such as `user.add`.
    pub fn change(who: &Actor, action: &str) -> Self {
        Self { action: Some(action.into()), author: Some(who.clone()), ..Self::new(names::CHANGE) }.by(who)
    }

    pub(crate) fn refusal(event: &str, denied: &Denied) -> Self {
        let mut details = Value::Null;
        if let Some(owner) = denied.owner() {
            details["owner"] = json!(owner);
        }
        if denied.rule().is_bound() {
            details["bound"] = true.into();
        }
        Self {
            details,
            action: Some(denied.need().to_string()),
            namespace: Some(denied.namespace()).filter(|name| *name != ALL_NAMESPACES).map(str::to_owned),
            key: denied.key().map(str::to_owned),
            ..Self::new(event).by(denied.actor()).on(denied.kind().singular(), denied.name()).with_rule(denied.rule())
        }
    }

    /// Sets the actor, with their credential id, proxy and address.
    #[must_use]
    pub fn by(self, who: &Actor) -> Self {
        Self {
            actor: Some(who.name().into()),
            credential: Some(who.credential()).filter(|id| !id.is_empty()).map(str::to_owned),
            via: who.via().map(|proxy| proxy.name().into()),
            address: who.address(),
            ..self
        }
    }

    /// Sets the target.
    #[must_use]
    pub fn on(self, kind: &str, name: &str) -> Self {
        Self { kind: Some(kind.into()), target: Some(name.into()), ..self }
    }

    /// Sets the target's namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Sets the rule.
    #[must_use]
    pub fn with_rule(self, rule: impl ToString) -> Self {
        Self { rule: Some(rule.to_string()), ..self }
    }

    /// Sets the details.
    #[must_use]
    pub fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    pub(crate) fn trimmed(mut self) -> Self {
        self.author = None;
        shrink(&mut self.details);
        let Self { actor, credential, via, action, namespace, kind, target, key, rule, .. } = &mut self;
        for text in [actor, credential, via, action, namespace, kind, target, key, rule].into_iter().flatten() {
            if text.len() > MAX_TEXT_BYTES {
                *text = format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
            }
        }
        self
    }
}

/// The largest go first, so that padding in one member cannot hide what the others say.
fn shrink(details: &mut Value) {
    let size = |value: &Value| value.to_string().len();
    let omitted = |value: &Value| match value {
        Value::Array(items) => json!({ "omitted_bytes": size(value), "omitted_items": items.len() }),
        _ => json!({ "omitted_bytes": size(value) }),
    };
    let mut total = if details.is_null() { 0 } else { size(details) };
    if total <= MAX_DETAILS_BYTES {
        return;
    }
    let whole = json!({ "omitted_bytes": total });
    let members = details.as_object_mut().into_iter().flat_map(|members| members.values_mut());
    let mut members: Vec<_> = members.map(|member| (size(member), member)).collect();
    members.sort_by_key(|(bytes, _)| *bytes);
    while total > MAX_DETAILS_BYTES
        && let Some((bytes, member)) = members.pop()
    {
        *member = omitted(member);
        total = total - bytes + size(member);
    }
    if total > MAX_DETAILS_BYTES {
        *details = whole;
    }
}

/// One line of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The format of this line.
    pub version: u32,
    /// Its place in the log, counted from 1.
    pub seq: u64,
    /// When it happened, in RFC 3339. For a summary, when it last did.
    pub time: String,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
    /// For a summary: how many times it happened besides those already recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The hash of the record before.
    pub prev: String,
    /// The hash of this record.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hash: String,
}
