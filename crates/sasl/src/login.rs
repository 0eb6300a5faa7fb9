//! A login for as long as it lasts.

use std::pin::Pin;

use futures_util::future::select_all;

use crate::assertion::Assertion;
use crate::rechecker::Subscription;
use crate::{Authenticator, Credentials, Identity, LoginError, Peer, Proof, Secret};

/// What a client is told when a re-check ends its login.
pub const LOGIN_ENDED: &str = "the login is no longer valid";

/// A live login. Dropping it runs the modules' `logout`.
#[derive(derive_more::Debug)]
#[debug("Login({identity:?})")]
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
    /// Through a proxy, `peer` is the proxy and this is the client.
    pub(crate) client: Option<Peer>,
    pub(crate) passed_on: Option<Secret>,
    pub(crate) sources: Vec<Source>,
}

/// One module's part in a login that is re-checked.
pub(crate) struct Source {
    pub(crate) groups: Vec<String>,
    pub(crate) subscription: Option<Subscription>,
}

impl Login {
    /// Who is logged in.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.origin.iter().flat_map(|origin| &origin.sources).filter_map(|source| source.subscription.as_ref())
    }

    /// Whether a re-check has found something that [`follow`](Self::follow) has yet to take in.
    pub fn has_news(&self) -> bool {
        self.subscriptions().any(Subscription::has_news)
    }

    /// Ends once it [has news](Self::has_news). `None` if none of its modules re-checks.
    pub fn next_news(&self) -> Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>> {
        let each: Vec<_> = self.subscriptions().map(|it| Box::pin(it.next_news())).collect();
        (!each.is_empty()).then(|| Box::pin(async { drop(select_all(each).await) }) as _)
    }

    /// Takes in what re-checks have found, which can change its groups. After an error the login must not be used.
    pub fn follow(&mut self) -> Result<(), LoginError> {
        let Some(Origin { sources, .. }) = self.origin.as_mut().filter(|it| !it.sources.is_empty()) else {
            return Ok(());
        };
        if !sources.iter_mut().all(|it| it.subscription.as_mut().is_none_or(|news| news.follow(&mut it.groups))) {
            return Err(LoginError::new("its source no longer vouches for it"));
        }
        let groups = match &mut self.identity.via {
            Some(via) => &mut via.proxy.groups,
            None => &mut self.identity.groups,
        };
        *groups = sources.iter().flat_map(|source| source.groups.clone()).collect();
        groups.sort();
        groups.dedup();
        Ok(())
    }

    /// For a login through a proxy: the client's end of its connection, as the proxy describes it.
    #[doc(hidden)]
    pub fn proxied_peer(&self) -> Option<&Peer> {
        self.origin.as_ref()?.client.as_ref()
    }

    /// In a proxy: the SASL authorization identity that names this login to the broker. It never holds a password.
    #[doc(hidden)]
    pub fn assertion(&self) -> Secret {
        let identity = &self.identity;
        let assertion = match &self.origin {
            Some(Origin { passed_on: token @ Some(_), claimed_name, peer, .. }) => {
                Assertion::new(claimed_name, token.as_ref(), identity, peer)
            }
            Some(Origin { peer, .. }) => Assertion::new(identity.name(), None, identity, peer),
            None => Assertion::new(identity.name(), None, identity, &Peer::default()),
        };
        assertion.encode()
    }

    /// Runs the chain again with a new password or token, for `connection.update-secret`. It must name the same
    /// principal; groups, expiry and narrowing are then replaced. A refusal leaves the login as it was.
    ///
    /// A proxy sends a whole login: an [assertion](Self::assertion), a NUL, and its own secret, which is empty if it
    /// is known by its certificate. Neither party may change.
    pub async fn renew(&mut self, secret: &[u8]) -> Result<(), LoginError> {
        let origin = self.origin.as_ref().ok_or_else(|| LoginError::new("this login has no chain"))?;
        let holder = self.identity.of_the_chain();
        let name = match holder.stored_id() {
            Some(_) => holder.name(),
            None => &origin.claimed_name,
        };
        let credentials = match self.identity.via() {
            None => Some(Credentials::password(name, secret)),
            Some(_) => of_a_proxy(name, secret),
        };
        let Some(credentials) = credentials else {
            let reason = format!("this proxy sent no assertion to renew {:?}", self.identity.name());
            return Err(origin.authenticator.refuse(name, reason, &origin.peer).await);
        };
        *self = origin.authenticator.judge(credentials, &origin.peer, Some(self.identity.parties())).await?;
        Ok(())
    }
}

fn of_a_proxy(name: &str, renewal: &[u8]) -> Option<Credentials> {
    let (assertion, secret) = renewal.split_at(renewal.iter().position(|byte| *byte == 0)?);
    let credentials = match &secret[1..] {
        [] => Credentials::new("", Proof::External),
        secret => Credentials::password(name, secret),
    };
    Some(credentials.acting_as(str::from_utf8(assertion).ok()?))
}

impl Drop for Login {
    fn drop(&mut self) {
        if let (Some(origin), Ok(runtime)) = (self.origin.take(), tokio::runtime::Handle::try_current()) {
            let identity = self.identity.of_the_chain().clone();
            runtime.spawn(async move { origin.authenticator.0.chain.logout(&origin.committed, &identity).await });
        }
    }
}
