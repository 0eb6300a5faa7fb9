//! The mechanisms that carry their credentials openly. They are our own, registered with rsasl: its PLAIN refuses an
//! empty name and rewrites passwords, and its LOGIN takes an empty password.

use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;
use rsasl::mechanism::{Authentication, MechanismData, MechanismErrorKind, SessionError, State, ThisProvider};
use rsasl::prelude::{Mechname, MessageSent};
use rsasl::registry::{Mechanism as Described, ServerStartFn, Side};

use super::session::{Decoded, Session};
use super::{amqplain, split_gs2_header, text};
use crate::{Conversation, Credentials, Mechanism, MechanismError, Peer, Proof, Reply, UserDirectory};

pub(super) static ALL: &[Described] = &[
    describe(b"PLAIN", |_| Ok(Box::new(OneMessage(plain)))),
    describe(b"AMQPLAIN", |_| Ok(Box::new(OneMessage(amqplain::decode)))),
    describe(b"LOGIN", |_| Ok(Box::new(Prompts::Start))),
    describe(b"OAUTHBEARER", |_| Ok(Box::new(OneMessage(oauth_bearer)))),
    describe(b"EXTERNAL", |_| Ok(Box::new(OneMessage(external)))),
    // The response is trace text with no meaning.
    describe(b"ANONYMOUS", |_| Ok(Box::new(OneMessage(|_| Ok(Credentials::new("", Proof::Anonymous)))))),
];

const fn describe(name: &'static [u8], server: ServerStartFn) -> Described {
    Described::build(Mechname::const_new_unchecked(name), 0, None, Some(server), Side::Client, |_| None, |_| true)
}

/// RFC 4616, but the name may be empty and nothing is normalised.
fn plain(response: &[u8]) -> Result<Credentials, MechanismError> {
    let mut parts = response.split(|byte| *byte == 0);
    match (parts.next(), parts.next(), parts.next(), parts.next()) {
        (Some(acting_as), Some(name), Some(password), None) => {
            Ok(Credentials::password(text(name)?, password).acting_as(text(acting_as)?))
        }
        _ => Err(MechanismError::new("the response is not three fields parted by NUL")),
    }
}

/// RFC 7628.
fn oauth_bearer(response: &[u8]) -> Result<Credentials, MechanismError> {
    let (acting_as, pairs) = split_gs2_header(response)?;
    let pairs = pairs.strip_prefix(b"\x01").and_then(|pairs| pairs.strip_suffix(b"\x01\x01"));
    let pairs = pairs.unwrap_or_default().split(|byte| *byte == 1);
    let mut offered = pairs.filter_map(|pair| pair.strip_prefix(b"auth="));
    let auth = offered.next().filter(|_| offered.next().is_none());
    match auth.and_then(|auth| auth.split_at_checked("Bearer ".len())) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => {
            Ok(Credentials::bearer(token.trim_ascii()).acting_as(&acting_as))
        }
        _ => Err(MechanismError::new("the response does not hold exactly one bearer token")),
    }
}

/// RFC 4422, appendix A. Go's client, php-amqp and programs on rabbitmq-c send a filler for the authorization identity.
fn external(response: &[u8]) -> Result<Credentials, MechanismError> {
    let acting_as = if [&b"\0*\0*"[..], b"guest", b"EXTERNAL"].contains(&response) { "" } else { text(response)? };
    Ok(Credentials::new("", Proof::External).acting_as(acting_as))
}

struct OneMessage(fn(&[u8]) -> Result<Credentials, MechanismError>);

impl Authentication for OneMessage {
    fn step(
        &mut self,
        data: &mut MechanismData,
        input: Option<&[u8]>,
        _: &mut dyn Write,
    ) -> Result<State, SessionError> {
        finish(data, &(self.0)(input.unwrap_or_default()).map_err(Malformed)?)
    }
}

/// LOGIN: prompts for the name, unless that came first, and then for the password.
enum Prompts {
    Start,
    Name,
    Password(String),
}

impl Authentication for Prompts {
    fn step(
        &mut self,
        data: &mut MechanismData,
        input: Option<&[u8]>,
        out: &mut dyn Write,
    ) -> Result<State, SessionError> {
        let input = input.unwrap_or_default();
        let (next, prompt) = match self {
            Self::Start if input.is_empty() => (Self::Name, "Username:"),
            Self::Start | Self::Name => (Self::Password(text(input).map_err(Malformed)?.into()), "Password:"),
            Self::Password(_) if input.is_empty() => {
                return Err(Malformed(MechanismError::new("the password is empty")).into());
            }
            Self::Password(name) => return finish(data, &Credentials::password(name.as_str(), input)),
        };
        *self = next;
        out.write_all(prompt.as_bytes())?;
        Ok(State::Running)
    }
}

fn finish(data: &mut MechanismData, credentials: &Credentials) -> Result<State, SessionError> {
    data.validate(&ThisProvider::<Decoded>::with(credentials))?;
    Ok(State::Finished(MessageSent::No))
}

/// Keeps rsasl's traits out of this crate's public interface.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Malformed(MechanismError);

impl rsasl::mechanism::MechanismError for Malformed {
    fn kind(&self) -> MechanismErrorKind {
        MechanismErrorKind::Parse
    }
}

/// One of [`ALL`], and its session once a client has begun.
pub(super) struct Simple {
    described: &'static Described,
    session: Option<Session>,
}

impl Simple {
    pub(super) fn new(described: &'static Described) -> Self {
        Self { described, session: None }
    }
}

impl Mechanism for Simple {
    fn start(&self, _: &Peer, _: Option<Arc<dyn UserDirectory>>) -> Box<dyn Conversation> {
        Box::new(Self::new(self.described))
    }

    fn sends_secret(&self) -> bool {
        !matches!(self.described.mechanism.as_str(), "EXTERNAL" | "ANONYMOUS")
    }
}

#[async_trait]
impl Conversation for Simple {
    async fn step(&mut self, response: &[u8]) -> Result<Reply, MechanismError> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::start(self.described, None)?),
        };
        let (challenge, validated) = session.step(response)?;
        Ok(validated.and_then(|validated| validated.decoded).map_or(Reply::Challenge(challenge), Reply::Finished))
    }
}
