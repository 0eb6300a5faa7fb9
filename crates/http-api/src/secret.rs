//! Passwords in request bodies.

use serde::{Deserialize, Deserializer, de};
use zeroize::Zeroizing;

use crate::error::Result;

/// A password in a request: wiped on drop, and never quoted in an error, as serde would quote a number.
pub struct Secret(Zeroizing<String>);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)
            .map(|text| Self(text.into()))
            .map_err(|_| de::Error::custom("expected a string"))
    }
}

impl Secret {
    /// The password itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}
