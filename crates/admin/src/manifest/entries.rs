//! A manifest's entries for queues, exchanges, bindings, policies and grants.

use serde::{Deserialize, Serialize};
use wardmq_access::{Action, ActionSet, DEFAULT_NAMESPACE, Kind, Pattern, SubjectName};
use wardmq_user_store::toml_text::any_case;

use crate::error::{Error, Result};
use crate::resources::{ResourceKind, parse_actions};
use crate::table::Object;
use crate::topology;

pub fn default_namespace() -> String {
    DEFAULT_NAMESPACE.to_owned()
}

pub(super) fn is_default_namespace(name: &String) -> bool {
    name == DEFAULT_NAMESPACE
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QueueEntry {
    #[serde(default = "default_namespace", skip_serializing_if = "is_default_namespace")]
    pub(super) namespace: String,
    pub(super) name: String,
    /// Left out, it stays as it is, or is decided as for any new queue.
    pub(super) owner: Option<SubjectName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) durable: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) auto_delete: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) arguments: Object,
    /// Whose rights its route acts with, if an administrator applies it and they are not its owner's.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub(super) author: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExchangeEntry {
    #[serde(default = "default_namespace", skip_serializing_if = "is_default_namespace")]
    pub(super) namespace: String,
    pub(super) name: String,
    #[serde(rename = "type", deserialize_with = "any_case")]
    pub(super) kind: String,
    pub(super) owner: Option<SubjectName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) durable: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) auto_delete: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) internal: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) arguments: Object,
    /// Whose rights its route acts with, if an administrator applies it and they are not its owner's.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub(super) author: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BindingEntry {
    #[serde(default = "default_namespace", skip_serializing_if = "is_default_namespace")]
    pub(super) namespace: String,
    pub(super) source: String,
    /// Where it leads: one of these two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) exchange: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) arguments: Object,
    /// Whose rights its route acts with, if an administrator applies it and they are not its owner's.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub(super) author: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicyEntry {
    #[serde(default = "default_namespace", skip_serializing_if = "is_default_namespace")]
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) pattern: String,
    /// Whose rights it acts with, if not those of whoever applies the file.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub(super) author: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) apply_to: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) priority: i64,
    pub(super) definition: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GrantEntry {
    #[serde(default = "default_namespace", skip_serializing_if = "is_default_namespace")]
    pub(super) namespace: String,
    pub(super) subject: SubjectName,
    pub(super) actions: Vec<String>,
    #[serde(deserialize_with = "any_case")]
    pub(super) kind: ResourceKind,
    /// What it is on: one of these two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) on: Option<Pattern>,
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<Pattern>,
}

impl QueueEntry {
    /// The exchange and the key of the route in its arguments.
    pub(super) fn onward(&self) -> Option<(&str, Option<&str>)> {
        let text = |key| self.arguments.get(key)?.as_str();
        Some((text("x-dead-letter-exchange")?, text("x-dead-letter-routing-key")))
    }

    pub(super) fn plain(&self) -> topology::QueueEntry {
        let Self { name, durable, auto_delete, arguments, .. } = self.clone();
        topology::QueueEntry { vhost: None, name, durable: durable.unwrap_or(true), auto_delete, arguments }
    }
}

impl ExchangeEntry {
    pub(super) fn onward(&self) -> Option<(&str, Option<&str>)> {
        Some((self.arguments.get("alternate-exchange")?.as_str()?, None))
    }

    pub(super) fn plain(&self) -> topology::ExchangeEntry {
        let Self { name, kind, durable, auto_delete, internal, arguments, .. } = self.clone();
        let durable = durable.unwrap_or(true);
        topology::ExchangeEntry { vhost: None, name, kind, durable, auto_delete, internal, arguments }
    }
}

impl BindingEntry {
    /// All of it but its author.
    pub(super) fn identity(&self) -> String {
        serde_json::json!([self.namespace, self.source, self.queue, self.exchange, self.key, self.arguments])
            .to_string()
    }

    pub(super) fn destination(&self) -> Result<(Kind, &str)> {
        match (&self.queue, &self.exchange) {
            (Some(name), None) => Ok((Kind::Queues, name)),
            (None, Some(name)) => Ok((Kind::Exchanges, name)),
            _ => Err(Error::invalid("a binding leads to either a `queue` or an `exchange`")),
        }
    }

    pub(super) fn plain(&self) -> Result<topology::BindingEntry> {
        let ((kind, name), Self { source, key, arguments, .. }) = (self.destination()?, self.clone());
        let (destination, destination_type) = (name.into(), kind.singular().into());
        Ok(topology::BindingEntry { vhost: None, source, destination, destination_type, routing_key: key, arguments })
    }
}

impl PolicyEntry {
    pub(super) fn plain(&self) -> topology::PolicyEntry {
        let Self { name, pattern, apply_to, priority, definition, .. } = self.clone();
        topology::PolicyEntry { vhost: None, name, pattern, apply_to, priority, definition }
    }
}

impl GrantEntry {
    pub(super) fn words(actions: ActionSet) -> Vec<String> {
        actions.iter().map(Action::as_str).map(Into::into).collect()
    }

    /// An empty list says that there is to be no such grant.
    pub(super) fn actions(&self) -> Result<ActionSet> {
        if self.actions.is_empty() { Ok(ActionSet::NONE) } else { parse_actions(self.kind.into(), &self.actions) }
    }
}
