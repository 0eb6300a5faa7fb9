//! Kerberos's names.

use std::fmt;

use crate::der::{Der, Result};

/// `alice/admin@EXAMPLE.ORG` has the parts `alice` and `admin`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Principal {
    pub(crate) parts: Vec<String>,
    pub(crate) realm: String,
}

impl Principal {
    /// In every message the realm is one field, and the `PrincipalName` is the next.
    pub(crate) fn read(message: &Der, realm_field: u64) -> Result<Self> {
        let parts = message.field(realm_field + 1)?.field(1)?.items()?.iter().map(Der::text).collect::<Result<_>>()?;
        Ok(Self { parts, realm: message.field(realm_field)?.text()? })
    }

    /// Whether no other principal is written the same way.
    pub(crate) fn is_unambiguous(&self) -> bool {
        let is_plain = |part: &String| !part.is_empty() && !part.contains(['/', '@', '\\']);
        !self.parts.is_empty() && self.parts.iter().chain([&self.realm]).all(is_plain)
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}@{}", self.parts.join("/"), self.realm))
    }
}
