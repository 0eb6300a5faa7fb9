//! The keys that tokens are verified with.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::{Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Header};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The most keys in one set. More is an error, since a token without a key id is tried against each.
const MAX_KEYS: usize = 100;
/// What RFC 7518 asks of an HS256 key: the length of the hash.
const MIN_SECRET_BYTES: usize = 32;
/// What it asks of an RSA modulus. Nothing verifies with a shorter one.
const MIN_RSA_BYTES: usize = 256;
const USABLE: &str = "RSA (2,048 bits or more), P-256, P-384 or Ed25519";
const PEM_START: &str = "-----BEGIN";

#[derive(Default)]
pub(super) struct KeySet {
    pub(super) keys: Vec<Key>,
    /// Each key of the source that is not among them, and why.
    skipped: Vec<String>,
}

impl KeySet {
    pub(super) fn not_empty(self) -> Result<Self, String> {
        if !self.keys.is_empty() {
            return Ok(self);
        }
        let reasons: String = self.skipped.iter().flat_map(|why| ["; ", why]).collect();
        Err(no_key() + &reasons)
    }

    /// Names those that were not skipped `before`, so that each is logged once.
    pub(super) fn log_skipped(&self, source: &str, before: Option<&Self>) {
        for why in self.skipped.iter().filter(|why| before.is_none_or(|before| !before.skipped.contains(why))) {
            tracing::info!(source, why, "a key of the set is skipped");
        }
    }
}

fn no_key() -> String {
    format!("it holds no {USABLE} public key, as PEM or as a key set")
}

pub(super) struct Key {
    pub(super) material: DecodingKey,
    /// Of the key itself, since an issuer can give a new key an old id, or none.
    pub(super) fingerprint: String,
    id: Option<String>,
    algorithm: Option<Algorithm>,
}

impl Key {
    fn unnamed(material: DecodingKey) -> Self {
        let hash = match material.kind() {
            DecodingKeyKind::SecretOrDer(bytes) => Sha256::digest(bytes),
            DecodingKeyKind::RsaModulusExponent { n, e } => Sha256::new().chain_update(n).chain_update(e).finalize(),
        };
        Self { material, fingerprint: hex::encode(hash), id: None, algorithm: None }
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

pub(super) fn parse_secret(file: &[u8]) -> Result<KeySet, String> {
    let secret = wardmq_sasl::text_file::secret(file)?;
    if secret.trim_ascii_start().starts_with(PEM_START.as_bytes()) {
        return Err("it holds a PEM key, which belongs in `key_file`".into());
    }
    if secret.len() < MIN_SECRET_BYTES {
        return Err(format!(
            "a secret of under {MIN_SECRET_BYTES} bytes can be guessed from any one token; \
             make one with `openssl rand -hex 32`, and give it to the issuer too"
        ));
    }
    let key = DecodingKey::from_secret(secret).map_err(|error| error.to_string())?;
    Ok(KeySet { keys: vec![Key::unnamed(key)], skipped: Vec::new() })
}

/// PEM public keys, or a key set.
pub(super) fn parse_public(bytes: &[u8]) -> Result<KeySet, String> {
    let text = &*String::from_utf8_lossy(bytes);
    if text.trim_start().starts_with('{') || (text.contains('{') && !text.contains(PEM_START)) {
        parse_set(bytes)
    } else if text.contains("PRIVATE KEY-----") {
        Err("it holds a private key; give the public one".into())
    } else {
        KeySet { keys: parse_pem(text)?, skipped: Vec::new() }.not_empty()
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
pub(super) fn parse_set(json: &[u8]) -> Result<KeySet, String> {
    let json: Value = serde_json::from_slice(json).map_err(|error| format!("it is not a JSON Web Key Set: {error}"))?;
    let entries = json["keys"].as_array().ok_or("it is not a JSON Web Key Set")?;
    if entries.len() > MAX_KEYS {
        return Err(format!("it has over {MAX_KEYS} keys"));
    }
    let mut set = KeySet::default();
    for entry in entries {
        match parse_key(entry) {
            Ok(key) => set.keys.push(key),
            Err(why) => {
                let id: String = entry["kid"].as_str().unwrap_or_default().chars().take(100).collect();
                set.skipped.push(format!("the key {id:?} {why}"));
            }
        }
    }
    Ok(set)
}

fn parse_key(json: &Value) -> Result<Key, String> {
    let unusable = || format!("is no {USABLE} public key");
    let jwk: Jwk = tidy(json).and_then(|json| serde_json::from_value(json).ok()).ok_or_else(unusable)?;
    let signs = jwk.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
        && jwk.common.key_operations.as_ref().is_none_or(|operations| operations.contains(&KeyOperations::Verify));
    if !signs {
        return Err("is not for signatures".into());
    }
    let material = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac);
    let key = material.map(Key::unnamed).filter(Key::can_verify).ok_or_else(unusable)?;
    let algorithm = json["alg"].as_str().map(str::parse).transpose().map_err(|_| "has an unknown `alg`")?;
    Ok(Key { id: jwk.common.key_id, algorithm, ..key })
}

/// Writes a key's numbers as RFC 7518 asks. Issuers add a sign byte, drop leading zeros, pad, or use plain base64.
fn tidy(json: &Value) -> Option<Value> {
    let width = match json["crv"].as_str() {
        Some("P-256" | "Ed25519") => 32,
        Some("P-384") => 48,
        Some(_) => return None,
        None => 0,
    };
    let mut json = json.clone();
    for name in ["n", "e", "x", "y"] {
        let Some(text) = json[name].as_str() else { continue };
        let bytes = URL_SAFE_NO_PAD.decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_")).ok()?;
        let digits = &bytes[bytes.iter().position(|byte| *byte != 0)?..];
        let zeros = vec![0; if width == 0 { 0 } else { usize::checked_sub(width, digits.len())? }];
        json[name] = URL_SAFE_NO_PAD.encode([&zeros[..], digits].concat()).into();
    }
    Some(json)
}
