//! The interface of a login module.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::time::SystemTime;

use async_trait::async_trait;

use crate::tokens::{holds_stored_token, holds_token};
use crate::{Credentials, Identity, Outage, Peer, Proof, Recheck, Secret, StoredCredential, Vouchee};

/// One link of a login chain. One value serves all attempts, at the same time: keep what belongs to one attempt in
/// its [`Attempt`].
///
/// An error, a panic and running past the module's `timeout` each count as a rejection. The methods run on the I/O
/// threads, so move blocking work to `tokio::task::spawn_blocking`.
#[async_trait]
pub trait LoginModule: Send + Sync + 'static {
    /// The first phase: judges the attempt. The chain may still fail, so leave lasting effects to `commit`.
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage>;

    /// The second phase, if this module accepted and the chain succeeded. An error refuses the login.
    async fn commit(&self, _attempt: &mut Attempt, _identity: &Identity) -> Result<(), Outage> {
        Ok(())
    }

    /// The second phase, if this module was asked and the login failed, even after its `commit`.
    async fn abort(&self, _attempt: &mut Attempt) {}

    /// A login that this module committed has ended, or has been replaced by a renewal.
    async fn logout(&self, _identity: &Identity) {}

    /// Says whether the source still vouches for a user, without their secret. It is asked every 30 seconds about each
    /// user who has a login with [`Claims::recheck`], however many they have. An error ends nothing until the module's
    /// `recheck_grace` has passed.
    async fn recheck(&self, _who: &Vouchee) -> Result<Recheck, Outage> {
        Ok(Recheck::Unchanged)
    }

    /// Adds "Sign in with ..." to the console. At most one module of a chain may.
    fn browser_sign_in(&self) -> Option<&dyn crate::BrowserSignIn> {
        None
    }
}

/// A module's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Verdict {
    /// The module is satisfied, and adds these claims to the identity.
    Accept(Claims),
    /// The module is not satisfied. The reason is logged, and never reaches the client.
    Reject(String),
    /// The chain goes on as if the module were not there, even if it is `required`. See [`Attempt::missing`].
    Ignore,
}

impl Verdict {
    /// A rejection for `reason`, which must hold no secret.
    pub fn reject(reason: impl Into<String>) -> Self {
        Self::Reject(reason.into())
    }
}

/// What an accepting module says about the client.
#[derive(Clone, Debug)]
pub struct Claims {
    pub(crate) subject: Subject,
    pub(crate) groups: Vec<String>,
    pub(crate) credential: Option<String>,
    pub(crate) expires: Option<SystemTime>,
    pub(crate) narrowing: Option<Vec<String>>,
    pub(crate) is_ambient: bool,
    pub(crate) recheck: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Nobody,
    Named(String),
    Stored { id: u64, name: String, credential: String },
    Root,
    DevGuest,
}

impl Claims {
    pub(crate) fn about(subject: Subject) -> Self {
        Self {
            subject,
            groups: Vec::new(),
            credential: None,
            expires: None,
            narrowing: None,
            is_ambient: false,
            recheck: None,
        }
    }

    /// Names nobody: for a gate or a second factor. Another module must say who the client is.
    pub fn nobody() -> Self {
        Self::about(Subject::Nobody)
    }

    /// Vouches for `name`. The chain makes that `REALM/name`, or the stored user if the module's `realm` is `local`.
    pub fn user(name: impl Into<String>) -> Self {
        Self::about(Subject::Named(name.into()))
    }

    /// Names the stored user whose credential the directory has checked. The login ends when the credential does.
    pub fn stored(credential: StoredCredential) -> Self {
        let StoredCredential { user, id, expires, narrowing } = credential;
        let subject = Subject::Stored { id: user.id, name: user.name, credential: id.clone() };
        Self { expires, narrowing, ..Self::about(subject).credential(id) }
    }

    /// Adds groups as the outside source names them. Only those in the module's `groups` map count.
    pub fn groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.groups.extend(groups.into_iter().map(Into::into));
        self
    }

    /// Sets the credential's public id, which appears in logs and stamped messages. The default is the module's name.
    pub fn credential(mut self, id: impl Into<String>) -> Self {
        self.credential = Some(id.into());
        self
    }

    /// Ends the login at `time`, unless it is renewed or something else ends it sooner.
    pub fn expires(mut self, time: SystemTime) -> Self {
        self.expires = Some(self.expires.map_or(time, |other| other.min(time)));
        self
    }

    /// Says that the client is known by its connection, such as its address or certificate, and not by a secret that it
    /// sent. A browser lends its connection to any page, so HTTP listeners take more care with such a login.
    pub fn ambient(mut self) -> Self {
        self.is_ambient = true;
        self
    }

    /// Has [`LoginModule::recheck`] asked for as long as the login lasts. `note` tells it what the login rests on, such
    /// as an account's or a key's id, and must hold no secret. A user's logins with the same note share each answer.
    pub fn recheck(mut self, note: impl Into<String>) -> Self {
        self.recheck = Some(note.into());
        self
    }

    /// Narrows the user's rights to these scopes, such as `queues:consume`.
    pub fn narrowed_to(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        narrow(&mut self.narrowing, scopes.into_iter().map(Into::into).collect());
        self
    }
}

/// Keeps only the scopes that both lists spell alike, which can never be more than either allows.
pub(crate) fn narrow(narrowing: &mut Option<Vec<String>>, scopes: Vec<String>) {
    match narrowing {
        Some(held) => held.retain(|scope| scopes.contains(scope)),
        None => *narrowing = Some(scopes),
    }
}

/// The part of a module's claims that can change while the login lasts.
pub(crate) struct Given {
    /// The module's place in its chain.
    pub(crate) link: usize,
    pub(crate) groups: Vec<String>,
    pub(crate) recheck: Option<String>,
}

/// One attempt to log in, as it passes from module to module.
#[derive(derive_more::Debug)]
#[debug("Attempt({credentials:?}, {peer:?})")]
pub struct Attempt {
    pub(crate) credentials: Credentials,
    pub(crate) mandatory: bool,
    /// A stored token that a proxy's chain has left for the broker to check.
    pub(crate) passed_on: Option<Secret>,
    /// What each module that has accepted gave.
    pub(crate) given: Vec<Given>,
    peer: Peer,
    shared: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
}

impl Attempt {
    pub(crate) fn new(credentials: Credentials, peer: Peer) -> Self {
        Self { credentials, peer, mandatory: false, passed_on: None, given: Vec::new(), shared: HashMap::new() }
    }

    /// The name that the client claims, unchecked. It is empty if the client gave none.
    pub fn name(&self) -> &str {
        &self.credentials.name
    }

    /// What the client offers as evidence.
    pub fn proof(&self) -> &Proof {
        &self.credentials.proof
    }

    /// The password, if the client gave both a name and a password that are not empty.
    pub fn password(&self) -> Option<&Secret> {
        match self.proof() {
            Proof::Password(secret) if !self.name().is_empty() && !secret.expose().is_empty() => Some(secret),
            _ => None,
        }
    }

    /// The [password](Self::password) to show an outside system: none if it or the name holds a WardMQ token or a JWT,
    /// valid or not. That system could use the token. And a client repeats an expired one at every reconnect, which a
    /// directory would count as wrong passwords until it locks the account.
    pub fn outside_password(&self) -> Option<&Secret> {
        self.password_unless(holds_token)
    }

    /// The same, for a system that checks JWTs.
    #[doc(hidden)]
    pub fn outside_password_or_jwt(&self) -> Option<&Secret> {
        self.password_unless(holds_stored_token)
    }

    fn password_unless(&self, is_withheld: fn(&[u8]) -> bool) -> Option<&Secret> {
        self.password().filter(|password| !is_withheld(password.expose()) && !is_withheld(self.name().as_bytes()))
    }

    /// Whatever may be a token: a bearer token, or the password field.
    pub fn token(&self) -> Option<&Secret> {
        match self.proof() {
            Proof::Password(secret) | Proof::Bearer(secret) => Some(secret),
            _ => None,
        }
    }

    /// Replaces the password that later modules see, say after taking a one-time code off its end.
    pub fn set_password(&mut self, password: Secret) {
        self.credentials.proof = Proof::Password(password);
    }

    /// In a proxy: leaves a stored token for the broker to check. Return the verdict, which names a placeholder.
    #[doc(hidden)]
    pub fn pass_on(&mut self, token: Secret) -> Verdict {
        self.passed_on = Some(token);
        Verdict::Accept(Claims::user("(holder)"))
    }

    /// The client's connection.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Whether the module being asked is `required` or `requisite`.
    pub fn is_mandatory(&self) -> bool {
        self.mandatory
    }

    /// The answer for a client that did not present `what` this module checks: a rejection if the module is mandatory,
    /// or a client could skip it by choosing another mechanism; otherwise [`Verdict::Ignore`].
    pub fn missing(&self, what: &str) -> Verdict {
        if self.mandatory { Verdict::reject(format!("no {what} was presented")) } else { Verdict::Ignore }
    }

    /// Keeps a value, one of each type, for later modules and for the second phase.
    pub fn share<T: Any + Send + Sync>(&mut self, value: T) {
        self.shared.insert(TypeId::of::<T>(), Box::new(value));
    }

    /// The value of this type that was shared earlier in this attempt.
    pub fn shared<T: Any + Send + Sync>(&self) -> Option<&T> {
        self.shared.get(&TypeId::of::<T>())?.downcast_ref()
    }
}
