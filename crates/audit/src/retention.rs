//! Which records outlive their file, and whose room they take.

use serde::{Deserialize, Serialize};

use crate::{Event, names};

/// Each share has room of its own, so that nothing in one can push a record out of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Share {
    Admins,
    Delegates,
    Users,
}

impl Share {
    /// `None` for all that is no lasting change: logins, refusals, and messages sent or read over HTTP.
    pub(crate) fn of(event: &Event) -> Option<Self> {
        let begins = |text: &Option<String>, prefix| text.as_ref().is_some_and(|text| text.starts_with(prefix));
        let is_administration = matches!(event.kind.as_deref(), Some("user" | "group" | "namespace" | "policy"));
        if event.event != names::CHANGE || begins(&event.action, "message.") {
            None
        } else if event.admin {
            Some(Self::Admins)
        } else if is_administration && (begins(&event.rule, "scope ") || begins(&event.rule, "root")) {
            Some(Self::Delegates)
        } else {
            Some(Self::Users)
        }
    }
}

/// A number of changes, by who made them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    /// By root and the members of `admins`.
    pub admins: u64,
    /// By others, to the users, groups, namespaces and policies that a scope lets them manage.
    pub delegates: u64,
    /// All other changes.
    pub users: u64,
}

impl Changes {
    pub(crate) fn count(&mut self, share: Share) {
        match share {
            Share::Admins => self.admins += 1,
            Share::Delegates => self.delegates += 1,
            Share::Users => self.users += 1,
        }
    }
}
