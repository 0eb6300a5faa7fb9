//! Identities made without a chain, for testing what comes after a login.

use std::time::SystemTime;

use crate::identity::Principal;
use crate::{Identity, Login};

/// Makes up an [`Identity`].
#[derive(Clone, Debug)]
#[must_use]
pub struct IdentityBuilder(Identity);

impl IdentityBuilder {
    /// A stored user.
    pub fn stored(id: u64, name: &str) -> Self {
        Self::of(Principal::Stored { id, name: name.into() })
    }

    /// An outside user, named with the realm: `corp/alice`.
    pub fn outside(name: &str) -> Self {
        Self::of(Principal::Outside(name.into()))
    }

    /// The holder of a root token.
    pub fn root() -> Self {
        Self::of(Principal::Root)
    }

    /// The guest of `--dev`.
    pub fn dev_guest() -> Self {
        Self::of(Principal::DevGuest)
    }

    fn of(principal: Principal) -> Self {
        Self(Identity::new(principal, "test".into()))
    }

    /// Sets the asserted groups.
    pub fn groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.groups = groups.into_iter().map(Into::into).collect();
        self.0.groups.sort();
        self
    }

    /// Sets the credential's public id.
    pub fn credential(mut self, id: impl Into<String>) -> Self {
        self.0.credential = id.into();
        self
    }

    /// Sets the credential's public id, and makes it one that the user store must still hold.
    pub fn stored_credential(mut self, id: impl Into<String>) -> Self {
        self.0.credential = id.into();
        self.0.stored_credentials.push(self.0.credential.clone());
        self
    }

    /// Sets the expiry.
    pub fn expires(mut self, time: SystemTime) -> Self {
        self.0.expires = Some(time);
        self
    }

    /// Sets the narrowing.
    pub fn narrowed_to(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.narrowing = Some(scopes.into_iter().map(Into::into).collect());
        self
    }

    /// The identity.
    pub fn build(self) -> Identity {
        self.0
    }
}

/// A login that no chain stands behind. It cannot be renewed.
pub fn login(identity: Identity) -> Login {
    Login { identity, origin: None }
}
