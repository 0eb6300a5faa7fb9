//! Checking a token's type, signature, issuer, audience and times.

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation};
use serde_json::Value;
use wardmq_sasl::{Outage, SetupError};

use super::key_cache::KeyCache;
use super::keys::{Key, KeySet};
use super::options::Options;

/// A token that has passed.
pub(super) struct Verified {
    pub(super) claims: Value,
    /// The fingerprint of the key that signed it.
    pub(super) key: String,
}

pub(super) struct Verifier {
    validation: Validation,
    token_type: Option<String>,
}

impl Verifier {
    /// `first` are the keys of a file.
    pub(super) fn new(options: &Options, first: Option<&KeySet>) -> Result<Self, SetupError> {
        // The source decides the family, so that a public key is never used as a shared secret.
        let families: &[_] = match options.secret_file {
            Some(_) => &[AlgorithmFamily::Hmac],
            None => &[AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed],
        };
        let all: Vec<_> = families.iter().flat_map(AlgorithmFamily::algorithms).copied().collect();
        let is_served = |one: &Algorithm| first.is_none_or(|set| set.keys.iter().any(|key| key.serves(*one)));
        let possible: Vec<_> = all.iter().copied().filter(is_served).collect();
        let algorithms = match &options.algorithms {
            Some(chosen) if chosen.is_empty() || !chosen.iter().all(|one| possible.contains(one)) => {
                let lengths = "; HS384 takes a secret of 48 bytes, and HS512 one of 64";
                let lengths = if options.secret_file.is_some() { lengths } else { "" };
                let why = format!("with these keys, choose among {possible:?}{lengths}");
                return Err(SetupError::option("algorithms", why));
            }
            Some(chosen) => chosen.clone(),
            None if options.secret_file.is_some() => possible,
            // The file's next key may be of another kind.
            None => all,
        };
        let mut validation = Validation { algorithms, ..Validation::default() };
        validation.set_issuer(&[&options.issuer]);
        validation.set_audience(&[&options.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        // This eases `nbf` alone: the chain holds the expiry to the second, as the broker will.
        validation.leeway = options.leeway.as_secs();
        Ok(Self { validation, token_type: options.token_type.as_deref().map(media_type) })
    }

    /// The same for the ID tokens of a client, which are for that client and have no type of their own.
    pub(super) fn for_id_tokens(&self, client_id: &str) -> Self {
        let mut validation = self.validation.clone();
        validation.set_audience(&[client_id]);
        Self { validation, token_type: None }
    }

    /// The inner error is the reason to refuse.
    pub(super) async fn verify(&self, token: &[u8], keys: &KeyCache) -> Result<Result<Verified, String>, Outage> {
        let refuse = |why: &str| Ok(Err(why.to_owned()));
        let header = jsonwebtoken::decode_header(token).ok();
        let Some(header) = header.filter(|header| self.validation.algorithms.contains(&header.alg)) else {
            return refuse("the token's algorithm is not allowed");
        };
        if !self.is_for_logging_in(&header) {
            return refuse("the token is of another type; see `token_type`");
        }
        if header.crit.is_some() {
            return refuse("the token has a critical extension");
        }
        let outcome = keys.with_keys(|keys| self.try_keys(token, &header, keys)).await?;
        outcome.map_or_else(|| refuse("no known key has signed the token"), Ok)
    }

    /// An issuer signs other things with the same keys, such as notices of logout (RFC 8725, section 3.11).
    fn is_for_logging_in(&self, header: &Header) -> bool {
        let given = header.typ.as_deref().map(media_type);
        match &self.token_type {
            Some(_) => given == self.token_type,
            None => given.is_none_or(|given| given == "at+jwt" || !given.ends_with("+jwt")),
        }
    }

    /// `None` if none of `keys` has signed the token.
    fn try_keys(&self, token: &[u8], header: &Header, keys: &[Key]) -> Option<Result<Verified, String>> {
        let validation = Validation { algorithms: vec![header.alg], ..self.validation.clone() };
        let mut candidates = keys.iter().filter(|key| key.fits(header));
        candidates.find_map(|key| match jsonwebtoken::decode::<Value>(token, &key.material, &validation) {
            Ok(decoded) => Some(Ok(Verified { claims: decoded.claims, key: key.fingerprint.clone() })),
            Err(error) if *error.kind() == ErrorKind::InvalidAudience => {
                let claims = jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token).unwrap_or_default();
                Some(Err(format!("the token is for another audience, {:.200}", claims["aud"].to_string())))
            }
            Err(error) => claim_fault(&error).map(Err),
        })
    }
}

/// Media types ignore case, and a header may leave out `application/` (RFC 7515, section 4.1.9).
fn media_type(typ: &str) -> String {
    typ.to_ascii_lowercase().trim_start_matches("application/").into()
}

/// What is wrong with the claims of a well-signed token. `None` if it is the signature or the key that failed.
fn claim_fault(error: &Error) -> Option<String> {
    Some(match error.kind() {
        ErrorKind::ExpiredSignature => "the credential has expired".into(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
        ErrorKind::InvalidIssuer => "the token is from another issuer".into(),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            format!("the token's {name} is missing or malformed")
        }
        ErrorKind::Json(_) => "the token's claims are malformed".into(),
        _ => return None,
    })
}
