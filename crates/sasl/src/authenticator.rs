//! One listener's way in: throttle, chain and observers, in that order.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::assertion::Assertion;
use crate::chain::Chain;
use crate::contain::contain;
use crate::credentials::MAX_NAME_BYTES;
use crate::delegation::client_of;
use crate::identity::Parties;
use crate::login::{Origin, Source};
use crate::module::Given;
use crate::rechecker::{Rechecker, Timing};
use crate::resolve::Naming;
use crate::throttle::{Throttle, Turn};
use crate::{
    Attempt, Credentials, Delegation, Identity, Login, LoginError, LoginModule, LoginObserver, Mechanism, Peer,
    Recheck, Trial, Vouchee,
};

/// How long an observer may take before the login is refused.
const OBSERVER_TIMEOUT: Duration = Duration::from_secs(10);

/// The client that a proxy named, for the log.
struct Proxied {
    name: String,
    /// Whether the proxy has checked the name. One that comes with a token is the client's own text.
    is_checked: bool,
    peer: Peer,
    proxy: String,
}

/// Logs in the clients of one listener. [`testing::Kit`](crate::testing::Kit) makes one for tests.
#[derive(Clone, derive_more::Debug)]
#[debug("Authenticator({:?}, {:?})", _0.chain.name, _0.names)]
pub struct Authenticator(pub(crate) Arc<Parts>);

#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) chain: Arc<Chain>,
    pub(crate) names: Vec<String>,
    /// In the order of `names`.
    pub(crate) mechanisms: Vec<Arc<dyn Mechanism>>,
    pub(crate) throttle: Arc<Throttle>,
    pub(crate) observers: Vec<Arc<dyn LoginObserver>>,
    pub(crate) delegation: Option<Arc<dyn Delegation>>,
    /// It watches every client certificate, whichever modules have judged the client.
    pub(crate) certificates: Option<Arc<Rechecker>>,
}

impl Authenticator {
    /// The same, with `lists` asked to re-check each client certificate by its `revocation_note`.
    #[doc(hidden)]
    #[must_use]
    pub fn watching_certificates(self, lists: impl LoginModule) -> Self {
        // It costs nothing, so it is done often.
        let timing = Timing { interval: Some(Duration::from_secs(2)), ..Timing::default() };
        let source = ("crl", Arc::new(lists) as _, Naming { realm: String::new(), groups: Default::default() });
        let certificates = Some(Rechecker::new(source, (OBSERVER_TIMEOUT, timing), &self.0.observers, None));
        Self(Arc::new(Parts { certificates, ..Arc::unwrap_or_clone(self.0) }))
    }

    /// Empty unless something is to be re-checked.
    fn sources_of(&self, user: &str, given: Vec<Given>, peer: &Peer) -> Vec<Source> {
        let follow = |Given { link, groups, recheck }| {
            let subscription =
                recheck.and_then(|note| self.0.chain.links[link].rechecker.subscribe(user, note, &groups));
            Source { groups, subscription }
        };
        let certificate = self.0.certificates.as_ref().zip(peer.certificate()).map(|(lists, certificate)| Source {
            groups: Vec::new(),
            subscription: lists.subscribe(user, certificate.revocation_note.clone(), &[]),
        });
        let is_needed = certificate.is_some() || given.iter().any(|given| given.recheck.is_some());
        given.into_iter().filter(|_| is_needed).map(follow).chain(certificate).collect()
    }

    /// The SASL mechanisms on offer, the preferred one first.
    pub fn mechanisms(&self) -> &[String] {
        &self.0.names
    }

    /// The name of its login chain.
    pub fn chain_name(&self) -> &str {
        &self.0.chain.name
    }

    /// The sign-in at another site that its chain offers to browsers.
    pub fn browser_sign_in(&self) -> Option<&dyn crate::BrowserSignIn> {
        self.0.chain.links.iter().find_map(|link| link.module.browser_sign_in())
    }

    /// Whether any of its mechanisms puts a reusable secret on the wire, which then needs TLS.
    pub fn sends_secrets(&self) -> bool {
        self.0.mechanisms.iter().any(|mechanism| mechanism.sends_secret())
    }

    /// Logs in with a name and a password (or a token in its place), as HTTP basic authentication does.
    pub async fn password(&self, peer: &Peer, name: &str, secret: &[u8]) -> Result<Login, LoginError> {
        self.login(peer, Credentials::password(name, secret)).await
    }

    /// Logs in with a bearer token.
    pub async fn bearer(&self, peer: &Peer, token: &[u8]) -> Result<Login, LoginError> {
        self.login(peer, Credentials::bearer(token)).await
    }

    /// Logs in with credentials that are decoded already.
    pub async fn login(&self, peer: &Peer, credentials: Credentials) -> Result<Login, LoginError> {
        self.judge(credentials, peer, None).await
    }

    /// Runs the chain's first phase and then aborts, so that nobody is logged in and no one-time code is spent. The
    /// throttle and the observers take no part.
    pub async fn trial(&self, peer: &Peer, credentials: Credentials) -> Trial {
        let mut attempt = Attempt::new(credentials, peer.clone());
        let trial = self.0.chain.login(&mut attempt).await;
        self.0.chain.abort(&mut attempt, &trial.answers).await;
        trial
    }

    pub(crate) async fn judge(
        &self,
        credentials: Credentials,
        peer: &Peer,
        renewing: Option<Parties>,
    ) -> Result<Login, LoginError> {
        let name = credentials.name.clone();
        if credentials.name.len() > MAX_NAME_BYTES {
            return Err(self.refuse(&name, format!("the name is over {MAX_NAME_BYTES} bytes"), peer).await);
        }
        let Some(turn) = self.0.throttle.admit(&self.0.chain.name, &credentials, peer).await else {
            return Err(self.refuse(&name, "too many failed logins from this address are waiting".into(), peer).await);
        };
        let started = Instant::now();
        // A task of its own, so that a client who hangs up escapes neither the second phase nor the throttle.
        let (this, attempt) = (self.clone(), Attempt::new(credentials, peer.clone()));
        let decided = tokio::spawn(async move { this.decide(attempt, renewing, turn).await }).await;
        let Ok(decided) = decided else {
            return Err(self.refuse(&name, "the login was interrupted".into(), peer).await);
        };
        if decided.is_err() {
            self.0.throttle.hold_refusal(started).await;
        }
        decided
    }

    async fn decide(self, mut attempt: Attempt, renewing: Option<Parties>, turn: Turn) -> Result<Login, LoginError> {
        let trial = turn.check(self.0.chain.login(&mut attempt)).await;
        let peer = attempt.peer().clone();
        let mut client = None;
        match self.conclude(&mut attempt, &trial, renewing, &mut client).await {
            Ok((identity, committed)) => {
                turn.succeeded();
                let (user, credential) = (identity.name(), identity.credential());
                tracing::debug!(?user, ?credential, peer = %Address(&peer), "login accepted");
                let sources = self.sources_of(identity.of_the_chain().name(), attempt.given, &peer);
                let (claimed_name, passed_on) = (attempt.credentials.name, attempt.passed_on);
                let client = client.map(|client| client.peer);
                let origin = Origin { authenticator: self, peer, claimed_name, committed, client, passed_on, sources };
                Ok(Login { identity, origin: Some(origin) })
            }
            Err(reason) => {
                // Or one client with a bad token would slow down everyone who comes through its proxy.
                if client.is_some() {
                    turn.succeeded();
                } else if !trial.is_outage() {
                    turn.failed();
                }
                self.0.chain.abort(&mut attempt, &trial.answers).await;
                Err(match client {
                    Some(client) => self.report_proxied(&client, reason, &peer).await,
                    None => self.report(self.0.chain.loggable_claim(attempt.name()).await, reason, &peer),
                })
            }
        }
    }

    /// All that stands between a first phase and a login. It sets `client` once a proxy has proved who it is.
    async fn conclude(
        &self,
        attempt: &mut Attempt,
        trial: &Trial,
        renewing: Option<Parties>,
        client: &mut Option<Proxied>,
    ) -> Result<(Identity, Vec<usize>), String> {
        let mut identity = trial.outcome.clone()?;
        // The handshake may be long past: an HTTP connection logs in at each request, and a renewal at any time.
        if let Some((lists, certificate)) = self.0.certificates.as_ref().zip(attempt.peer().certificate()) {
            let answer = lists.ask(&Vouchee::new(identity.name(), &certificate.revocation_note)).await;
            if let Recheck::Ended(reason) = answer.map_err(|outage| outage.to_string())? {
                return Err(reason);
            }
        }
        if let Some(text) = attempt.credentials.authorization.as_ref().filter(|name| !identity.answers_to(name)) {
            let (Some(delegation), Some(directory)) = (&self.0.delegation, &self.0.chain.directory) else {
                return Err(format!("{:?} asked to act as someone else", identity.name()));
            };
            let assertion = Assertion::decode(text)?;
            let (name, peer) = (assertion.name.clone(), assertion.peer(attempt.peer()));
            // Only a proxy sends details. A bare authorization identity is what somebody typed.
            let is_checked = name != **text && assertion.details.token.is_none();
            *client = Some(Proxied { name, is_checked, peer, proxy: identity.name().into() });
            let named = client_of(&identity, attempt.peer(), &assertion, &**directory, &**delegation).await;
            identity = named.map_err(|why| format!("{:?} asked to act as someone else: {why}", identity.name()))?;
        }
        match renewing {
            Some((before, _)) if before != identity.principal => {
                return Err(format!("the new secret belongs to {:?}, not to {:?}", identity.name(), before.name()));
            }
            Some(before) if before != identity.parties() => return Err("a renewal cannot change the proxy".into()),
            _ => {}
        }
        let committed = self.0.chain.commit(attempt, &trial.answers, identity.of_the_chain()).await?;
        let peer = client.as_ref().map_or(attempt.peer(), |client| &client.peer);
        for observer in &self.0.observers {
            let told = contain(OBSERVER_TIMEOUT, async { observer.accepted(&identity, peer).await }).await;
            told.flatten().map_err(|outage| format!("the login could not be recorded: {outage}"))?;
        }
        Ok((identity, committed))
    }

    async fn report_proxied(&self, client: &Proxied, reason: String, from: &Peer) -> LoginError {
        let (Proxied { name, is_checked, peer, proxy }, chain) = (client, &self.0.chain);
        let name = if *is_checked { chain.loggable(name) } else { chain.loggable_claim(name).await };
        let (client, via_peer) = (Address(peer), Address(from));
        tracing::warn!(user = ?name, peer = %client, via = ?proxy, %via_peer, ?reason, "login refused");
        for observer in &self.0.observers {
            observer.refused_via((proxy, from), name, &reason, peer);
        }
        LoginError::new(reason)
    }

    /// Refuses an attempt that never reached the chain, no sooner than one that did.
    pub(crate) async fn refuse(&self, name: &str, reason: String, peer: &Peer) -> LoginError {
        let started = Instant::now();
        let error = self.report(self.0.chain.loggable_claim(name).await, reason, peer);
        self.0.throttle.hold_refusal(started).await;
        error
    }

    /// `name` must be fit for the log.
    pub(crate) fn report(&self, name: &str, reason: String, peer: &Peer) -> LoginError {
        tracing::warn!(user = ?name, peer = %Address(peer), chain = %self.0.chain.name, ?reason, "login refused");
        for observer in &self.0.observers {
            observer.refused(name, &reason, peer);
        }
        LoginError::new(reason)
    }
}

#[derive(derive_more::Display)]
#[display("{}", _0.address().map_or("unknown".into(), |address| address.to_string()))]
struct Address<'a>(&'a Peer);
