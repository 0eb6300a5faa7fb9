//! A login for as long as it lasts.

use std::fmt;

use crate::{Authenticator, Credentials, Identity, LoginError, Peer};

/// A live login. Dropping it runs the modules' `logout`.
pub struct Login {
    pub(crate) identity: Identity,
    /// `None` for a login that the test kit made without a chain.
    pub(crate) origin: Option<Origin>,
}

/// How a login came about, which its renewal and its end both need.
pub(crate) struct Origin {
    pub(crate) authenticator: Authenticator,
    pub(crate) peer: Peer,
    pub(crate) claimed_name: String,
    pub(crate) committed: Vec<usize>,
}

impl Login {
    /// Who is logged in.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Runs the chain again with a new password or token, for `connection.update-secret`. It must name the same
    /// principal; groups, expiry and narrowing are then replaced. A refusal leaves the login as it was.
    pub async fn renew(&mut self, secret: &[u8]) -> Result<(), LoginError> {
        let origin = self.origin.as_ref().ok_or_else(|| LoginError::new("this login has no chain"))?;
        let name = match self.identity.stored_id() {
            Some(_) => self.identity.name(),
            None => &origin.claimed_name,
        };
        let renewing = Some(self.identity.principal.clone());
        *self = origin.authenticator.judge(Credentials::password(name, secret), &origin.peer, renewing).await?;
        Ok(())
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        if let (Some(origin), Ok(runtime)) = (self.origin.take(), tokio::runtime::Handle::try_current()) {
            let identity = self.identity.clone();
            runtime.spawn(async move { origin.authenticator.0.chain.logout(&origin.committed, &identity).await });
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Login").field(&self.identity).finish()
    }
}
