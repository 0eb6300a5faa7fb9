//! Whether a login is still valid.

use std::net::SocketAddr;
use std::time::SystemTime;

use crate::{Actor, Lapsed, Policy, SubjectId};

/// When the first credential behind `who` expires, or why it has lapsed whatever the time.
pub(crate) fn first_expiry(policy: &Policy, who: &Actor) -> Result<Option<SystemTime>, Lapsed> {
    let login = who.0.login.as_ref();
    let mut until = login.and_then(|login| login.expires);
    match who.subject() {
        Some(SubjectId::User(id)) => {
            let user = policy.user(*id).ok_or(Lapsed::Deleted)?;
            if !user.enabled {
                return Err(Lapsed::Disabled);
            }
            let is_listed =
                |from: SocketAddr| user.addresses.iter().any(|range| range.contains(from.ip().to_canonical()));
            if !user.addresses.is_empty() && !who.address().is_none_or(is_listed) {
                return Err(Lapsed::Elsewhere);
            }
            for needed in login.iter().flat_map(|login| &login.stored_credentials) {
                let (_, expires) = user.credentials.iter().find(|(id, _)| id == needed).ok_or(Lapsed::Revoked)?;
                until = earlier(until, *expires);
            }
        }
        Some(subject) if !policy.contains(subject) => return Err(Lapsed::Deleted),
        _ => {}
    }
    if who.0.makers.iter().any(|maker| first_expiry(policy, &Actor::of_maker(policy, maker)).is_err()) {
        return Err(Lapsed::MakerGone);
    }
    if let Some(proxy) = who.via() {
        if !who.is_pinned() && is_admin(policy, who) {
            return Err(Lapsed::AdminThroughProxy);
        }
        if is_admin(policy, proxy) {
            return Err(Lapsed::AdminAsProxy);
        }
        until = earlier(until, first_expiry(policy, proxy)?);
    }
    Ok(until)
}

/// A proxy can leave a group out, so the user's own last login counts too.
fn is_admin(policy: &Policy, who: &Actor) -> bool {
    who.subject().is_none_or(|subject| policy.login_groups(subject).contains(&SubjectId::ADMINS_ID))
        || who.holders(policy).contains(&SubjectId::ADMINS)
}

fn earlier(a: Option<SystemTime>, b: Option<SystemTime>) -> Option<SystemTime> {
    a.into_iter().chain(b).min()
}
