//! A stored password: its hash, and its SCRAM verifiers where those are enabled.

use std::time::SystemTime;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use wardmq_sasl::{ScramHash, ScramVerifier};

use crate::{Error, PasswordHash};

/// A longer password cannot be set, and is always wrong.
pub const MAX_PASSWORD_BYTES: usize = 1024;

/// One password of a user. [`Users::hash_password`](crate::Users::hash_password) makes one, as does a
/// [`PasswordHash`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Password {
    pub(crate) hash: PasswordHash,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::time::optional")]
    pub(crate) expires: Option<SystemTime>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) scram: Vec<Verifier>,
}

impl Password {
    /// The credential id, such as `password:3f9a0c11d2e4`.
    pub fn id(&self) -> String {
        self.hash.id()
    }

    /// Its hash.
    pub fn hash(&self) -> &PasswordHash {
        &self.hash
    }

    /// When a password that was kept during a rotation stops working.
    pub fn expires(&self) -> Option<SystemTime> {
        self.expires
    }

    /// Takes another form of the same password, if that replaces an imported hash or brings a missing verifier.
    pub(crate) fn improve(&mut self, same: Self) {
        let brings_verifier = same.scram.iter().any(|verifier| self.verifier(verifier.hash).is_none());
        if !same.hash.is_imported() && (self.hash.is_imported() || brings_verifier) {
            *self = Self { expires: self.expires, ..same };
        }
    }

    pub(crate) fn verifier(&self, hash: ScramHash) -> Option<&ScramVerifier> {
        let id = self.id();
        self.scram.iter().find(|verifier| verifier.hash == hash && verifier.password == id).map(|found| &found.keys)
    }
}

impl From<PasswordHash> for Password {
    fn from(hash: PasswordHash) -> Self {
        Self { hash, expires: None, scram: Vec::new() }
    }
}

/// As text: `PASSWORD-ID$MECHANISM$ITERATIONS$SALT$STORED-KEY$SERVER-KEY`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Verifier {
    /// The id of its password. Without it, the old password would live on through SCRAM when a hash is replaced by hand.
    pub(crate) password: String,
    pub(crate) hash: ScramHash,
    pub(crate) keys: ScramVerifier,
}

impl TryFrom<String> for Verifier {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let parse = || {
            let [password, mechanism, iterations, salt, stored_key, server_key] =
                text.split('$').collect::<Vec<_>>().try_into().ok()?;
            let decode = |part: &str| BASE64_STANDARD.decode(part).ok().filter(|bytes| !bytes.is_empty());
            let keys = ScramVerifier {
                iterations: iterations.parse().ok().filter(|&count| count > 0)?,
                salt: decode(salt)?,
                stored_key: decode(stored_key)?,
                server_key: decode(server_key)?,
            };
            Some(Self { password: password.into(), hash: ScramHash::of_mechanism(mechanism)?, keys })
        };
        parse()
            .ok_or_else(|| Error::Invalid("not a SCRAM verifier; remove it, and the next login makes it again".into()))
    }
}

impl From<Verifier> for String {
    fn from(Verifier { password, hash, keys }: Verifier) -> Self {
        let parts = [keys.salt, keys.stored_key, keys.server_key].map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("{password}${}${}${}", hash.mechanism(), keys.iterations, parts.join("$"))
    }
}
