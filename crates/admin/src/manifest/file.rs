//! The file of `export` and `apply`: users, rights and topology, and never a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, Serialize};
use wardmq_access::{
    Kind, Limits, Mode, Modes, NamespaceSettings, Pattern, QueueType, Quota, Scope, Size, SubjectName,
};
use wardmq_sasl::AddressRange;
use wardmq_user_store::toml_text;
use wardmq_user_store::toml_text::Fault;

use super::entries::{
    BindingEntry, ExchangeEntry, GrantEntry, PolicyEntry, QueueEntry, default_namespace, is_default_namespace,
};
use crate::error::{Error, Result};
use crate::namespaces::parse_mode;

/// The newest format that this build reads, and the one that it writes.
pub(super) const FORMAT: u32 = 1;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Manifest {
    pub(super) format: Option<u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) namespaces: BTreeMap<String, NamespaceEntry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) groups: BTreeMap<String, GroupEntry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) teams: BTreeMap<String, TeamEntry>,
    /// Stored users, and outside users as `REALM/NAME`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) users: BTreeMap<String, UserEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) reservations: Vec<ReservationEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) exchanges: Vec<ExchangeEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) queues: Vec<QueueEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) bindings: Vec<BindingEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) policies: Vec<PolicyEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) grants: Vec<GrantEntry>,
}

/// The text of a manifest, for finding the line of an entry.
pub(super) struct Source(pub(super) String);

impl Source {
    /// Puts the line of the entry at `path` before the error, if there is a path.
    pub(super) fn blame(&self, path: &[impl AsRef<str>], error: Error) -> Error {
        let path: Vec<_> = path.iter().map(AsRef::as_ref).collect();
        let text = toml_text::decode(self.0.as_bytes()).ok().filter(|_| path.first().is_some_and(|it| !it.is_empty()));
        match text.and_then(|text| Fault::at(&text, toml_text::locate(&text, &path), "").line) {
            Some(line) => error.within(format_args!("line {line}")),
            None => error,
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TeamEntry {
    #[serde(default = "default_namespace", skip_serializing_if = "is_default_namespace")]
    pub(super) namespace: String,
    #[serde(default, deserialize_with = "toml_text::list")]
    pub(super) names: Vec<Pattern>,
    /// Left out, only the entries of users say who is in it.
    pub(super) members: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_rate: Option<NonZeroU32>,
    /// Besides those that every team has.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    pub(super) scopes: Vec<Scope>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NamespaceEntry {
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "mode")]
    pub(super) read_mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "mode")]
    pub(super) write_mode: Option<Mode>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) stamp: bool,
    #[serde(skip_serializing_if = "QueueType::is_classic")]
    pub(super) default_queue_type: QueueType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_connections: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_queues: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_rate: Option<NonZeroU32>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GroupEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_rate: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    pub(super) scopes: Vec<Scope>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UserEntry {
    /// Left out, it stays as it is, so that a routine `apply` does not undo an urgent `user disable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) enabled: Option<bool>,
    /// Paths, relative to the manifest. Left out, the user's credentials stay as they are.
    #[serde(skip_serializing)]
    pub(super) password_file: Option<String>,
    #[serde(skip_serializing)]
    pub(super) token_file: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    pub(super) addresses: Vec<AddressRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_connections: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_channels: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_queues: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_bytes: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_rate: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    pub(super) scopes: Vec<Scope>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReservationEntry {
    #[serde(default = "default_namespace")]
    pub(super) namespace: String,
    pub(super) pattern: Pattern,
    pub(super) owner: SubjectName,
}

fn mode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mode>, D::Error> {
    parse_mode(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// For the mistakes whose message does not say what to do.
fn hint_for(fault: &Fault, text: &str) -> Option<&'static str> {
    let line = fault.line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default().trim_start();
    let hints = [
        (line.starts_with('{'), "this looks like JSON; `wardmq import` reads RabbitMQ's definitions"),
        (["<<<<<<<", "=======", ">>>>>>>"].iter().any(|it| line.starts_with(it)), "this is git's mark of a conflict"),
        (
            line.starts_with('[') && fault.message.contains("expected a sequence"),
            "write two brackets, as in [[queues]]",
        ),
        (fault.message.contains("escape"), "put a text with backslashes in single quotes"),
    ];
    hints.into_iter().find_map(|(applies, hint)| applies.then_some(hint))
}

impl Manifest {
    pub(super) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<u32>,
        }
        let faulty = |fault: Fault| {
            let hint = hint_for(&fault, text);
            let error = fault
                .line
                .iter()
                .fold(Error::invalid(&fault.message), |it, line| it.within(format_args!("line {line}")));
            hint.into_iter().fold(error, Error::hint)
        };
        let text = &toml_text::decode(text.as_bytes()).map_err(faulty)?;
        // First, since a later format's new keys would be reported as typing mistakes.
        if let Versioned { format: Some(format) } = toml_text::parse(text).map_err(faulty)?
            && format != FORMAT
        {
            return Err(Error::invalid(format_args!(
                "the file has format {format}, and this version of WardMQ reads format {FORMAT}"
            )));
        }
        let manifest: Self = toml_text::parse(text).map_err(faulty)?;
        if (Self { format: manifest.format, ..Self::default() }) == manifest {
            return Err(Error::invalid("the file lists nothing").hint("start from what `wardmq export` prints"));
        }
        Ok(manifest)
    }

    /// Whether it speaks of users and their rights at large, so that pruning reaches those. Teams alone do not.
    pub(super) fn lists_users(&self) -> bool {
        !(self.namespaces.is_empty() && self.groups.is_empty() && self.users.is_empty() && self.reservations.is_empty())
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = (&str, Kind, &str)> {
        let queues = self.queues.iter().map(|entry| (&*entry.namespace, Kind::Queues, &*entry.name));
        queues.chain(self.exchanges.iter().map(|entry| (&*entry.namespace, Kind::Exchanges, &*entry.name)))
    }

    /// Those that its bindings and grants name.
    pub(super) fn resources_used(&self) -> impl Iterator<Item = (&str, Kind, &str)> {
        let ends = self.bindings.iter().flat_map(|entry| {
            let ends = entry.destination().into_iter().chain([(Kind::Exchanges, &*entry.source)]);
            ends.map(|(kind, name)| (&*entry.namespace, kind, name))
        });
        ends.chain(self.shared_resources())
    }

    /// Those that its grants name.
    pub(super) fn shared_resources(&self) -> impl Iterator<Item = (&str, Kind, &str)> {
        self.grants.iter().filter_map(|it| Some((&*it.namespace, it.kind.into(), it.name.as_deref()?)))
    }

    pub(super) fn namespaces_named(&self) -> BTreeSet<&str> {
        let of_teams = self.teams.values().map(|team| &team.namespace);
        let of_grants = self.grants.iter().map(|entry| &entry.namespace);
        let named = self.namespaces.keys().chain(of_teams).chain(of_grants).map(String::as_str);
        named.chain(self.entries().map(|(namespace, _)| namespace)).collect()
    }

    /// The list and the place of the first entry that bears on the topology of a namespace.
    pub(super) fn first_entry_in(&self, namespace: &str) -> Option<(&'static str, usize)> {
        self.entries().find(|(place, _)| *place == namespace).map(|(_, entry)| entry)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, (&'static str, usize))> {
        let of_one = self.grants.iter().map(|entry| entry.name.as_ref().map(|_| &entry.namespace));
        let lists: [(_, Vec<_>); 5] = [
            ("exchanges", self.exchanges.iter().map(|entry| Some(&entry.namespace)).collect()),
            ("queues", self.queues.iter().map(|entry| Some(&entry.namespace)).collect()),
            ("bindings", self.bindings.iter().map(|entry| Some(&entry.namespace)).collect()),
            ("policies", self.policies.iter().map(|entry| Some(&entry.namespace)).collect()),
            ("grants", of_one.collect()),
        ];
        lists.into_iter().flat_map(|(list, namespaces)| {
            namespaces.into_iter().enumerate().filter_map(move |(place, it)| Some((it?.as_str(), (list, place))))
        })
    }
}

impl NamespaceEntry {
    pub(super) fn of(settings: NamespaceSettings) -> Self {
        let NamespaceSettings { stamp, modes, limits, queue_type, .. } = settings;
        Self {
            read_mode: modes.read,
            write_mode: modes.write,
            stamp,
            default_queue_type: queue_type,
            max_connections: limits.connections,
            max_queues: limits.queues,
            max_bytes: limits.bytes,
            max_rate: limits.rate,
        }
    }

    pub(super) fn settings(&self) -> NamespaceSettings {
        let modes = Modes::new(self.read_mode, self.write_mode);
        let quota = Quota { bytes: self.max_bytes, rate: self.max_rate };
        NamespaceSettings::new(self.stamp, modes, Limits::new(self.max_connections, self.max_queues).with_quota(quota))
            .with_queue_type(self.default_queue_type)
    }
}

impl GroupEntry {
    pub(super) fn quota(&self) -> Quota {
        Quota { bytes: self.max_bytes, rate: self.max_rate }
    }
}

impl UserEntry {
    pub(super) fn limits(&self) -> Limits {
        Limits::new(self.max_connections, self.max_queues)
            .with_channels(self.max_channels)
            .with_quota(Quota { bytes: self.max_bytes, rate: self.max_rate })
    }
}
