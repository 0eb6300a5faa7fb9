//! Whether a login is still good.

use std::time::SystemTime;

use crate::{Actor, Policy, SubjectId};

/// Why a login, or a route's author, no longer stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Lapsed {
    /// The user no longer exists.
    #[error("the user was deleted")]
    Deleted,
    /// The user is disabled.
    #[error("the user is disabled")]
    Disabled,
    /// The token was revoked, or the password replaced.
    #[error("the credential was revoked or replaced")]
    Revoked,
    /// The credential's time is up.
    #[error("the credential has expired")]
    Expired,
    /// A proxy can never act for a member of `admins`.
    #[error("a member of admins cannot connect through a proxy")]
    AdminThroughProxy,
}

/// When the first credential behind `who` expires, or why it has lapsed whatever the time.
pub(crate) fn good_until(policy: &Policy, who: &Actor) -> Result<Option<SystemTime>, Lapsed> {
    let login = who.0.login.as_ref();
    let mut until = login.and_then(|login| login.expires);
    match who.subject() {
        Some(SubjectId::User(id)) => {
            let user = policy.user(*id).ok_or(Lapsed::Deleted)?;
            if !user.enabled {
                return Err(Lapsed::Disabled);
            }
            for needed in login.iter().flat_map(|login| &login.stored_credentials) {
                let (_, expires) = user.credentials.iter().find(|(id, _)| id == needed).ok_or(Lapsed::Revoked)?;
                until = earlier(until, *expires);
            }
        }
        Some(subject) if !policy.contains(subject) => return Err(Lapsed::Deleted),
        _ => {}
    }
    if let Some(proxy) = who.via() {
        if !who.is_pinned() && (who.is_root() || who.holders(policy).contains(&SubjectId::ADMINS)) {
            return Err(Lapsed::AdminThroughProxy);
        }
        until = earlier(until, good_until(policy, proxy)?);
    }
    Ok(until)
}

fn earlier(a: Option<SystemTime>, b: Option<SystemTime>) -> Option<SystemTime> {
    a.into_iter().chain(b).min()
}
