//! Tokens: `wmq_`, a public id, `_` and a random secret. Only a SHA-256 hash is stored, which is enough for a secret
//! that cannot be guessed.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use wardmq_access::Maker;
use wardmq_sasl::TOKEN_PREFIX;
use zeroize::Zeroizing;

use crate::{Error, random, time};

const ID_PREFIX: &str = "token:";
const ID_BYTES: usize = 6;
const SECRET_BYTES: usize = 24;

/// A token of one user, without its secret. The user file names its proxy, where all else holds an id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token<Proxy = u64> {
    pub(crate) id: String,
    pub(crate) sha256: TokenHash,
    /// When it was made.
    #[serde(with = "time")]
    pub created: SystemTime,
    /// When it stops working.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::optional")]
    pub expires: Option<SystemTime>,
    /// The scopes that it is narrowed to, as text. An empty list allows nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<Vec<String>>,
    /// The id of the proxy's user, if it was made for a proxy. Such a token is refused in a direct login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Proxy>,
    /// Those whose rights it never exceeds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made_by: Vec<Maker>,
    /// What it is for, in its maker's words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl<A> Token<A> {
    pub(crate) fn with_via<B>(self, via: Option<B>) -> Token<B> {
        let Self { id, sha256, created, expires, only, via: _, made_by, note } = self;
        Token { id, sha256, created, expires, only, via, made_by, note }
    }
}

impl Token {
    /// A new token that neither expires nor narrows, and its text, which is to be shown once.
    pub fn generate() -> (Self, Zeroizing<String>) {
        let id = hex::encode(random::bytes::<ID_BYTES>());
        let secret = Zeroizing::new(hex::encode(random::bytes::<SECRET_BYTES>()));
        let text = Zeroizing::new([TOKEN_PREFIX, &id, "_", &secret].concat());
        (Self::with_text(format!("{ID_PREFIX}{id}"), &text), text)
    }

    /// The token whose text was made elsewhere, in the form that [`generate`](Self::generate) gives.
    pub fn from_text(text: &str) -> Result<Self, Error> {
        let is_hex = |part: &str, bytes| part.len() == 2 * bytes && part.bytes().all(|c| c.is_ascii_hexdigit());
        match text.strip_prefix(TOKEN_PREFIX).and_then(|rest| rest.split_once('_')) {
            Some((id, secret)) if is_hex(id, ID_BYTES) && is_hex(secret, SECRET_BYTES) => {
                Ok(Self::with_text(format!("{ID_PREFIX}{id}"), text))
            }
            _ => Err(Error::Invalid(format!(
                "it holds no token; make one with: \
                 echo {TOKEN_PREFIX}$(openssl rand -hex {ID_BYTES})_$(openssl rand -hex {SECRET_BYTES})"
            ))),
        }
    }

    fn with_text(id: String, text: &str) -> Self {
        Self {
            id,
            sha256: TokenHash(Sha256::digest(text.as_bytes()).into()),
            created: time::now(),
            expires: None,
            only: None,
            via: None,
            made_by: Vec::new(),
            note: String::new(),
        }
    }

    /// Whether the two have the same text.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.sha256.0.ct_eq(&other.sha256.0).into()
    }

    /// The public id, such as `token:ab12cd34ef56`.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        Sha256::digest(text).as_slice().ct_eq(&self.sha256.0).into()
    }

    pub(crate) fn has_valid_id(&self) -> bool {
        self.id.strip_prefix(ID_PREFIX).is_some_and(|id| id.len() == 2 * ID_BYTES && hex::decode(id).is_ok())
    }
}

/// The id of the token that `text` claims to be.
pub(crate) fn id_in(text: &[u8]) -> Option<String> {
    let (id, _secret) = str::from_utf8(text).ok()?.strip_prefix(TOKEN_PREFIX)?.split_once('_')?;
    Some(format!("{ID_PREFIX}{id}"))
}

/// Whether a credential id is a token's.
pub(crate) fn is_id(credential: &str) -> bool {
    credential.starts_with(ID_PREFIX)
}

/// An id with its `token:`, which people may leave out.
pub(crate) fn full_id(id: &str) -> String {
    format!("{ID_PREFIX}{}", id.strip_prefix(ID_PREFIX).unwrap_or(id))
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(try_from = "String", into = "String")]
#[debug("..")]
pub(crate) struct TokenHash([u8; 32]);

impl TryFrom<String> for TokenHash {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| Error::Invalid("a token's hash is 64 hexadecimal digits".into()))?;
        Ok(Self(bytes))
    }
}

impl From<TokenHash> for String {
    fn from(hash: TokenHash) -> Self {
        hex::encode(hash.0)
    }
}
