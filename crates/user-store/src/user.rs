//! A stored user.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use wardmq_access::{Limits, SubjectId, UserEntry};
use wardmq_sasl::{AddressRange, StoredUser};

use crate::record::is_default;
use crate::{Password, Scopes, Token, time};

/// A stored user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub(crate) id: u64,
    pub(crate) name: String,
    /// A disabled user cannot log in and holds no rights.
    pub enabled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) password: Option<Password>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) old_password: Option<Password>,
    /// The ids of the user's groups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: BTreeSet<u64>,
    /// The user's own scopes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scopes: Scopes,
    /// The user's tokens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens: Vec<Token>,
    /// Where the user may come from. Empty means anywhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub addresses: Vec<AddressRange>,
    /// How much the user may have at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// RabbitMQ's tags, kept so that they read back as they were given. They carry no rights; groups do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// RabbitMQ's permissions, kept so that they read back as they were given. They carry no rights; scopes do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub permissions: Vec<Permission>,
    /// RabbitMQ's topic permissions, kept likewise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topic_permissions: Vec<TopicPermission>,
}

/// RabbitMQ's three regular expressions for one virtual host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    /// The virtual host.
    pub namespace: String,
    /// What may be declared and deleted.
    pub configure: String,
    /// What may be written to.
    pub write: String,
    /// What may be read from.
    pub read: String,
}

/// RabbitMQ's two regular expressions over the routing keys of one topic exchange.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicPermission {
    /// The virtual host.
    pub namespace: String,
    /// The exchange.
    pub exchange: String,
    /// The keys that may be published with.
    pub write: String,
    /// The keys that may be bound.
    pub read: String,
}

impl User {
    pub(crate) fn new(id: u64, name: &str) -> Self {
        Self { id, name: name.into(), enabled: true, ..Self::default() }
    }

    /// Immutable, and never used again.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The user as a holder of rights.
    pub fn subject(&self) -> SubjectId {
        SubjectId::User(self.id)
    }

    /// The user's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The current password, if the user has one.
    pub fn password(&self) -> Option<&Password> {
        self.password.as_ref()
    }

    /// The password kept from a rotation, until it expires.
    pub fn old_password(&self) -> Option<&Password> {
        self.old_password.as_ref().filter(|old| old.expires.is_some_and(|expires| expires > SystemTime::now()))
    }

    /// Replaces or removes the password. With `keep_old`, the one that it replaces works for that much longer.
    /// One that was kept from an earlier rotation stops working.
    ///
    /// The current password, given again, replaces nothing, and `keep_old` can then only shorten a rotation.
    pub fn set_password(&mut self, password: Option<Password>, keep_old: Option<Duration>) {
        let expires = keep_old.map(time::from_now);
        if self.password().map(Password::id) == password.as_ref().map(Password::id) {
            if let Some((current, again)) = self.password.as_mut().zip(password) {
                current.improve(again);
            }
            if let Some(old) = self.old_password.as_mut().filter(|_| expires.is_some()) {
                old.expires = old.expires.min(expires);
            }
            return;
        }
        let replaced = std::mem::replace(&mut self.password, password.map(|new| Password { expires: None, ..new }));
        self.old_password = replaced.filter(|_| expires.is_some()).map(|old| Password { expires, ..old });
    }

    /// The passwords that work, the current one first.
    pub(crate) fn passwords(&self) -> impl Iterator<Item = &Password> {
        self.password().into_iter().chain(self.old_password())
    }

    pub(crate) fn passwords_mut(&mut self) -> impl Iterator<Item = &mut Password> {
        self.password.iter_mut().chain(&mut self.old_password)
    }

    pub(crate) fn entry(&self) -> UserEntry {
        let mut entry = UserEntry::new(&self.name);
        entry.enabled = self.enabled;
        entry.groups = self.groups.iter().copied().collect();
        entry.limits = self.limits;
        entry.addresses.clone_from(&self.addresses);
        let passwords = self.passwords().map(|password| (password.id(), password.expires));
        entry.credentials =
            passwords.chain(self.tokens.iter().map(|token| (token.id.clone(), token.expires))).collect();
        let bounded = self.tokens.iter().filter(|token| !token.made_by.is_empty());
        entry.makers = bounded.map(|token| (token.id.clone(), token.made_by.clone())).collect();
        entry
    }

    pub(crate) fn without_secrets(&self) -> StoredUser {
        let mut user = StoredUser::new(self.id, &self.name);
        user.enabled = self.enabled;
        user.addresses.clone_from(&self.addresses);
        user
    }
}
