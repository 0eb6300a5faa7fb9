//! What a right is about: a kind of thing and an action on it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::error::invalid;

/// A kind of thing that scopes are about. It prints in the plural, and parses in the singular too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
#[display("{}", self.as_str())]
pub enum Kind {
    /// Queues, by name.
    Queues,
    /// Exchanges, by name.
    Exchanges,
    /// Connections, by the name of their user.
    Connections,
    /// Channels, by the name of their user.
    Channels,
    /// Scopes and reservations, by the name of their holder.
    Scopes,
    /// Policies, by name.
    Policies,
    /// Users by name, and groups as `group:NAME`, in the whole broker.
    Users,
    /// Namespaces, by name.
    Namespaces,
    /// Log levels, in the whole broker.
    Loggers,
    /// The audit log.
    Audit,
    /// The broker's metrics.
    Metrics,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Queues,
        Self::Exchanges,
        Self::Connections,
        Self::Channels,
        Self::Scopes,
        Self::Policies,
        Self::Users,
        Self::Namespaces,
        Self::Loggers,
        Self::Audit,
        Self::Metrics,
    ];

    /// The name in a scope, such as `queues`.
    pub fn as_str(self) -> &'static str {
        self.names().0
    }

    /// The name of one, such as `queue`.
    pub fn singular(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Queues => ("queues", "queue"),
            Self::Exchanges => ("exchanges", "exchange"),
            Self::Connections => ("connections", "connection"),
            Self::Channels => ("channels", "channel"),
            Self::Scopes => ("scopes", "scope"),
            Self::Policies => ("policies", "policy"),
            Self::Users => ("users", "user"),
            Self::Namespaces => ("namespaces", "namespace"),
            Self::Loggers => ("loggers", "logger"),
            Self::Audit => ("audit", "audit"),
            Self::Metrics => ("metrics", "metric"),
        }
    }

    /// Every action that exists for this kind.
    pub fn actions(self) -> ActionSet {
        use Action::*;
        ActionSet::of(match self {
            Self::Queues => &[Create, Get, Publish, Consume, Purge, Bind, Delete, Grant, Proxy],
            Self::Exchanges => &[Create, Get, Publish, Bind, Delete, Grant, Proxy],
            Self::Connections | Self::Channels => &[Get, Close],
            Self::Scopes | Self::Policies | Self::Namespaces | Self::Loggers => &[Get, Update],
            Self::Users => &[Get, Update, Impersonate],
            Self::Audit | Self::Metrics => &[Get],
        })
    }

    /// The actions that an owner holds and that can be granted. Empty for all but queues and exchanges.
    pub fn grantable(self) -> ActionSet {
        match self {
            Self::Queues | Self::Exchanges => self.actions().intersection(ActionSet::GRANTABLE),
            _ => ActionSet::NONE,
        }
    }

    /// Whether its scopes go by a user's name, or by `group:NAME` for the members of a group.
    pub(crate) fn goes_by_user(self) -> bool {
        matches!(self, Self::Connections | Self::Channels | Self::Audit)
    }

    /// Whether its scopes hold for the whole broker rather than in a namespace.
    pub fn is_broker_wide(self) -> bool {
        matches!(self, Self::Users | Self::Namespaces | Self::Loggers | Self::Audit | Self::Metrics)
    }
}

impl FromStr for Kind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_named =
            |kind: &Self| kind.as_str().eq_ignore_ascii_case(text) || kind.singular().eq_ignore_ascii_case(text);
        Self::ALL.iter().copied().find(is_named).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|kind| kind.as_str()).collect();
            invalid!("unknown kind {text:?}; the kinds are {}", known.join(", "))
        })
    }
}

wardmq_sasl::serde_as_text!(Kind);

/// Something that can be allowed or denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
#[display("{}", self.as_str())]
pub enum Action {
    /// Declare a new queue or exchange under a name.
    Create,
    /// List or inspect.
    Get,
    /// Send messages to it.
    Publish,
    /// Take messages from a queue.
    Consume,
    /// Empty a queue.
    Purge,
    /// Bind from an exchange, or to a queue.
    Bind,
    /// Delete it.
    Delete,
    /// Give others the actions that one holds on it.
    Grant,
    /// Let a proxy's clients reach a name.
    Proxy,
    /// Close a connection or channel.
    Close,
    /// Add, change or remove.
    Update,
    /// Act under another user's name.
    Impersonate,
}

impl Action {
    /// Every action.
    pub const ALL: &[Self] = &[
        Self::Create,
        Self::Get,
        Self::Publish,
        Self::Consume,
        Self::Purge,
        Self::Bind,
        Self::Delete,
        Self::Grant,
        Self::Proxy,
        Self::Close,
        Self::Update,
        Self::Impersonate,
    ];

    /// The name in a scope, such as `publish`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Get => "get",
            Self::Publish => "publish",
            Self::Consume => "consume",
            Self::Purge => "purge",
            Self::Bind => "bind",
            Self::Delete => "delete",
            Self::Grant => "grant",
            Self::Proxy => "proxy",
            Self::Close => "close",
            Self::Update => "update",
            Self::Impersonate => "impersonate",
        }
    }
}

impl FromStr for Action {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.iter().copied().find(|action| action.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| invalid!("unknown action {text:?}; the actions are {}", ActionSet::of(Self::ALL)))
    }
}

wardmq_sasl::serde_as_text!(Action);

/// A set of actions. It prints as `publish,consume` and is stored as a list of names.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    derive_more::Display,
    derive_more::Debug,
)]
#[serde(from = "Vec<Action>", into = "Vec<Action>")]
#[display("{}", self.iter().map(Action::as_str).collect::<Vec<_>>().join(","))]
#[debug("{{{self}}}")]
pub struct ActionSet(u16);

impl ActionSet {
    /// The empty set.
    pub const NONE: Self = Self(0);
    pub(crate) const GRANTABLE: Self = Self::of(&[
        Action::Get,
        Action::Publish,
        Action::Consume,
        Action::Purge,
        Action::Bind,
        Action::Delete,
        Action::Grant,
    ]);
    /// What `KIND:*` leaves out, and only `admins` hand out.
    pub(crate) const SPECIAL: Self = Self::of(&[Action::Proxy, Action::Impersonate]);

    /// The set of these actions.
    pub const fn of(mut actions: &[Action]) -> Self {
        let mut bits = 0;
        while let [first, rest @ ..] = actions {
            bits |= 1 << *first as u16;
            actions = rest;
        }
        Self(bits)
    }

    /// Reads the `ACTION[,ACTION]` of a grant on a queue or an exchange. `*` means all that can be granted.
    pub fn parse_grant(kind: Kind, text: &str) -> Result<Self, Invalid> {
        let grantable = kind.grantable();
        text.split(',').map(str::trim).try_fold(Self::NONE, |set, word| match word.parse() {
            Ok(action) if grantable.contains(action) => Ok(set.union(Self::from(action))),
            _ if word == "*" => Ok(grantable),
            _ => Err(invalid!("{word:?} cannot be granted on {kind}; choose from {grantable}")),
        })
    }

    /// Whether it holds `action`.
    pub fn contains(self, action: Action) -> bool {
        !self.intersection(action.into()).is_empty()
    }

    /// Whether it holds nothing.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The actions in either set.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The actions in both sets.
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The actions that are not in `other`.
    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Its actions, in a fixed order.
    pub fn iter(self) -> impl Iterator<Item = Action> {
        Action::ALL.iter().copied().filter(move |action| self.contains(*action))
    }
}

impl From<Action> for ActionSet {
    fn from(action: Action) -> Self {
        Self::of(&[action])
    }
}

impl FromIterator<Action> for ActionSet {
    fn from_iter<I: IntoIterator<Item = Action>>(actions: I) -> Self {
        actions.into_iter().fold(Self::NONE, |set, action| set.union(action.into()))
    }
}

impl From<Vec<Action>> for ActionSet {
    fn from(actions: Vec<Action>) -> Self {
        Self::of(&actions)
    }
}

impl From<ActionSet> for Vec<Action> {
    fn from(set: ActionSet) -> Self {
        set.iter().collect()
    }
}
