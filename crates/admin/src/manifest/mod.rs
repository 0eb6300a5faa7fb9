//! The file of `export` and `apply`: namespaces, groups, users, scopes and reservations, and never a secret.

mod apply;
mod diff;
mod export;
mod plan;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use wardmq_access::{DEFAULT_NAMESPACE, Limits, Mode, Modes, NamespaceSettings, Pattern, Scope, SubjectName};
use wardmq_sasl::AddressRange;
use wardmq_user_store::toml_text::{self, Fault};

pub(crate) use self::apply::{Applied, ApplyOptions};
pub(crate) use self::export::Export;
use crate::error::{Error, Result};
use crate::service::namespaces::parse_mode;

/// The newest format that this build reads, and the one that it writes.
const FORMAT: u32 = 1;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Manifest {
    format: Option<u32>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    namespaces: BTreeMap<String, NamespaceEntry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    groups: BTreeMap<String, GroupEntry>,
    /// Stored users, and outside users as `REALM/NAME`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    users: BTreeMap<String, UserEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reservations: Vec<ReservationEntry>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NamespaceEntry {
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "mode")]
    read_mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "mode")]
    write_mode: Option<Mode>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stamp: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_connections: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_queues: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GroupEntry {
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    scopes: Vec<Scope>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UserEntry {
    /// Left out, it stays as it is, so that a routine `apply` does not undo an urgent `user disable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    addresses: Vec<AddressRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_connections: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_queues: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "toml_text::list")]
    scopes: Vec<Scope>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ReservationEntry {
    #[serde(default = "default_namespace")]
    namespace: String,
    pattern: Pattern,
    owner: SubjectName,
}

pub(crate) fn default_namespace() -> String {
    DEFAULT_NAMESPACE.to_owned()
}

fn mode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mode>, D::Error> {
    parse_mode(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Manifest {
    fn parse(text: &str) -> Result<Self> {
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
    fn of(settings: NamespaceSettings) -> Self {
        let NamespaceSettings { stamp, modes, limits, .. } = settings;
        Self {
            read_mode: modes.read,
            write_mode: modes.write,
            stamp,
            max_connections: limits.connections,
            max_queues: limits.queues,
        }
    }

    fn settings(&self) -> NamespaceSettings {
        let modes = Modes::new(self.read_mode, self.write_mode);
        NamespaceSettings::new(self.stamp, modes, Limits::new(self.max_connections, self.max_queues))
    }
}
