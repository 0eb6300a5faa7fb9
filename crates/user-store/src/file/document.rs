//! The shape of the user file, in which things refer to each other by name.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use wardmq_access::{DEFAULT_NAMESPACE, Limits, Modes, Pattern, Quota, Scope, SubjectId, SubjectName};
use wardmq_sasl::AddressRange;

use crate::password::Verifier;
use crate::record::{Item, is_default};
use crate::toml_text::list;
use crate::{Error, Password, PasswordHash, Permission, Record, Token, TopicPermission, User};

pub(super) const FORMAT: u32 = 1;

const INTRODUCTION: &str = "\
# WardMQ's users. After an edit, run `wardmq config check` and send the broker SIGHUP.
# Leave `id` out of a user or group that you add. Queues and exchanges belong to ids, so never copy or change one.

";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Document {
    pub(super) format: Option<u32>,
    /// Without the table there is just `/`.
    pub(super) namespaces: Option<BTreeMap<String, NamespaceTable>>,
    pub(super) groups: BTreeMap<String, GroupTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) users: BTreeMap<String, UserTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) outside_users: BTreeMap<String, OutsiderTable>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) reservations: Vec<ReservationTable>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) pattern_grants: Vec<GrantTable>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NamespaceTable {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) description: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) stamp: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) default_queue_type: wardmq_access::QueueType,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) modes: Modes,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) limits: Limits,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GroupTable {
    pub(super) id: Option<u64>,
    /// Without the key, a built-in group has its initial scopes.
    #[serde(deserialize_with = "list")]
    pub(super) scopes: Option<Vec<Scope>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) limits: Quota,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UserTable {
    pub(super) id: Option<u64>,
    pub(super) enabled: Option<bool>,
    pub(super) password_hash: Option<PasswordHash>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) scram: Vec<Verifier>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) groups: Vec<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "list")]
    pub(super) scopes: Vec<Scope>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "list")]
    pub(super) addresses: Vec<AddressRange>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) limits: Limits,
    pub(super) old_password: Option<Password>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tokens: Vec<Token<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) permissions: Vec<Permission>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) topic_permissions: Vec<TopicPermission>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OutsiderTable {
    #[serde(deserialize_with = "list")]
    pub(super) scopes: Vec<Scope>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReservationTable {
    #[serde(default = "default_namespace")]
    pub(super) namespace: String,
    pub(super) pattern: Pattern,
    pub(super) owner: SubjectName,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GrantTable {
    pub(super) owner: SubjectName,
    pub(super) subject: SubjectName,
    pub(super) scope: Scope,
    /// An id, since the giver may be gone.
    pub(super) giver: Option<SubjectId>,
}

fn default_namespace() -> String {
    DEFAULT_NAMESPACE.into()
}

/// The text of a file that holds `records`, but for the notes among them.
pub(super) fn write<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> Result<String, Error> {
    let named = records.clone().filter_map(|record| match &record.0 {
        Item::User(user) => Some((user.subject(), user.name())),
        Item::Group(group) => Some((group.subject(), group.name())),
        _ => None,
    });
    let names: HashMap<_, _> = named.collect();
    let name_of = |id| names.get(&id).map(|name| name.to_string()).ok_or_else(|| Error::not_found("subject", id));
    let subject_name = |subject: &SubjectId| match subject {
        SubjectId::Outside(name) => Ok(SubjectName::user(name)),
        SubjectId::User(_) => name_of(subject.clone()).map(|name| SubjectName::user(&name)),
        SubjectId::Group(_) => name_of(subject.clone()).map(|name| SubjectName::group(&name)),
    };
    let mut document = Document { format: Some(FORMAT), ..Document::default() };
    let namespaces = document.namespaces.insert(BTreeMap::new());
    for record in records {
        match &record.0 {
            Item::Namespace(namespace) => {
                let settings = namespace.settings;
                let table = NamespaceTable {
                    description: namespace.description.clone(),
                    tags: namespace.tags.clone(),
                    stamp: settings.stamp,
                    default_queue_type: settings.queue_type,
                    modes: settings.modes,
                    limits: settings.limits,
                };
                namespaces.insert(namespace.name.clone(), table);
            }
            Item::Group(group) => {
                let table = GroupTable {
                    id: Some(group.id),
                    scopes: Some(group.scopes.iter().cloned().collect()),
                    limits: group.limits,
                };
                document.groups.insert(group.name.clone(), table);
            }
            Item::User(user) => {
                document.users.insert(user.name.clone(), user_table(user, name_of)?);
            }
            Item::Outsider(outsider) => {
                document
                    .outside_users
                    .insert(outsider.name.clone(), OutsiderTable { scopes: outsider.scopes.iter().cloned().collect() });
            }
            Item::Reservation(reservation) => document.reservations.push(ReservationTable {
                namespace: reservation.namespace.clone(),
                pattern: reservation.pattern.clone(),
                owner: subject_name(&reservation.owner)?,
            }),
            Item::PatternGrant(grant) => document.pattern_grants.push(GrantTable {
                owner: subject_name(&grant.owner)?,
                subject: subject_name(&grant.subject)?,
                scope: grant.scope.clone(),
                giver: grant.giver.clone(),
            }),
            Item::LastLogin(_) | Item::TokenUse(_) | Item::ProxyUse(_) | Item::Installation(_) => {}
        }
    }
    let text = toml::to_string_pretty(&document).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok([INTRODUCTION, &text].concat())
}

fn user_table(user: &User, name_of: impl Fn(SubjectId) -> Result<String, Error>) -> Result<UserTable, Error> {
    let User {
        id,
        name: _,
        enabled,
        password,
        old_password,
        groups,
        scopes,
        tokens,
        addresses,
        limits,
        tags,
        permissions,
        topic_permissions,
    } = user.clone();
    let mut groups = groups.into_iter().map(|id| name_of(SubjectId::Group(id))).collect::<Result<Vec<_>, _>>()?;
    groups.sort();
    let token_table = |token: Token| {
        let via = token.via.map(|id| name_of(SubjectId::User(id))).transpose()?;
        Ok(token.with_via(via))
    };
    let (password_hash, scram) = password.map(|password| (password.hash, password.scram)).unzip();
    Ok(UserTable {
        id: Some(id),
        enabled: Some(enabled),
        password_hash,
        scram: scram.unwrap_or_default(),
        tokens: tokens.into_iter().map(token_table).collect::<Result<_, Error>>()?,
        groups,
        scopes: scopes.iter().cloned().collect(),
        addresses,
        tags,
        limits,
        old_password,
        permissions,
        topic_permissions,
    })
}
