//! SCRAM-SHA-256 and SCRAM-SHA-512 (RFC 5802, RFC 7677), without channel binding.
//!
//! rsasl runs the exchange. It panics on short attributes and cannot await a lookup, so each message is checked, and
//! the name read, before it sees them.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use base64::prelude::*;
use rsasl::mechanisms::scram::{SCRAM_SHA256, SCRAM_SHA512};

use super::session::Session;
use super::{split_gs2_header, text, unescape};
use crate::throttle::random_key;
use crate::{
    Check, Conversation, Credentials, Mechanism, MechanismError, Peer, Proof, Reply, ScramHash, ScramVerifier,
    StoredCredential, UserDirectory,
};

/// A longer client nonce is refused. It is sent back, and must fit the smallest frame.
const MAX_NONCE_BYTES: usize = 1024;

static FALLBACK_DECOY_KEY: LazyLock<[u8; 32]> = LazyLock::new(random_key);

pub(super) struct Scram(pub(super) ScramHash);

impl Mechanism for Scram {
    fn start(&self, _: &Peer, directory: Option<Arc<dyn UserDirectory>>) -> Box<dyn Conversation> {
        Box::new(ScramConversation { hash: self.0, directory, challenged: None })
    }

    fn sends_secret(&self) -> bool {
        false
    }
}

struct ScramConversation {
    hash: ScramHash,
    directory: Option<Arc<dyn UserDirectory>>,
    challenged: Option<Challenged>,
}

struct Challenged {
    session: Session,
    name: String,
    acting_as: String,
    /// Empty for an unknown user.
    verifiers: Vec<(ScramVerifier, StoredCredential)>,
    /// `client-first-message-bare,server-first-message`.
    transcript: String,
    /// `c=...,r=...`, as the final message must begin.
    expected: String,
}

#[async_trait]
impl Conversation for ScramConversation {
    async fn step(&mut self, response: &[u8]) -> Result<Reply, MechanismError> {
        match self.challenged.take() {
            Some(challenged) => challenged.finish(self.hash, response),
            None if response.is_empty() => Ok(Reply::Challenge(Vec::new())),
            None => self.challenge(response).await,
        }
    }
}

impl ScramConversation {
    async fn challenge(&mut self, first: &[u8]) -> Result<Reply, MechanismError> {
        let (acting_as, bare) = split_gs2_header(first)?;
        let header = BASE64_STANDARD.encode(&first[..first.len() - bare.len()]);
        let bare = text(bare)?;
        let mut attributes = bare.split(',');
        let mut attribute = |prefix| attributes.next()?.strip_prefix(prefix).filter(|value| !value.is_empty());
        let (Some(name), Some(nonce)) = (attribute("n="), attribute("r=")) else {
            return Err(MechanismError::new("the first message lacks a name or a nonce"));
        };
        if nonce.len() > MAX_NONCE_BYTES {
            return Err(MechanismError::new(format_args!("the nonce is over {MAX_NONCE_BYTES} bytes")));
        }
        check_extensions(attributes)?;
        let name = unescape(name)?;

        let directory = self.directory.as_ref().ok_or_else(|| MechanismError::new("there is no user store"))?;
        let verifiers = directory.scram_verifiers(&name, self.hash).await?;
        let decoy = self.decoy(&name, &directory.decoy_key().unwrap_or(*FALLBACK_DECOY_KEY));
        let verifier = verifiers.first().map_or(decoy, |(verifier, _)| verifier.clone());
        let described = match self.hash {
            ScramHash::Sha256 => &SCRAM_SHA256,
            ScramHash::Sha512 => &SCRAM_SHA512,
        };
        let mut session = Session::start(described, Some(verifier))?;
        let (challenge, _) = session.step(first)?;

        let sent = text(&challenge)?;
        let transcript = format!("{bare},{sent}");
        let expected = format!("c={header},{}", sent.split(',').next().unwrap_or_default());
        self.challenged = Some(Challenged { session, name, acting_as, verifiers, transcript, expected });
        Ok(Reply::Challenge(challenge))
    }

    /// A verifier that no password fits, whose salt is the same at every try, as a real user's is.
    fn decoy(&self, name: &str, key: &[u8]) -> ScramVerifier {
        let derive = |purpose: &str| self.hash.hmac(key, format!("{purpose},{name}").as_bytes()).to_vec();
        let salt = derive("salt")[..ScramVerifier::SALT_BYTES].to_vec();
        ScramVerifier { iterations: ScramVerifier::ITERATIONS, salt, stored_key: derive("key"), server_key: derive("") }
    }
}

/// Unknown extensions are ignored, but `m` marks one that must be understood, wherever it stands.
fn check_extensions<'a>(mut extensions: impl Iterator<Item = &'a str>) -> Result<(), MechanismError> {
    extensions.try_for_each(|extension| match extension.as_bytes() {
        [b'm', b'=', ..] => Err(MechanismError::new("mandatory extensions are not supported")),
        [key, b'=', _, ..] if key.is_ascii_alphabetic() && !extension.contains('\0') => Ok(()),
        _ => Err(MechanismError::new("an extension is malformed")),
    })
}

impl Challenged {
    fn finish(mut self, hash: ScramHash, last: &[u8]) -> Result<Reply, MechanismError> {
        let malformed = || MechanismError::new("the final message is malformed, or belongs to another exchange");
        let (signed, proof) =
            str::from_utf8(last).ok().and_then(|last| last.rsplit_once(",p=")).ok_or_else(malformed)?;
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| malformed())?;
        let extensions = signed.strip_prefix(&self.expected).filter(|rest| rest.is_empty() || rest.starts_with(','));
        let extensions = extensions.ok_or_else(malformed)?;
        check_extensions(extensions.split(',').skip(1))?;
        let (reply, validated) = match extensions {
            "" => self.session.step(last)?,
            _ => (Vec::new(), None),
        };
        let proved = match validated {
            Some(_) => self.verifiers.first().map(|(_, credential)| (credential, reply)),
            // rsasl knows one verifier and leaves extensions out of what is signed. A password kept from a rotation,
            // and a client that sends extensions, are checked here.
            None => self.verifiers.iter().find_map(|(verifier, credential)| {
                let signature =
                    verifier.countersign(hash, format!("{},{signed}", self.transcript).as_bytes(), &proof)?;
                Some((credential, format!("v={}", BASE64_STANDARD.encode(signature)).into_bytes()))
            }),
        };
        let credentials = |check| Credentials::new(self.name.as_str(), Proof::Scram(check)).acting_as(&self.acting_as);
        Ok(match proved {
            Some((credential, reply)) => Reply::FinishedWith(credentials(Check::Valid(credential.clone())), reply),
            // The chain refuses it, so that it is throttled, timed and logged like any wrong password.
            None if self.verifiers.is_empty() => Reply::Finished(credentials(Check::Unknown)),
            None => Reply::Finished(credentials(Check::Wrong)),
        })
    }
}
