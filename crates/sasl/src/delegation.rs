//! The broker's side of a login through a proxy. The proxy has passed the chain as itself; here its client is named.

use crate::assertion::Assertion;
use crate::identity::Principal;
use crate::module::narrow;
use crate::resolve::{LOCAL_REALM, admissible, is_realm, is_usable};
use crate::{Check, Identity, Outage, Peer, UserDirectory, Via};

/// Decides what a proxy may say about its clients. Without one, nobody can log in for someone else.
pub trait Delegation: Send + Sync + 'static {
    /// Those of the client's groups that its proxy may assert, or why the proxy may not act for this client at all.
    fn vouch(&self, client: &Identity) -> Result<Vec<String>, String>;
}

/// The identity of the client that `proxy` names. The error is a reason to refuse.
pub(crate) async fn client_of(
    proxy: &Identity,
    proxy_peer: &Peer,
    assertion: &Assertion,
    directory: &dyn UserDirectory,
    delegation: &dyn Delegation,
) -> Result<Identity, String> {
    let peer = assertion.peer(proxy_peer);
    let mut client = match &assertion.details.token {
        Some(token) => holder_of(token, &assertion.name, proxy, &peer, directory).await?,
        None => Identity {
            groups: assertion.details.groups.clone(),
            ..Identity::new(named(&assertion.name, &peer, directory).await?, assertion.credential())
        },
    };
    client.groups.sort();
    client.groups.dedup();
    client.expires = client.expires.into_iter().chain(assertion.expires()).min();
    if let Some(scopes) = &assertion.details.only {
        narrow(&mut client.narrowing, scopes.clone());
    }
    let is_asserted = assertion.details.token.is_none();
    client.via = Some(Box::new(Via { proxy: proxy.clone(), address: proxy_peer.address(), is_asserted }));
    let vouched = delegation.vouch(&client)?;
    if let Some(group) = client.groups.iter().find(|group| !vouched.contains(group)) {
        let (user, proxy) = (client.name(), proxy.name());
        tracing::info!(?user, ?proxy, ?group, "a group does not count, since the proxy lacks users:impersonate on it");
    }
    client.groups = vouched;
    Ok(client)
}

async fn named(name: &str, peer: &Peer, directory: &dyn UserDirectory) -> Result<Principal, String> {
    match name.split_once('/') {
        _ if !is_usable(name) => Err("the name is empty, too long, or has control characters".into()),
        None => admissible(directory.user(name).await.map_err(unavailable)?, peer),
        Some((realm, own)) if is_realm(realm) && realm != LOCAL_REALM && !own.is_empty() => {
            Ok(Principal::Outside(name.into()))
        }
        Some(_) => Err("the name is not REALM/NAME".into()),
    }
}

async fn holder_of(
    token: &str,
    claimed_name: &str,
    proxy: &Identity,
    peer: &Peer,
    directory: &dyn UserDirectory,
) -> Result<Identity, String> {
    let proxy = proxy.stored_id().ok_or("tokens are made only for a proxy that is a stored user")?;
    let Check::Valid(token) = directory.check_token_via(token.as_bytes(), proxy).await.map_err(unavailable)? else {
        return Err("the token is unknown, wrong, or not made for this proxy".into());
    };
    if !claimed_name.is_empty() && claimed_name != token.user.name {
        return Err(format!("{} belongs to another user", token.id));
    }
    Ok(Identity {
        stored_credentials: vec![token.id.clone()],
        expires: token.expires,
        narrowing: token.narrowing,
        ..Identity::new(admissible(Some(token.user), peer)?, token.id)
    })
}

fn unavailable(outage: Outage) -> String {
    format!("the user store is unavailable: {outage}")
}
