//! What a proxy says about its client, as a SASL authorization identity.
//!
//! The form is the client's name and, optionally, a line feed and a JSON object of [`Details`]. An unknown field is
//! refused, since it might be a restriction.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Identity, Peer, Secret};

/// A longer assertion is refused.
const MAX_BYTES: usize = 16 * 1024;
/// An assertion that is narrowed to more scopes is refused: each is a pattern to compile.
const MAX_SCOPES: usize = 64;
/// A longer credential id is cut.
const MAX_CREDENTIAL_CHARS: usize = 128;
/// The end of the year 9999. A later expiry is taken to be this one, which can still be printed.
const LATEST_EXPIRY_MS: u64 = 253_402_300_799_000;

/// None of it is trusted: the broker takes from it only what the proxy's scopes cover.
pub(crate) struct Assertion {
    pub(crate) name: String,
    pub(crate) details: Details,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Details {
    /// A stored token, for the broker to check. The name is then only what the client claimed, and may be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) token: Option<String>,
    #[serde(default)]
    pub(crate) groups: Vec<String>,
    #[serde(default)]
    credential: String,
    /// Since 1970. It is absolute, so that sending it again extends nothing.
    expires_ms: Option<u64>,
    pub(crate) only: Option<Vec<String>>,
    address: Option<SocketAddr>,
    #[serde(default)]
    tls: bool,
}

impl Drop for Details {
    fn drop(&mut self) {
        drop(Zeroizing::new(self.token.take()));
    }
}

impl Assertion {
    pub(crate) fn new(name: &str, token: Option<&Secret>, identity: &Identity, peer: &Peer) -> Self {
        let millis = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let details = Details {
            token: token.map(|token| String::from_utf8_lossy(token.expose()).into_owned()),
            groups: identity.groups.clone(),
            credential: identity.credential.clone(),
            expires_ms: identity.expires.map(|time| millis(time).try_into().unwrap_or(u64::MAX)),
            only: identity.narrowing.clone(),
            address: peer.address(),
            tls: peer.is_tls(),
        };
        // A claimed name is the client's own text, and must not be able to start the details.
        Self { name: name.replace(char::is_control, "\u{fffd}"), details }
    }

    pub(crate) fn encode(&self) -> Secret {
        let mut bytes = Vec::with_capacity(1024);
        bytes.extend_from_slice(self.name.as_bytes());
        bytes.push(b'\n');
        serde_json::to_writer(&mut bytes, &self.details).expect("strings and numbers can be written to memory");
        Secret::new(bytes)
    }

    /// The error quotes nothing, since the text may hold a token.
    pub(crate) fn decode(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("the authorization identity is over {MAX_BYTES} bytes"));
        }
        let (name, details) = text.split_once('\n').unwrap_or((text, "{}"));
        let details: Details = serde_json::from_str(details).map_err(|_| "the authorization identity is malformed")?;
        if details.only.as_ref().is_some_and(|scopes| scopes.len() > MAX_SCOPES) {
            return Err(format!("the client is narrowed to more than {MAX_SCOPES} scopes"));
        }
        Ok(Self { name: name.into(), details })
    }

    pub(crate) fn expires(&self) -> Option<SystemTime> {
        self.details.expires_ms.map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms.min(LATEST_EXPIRY_MS)))
    }

    /// Marked, so that in logs and stamps it cannot pass for a credential that the broker has checked.
    pub(crate) fn credential(&self) -> String {
        let id = self.details.credential.chars().filter(|c| !c.is_control()).take(MAX_CREDENTIAL_CHARS);
        "asserted:".chars().chain(id).collect()
    }

    /// The client's end of its connection. The proxy's address stands in if it names none.
    pub(crate) fn peer(&self, proxy: &Peer) -> Peer {
        let peer = self.details.address.or(proxy.address()).map(Peer::new).unwrap_or_default();
        if self.details.tls { peer.with_tls() } else { peer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::IdentityBuilder;

    #[test]
    fn a_claimed_name_cannot_forge_the_details() {
        let (identity, token) = (IdentityBuilder::outside("token/holder").build(), Secret::new("wmq_1_2"));
        let sent = Assertion::new("x\n{\"groups\":[\"ops\"]}\0", Some(&token), &identity, &Peer::default()).encode();
        assert!(!sent.expose().contains(&0));
        let read = Assertion::decode(sent.expose_str().unwrap()).unwrap();
        assert_eq!((read.details.token.as_deref(), read.details.groups.len()), (Some("wmq_1_2"), 0));
    }

    #[test]
    fn a_bare_name_is_enough_and_an_unknown_field_is_refused() {
        assert_eq!(Assertion::decode("corp/al").unwrap().name, "corp/al");
        assert!(Assertion::decode("corp/al\n{\"until\":1}").is_err());
    }
}
