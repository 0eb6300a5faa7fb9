//! The error for text that is not a valid scope, pattern, subject or mode.

/// Input that cannot be used. The message names the cause and, where it can, what would be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

/// Builds an [`Invalid`] from a format string.
macro_rules! invalid {
    ($($text:tt)*) => { $crate::Invalid(format!($($text)*)) };
}

/// Stores a type as the text that it prints and parses.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use {invalid, serde_as_text};
