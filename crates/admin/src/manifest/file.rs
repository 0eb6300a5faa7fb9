//! The file of `export` and `apply`: namespaces, groups, users, scopes and reservations, and never a secret.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, Serialize};
use wardmq_access::{
    DEFAULT_NAMESPACE, Limits, Mode, Modes, NamespaceSettings, Pattern, Quota, Scope, Size, SubjectName,
};
use wardmq_sasl::AddressRange;
use wardmq_user_store::toml_text;
use wardmq_user_store::toml_text::Fault;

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
    /// Stored users, and outside users as `REALM/NAME`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) users: BTreeMap<String, UserEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) reservations: Vec<ReservationEntry>,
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    pub(super) addresses: Vec<AddressRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_connections: Option<u32>,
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

pub fn default_namespace() -> String {
    DEFAULT_NAMESPACE.to_owned()
}

fn mode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mode>, D::Error> {
    parse_mode(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Manifest {
    pub(super) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<u32>,
        }
        let faulty = |fault: Fault| match fault.line {
            Some(line) => Error::invalid(format_args!("line {line}: {}", fault.message)),
            None => Error::invalid(fault.message),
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
}

impl NamespaceEntry {
    pub(super) fn of(settings: NamespaceSettings) -> Self {
        let NamespaceSettings { stamp, modes, limits, .. } = settings;
        Self {
            read_mode: modes.read,
            write_mode: modes.write,
            stamp,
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
            .with_quota(Quota { bytes: self.max_bytes, rate: self.max_rate })
    }
}
