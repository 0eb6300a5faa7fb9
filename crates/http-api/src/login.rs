//! Who is calling. No route runs before this has put an [`Actor`] on the request.

use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use wardmq_access::Actor;
use wardmq_admin::Admission;
use wardmq_sasl::{Authenticator, Credentials, Login, Peer, Proof};
use zeroize::Zeroizing;

use crate::call::Call;
use crate::cross_site;
use crate::error::{Error, Problem, Result};
use crate::secret::Secret;
use crate::sessions::{PROOF_HEADER, Secrets, Sessions};

/// How the clients of one listener become actors.
#[derive(Clone)]
pub(crate) enum Authentication {
    /// Whoever could connect owns the data folder.
    Root,
    /// Each request logs in through the listener's chain, or presents a session that began that way.
    Login(Authenticator, Arc<Sessions>),
}

/// The actor behind a request.
#[derive(Clone)]
pub(crate) struct Caller(pub(crate) Actor);

/// The way to ask a caller for their secret again.
#[derive(Clone)]
pub(crate) struct Recheck {
    authenticator: Authenticator,
    sessions: Arc<Sessions>,
    peer: Peer,
}

impl Recheck {
    /// The caller, no longer [in a session](Actor::in_session) if `secret` is what they logged in with. It is a login
    /// like any other, with the throttle and a record.
    pub(crate) async fn confirm(
        this: Option<Extension<Self>>,
        call: Call,
        secret: Option<&Secret>,
        headers: &HeaderMap,
    ) -> Result<Call> {
        let (Some(this), Some(secret)) = (this, secret) else { return Ok(call) };
        let credentials = Credentials::password(call.who.name(), secret.expose());
        match log_in(&this.authenticator, this.sessions.admission(), &this.peer, headers, credentials).await {
            Ok((_, who)) if who.subject() == call.who.subject() && who.credential() == call.who.credential() => {
                Ok(Call { who, ..call })
            }
            _ => Err(Error::new(Problem::Forbidden, "the current password is wrong")),
        }
    }
}

/// Root on the control socket, for what reads or writes the machine's files. A root token is not enough.
#[derive(Clone)]
pub(crate) struct LocalCaller(pub(crate) Actor);

impl<S: Send + Sync> FromRequestParts<S> for LocalCaller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| {
            Error::new(Problem::Forbidden, "this works only on the control socket")
                .hint("run the command on the broker's machine, as the data folder's owner")
        })
    }
}

pub(crate) async fn identify(
    State(authentication): State<Authentication>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Authentication::Login(authenticator, sessions) = authentication else {
        request.extensions_mut().insert(Caller(Actor::root()));
        request.extensions_mut().insert(LocalCaller(Actor::root()));
        return Ok(next.run(request).await);
    };
    let peer: Peer = request.extensions().get().cloned().unwrap_or_default();
    let recheck = Recheck { authenticator: authenticator.clone(), sessions: sessions.clone(), peer: peer.clone() };
    request.extensions_mut().insert(recheck);
    if request.headers().contains_key(PROOF_HEADER) {
        let actor = Secrets::of(request.headers()).and_then(|secrets| sessions.resume(&secrets, &peer, Instant::now()));
        let actor = actor.ok_or_else(|| Error::new(Problem::NotLoggedIn, "the session has ended"))?;
        request.extensions_mut().insert(Caller(actor.in_session()));
        return Ok(next.run(request).await);
    }
    let credentials = credentials(request.headers(), &peer).ok_or_else(no_credentials)?;
    request.headers_mut().remove(header::AUTHORIZATION);
    // The modules' logout runs when the login is dropped, after the answer.
    let (_login, actor) = log_in(&authenticator, sessions.admission(), &peer, request.headers(), credentials).await?;
    request.extensions_mut().insert(Caller(actor));
    Ok(next.run(request).await)
}

/// Runs the listener's chain. Every refusal reads the same.
pub(crate) async fn log_in(
    authenticator: &Authenticator,
    admission: &Admission,
    peer: &Peer,
    headers: &HeaderMap,
    credentials: Credentials,
) -> Result<(Login, Actor)> {
    let refused = || Error::new(Problem::NotLoggedIn, "login refused");
    let login = authenticator.login(peer, credentials).await.map_err(|_| refused())?;
    // Every web page knows this password.
    if login.identity().is_dev_guest() && !cross_site::names_loopback(headers) {
        return Err(refused());
    }
    if login.identity().is_ambient() {
        cross_site::rule_out_other_sites(headers, peer.is_tls())?;
    }
    let actor = admission.admit(login.identity())?.with_address(peer.address());
    Ok((login, actor))
}

pub(crate) fn no_credentials() -> Error {
    Error::new(Problem::NotLoggedIn, "log in with one Authorization header, Basic or Bearer")
}

fn credentials(headers: &HeaderMap, peer: &Peer) -> Option<Credentials> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let value = match (values.next(), values.next()) {
        (Some(value), None) => value,
        (None, _) if peer.certificate().is_some() => return Some(Credentials::new("", Proof::External)),
        _ => return None,
    };
    let (scheme, rest) = value.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Credentials::bearer(rest.trim()));
    }
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = Zeroizing::new(STANDARD.decode(rest.trim()).ok()?);
    let colon = decoded.iter().position(|byte| *byte == b':')?;
    Some(Credentials::password(str::from_utf8(&decoded[..colon]).ok()?, &decoded[colon + 1..]))
}
