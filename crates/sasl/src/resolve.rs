//! Turns the claims of the modules that accepted into one identity.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use crate::credentials::MAX_NAME_BYTES;
use crate::identity::Principal;
use crate::module::{Subject, narrow};
use crate::{Claims, Identity, Outage, Peer, StoredUser, UserDirectory};

/// The realm that binds a module to stored users.
pub(crate) const LOCAL_REALM: &str = "local";

/// How a module's names and groups become this broker's.
#[derive(Clone)]
pub(crate) struct Naming {
    pub(crate) realm: String,
    pub(crate) groups: BTreeMap<String, String>,
}

/// One module's claims, in this broker's names.
pub(crate) struct Vouched {
    principal: Option<Principal>,
    pub(crate) claims: Claims,
    module: String,
}

impl Naming {
    /// Sorted.
    pub(crate) fn local_groups(&self, outside: &[String]) -> Vec<String> {
        let outside: BTreeSet<_> = outside.iter().collect();
        let given = self.groups.iter().filter(|(name, _)| outside.contains(name));
        given.map(|(_, local)| local.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn all_groups(&self) -> Vec<String> {
        self.groups.values().cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The inner error is a reason to reject. Every way to a stored user passes here, so this is where being enabled
    /// and coming from an allowed address are checked.
    pub(crate) async fn localize(
        &self,
        module: &str,
        mut claims: Claims,
        peer: &Peer,
        directory: Option<&dyn UserDirectory>,
    ) -> Result<Result<Vouched, String>, Outage> {
        if claims.expires.is_some_and(|time| time <= SystemTime::now()) {
            return Ok(Err("the credential has expired".into()));
        }
        let stored = async |name: &str, id: Option<u64>| {
            let user = directory.ok_or_else(|| Outage::new("there is no user store"))?.user(name).await?;
            Ok::<_, Outage>(admissible(user.filter(|user| id.is_none_or(|id| id == user.id)), peer))
        };
        let principal = match &claims.subject {
            Subject::Nobody => Ok(None),
            Subject::Root => Ok(Some(Principal::Root)),
            Subject::DevGuest => Ok(Some(Principal::DevGuest)),
            Subject::Stored { id, name, .. } => stored(name, Some(*id)).await?.map(Some),
            Subject::Named(name) if !is_usable(name) => {
                Err(format!("the name is empty, over {MAX_NAME_BYTES} bytes with its realm, or has control characters"))
            }
            Subject::Named(name) if self.realm == LOCAL_REALM => stored(name, None).await?.map(Some),
            Subject::Named(name) => match format!("{}/{name}", self.realm) {
                full if is_usable(&full) => Ok(Some(Principal::Outside(full))),
                _ => Err(format!("the name is over {MAX_NAME_BYTES} bytes with its realm")),
            },
        };
        claims.groups = self.local_groups(&claims.groups);
        Ok(principal.map(|principal| Vouched { principal, claims, module: module.into() }))
    }
}

pub(crate) fn is_realm(realm: &str) -> bool {
    !realm.is_empty() && realm.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

pub(crate) fn is_usable(name: &str) -> bool {
    !name.is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)
}

pub(crate) fn admissible(user: Option<StoredUser>, peer: &Peer) -> Result<Principal, String> {
    let user = user.ok_or("no such stored user")?;
    if !user.enabled {
        return Err("the user is disabled".into());
    }
    let listed = peer.ip().is_some_and(|ip| user.addresses.iter().any(|range| range.contains(ip)));
    if !listed && !user.addresses.is_empty() {
        return Err("the user may not come from this address".into());
    }
    Ok(Principal::Stored { id: user.id, name: user.name })
}

/// Groups add up, the earliest expiry wins and narrowings intersect. The error is a reason to refuse.
pub(crate) fn merge(vouched: Vec<Vouched>) -> Result<Identity, String> {
    let mut naming = vouched.iter().filter_map(|one| Some((one, one.principal.as_ref()?)));
    let (first, principal) = naming.next().ok_or("no module named a user")?;
    if let Some((_, other)) = naming.find(|(_, other)| *other != principal) {
        return Err(format!("the modules named two different users, {:?} and {:?}", principal.name(), other.name()));
    }
    // A stored credential is the one that an administrator can look up and revoke.
    let leading = vouched.iter().find(|one| matches!(one.claims.subject, Subject::Stored { .. })).unwrap_or(first);
    let credential = leading.claims.credential.clone().unwrap_or_else(|| leading.module.clone());
    let mut identity = Identity::new(principal.clone(), credential);
    identity.is_ambient = vouched.iter().all(|one| one.principal.is_none() || one.claims.is_ambient);
    for Vouched { claims, .. } in vouched {
        identity.groups.extend(claims.groups);
        identity.expires = identity.expires.into_iter().chain(claims.expires).min();
        if let Some(scopes) = claims.narrowing {
            narrow(&mut identity.narrowing, scopes);
        }
        if let Subject::Stored { credential, .. } = claims.subject {
            identity.stored_credentials.push(credential);
        }
    }
    identity.groups.sort();
    identity.groups.dedup();
    Ok(identity)
}
