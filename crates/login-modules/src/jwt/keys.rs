//! The keys that tokens are verified with.

use std::path::Path;

use jsonwebtoken::jwk::{Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Header};
use serde_json::Value;
use wardmq_sasl::{Setup, SetupError};

/// The most keys in one set. More is an error, since a token without a key id is tried against each.
const MAX_KEYS: usize = 100;
/// What RFC 7518 asks of an HS256 key: the length of the hash.
const MIN_SECRET_BYTES: usize = 32;
/// What it asks of an RSA modulus. Nothing verifies with a shorter one.
const MIN_RSA_BYTES: usize = 256;
const USABLE: &str = "RSA (2,048 bits or more), P-256, P-384 or Ed25519";
const PEM_START: &str = "-----BEGIN";

pub(super) struct Key {
    pub(super) material: DecodingKey,
    id: Option<String>,
    algorithm: Option<Algorithm>,
}

impl Key {
    fn unnamed(material: DecodingKey) -> Self {
        Self { material, id: None, algorithm: None }
    }

    fn length(&self) -> usize {
        match self.material.kind() {
            DecodingKeyKind::SecretOrDer(bytes) | DecodingKeyKind::RsaModulusExponent { n: bytes, .. } => bytes.len(),
        }
    }

    /// A shared secret serves only the algorithms whose hash is no longer than it (RFC 7518, section 3.2).
    pub(super) fn serves(&self, algorithm: Algorithm) -> bool {
        let min_bytes = match algorithm {
            Algorithm::HS384 => 48,
            Algorithm::HS512 => 64,
            _ => 0,
        };
        self.material.family() == algorithm.family() && self.length() >= min_bytes
    }

    /// jsonwebtoken loads keys of any size and curve, and then finds every signature wrong.
    fn can_verify(&self) -> bool {
        let length = self.length();
        match self.material.family() {
            AlgorithmFamily::Rsa => length >= MIN_RSA_BYTES,
            // Points of P-256 and P-384, whole or compressed.
            AlgorithmFamily::Ec => matches!(length, 65 | 97 | 33 | 49),
            _ => true,
        }
    }

    pub(super) fn fits(&self, header: &Header) -> bool {
        self.serves(header.alg)
            && self.algorithm.is_none_or(|algorithm| algorithm == header.alg)
            && (self.id.is_none() || header.kid.is_none() || self.id == header.kid)
    }
}

pub(super) fn read_secret(setup: &Setup, file: &Path) -> Result<Key, SetupError> {
    let secret = setup.read_secret("secret_file", file)?;
    if secret.expose().trim_ascii_start().starts_with(PEM_START.as_bytes()) {
        return Err(SetupError::option("secret_file", "holds a PEM key, which belongs in `key_file`"));
    }
    if secret.expose().len() < MIN_SECRET_BYTES {
        let why = format!(
            "a secret of under {MIN_SECRET_BYTES} bytes can be guessed from any one token; \
             make one with `openssl rand -hex 32`, and give it to the issuer too"
        );
        return Err(SetupError::option("secret_file", why));
    }
    DecodingKey::from_secret(secret.expose())
        .map(Key::unnamed)
        .map_err(|error| SetupError::option("secret_file", error))
}

/// PEM public keys, or a key set.
pub(super) fn read_public(setup: &Setup, file: &Path) -> Result<Vec<Key>, SetupError> {
    let contents = setup.read_secret("key_file", file)?;
    let (bytes, text) = (contents.expose(), contents.expose_str().unwrap_or_default());
    let keys = if text.trim_start().starts_with('{') {
        parse_set(bytes)
    } else if text.contains("PRIVATE KEY-----") {
        Err("it holds a private key; give the public one".into())
    } else {
        parse_pem(text)
    };
    let fail = |why: &str| SetupError::option("key_file", format!("{}: {why}", setup.path(file).display()));
    match keys.map_err(|why| fail(&why))? {
        keys if keys.is_empty() => Err(fail(&format!("it holds no {USABLE} public key, as PEM or as a key set"))),
        keys => Ok(keys),
    }
}

/// jsonwebtoken reads only the first block of what it is given.
fn parse_pem(text: &str) -> Result<Vec<Key>, String> {
    let parse = |(number, pem): (usize, &str)| {
        let pem = pem.as_bytes();
        let key = DecodingKey::from_rsa_pem(pem).or_else(|_| DecodingKey::from_ec_pem(pem));
        let key = key.or_else(|_| DecodingKey::from_ed_pem(pem)).ok().map(Key::unnamed).filter(Key::can_verify);
        key.ok_or_else(|| format!("its PEM block {number} is no {USABLE} public key"))
    };
    // A later certificate is the first one's authority, which signs no tokens.
    let blocks = (1..).zip(text.match_indices(PEM_START).map(|(start, _)| &text[start..]));
    let blocks = blocks.filter(|(number, pem)| *number == 1 || !pem.starts_with("-----BEGIN CERTIFICATE"));
    match text.matches(PEM_START).count() {
        ..=MAX_KEYS => blocks.map(parse).collect(),
        _ => Err(format!("it has over {MAX_KEYS} keys")),
    }
}

/// The public signing keys of a JSON Web Key Set. Others are skipped, as RFC 7517 asks.
pub(super) fn parse_set(json: &[u8]) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_slice(json).unwrap_or_default();
    match set["keys"].as_array() {
        Some(keys) if keys.len() <= MAX_KEYS => Ok(keys.iter().filter_map(parse_key).collect()),
        Some(_) => Err(format!("it has over {MAX_KEYS} keys")),
        None => Err("it is not a JSON Web Key Set".into()),
    }
}

fn parse_key(json: &Value) -> Option<Key> {
    let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
    let material = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
    let algorithm = json["alg"].as_str().map(str::parse).transpose().ok()?;
    let signs = jwk.common.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature)
        && jwk.common.key_operations.is_none_or(|operations| operations.contains(&KeyOperations::Verify));
    signs.then_some(Key { material, id: jwk.common.key_id, algorithm }).filter(Key::can_verify)
}
