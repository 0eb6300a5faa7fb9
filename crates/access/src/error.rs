//! The error for text that is not a valid scope, pattern, subject or mode.

/// Input that cannot be used. The message names the cause and, where it can, what would be accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(crate) String);

/// Builds an [`Invalid`] from a format string.
macro_rules! invalid {
    ($($text:tt)*) => { $crate::Invalid(format!($($text)*)) };
}

pub(crate) use invalid;
