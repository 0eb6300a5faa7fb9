//! SASL mechanisms: the interface, and the built-in ones.

mod amqplain;
mod scram;
mod session;
mod simple;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Credentials, Outage, Peer, Registry, ScramHash, SetupError, UserDirectory};

/// A SASL mechanism. It only decodes: the listener's chain judges the credentials that come out.
pub trait Mechanism: Send + Sync + 'static {
    /// Begins an exchange with one client. There is no `directory` where there is no user store.
    fn start(&self, peer: &Peer, directory: Option<Arc<dyn UserDirectory>>) -> Box<dyn Conversation>;

    /// Whether an eavesdropper would learn a secret. If so, offering it beyond loopback without TLS draws a warning.
    fn sends_secret(&self) -> bool {
        true
    }

    /// Says whether it can be offered. It is asked for each listener that lists it, once all modules are made, and also
    /// under `config check`.
    fn check(&self) -> Result<(), SetupError> {
        Ok(())
    }
}

/// A mechanism's side of one exchange. A panic in it refuses that one login.
#[async_trait]
pub trait Conversation: Send {
    /// Takes the client's next response. The first is empty if the client waits for a challenge.
    async fn step(&mut self, response: &[u8]) -> Result<Reply, MechanismError>;
}

/// A mechanism's answer to a response.
#[derive(Debug)]
#[non_exhaustive]
pub enum Reply {
    /// Sends a challenge, and waits for another response.
    Challenge(Vec<u8>),
    /// Hands the credentials to the chain.
    Finished(Credentials),
    /// The same, with a last message that the client gets only if the chain succeeds.
    FinishedWith(Credentials, Vec<u8>),
}

/// A response cannot be decoded. The text is logged, so it must not quote the response.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct MechanismError(String);

impl MechanismError {
    /// An error described by `what`.
    pub fn new(what: impl fmt::Display) -> Self {
        Self(what.to_string())
    }
}

impl From<Outage> for MechanismError {
    fn from(outage: Outage) -> Self {
        Self::new(outage)
    }
}

pub(crate) fn register_built_in(registry: &mut Registry) {
    for described in simple::ALL {
        registry.mechanism(described.mechanism.as_str(), simple::Simple::new(described));
    }
    for hash in [ScramHash::Sha256, ScramHash::Sha512] {
        registry.mechanism(hash.mechanism(), scram::Scram(hash));
    }
}

fn text(bytes: &[u8]) -> Result<&str, MechanismError> {
    str::from_utf8(bytes).map_err(|_| MechanismError::new("a name is not UTF-8"))
}

/// Undoes the escaping of a `saslname` (RFC 5802).
fn unescape(name: &str) -> Result<String, MechanismError> {
    let mut pieces = name.split('=');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (escaped, rest) = match piece.split_at_checked(2) {
            Some(("2C", rest)) => (',', rest),
            Some(("3D", rest)) => ('=', rest),
            _ => return Err(MechanismError::new("a name has a bad escape")),
        };
        plain.push(escaped);
        plain.push_str(rest);
    }
    Ok(plain)
}

/// Splits off the GS2 header (RFC 5801): returns its authorization identity, perhaps empty, and what follows.
fn split_gs2_header(message: &[u8]) -> Result<(String, &[u8]), MechanismError> {
    let mut parts = message.splitn(3, |byte| *byte == b',');
    match (parts.next(), parts.next(), parts.next()) {
        (Some(b"n" | b"y"), Some(b""), Some(rest)) => Ok((String::new(), rest)),
        (Some(b"n" | b"y"), Some([b'a', b'=', name @ ..]), Some(rest)) => Ok((unescape(text(name)?)?, rest)),
        (Some([b'p', b'=', ..]), ..) => Err(MechanismError::new("channel binding is not offered")),
        _ => Err(MechanismError::new("the GS2 header is malformed")),
    }
}
