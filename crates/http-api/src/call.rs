//! What a handler works with: the service, and who is calling it.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use wardmq_access::Actor;
use wardmq_admin::{Admin, Change, Result, Visibility};

use crate::error::Error;
use crate::login::{Caller, no_credentials};

/// One request of someone who has logged in.
pub struct Call {
    /// The service, which decides, records and changes.
    pub admin: Admin,
    /// The actor behind the request.
    pub who: Actor,
}

impl FromRequestParts<Admin> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, Error> {
        let Caller(who) = parts.extensions.get().cloned().ok_or_else(no_credentials)?;
        Ok(Self { admin: admin.clone(), who })
    }
}

impl Call {
    /// What the caller may see of the broker.
    pub fn visibility(&self) -> Visibility<'_> {
        Visibility::of(&self.admin, &self.who)
    }

    /// Starts a change by the caller.
    pub async fn change(&self) -> Result<Change<'_>> {
        self.admin.change(&self.who).await
    }

    /// Makes a whole change: commits what `edit` does, unless that fails.
    pub async fn commit<T>(&self, edit: impl FnOnce(&mut Change<'_>) -> Result<T>) -> Result<T> {
        let mut change = self.change().await?;
        let answer = edit(&mut change)?;
        change.commit().await.map(|()| answer)
    }
}
