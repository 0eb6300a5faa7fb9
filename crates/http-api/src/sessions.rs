//! The sessions of one listener, in memory.
//!
//! A session has two secrets, and a request needs both. One is an `HttpOnly` cookie, which no script can read. The
//! other, the proof, is kept by the console's scripts and sent in a header, which no other site can make a browser
//! send. It also covers what a cookie cannot: browsers send cookies to every port of a host.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use wardmq_access::{Actor, ChangeListener};
use wardmq_admin::Admission;
use wardmq_sasl::{Login, Peer};

use crate::error::{Error, Problem, Result};

pub(crate) const PROOF_HEADER: &str = "x-ward-session";
/// A session ends this long after its login, whatever it does.
pub(crate) const LIFETIME: Duration = Duration::from_secs(8 * 3600);
/// Or this long after its last request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// One more ends the one that this user has left unused for longest.
const MAX_PER_USER: usize = 16;
/// One more is answered with 503.
const MAX_SESSIONS: usize = 4096;

pub(crate) struct Sessions {
    admission: Admission,
    _listener: ChangeListener,
    /// By a hash of both secrets, so that neither is kept and a look-up's timing says nothing about them.
    open: Mutex<HashMap<[u8; 32], Session>>,
}

struct Session {
    actor: Actor,
    /// The login modules' logout runs when this is dropped.
    login: Login,
    origin: Origin,
    started: Instant,
    last_used: Instant,
}

/// What login modules may have judged the client by. A session is good only while that stays the same.
#[derive(PartialEq)]
struct Origin {
    ip: Option<IpAddr>,
    certificate: Option<Vec<u8>>,
}

impl Origin {
    fn of(peer: &Peer) -> Self {
        Self { ip: peer.ip(), certificate: peer.certificate().map(|certificate| certificate.der.clone()) }
    }
}

pub(crate) struct Secrets {
    pub(crate) cookie: String,
    pub(crate) proof: String,
}

impl Secrets {
    fn generate() -> Result<Self> {
        Ok(Self { cookie: random_secret()?, proof: random_secret()? })
    }

    /// Those that a request presents.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let name = cookie_name(headers);
        let lines = headers.get_all(header::COOKIE).iter();
        // Other programs on the host may have set cookies that are not text.
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let cookie =
            cookies.find_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&name)?.strip_prefix('='))?;
        Some(Self { cookie: cookie.to_owned(), proof: headers.get(PROOF_HEADER)?.to_str().ok()?.to_owned() })
    }

    fn key(&self) -> [u8; 32] {
        Sha256::new().chain_update(&self.cookie).chain_update(";").chain_update(&self.proof).finalize().into()
    }
}

pub(crate) fn random_secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Error::internal("cannot get random numbers", error))?;
    Ok(hex::encode(bytes))
}

/// With the port in it, so that two brokers on one host do not replace each other's cookie.
pub(crate) fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.and_then(|host| host.port_u16()).map_or_else(|| "wardmq".to_owned(), |port| format!("wardmq_{port}"))
}

impl Sessions {
    pub(crate) fn new(admission: Admission) -> Arc<Self> {
        Arc::new_cyclic(|watched: &Weak<Self>| {
            let watched = watched.clone();
            // At once, or disabling a user and enabling them again would leave their sessions open.
            let _listener =
                admission.on_change(move || _ = watched.upgrade().inspect(|sessions| sessions.sweep(Instant::now())));
            Self { admission, open: Mutex::default(), _listener }
        })
    }

    pub(crate) fn admission(&self) -> &Admission {
        &self.admission
    }

    pub(crate) fn begin(&self, login: Login, actor: Actor, peer: &Peer, now: Instant) -> Result<Secrets> {
        self.sweep(now);
        let secrets = Secrets::generate()?;
        let mut open = self.open.lock();
        let own: Vec<_> = open.iter().filter(|(_, session)| session.actor.subject() == actor.subject()).collect();
        if own.len() >= MAX_PER_USER
            && let Some((&unused, _)) = own.into_iter().min_by_key(|(_, session)| session.last_used)
        {
            open.remove(&unused);
        }
        if open.len() >= MAX_SESSIONS {
            return Err(Error::new(Problem::Unavailable, "too many people are signed in; try again later"));
        }
        open.insert(secrets.key(), Session { actor, login, origin: Origin::of(peer), started: now, last_used: now });
        Ok(secrets)
    }

    /// The actor of a session that is still valid.
    pub(crate) fn resume(&self, secrets: &Secrets, peer: &Peer, now: Instant) -> Option<Actor> {
        let (key, mut open) = (secrets.key(), self.open.lock());
        let session = open.get_mut(&key)?;
        if !self.follow(session) || !self.is_valid(session, now) || session.origin != Origin::of(peer) {
            open.remove(&key);
            return None;
        }
        session.last_used = now;
        Some(session.actor.clone().with_address(peer.address()))
    }

    /// Returns whether there was such a session.
    pub(crate) fn end(&self, secrets: &Secrets) -> bool {
        self.open.lock().remove(&secrets.key()).is_some()
    }

    /// Takes in what re-checks of its login have found. Returns whether that still stands.
    fn follow(&self, session: &mut Session) -> bool {
        let Session { login, actor, .. } = session;
        !login.has_news()
            || (login.follow().is_ok() && self.admission.admit(login.identity()).map(|now| *actor = now).is_ok())
    }

    fn sweep(&self, now: Instant) {
        self.open.lock().retain(|_, session| self.is_valid(session, now));
    }

    fn is_valid(&self, session: &Session, now: Instant) -> bool {
        now.duration_since(session.started) < LIFETIME
            && now.duration_since(session.last_used) < IDLE_TIMEOUT
            && self.admission.still_admits(&session.actor)
    }
}

#[cfg(test)]
mod tests {
    use wardmq_access::{Access, Policy};
    use wardmq_sasl::testing::{IdentityBuilder, login};

    use super::*;

    fn peer(address: &str) -> Peer {
        Peer::new(address.parse().unwrap())
    }

    fn begin(sessions: &Sessions, name: &str, now: Instant) -> Secrets {
        let identity = IdentityBuilder::outside(name).build();
        let actor = sessions.admission.admit(&identity).unwrap();
        sessions.begin(login(identity), actor, &peer("10.0.0.1:1"), now).unwrap()
    }

    #[test]
    fn a_session_ends_when_idle_when_old_and_when_it_moves() {
        let (sessions, start, home) =
            (Sessions::new(Admission::new(Access::new(Policy::initial()))), Instant::now(), peer("10.0.0.1:2"));
        let [idle, busy, moved] = [(); 3].map(|()| begin(&sessions, "corp/alice", start));
        assert!(sessions.resume(&moved, &peer("10.0.0.2:1"), start).is_none());
        assert!(sessions.resume(&moved, &home, start).is_none());
        assert!(sessions.resume(&idle, &home, start + IDLE_TIMEOUT).is_none());

        let mut age = Duration::ZERO;
        while age <= LIFETIME && sessions.resume(&busy, &home, start + age).is_some() {
            age += IDLE_TIMEOUT / 2;
        }
        assert_eq!(age, LIFETIME);
    }

    #[test]
    fn a_user_with_too_many_sessions_loses_only_their_own_oldest() {
        let (sessions, start) = (Sessions::new(Admission::new(Access::new(Policy::initial()))), Instant::now());
        let other = begin(&sessions, "corp/bob", start);
        let at = |seconds: usize| start + Duration::from_secs(seconds as u64);
        let own: Vec<_> = (0..=MAX_PER_USER).map(|n| begin(&sessions, "corp/alice", at(n + 1))).collect();
        let is_valid = |secrets| sessions.resume(secrets, &peer("10.0.0.1:1"), at(60)).is_some();
        assert!(is_valid(&other) && !is_valid(&own[0]) && own[1..].iter().all(is_valid));
    }
}
