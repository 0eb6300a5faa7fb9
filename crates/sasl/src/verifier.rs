//! What the server stores for SCRAM (RFC 5802).

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// The hash function of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ScramHash {
    /// SCRAM-SHA-256.
    #[serde(rename = "SCRAM-SHA-256")]
    Sha256,
    /// SCRAM-SHA-512.
    #[serde(rename = "SCRAM-SHA-512")]
    Sha512,
}

impl ScramHash {
    /// The hash of the mechanism of that name, if it is a SCRAM mechanism.
    pub fn of_mechanism(name: &str) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|hash| hash.mechanism() == name)
    }

    /// The mechanism's name.
    pub fn mechanism(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub(crate) fn hmac(self, key: &[u8], message: &[u8]) -> Zeroizing<Vec<u8>> {
        fn run<M: Mac + KeyInit>(key: &[u8], message: &[u8]) -> Vec<u8> {
            let mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(message).finalize().into_bytes().to_vec()
        }
        Zeroizing::new(match self {
            Self::Sha256 => run::<Hmac<Sha256>>(key, message),
            Self::Sha512 => run::<Hmac<Sha512>>(key, message),
        })
    }

    fn digest(self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(message).to_vec(),
            Self::Sha512 => Sha512::digest(message).to_vec(),
        }
    }

    /// `Hi` of RFC 5802: one block of PBKDF2.
    fn salted(self, password: &[u8], salt: &[u8], iterations: u32) -> Zeroizing<Vec<u8>> {
        let mut block = self.hmac(password, &[salt, &1u32.to_be_bytes()].concat());
        let mut sum = block.clone();
        for _ in 1..iterations {
            block = self.hmac(password, &block);
            xor(&mut sum, &block);
        }
        sum
    }
}

/// A SCRAM verifier. It cannot be used to log in, but guesses can be tested against it, so it never prints.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("ScramVerifier {{ iterations: {iterations}, .. }}")]
pub struct ScramVerifier {
    /// The PBKDF2 iteration count.
    pub iterations: u32,
    /// The salt, which any client may learn.
    pub salt: Vec<u8>,
    /// `StoredKey` of RFC 5802.
    pub stored_key: Vec<u8>,
    /// `ServerKey` of RFC 5802.
    pub server_key: Vec<u8>,
}

impl ScramVerifier {
    /// The iteration count of new verifiers, and the one that unknown users are told.
    pub const ITERATIONS: u32 = 16_384;
    /// The length of new salts, and of those that unknown users are told.
    pub const SALT_BYTES: usize = 16;

    /// Makes the verifier of `password`. It takes milliseconds, so call it off the I/O threads.
    ///
    /// The password is normalised with SASLprep, as clients do. One that SASLprep refuses is used as it is.
    pub fn derive(hash: ScramHash, password: &[u8], salt: &[u8], iterations: u32) -> Self {
        let prepared = str::from_utf8(password).ok().and_then(|text| stringprep::saslprep(text).ok());
        let prepared = prepared.map(|text| Zeroizing::new(text.into_owned()));
        let salted = hash.salted(prepared.as_ref().map_or(password, |text| text.as_bytes()), salt, iterations);
        Self {
            iterations,
            salt: salt.to_vec(),
            stored_key: hash.digest(&hash.hmac(&salted, b"Client Key")),
            server_key: hash.hmac(&salted, b"Server Key").to_vec(),
        }
    }

    /// The server's signature, if `proof` is right for this transcript.
    pub(crate) fn countersign(&self, hash: ScramHash, transcript: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let mut client_key = hash.hmac(&self.stored_key, transcript);
        if client_key.len() != proof.len() {
            return None;
        }
        xor(&mut client_key, proof);
        let right = bool::from(hash.digest(&client_key).ct_eq(&self.stored_key));
        right.then(|| hash.hmac(&self.server_key, transcript).to_vec())
    }
}

fn xor(into: &mut [u8], other: &[u8]) {
    into.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    #[test]
    fn agrees_with_the_example_of_rfc_7677() {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let verifier = ScramVerifier::derive(ScramHash::Sha256, b"pencil", &salt, 4096);
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let transcript =
            format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r={nonce}");
        let mut proof = BASE64_STANDARD.decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").unwrap();

        let signature = verifier.countersign(ScramHash::Sha256, transcript.as_bytes(), &proof).unwrap();
        assert_eq!(BASE64_STANDARD.encode(signature), "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");

        assert_eq!(verifier.countersign(ScramHash::Sha256, transcript.as_bytes(), &proof[..31]), None);
        proof[0] ^= 1;
        assert_eq!(verifier.countersign(ScramHash::Sha256, transcript.as_bytes(), &proof), None);
    }

    #[test]
    fn passwords_are_normalised_as_clients_do() {
        let derive = |password: &str| ScramVerifier::derive(ScramHash::Sha512, password.as_bytes(), b"salt", 2);
        assert_eq!(derive("I\u{ad}X"), derive("IX"));
        assert_ne!(derive("🔑"), derive("🔒"));
    }
}
