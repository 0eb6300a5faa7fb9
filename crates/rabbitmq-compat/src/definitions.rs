//! RabbitMQ's definitions file, from version 2 on. The same entries serve as the bodies of its routes.

use std::collections::BTreeMap;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use wardmq_access::{check_name_ends, check_pattern_ends};
use wardmq_admin::table::{Object, flag, object};
use wardmq_admin::{BindingEntry, Change, Error, ExchangeEntry, PolicyEntry, QueueEntry, Result, hide_password};
use wardmq_http_api::Secret;
use wardmq_user_store::{PasswordHash, Permission, TopicPermission};

use crate::body::flag_or_null;
use crate::expression::Matcher;
use crate::queue_type::{plain_name, typed_queues};

/// What is shown in place of a user's hash. Tools fail on `null`, and an empty one means no password.
pub(crate) const WITHHELD_HASH: &str = "(withheld)";

const LISTS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "parameters",
    "global_parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
];
/// Keys that describe the export, and define nothing.
const REMARKS: [&str; 11] = [
    "left_out",
    "rabbit_version",
    "rabbitmq_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
    "metadata",
];

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub(crate) struct Definitions {
    pub(crate) users: Vec<Named<UserEntry>>,
    pub(crate) vhosts: Vec<Named<VhostEntry>>,
    pub(crate) permissions: Vec<Held<PermissionEntry>>,
    pub(crate) topic_permissions: Vec<Held<TopicPermissionEntry>>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) global_parameters: Vec<Parameter>,
    pub(crate) policies: Vec<PolicyEntry>,
    #[serde(deserialize_with = "typed_queues")]
    pub(crate) queues: Vec<QueueEntry>,
    pub(crate) exchanges: Vec<ExchangeEntry>,
    pub(crate) bindings: Vec<BindingEntry>,
    /// Routes that an export left out, because an import would widen them to the importer's rights.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) left_out: Vec<String>,
    /// The rest is only in the export of one virtual host.
    #[serde(skip_serializing)]
    pub(crate) original_vhost_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) metadata: Option<Metadata>,
    #[serde(skip_serializing, deserialize_with = "object_or_pairs")]
    pub(crate) limits: Object,
    #[serde(skip)]
    pub(crate) unknown_keys: Vec<String>,
}

impl Definitions {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let unreadable =
            |error| Error::invalid(hide_password(&format!("this is not a definitions file that can be read: {error}")));
        let keys: BTreeMap<String, IgnoredAny> = serde_json::from_str(text).map_err(unreadable)?;
        let mut unknown_keys = Vec::new();
        for key in keys.keys().filter(|key| !LISTS.contains(&key.as_str())) {
            // Left out silently, `Topic_Permissions` would lift restrictions.
            if let Some(meant) = LISTS.iter().find(|list| key.trim().replace('-', "_").eq_ignore_ascii_case(list)) {
                return Err(Error::invalid(format_args!("unknown key {key:?}; did you mean {meant:?}?")));
            }
            if key != "limits" && !REMARKS.contains(&key.as_str()) {
                unknown_keys.push(key.clone());
            }
        }
        if !LISTS.iter().any(|list| keys.contains_key(*list)) {
            return Err(Error::invalid("this is not a definitions file: it has no users, vhosts, queues or exchanges")
                .hint("get one from RabbitMQ with `rabbitmqctl export_definitions FILE`"));
        }
        Ok(Self { unknown_keys, ..serde_json::from_str(text).map_err(unreadable)? })
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct Named<T> {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) entry: T,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct Held<T> {
    pub(crate) user: String,
    pub(crate) vhost: String,
    #[serde(flatten)]
    pub(crate) entry: T,
}

/// What is left out stays as it is.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub(crate) struct UserEntry {
    /// Empty means no password.
    #[serde(skip_serializing)]
    #[schema(value_type = Option<String>)]
    pub(crate) password: Option<Secret>,
    /// RabbitMQ's hash. Empty means no password. `null` and `(withheld)` keep the one that there is.
    #[serde(skip_serializing, deserialize_with = "given_hash")]
    pub(crate) password_hash: Option<Option<String>>,
    #[serde(skip_serializing)]
    pub(crate) hashing_algorithm: Option<String>,
    /// A list, or one string with commas.
    #[serde(deserialize_with = "tag_list")]
    pub(crate) tags: Option<Vec<String>>,
    /// What RabbitMQ 2 had in place of tags.
    #[serde(skip_serializing, deserialize_with = "flag")]
    pub(crate) administrator: bool,
    #[serde(deserialize_with = "some_object")]
    pub(crate) limits: Option<Object>,
}

impl UserEntry {
    pub(crate) fn tags(&self) -> Option<Vec<String>> {
        self.tags.clone().or_else(|| self.administrator.then(|| vec!["administrator".into()]))
    }

    fn hash_text(&self) -> Option<&str> {
        self.password_hash.as_ref()?.as_deref().filter(|hash| !hash.is_empty())
    }

    /// `None` if the entry has no hash, or an empty one.
    pub(crate) fn hash(&self) -> Result<Option<PasswordHash>> {
        let Some(hash) = self.hash_text() else { return Ok(None) };
        // Old exports name no algorithm, and RabbitMQ's default has changed. The length tells.
        let by_length = match hash.len() {
            28 => "md5",
            92 => "sha512",
            _ => "sha256",
        };
        Ok(Some(PasswordHash::from_rabbitmq(self.hashing_algorithm.as_deref().unwrap_or(by_length), hash)?))
    }

    pub(crate) fn has_foreign_hash(&self) -> bool {
        let is_known = |name: &str| ["sha256", "sha512", "md5"].iter().any(|end| name.to_lowercase().ends_with(end));
        self.hash_text().is_some() && self.hashing_algorithm.as_deref().is_some_and(|name| !is_known(name))
    }
}

/// What is left out stays as it is.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub(crate) struct VhostEntry {
    pub(crate) description: Option<String>,
    /// A list, or one string with commas.
    #[serde(deserialize_with = "tag_list")]
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) default_queue_type: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) metadata: Option<Metadata>,
    #[serde(skip_serializing, deserialize_with = "object_or_pairs")]
    pub(crate) limits: Object,
    /// WardMQ has no tracing.
    #[serde(skip_serializing, deserialize_with = "flag_or_null")]
    pub(crate) tracing: bool,
    /// WardMQ has no such protection.
    #[serde(skip_serializing, deserialize_with = "flag_or_null")]
    pub(crate) protected_from_deletion: bool,
}

impl VhostEntry {
    /// The settings that it turns on and WardMQ lacks, each with the reason to give.
    pub(crate) fn unsupported(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let is_protected =
            self.protected_from_deletion || self.metadata.as_ref().is_some_and(|it| it.protected_from_deletion);
        let protection = "WardMQ has no such protection; whoever holds namespaces:update on it can delete it";
        [
            (self.tracing, "tracing", "WardMQ does not trace messages"),
            (is_protected, "protected_from_deletion", protection),
        ]
        .into_iter()
        .filter_map(|(is_on, setting, reason)| is_on.then_some((setting, reason)))
    }

    /// Adds the namespace if need be, and sets its default type of queue. Returns whether it is new.
    pub(crate) fn put(&self, change: &mut Change, name: &str) -> Result<bool> {
        let current = change.directory().namespace(name).ok().map(|found| found.settings.queue_type);
        // With nothing to set, those who administer only what is inside a namespace can import into it.
        if current.is_none() {
            change.put_namespace(name, None, None)?;
        }
        let in_metadata = self.metadata.as_ref().and_then(|it| it.default_queue_type.as_ref());
        let given = self.default_queue_type.as_ref().or(in_metadata).map(|word| word.to_lowercase());
        let wanted =
            given.filter(|word| !["", "undefined"].contains(&word.as_str())).map(|word| plain_name(&word).parse());
        if let Some(wanted) = wanted.transpose()?.filter(|&wanted| wanted != current.unwrap_or_default()) {
            change.edit_namespace(name, |settings| {
                settings.queue_type = wanted;
                Ok(())
            })?;
        }
        Ok(current.is_none())
    }

    /// Sets the description and the tags, if they are given.
    pub(crate) fn describe(&self, change: &mut Change, name: &str) -> Result<()> {
        let Metadata { description, tags, .. } = self.metadata.clone().unwrap_or_default();
        let (description, tags) = (self.description.clone().or(description), self.tags.clone().or(tags));
        if description.is_some() || tags.is_some() {
            change.put_namespace(name, description, tags)?;
        }
        Ok(())
    }
}

#[derive(Clone, Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(crate) description: Option<String>,
    #[serde(deserialize_with = "tag_list")]
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) default_queue_type: Option<String>,
    #[serde(deserialize_with = "flag_or_null")]
    pub(crate) protected_from_deletion: bool,
}

/// Three regular expressions, which match anywhere in a name.
#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct PermissionEntry {
    pub(crate) configure: String,
    pub(crate) write: String,
    pub(crate) read: String,
}

impl PermissionEntry {
    pub(crate) fn check(&self) -> Result<()> {
        for expression in [&self.configure, &self.write, &self.read] {
            check_pattern_ends(expression)?;
            Matcher::of_names(expression).map_err(Error::invalid)?;
        }
        Ok(())
    }

    pub(crate) fn within(self, namespace: &str) -> Permission {
        let Self { configure, write, read } = self;
        Permission { namespace: namespace.into(), configure, write, read }
    }

    pub(crate) fn of(user: &str, Permission { namespace, configure, write, read }: Permission) -> Held<Self> {
        Held { user: user.into(), vhost: namespace, entry: Self { configure, write, read } }
    }
}

/// Two regular expressions over the routing keys of one exchange.
#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct TopicPermissionEntry {
    pub(crate) exchange: String,
    pub(crate) write: String,
    pub(crate) read: String,
}

impl TopicPermissionEntry {
    pub(crate) fn check(&self) -> Result<()> {
        check_name_ends(&self.exchange)?;
        for expression in [&self.write, &self.read] {
            check_pattern_ends(expression)?;
            Matcher::of_keys(expression).map_err(Error::invalid)?;
        }
        Ok(())
    }

    pub(crate) fn within(self, namespace: &str) -> TopicPermission {
        let Self { exchange, write, read } = self;
        TopicPermission { namespace: namespace.into(), exchange, write, read }
    }

    pub(crate) fn of(user: &str, TopicPermission { namespace, exchange, write, read }: TopicPermission) -> Held<Self> {
        Held { user: user.into(), vhost: namespace, entry: Self { exchange, write, read } }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
pub(crate) struct Parameter {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) component: String,
    #[serde(alias = "key")]
    pub(crate) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) vhost: Option<String>,
    #[serde(default, deserialize_with = "unpaired")]
    pub(crate) value: Value,
}

/// `rabbitmqctl` writes some objects as lists of `[key, value]`. Any other value stays as it is.
fn unpaired<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let pairs = Vec::<(String, Value)>::deserialize(&value).ok().filter(|pairs| !pairs.is_empty());
    Ok(pairs.map_or(value, Value::from_iter))
}

fn object_or_pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
    object(unpaired(deserializer)?).map_err(D::Error::custom)
}

/// The hash that stands in for a real one is as good as `null`.
fn given_hash<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Ok(Some(Option::<String>::deserialize(deserializer)?.filter(|hash| hash != WITHHELD_HASH)))
}

fn some_object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Object>, D::Error> {
    object_or_pairs(deserializer).map(Some)
}

fn tag_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    let tags: Vec<String> = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(tags) => tags.split(',').map(Into::into).collect(),
        other => serde_json::from_value(other).map_err(|_| D::Error::custom("tags are a list of strings"))?,
    };
    Ok(Some(tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()).map(Into::into).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_list_of_pairs_is_read_as_an_object() {
        let read = |value| serde_json::from_value::<Parameter>(json!({"name": "p", "value": value})).unwrap().value;
        assert_eq!(read(json!([["a", {"b": 1}], ["c", [1, 2]]])), json!({"a": {"b": 1}, "c": [1, 2]}));
        for value in [json!([]), json!([{"upstream": "a"}]), json!(["a", "b"]), json!([["a", 1, 2]]), json!("a")] {
            assert_eq!(read(value.clone()), value);
        }
    }

    #[test]
    fn a_password_of_the_wrong_type_is_not_quoted() {
        let error = Definitions::parse(r#"{"users": [{"name": "al", "password": 123456}]}"#).err().unwrap().to_string();
        assert!(error.contains("expected a string") && !error.contains("123456"), "{error}");
    }
}
