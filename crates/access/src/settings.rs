//! Modes, stamping and limits.

use std::{num::NonZeroU32, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::error::invalid;
use crate::{Action, Invalid, Kind, Quota, Size};

/// What becomes of a refusal. Ordered from strict to lax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
#[display(rename_all = "lowercase")]
pub enum Mode {
    /// Refuse, and record it.
    #[default]
    Enforce,
    /// Allow, and record what would be refused.
    Audit,
    /// Allow.
    Off,
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "enforce" => Ok(Self::Enforce),
            "audit" => Ok(Self::Audit),
            "off" => Ok(Self::Off),
            _ => Err(invalid!("unknown mode {text:?}; the modes are enforce, audit and off")),
        }
    }
}

wardmq_sasl::serde_as_text!(Mode);

/// The modes for reading and for writing. One that is unset is inherited: a namespace's from the broker,
/// and the broker's is `enforce`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Modes {
    /// For `consume`, and `bind` on an exchange.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read: Option<Mode>,
    /// For `create`, `publish`, `purge`, `delete`, and `bind` on a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<Mode>,
}

impl Modes {
    /// Modes from their parts.
    pub fn new(read: Option<Mode>, write: Option<Mode>) -> Self {
        Self { read, write }
    }

    /// The same mode for reading and writing.
    pub fn both(mode: Mode) -> Self {
        Self { read: Some(mode), write: Some(mode) }
    }

    /// These modes, with the unset ones taken from `fallback`.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self { read: self.read.or(fallback.read), write: self.write.or(fallback.write) }
    }

    /// The mode that governs an action. Administration is always enforced.
    pub fn of(self, kind: Kind, action: Action) -> Mode {
        use Action::*;
        match (kind, action) {
            (Kind::Queues, Consume) | (Kind::Exchanges, Bind) => self.read,
            (Kind::Queues | Kind::Exchanges, Create | Publish | Purge | Bind | Delete) => self.write,
            _ => None,
        }
        .unwrap_or_default()
    }

    /// The mode for operations that any one action is enough for.
    pub(crate) fn laxest(self) -> Mode {
        self.read.max(self.write).unwrap_or_default()
    }
}

/// How much a namespace or a user may have at once. Unset means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
    /// Open channels, over all connections. Only a user has this limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channels: Option<u32>,
    /// Queues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queues: Option<u32>,
    /// The size of the messages that its queues and exchanges hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Size>,
    /// Messages published in a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<NonZeroU32>,
}

impl Limits {
    /// Limits on connections and on queues.
    pub fn new(connections: Option<u32>, queues: Option<u32>) -> Self {
        Self { connections, queues, ..Self::default() }
    }

    /// These limits, with another on channels.
    #[must_use]
    pub fn with_channels(self, channels: Option<u32>) -> Self {
        Self { channels, ..self }
    }

    /// The limits on messages.
    pub fn quota(self) -> Quota {
        Quota { bytes: self.bytes, rate: self.rate }
    }

    /// These limits, with other ones on messages.
    #[must_use]
    pub fn with_quota(self, Quota { bytes, rate }: Quota) -> Self {
        Self { bytes, rate, ..self }
    }
}

/// What `x-queue-type` asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display("{}", self.word())]
#[non_exhaustive]
pub enum QueueType {
    /// Each message goes to one consumer, and is gone once it is acknowledged.
    #[default]
    Classic,
    /// The same, always durable, and counting deliveries.
    Quorum,
    /// Every consumer may read every message, until retention removes it.
    Stream,
}

impl QueueType {
    /// Every type.
    pub const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    /// Its name in `x-queue-type`.
    pub fn word(self) -> &'static str {
        ["classic", "quorum", "stream"][self as usize]
    }

    /// Whether it is the type of a queue that names none.
    pub fn is_classic(&self) -> bool {
        *self == Self::Classic
    }
}

impl FromStr for QueueType {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known = Self::ALL.into_iter().find(|it| it.word().eq_ignore_ascii_case(text));
        known.ok_or_else(|| invalid!("unknown queue type {text:?}; the types are classic, quorum and stream"))
    }
}

wardmq_sasl::serde_as_text!(QueueType);

/// The settings of one namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NamespaceSettings {
    /// Whether the broker writes the publisher's name and credential id on each message.
    pub stamp: bool,
    /// Its modes, where they differ from the broker's.
    pub modes: Modes,
    /// Its limits.
    pub limits: Limits,
    /// The type of a durable queue that is declared without one.
    #[serde(skip_serializing_if = "QueueType::is_classic")]
    pub queue_type: QueueType,
}

impl NamespaceSettings {
    /// Settings from their parts.
    pub fn new(stamp: bool, modes: Modes, limits: Limits) -> Self {
        Self { stamp, modes, limits, queue_type: QueueType::Classic }
    }

    /// These settings, with another default type of queue.
    #[must_use]
    pub fn with_queue_type(self, queue_type: QueueType) -> Self {
        Self { queue_type, ..self }
    }
}
