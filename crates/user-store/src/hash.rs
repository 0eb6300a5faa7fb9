//! Password hashes: Argon2id, and RabbitMQ's until their first login.

use std::str::FromStr;
use std::sync::Arc;

use argon2::{ARGON2ID_IDENT, Algorithm, Argon2, Params, Version};
use base64::prelude::*;
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::pool::Memory;
use crate::{Error, random};

/// A hash that asks for more memory (KiB) or passes than this is refused: anyone can make the broker compute it.
const MAX_MEMORY_COST: u32 = 256 * 1024;
const MAX_TIME_COST: u32 = 16;
const MIN_OUTPUT_BYTES: usize = 16;
const SALT_BYTES: usize = 16;
const RABBITMQ_SALT_BYTES: usize = 4;
const FINGERPRINT_BYTES: usize = 6;
/// Begins the salt of a hash that replaced another of the same password, and is followed by that one's fingerprint.
const SUCCESSOR: &[u8] = b"was:";

type Fingerprint = [u8; FINGERPRINT_BYTES];

/// A password hash that is known to be well formed. It never prints.
///
/// As text it is an Argon2id PHC string, or `$rabbitmq-sha256$BASE64` (also `sha512` and `md5`).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(try_from = "String", into = "String")]
#[debug("PasswordHash({:?})", self.id())]
pub struct PasswordHash {
    text: Arc<str>,
    fingerprint: Fingerprint,
}

enum Parsed {
    Argon2 { hasher: Argon2<'static>, salt: Vec<u8>, output: Vec<u8> },
    RabbitMq { digest: fn(&[u8], &[u8]) -> Vec<u8>, salt: Vec<u8>, output: Vec<u8> },
}

impl PasswordHash {
    /// Takes the `password_hash` of a RabbitMQ export. `algorithm` is `sha256`, `sha512` or `md5`, with or without
    /// `rabbit_password_hashing_` before it. It is replaced with Argon2id at the user's first login.
    pub fn from_rabbitmq(algorithm: &str, hash: &str) -> Result<Self, Error> {
        let algorithm = algorithm.to_ascii_lowercase();
        format!("$rabbitmq-{}${hash}", algorithm.trim_start_matches("rabbit_password_hashing_")).parse()
    }

    /// Whether it came from RabbitMQ and has not been replaced yet.
    pub fn is_imported(&self) -> bool {
        self.text.starts_with("$rabbitmq-")
    }

    /// The credential id, such as `password:3f9a0c11d2e4`. It follows from the hash, so that a hash replaced by hand
    /// ends the old password's connections too. Rehashing keeps it.
    pub fn id(&self) -> String {
        format!("password:{}", hex::encode(self.fingerprint))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn compute(password: &[u8], replaces: Option<&Self>, memory: &mut Memory) -> Result<Self, Error> {
        let mut salt = replaces.map_or_else(Vec::new, |old| [SUCCESSOR, &old.fingerprint].concat());
        salt.extend(random::bytes::<SALT_BYTES>());
        let hasher = Argon2::default();
        let output = argon2(&hasher, password, &salt, memory).ok_or_else(|| malformed("Argon2 refused its input"))?;
        let [salt, output] = [salt, output].map(|bytes| BASE64_STANDARD_NO_PAD.encode(bytes));
        let (m, t, p) = (hasher.params().m_cost(), hasher.params().t_cost(), hasher.params().p_cost());
        format!("$argon2id$v=19$m={m},t={t},p={p}${salt}${output}").parse()
    }

    pub(crate) fn matches(&self, password: &[u8], memory: &mut Memory) -> bool {
        match parse(&self.text) {
            Ok(Parsed::Argon2 { hasher, salt, output }) => {
                argon2(&hasher, password, &salt, memory).is_some_and(|computed| computed.ct_eq(&output).into())
            }
            Ok(Parsed::RabbitMq { digest, salt, output }) => {
                Self::waste_time(password, memory);
                digest(&salt, password).ct_eq(&output).into()
            }
            Err(_) => false,
        }
    }

    /// Takes as long as checking a password, so that the time of a refusal says nothing about the user.
    pub(crate) fn waste_time(password: &[u8], memory: &mut Memory) {
        std::hint::black_box(argon2(&Argon2::default(), password, &[0; SALT_BYTES], memory));
    }
}

fn argon2(hasher: &Argon2, password: &[u8], salt: &[u8], memory: &mut Memory) -> Option<Vec<u8>> {
    let mut output = vec![0; hasher.params().output_len().unwrap_or(Params::DEFAULT_OUTPUT_LEN)];
    let blocks = memory.blocks(hasher.params().block_count());
    hasher.hash_password_into_with_memory(password, salt, &mut output, blocks).ok()?;
    Some(output)
}

/// The text is left out of errors: it may be a password that someone wrote where its hash belongs.
fn malformed(why: &str) -> Error {
    Error::Invalid(format!("not a usable password hash: {why}"))
}

fn parse(text: &str) -> Result<Parsed, Error> {
    match text.strip_prefix("$rabbitmq-").and_then(|rest| rest.split_once('$')) {
        Some((algorithm, encoded)) => parse_rabbitmq(algorithm, encoded),
        None => parse_argon2(text),
    }
}

fn parse_rabbitmq(algorithm: &str, encoded: &str) -> Result<Parsed, Error> {
    fn salted<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
        D::new().chain_update(salt).chain_update(password).finalize().to_vec()
    }
    let digest = match algorithm {
        "sha256" => salted::<Sha256>,
        "sha512" => salted::<Sha512>,
        "md5" => salted::<Md5>,
        _ => return Err(malformed("RabbitMQ's algorithms are sha256, sha512 and md5")),
    };
    let mut salt = BASE64_STANDARD.decode(encoded).map_err(|_| malformed("it is not base64"))?;
    if salt.len() != RABBITMQ_SALT_BYTES + digest(&[], &[]).len() {
        return Err(malformed("its length does not fit its algorithm"));
    }
    let output = salt.split_off(RABBITMQ_SALT_BYTES);
    Ok(Parsed::RabbitMq { digest, salt, output })
}

fn parse_argon2(text: &str) -> Result<Parsed, Error> {
    let unknown =
        || malformed("give a whole Argon2id hash ($argon2id$...), or leave it out and run `wardmq user passwd`");
    let hash = argon2::PasswordHash::new(text).ok().filter(|hash| hash.algorithm == ARGON2ID_IDENT);
    let hash = hash.ok_or_else(unknown)?;
    let (salt, output) = hash.salt.as_ref().zip(hash.hash.as_ref()).ok_or_else(unknown)?;
    let params = Params::try_from(&hash).map_err(|_| unknown())?;
    let version = hash.version.map_or(Ok(Version::V0x10), Version::try_from).map_err(|_| unknown())?;
    if params.m_cost() > MAX_MEMORY_COST || params.t_cost() > MAX_TIME_COST {
        return Err(malformed(&format!("its costs may be at most m={MAX_MEMORY_COST},t={MAX_TIME_COST}")));
    }
    if output.len() < MIN_OUTPUT_BYTES {
        return Err(unknown());
    }
    let hasher = Argon2::new(Algorithm::Argon2id, version, params);
    Ok(Parsed::Argon2 { hasher, salt: salt.to_vec(), output: output.as_bytes().to_vec() })
}

impl FromStr for PasswordHash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let inherited = match parse(text)? {
            Parsed::Argon2 { salt, .. } if salt.len() == SUCCESSOR.len() + FINGERPRINT_BYTES + SALT_BYTES => {
                salt.strip_prefix(SUCCESSOR).and_then(|rest| rest.first_chunk().copied())
            }
            _ => None,
        };
        let fingerprint = inherited.unwrap_or_else(|| {
            let digest = Sha256::digest(text);
            std::array::from_fn(|index| digest[index])
        });
        Ok(Self { text: text.into(), fingerprint })
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<PasswordHash> for String {
    fn from(hash: PasswordHash) -> Self {
        hash.text.as_ref().into()
    }
}

#[cfg(test)]
mod tests {
    use argon2::PasswordVerifier;

    use super::*;

    #[test]
    fn new_hashes_are_standard_argon2id() {
        let hash = PasswordHash::compute(b"open sesame", None, &mut Memory::default()).unwrap();
        assert!(hash.as_str().starts_with("$argon2id$v=19$m=19456,t=2,p=1$"));
        assert!(Argon2::default().verify_password(b"open sesame", hash.as_str()).is_ok());
        assert!(!format!("{hash:?}").contains("argon2"));
    }

    #[test]
    fn rehashing_keeps_the_id_and_a_new_password_does_not() {
        let memory = &mut Memory::default();
        let salted = [&b"salt"[..], &Md5::digest(b"saltsecret")].concat();
        let old = PasswordHash::from_rabbitmq("rabbit_password_hashing_md5", &BASE64_STANDARD.encode(salted)).unwrap();
        assert!(old.matches(b"secret", memory) && !old.matches(b"Secret", memory));

        let rehashed = PasswordHash::compute(b"secret", Some(&old), memory).unwrap();
        assert!(rehashed.matches(b"secret", memory) && !rehashed.is_imported());
        assert_eq!(rehashed.id(), old.id());
        assert_ne!(PasswordHash::compute(b"secret", None, memory).unwrap().id(), old.id());
    }

    #[test]
    fn unusable_hashes_are_refused_without_being_repeated() {
        let tail = "c2FsdHNhbHRzYWx0$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
        assert!(format!("$argon2id$v=19$m=64,t=1,p=1${tail}").parse::<PasswordHash>().is_ok());
        for text in [
            "hunter2".into(),
            "$argon2id$v=19$m=64,t=1,p=1$c2FsdHNhbHRzYWx0".into(),
            format!("$argon2i$v=19$m=64,t=1,p=1${tail}"),
            format!("$argon2id$v=19$m=4000000,t=1,p=1${tail}"),
            format!("$argon2id$v=19$m=64,t=4000000,p=1${tail}"),
            "$rabbitmq-sha256$c2FsdA==".into(),
            "$rabbitmq-crc$c2FsdA==".into(),
        ] {
            let error = text.parse::<PasswordHash>().unwrap_err().to_string();
            assert!(error.contains("not a usable password hash") && !error.contains(&text), "{error}");
        }
    }
}
