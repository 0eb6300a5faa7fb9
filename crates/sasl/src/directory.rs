//! The read-only view of stored users that login modules are handed.

use std::time::SystemTime;

use async_trait::async_trait;

use crate::{AddressRange, Outage, ScramHash, ScramVerifier};

/// How every stored token begins, so that one is told from a password and kept out of logs.
pub const TOKEN_PREFIX: &str = "wmq_";

/// Stored users, read-only. The directory checks secrets itself, so no password hash reaches a module.
///
/// The chain refuses a disabled user and a forbidden address, whichever module named the user.
#[async_trait]
pub trait UserDirectory: Send + Sync + 'static {
    /// The user of that name, enabled or not.
    async fn user(&self, name: &str) -> Result<Option<StoredUser>, Outage>;

    /// Checks a password, current or kept from a rotation. An unknown user costs as much time as a known one.
    async fn check_password(&self, name: &str, password: &[u8]) -> Result<Check, Outage>;

    /// Checks a token, which names its own user.
    async fn check_token(&self, token: &[u8]) -> Result<Check, Outage>;

    /// Checks a token that came through the proxy whose user has this id. Only one made for that proxy is valid.
    async fn check_token_via(&self, _token: &[u8], _proxy: u64) -> Result<Check, Outage> {
        Ok(Check::Unknown)
    }

    /// The user's verifiers, the current password's first; empty if there is no such user. A client is told one salt,
    /// so a password kept from a rotation works only if its verifier shares the first one's.
    async fn scram_verifiers(
        &self,
        _name: &str,
        _hash: ScramHash,
    ) -> Result<Vec<(ScramVerifier, StoredCredential)>, Outage> {
        Ok(Vec::new())
    }

    /// A random secret that lasts across restarts, from which unknown users get their SCRAM salts. Without one, a
    /// salt that changes at a restart shows that its user does not exist.
    fn decoy_key(&self) -> Option<[u8; 32]> {
        None
    }

    /// Each user whose last login gave groups, with those that they have now, sorted.
    #[doc(hidden)]
    fn remembered_groups(&self) -> Vec<(String, Vec<String>)> {
        Vec::new()
    }

    /// Whether a group holds a scope that denies.
    #[doc(hidden)]
    fn has_a_deny(&self, _group: &str) -> bool {
        false
    }

    /// Whether a group of this name exists.
    #[doc(hidden)]
    fn has_group(&self, _name: &str) -> bool {
        true
    }
}

/// A stored user, without secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredUser {
    /// Immutable, and never used again.
    pub id: u64,
    /// The user's name.
    pub name: String,
    /// A disabled user cannot log in.
    pub enabled: bool,
    /// Where the user may come from. Empty means anywhere.
    pub addresses: Vec<AddressRange>,
}

impl StoredUser {
    /// An enabled user who may come from anywhere.
    pub fn new(id: u64, name: impl Into<String>) -> Self {
        Self { id, name: name.into(), enabled: true, addresses: Vec::new() }
    }
}

/// A stored password or token that a client has proved to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredCredential {
    /// Whose it is.
    pub user: StoredUser,
    /// Its public id, such as `password:3f9a` or `token:ab12`.
    pub id: String,
    /// When it stops working.
    pub expires: Option<SystemTime>,
    /// The scopes that it is narrowed to.
    pub narrowing: Option<Vec<String>>,
}

impl StoredCredential {
    /// A credential that neither expires nor narrows.
    pub fn new(user: StoredUser, id: impl Into<String>) -> Self {
        Self { user, id: id.into(), expires: None, narrowing: None }
    }
}

/// The result of checking a secret. Only the log tells the failures apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// The secret is right. The chain still checks the expiry, and that the user is enabled.
    Valid(StoredCredential),
    /// The user or token exists, but this is not its secret.
    Wrong,
    /// There is no such user or token.
    Unknown,
}

/// A directory that is empty, for checking a configuration without opening the user store.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoUsers;

#[async_trait]
impl UserDirectory for NoUsers {
    async fn user(&self, _name: &str) -> Result<Option<StoredUser>, Outage> {
        Ok(None)
    }

    async fn check_password(&self, _name: &str, _password: &[u8]) -> Result<Check, Outage> {
        Ok(Check::Unknown)
    }

    async fn check_token(&self, _token: &[u8]) -> Result<Check, Outage> {
        Ok(Check::Unknown)
    }
}
