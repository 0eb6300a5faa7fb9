//! Those who hold rights: by immutable id in stored data, by name for people.

use std::{str::FromStr, sync::Arc};

use crate::Invalid;
use crate::error::invalid;

/// No realm holds a colon, so no outside user's name begins like this.
const VIA_PREFIX: &str = "via:";

/// A holder of rights, by an id that is never used again.
///
/// Stored as `user:7`, `group:1` or `outside:corp/alice`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum SubjectId {
    /// A stored user.
    #[display("user:{_0}")]
    User(u64),
    /// A group.
    #[display("group:{_0}")]
    Group(u64),
    /// A user whom an outside source vouches for, as `REALM/NAME`.
    #[display("outside:{_0}")]
    Outside(Arc<str>),
}

impl SubjectId {
    /// The id of the group `admins`.
    pub const ADMINS_ID: u64 = 1;
    /// The id of the group `apps`.
    pub const APPS_ID: u64 = 2;
    /// The group `admins`.
    pub const ADMINS: Self = Self::Group(Self::ADMINS_ID);
    /// The group `apps`.
    pub const APPS: Self = Self::Group(Self::APPS_ID);

    /// Under what the groups that `proxy` last asserted for this user are kept. They are apart from those of the
    /// user's own last login, so that a proxy can neither revive nor suspend a route that was not made through it.
    #[must_use]
    #[doc(hidden)]
    pub fn as_seen_by(&self, proxy: &Self) -> Self {
        Self::Outside(format!("{VIA_PREFIX}{proxy}\t{self}").into())
    }

    /// For a result of [`as_seen_by`](Self::as_seen_by), a text that stands for the proxy.
    #[doc(hidden)]
    pub fn seen_by(&self) -> Option<&str> {
        let Self::Outside(name) = self else { return None };
        Some(name.strip_prefix(VIA_PREFIX)?.split_once('\t')?.0)
    }
}

impl FromStr for SubjectId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.split_once(':') {
            Some(("user", id)) => id.parse().ok().map(Self::User),
            Some(("group", id)) => id.parse().ok().map(Self::Group),
            Some(("outside", name)) => Some(Self::Outside(name.into())),
            _ => None,
        }
        .ok_or_else(|| invalid!("{text:?} is not a subject id"))
    }
}

wardmq_sasl::serde_as_text!(SubjectId);

/// A holder of rights as people write it: `user:NAME`, `group:NAME`, or a bare name, which means a user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum SubjectName {
    /// A stored user, or an outside user if the name holds a `/`.
    #[display("user:{_0}")]
    User(Arc<str>),
    /// A group.
    #[display("group:{_0}")]
    Group(Arc<str>),
}

impl SubjectName {
    /// The user with this name.
    pub fn user(name: &str) -> Self {
        Self::User(name.into())
    }

    /// The group with this name.
    pub fn group(name: &str) -> Self {
        Self::Group(name.into())
    }

    /// The name without `user:` or `group:`.
    pub fn name(&self) -> &str {
        let (Self::User(name) | Self::Group(name)) = self;
        name
    }

    /// What the pattern of a `users` or `scopes` scope is matched against: `alice`, or `group:team`.
    pub fn as_target(&self) -> String {
        match self {
            Self::User(name) => name.to_string(),
            Self::Group(_) => self.to_string(),
        }
    }

    /// Refuses a name or a realm that begins or ends with a space or an invisible character.
    pub fn check_ends(&self) -> Result<(), Invalid> {
        self.name().splitn(2, '/').try_for_each(crate::check_name_ends)
    }

    pub(crate) fn user_name(&self) -> Option<&str> {
        match self {
            Self::User(name) => Some(name),
            Self::Group(_) => None,
        }
    }
}

impl FromStr for SubjectName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let subject = match text.strip_prefix("group:") {
            Some(name) => Self::group(name),
            None => Self::user(text.strip_prefix("user:").unwrap_or(text)),
        };
        let is_stored_name = |name: &str| !name.is_empty() && !name.contains([':', '/']);
        let valid = match (&subject, subject.name().split_once('/')) {
            (Self::User(_), Some((realm, name))) => is_stored_name(realm) && !name.is_empty(),
            _ => is_stored_name(subject.name()),
        };
        if !valid {
            return Err(invalid!("{text:?} is not a subject; write NAME, user:NAME, group:NAME or REALM/NAME"));
        }
        Ok(subject)
    }
}

wardmq_sasl::serde_as_text!(SubjectName);
