//! Quotas on messages, and sizes as people write them.

use std::num::NonZeroU32;
use std::{fmt, str::FromStr};

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::Invalid;
use crate::error::invalid;

/// The quotas of a user, a group or a namespace. Unset means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// The size of the messages that its queues and exchanges may hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Size>,
    /// The messages that it may publish in a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<NonZeroU32>,
}

/// A number of bytes. It is written as a number, and also read from a text such as `64 MiB` or `2GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = text.replace(char::is_whitespace, " ").trim().to_ascii_lowercase();
        // `ByteSize` also takes "1.000 MB" and "5 M", "5 Mi", "1 000", which people read in two ways, and caps what is too large.
        let is_clear = !plain.contains('.') && plain.ends_with(|c: char| c == 'b' || c.is_ascii_digit());
        let with_unit =
            || plain.parse().ok().map(|ByteSize(bytes)| bytes).filter(|&bytes| is_clear && bytes < u64::MAX);
        plain
            .parse()
            .ok()
            .or_else(with_unit)
            .map(Self)
            .ok_or_else(|| invalid!("{text:?} is not a size; write a whole number and a unit, such as \"64 MiB\""))
    }
}

impl fmt::Display for Size {
    /// Rounded, for people.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number of bytes, or a size such as \"64 MiB\"")]
        enum Written {
            Number(u64),
            Text(String),
        }
        let size = match Written::deserialize(deserializer)? {
            Written::Number(bytes) => Self(bytes),
            Written::Text(text) => text.parse().map_err(de::Error::custom)?,
        };
        // TOML has no larger number, so the user file could not hold it.
        i64::try_from(size.0).map(|_| size).map_err(|_| de::Error::custom("a size must be under 8 EiB"))
    }
}
