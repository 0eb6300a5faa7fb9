//! What a client presents, once a mechanism has decoded it.

use std::any::Any;
use std::sync::Arc;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::Check;
use crate::tokens::may_hold_token;

/// The longest user name. A longer one is refused.
pub(crate) const MAX_NAME_BYTES: usize = 255;

/// Bytes that never print, compare in constant time and are wiped on drop.
#[derive(Clone, derive_more::Debug)]
#[debug("Secret(..)")]
pub struct Secret(Zeroizing<Vec<u8>>);

impl Secret {
    /// Takes over `bytes`.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Zeroizing::new(bytes.into()))
    }

    /// The bytes themselves.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The bytes as text, if they are UTF-8.
    pub fn expose_str(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    /// Whether it equals `other`, in a time that depends on the lengths alone.
    pub fn matches(&self, other: &[u8]) -> bool {
        self.0.ct_eq(other).into()
    }
}

/// What the client offers as evidence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Proof {
    /// Whatever came in the password field, which may be a token.
    Password(Secret),
    /// A bearer token, from OAUTHBEARER or HTTP.
    Bearer(Secret),
    /// How a SCRAM exchange against the user directory ended.
    Scram(Check),
    /// Nothing: the client asks to be known by its connection, usually by its certificate.
    External,
    /// Nothing: the client asks to stay unknown.
    Anonymous,
    /// A value that a custom mechanism hands to a module that knows its type.
    Custom(Arc<dyn Any + Send + Sync>),
}

/// A claimed name and its proof, neither of them checked yet.
#[derive(Clone, derive_more::Debug)]
#[debug("Credentials({:?}, {proof:?})", loggable(name))]
pub struct Credentials {
    pub(crate) name: String,
    pub(crate) proof: Proof,
    pub(crate) authorization: Option<Zeroizing<String>>,
}

impl Credentials {
    /// `name` is empty if the client gave none.
    pub fn new(name: impl Into<String>, proof: Proof) -> Self {
        Self { name: name.into(), proof, authorization: None }
    }

    /// A name and a password.
    pub fn password(name: impl Into<String>, password: impl Into<Vec<u8>>) -> Self {
        Self::new(name, Proof::Password(Secret::new(password)))
    }

    /// A bearer token.
    pub fn bearer(token: impl Into<Vec<u8>>) -> Self {
        Self::new("", Proof::Bearer(Secret::new(token)))
    }

    /// Adds the SASL authorization identity; an empty one means none. The login is refused unless it turns out to be
    /// the name that the chain authenticates, or a client for whom that user may act as a proxy.
    pub fn acting_as(mut self, name: &str) -> Self {
        self.authorization = (!name.is_empty()).then(|| Zeroizing::new(name.into()));
        self
    }
}

/// Stands in a log for a name that holds a token.
pub(crate) const A_TOKEN: &str = "(a token)";
/// Stands in a log for any other name that is no stored user's, since it may be a password.
pub(crate) const UNKNOWN_USER: &str = "(unknown user)";

/// Hides a token in a name.
pub(crate) fn loggable(name: &str) -> &str {
    if may_hold_token(name.as_bytes()) {
        A_TOKEN
    } else if name.len() > MAX_NAME_BYTES {
        "(too long)"
    } else {
        name
    }
}
