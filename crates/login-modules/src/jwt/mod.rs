//! `jwt`: a signed JSON Web Token, as a bearer token or in the password field.

mod jwks;
mod keys;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation};
use serde::Deserialize;
use serde_json::Value;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Setup, SetupError, Verdict, async_trait};

use self::jwks::Jwks;
use self::keys::Key;
use crate::backend::Server;

/// The last second of the year 9999. A later expiry is brought forward to it, so that no clock overflows.
const LATEST_EXPIRY: f64 = 253_402_300_799.0;
/// A longer `jti` is left out of the credential id.
const MAX_ID_BYTES: usize = 64;

#[derive(Deserialize)]
struct Options {
    issuer: String,
    audience: String,
    secret_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    jwks_url: Option<String>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    jwks_allow_http: bool,
    #[serde(default = "seconds::<300>", deserialize_with = "wardmq_sasl::duration")]
    jwks_refresh: Duration,
    #[serde(default = "seconds::<3600>", deserialize_with = "wardmq_sasl::duration")]
    jwks_grace: Duration,
    #[serde(default = "seconds::<30>", deserialize_with = "wardmq_sasl::duration")]
    leeway: Duration,
    algorithms: Option<Vec<Algorithm>>,
    token_type: Option<String>,
    name_claim: Option<String>,
    groups_claim: Option<String>,
}

fn seconds<const N: u64>() -> Duration {
    Duration::from_secs(N)
}

pub(crate) struct Jwt {
    source: Source,
    issuer: String,
    validation: Validation,
    token_type: Option<String>,
    name_claim: String,
    groups_claim: String,
}

enum Source {
    Fixed(Vec<Key>),
    Fetched(Box<Jwks>),
}

impl Jwt {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let options: Options = setup.options()?;
        setup.require_realm()?;
        let source = Source::new(setup, &options)?;
        let possible = source.algorithms();
        let mut validation =
            Validation { algorithms: options.algorithms.unwrap_or_else(|| possible.clone()), ..Validation::default() };
        if validation.algorithms.is_empty() || !validation.algorithms.iter().all(|one| possible.contains(one)) {
            let lengths = options.secret_file.map_or("", |_| "; HS384 takes a secret of 48 bytes, and HS512 one of 64");
            let why = format!("with these keys, choose among {possible:?}{lengths}");
            return Err(SetupError::option("algorithms", why));
        }
        validation.set_issuer(&[&options.issuer]);
        validation.set_audience(&[&options.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        // This eases `nbf` alone: the chain holds the expiry to the second, as the broker will.
        validation.leeway = options.leeway.as_secs();
        Ok(Self {
            source,
            issuer: options.issuer,
            validation,
            token_type: options.token_type.as_deref().map(media_type),
            name_claim: options.name_claim.unwrap_or_else(|| "sub".into()),
            groups_claim: options.groups_claim.unwrap_or_else(|| "groups".into()),
        })
    }

    /// An issuer signs other things with the same keys, such as notices of logout (RFC 8725, section 3.11).
    fn is_for_logging_in(&self, header: &Header) -> bool {
        let given = header.typ.as_deref().map(media_type);
        match &self.token_type {
            Some(_) => given == self.token_type,
            None => given.is_none_or(|given| given == "at+jwt" || !given.ends_with("+jwt")),
        }
    }

    /// The verdict, or `None` if none of `keys` has signed the token.
    fn verify(&self, token: &[u8], header: &Header, keys: &[Key]) -> Option<Verdict> {
        let validation = Validation { algorithms: vec![header.alg], ..self.validation.clone() };
        let mut candidates = keys.iter().filter(|key| key.fits(header));
        candidates.find_map(|key| match jsonwebtoken::decode::<Value>(token, &key.material, &validation) {
            Ok(decoded) => Some(self.accept(&decoded.claims)),
            Err(error) => claim_fault(&error).map(Verdict::reject),
        })
    }

    fn accept(&self, claims: &Value) -> Verdict {
        let Some(name) = claim(claims, &self.name_claim).as_str() else {
            return Verdict::reject(format!("the token has no text claim {:?}", self.name_claim));
        };
        let groups: Vec<&str> = match claim(claims, &self.groups_claim) {
            Value::Array(groups) => groups.iter().filter_map(Value::as_str).collect(),
            // Only OAuth's scopes are lists in a string. Splitting "not admins" elsewhere would make an admin.
            Value::String(list) if matches!(self.groups_claim.as_str(), "scope" | "scp") => list.split(' ').collect(),
            Value::String(group) => vec![group],
            _ => Vec::new(),
        };
        let expiry = Duration::from_secs_f64(claims["exp"].as_f64().unwrap_or_default().clamp(0.0, LATEST_EXPIRY));
        let accepted = Claims::user(name).groups(groups).expires(SystemTime::UNIX_EPOCH + expiry);
        let printable = |id: &&str| id.len() <= MAX_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_graphic());
        Verdict::Accept(match claims["jti"].as_str().filter(printable) {
            Some(id) => accepted.credential(format!("jwt:{id}")),
            None => accepted,
        })
    }
}

impl Source {
    fn new(setup: &Setup, options: &Options) -> Result<Self, SetupError> {
        match (&options.secret_file, &options.key_file, &options.jwks_url) {
            (_, _, None) if options.ca_file.is_some() => Err(SetupError::option("ca_file", "needs `jwks_url`")),
            (Some(file), None, None) => Ok(Self::Fixed(vec![keys::read_secret(setup, file)?])),
            (None, Some(file), None) => keys::read_public(setup, file).map(Self::Fixed),
            (None, None, Some(url)) => {
                let server = Server::parse("jwks_url", url, ["http", "https"])?;
                if !(server.has_tls() || server.is_loopback() || options.jwks_allow_http) {
                    let why = "whoever can alter the answer can log in as anyone: use https, or set `jwks_allow_http`";
                    return Err(SetupError::option("jwks_url", why));
                }
                Ok(Self::Fetched(Box::new(Jwks::new(setup, server, options)?)))
            }
            _ => Err(SetupError::new("set exactly one of `secret_file`, `key_file` and `jwks_url`")),
        }
    }

    /// The key decides the family, so that a public key is never used as a shared secret.
    fn algorithms(&self) -> Vec<Algorithm> {
        let families = [AlgorithmFamily::Hmac, AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed];
        let is_possible = |algorithm: &Algorithm| match self {
            Self::Fixed(keys) => keys.iter().any(|key| key.serves(*algorithm)),
            Self::Fetched(_) => algorithm.family() != AlgorithmFamily::Hmac,
        };
        families.iter().flat_map(AlgorithmFamily::algorithms).copied().filter(is_possible).collect()
    }
}

/// Media types ignore case, and a header may leave out `application/` (RFC 7515, section 4.1.9).
fn media_type(typ: &str) -> String {
    typ.to_ascii_lowercase().trim_start_matches("application/").into()
}

/// The claim of that name, or else the one at that dotted path: `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}

/// What is wrong with the claims of a well-signed token. `None` if it is the signature or the key that failed.
fn claim_fault(error: &Error) -> Option<String> {
    Some(match error.kind() {
        ErrorKind::ExpiredSignature => "the credential has expired".into(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
        ErrorKind::InvalidIssuer => "the token is from another issuer".into(),
        ErrorKind::InvalidAudience => "the token is for another audience".into(),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            format!("the token's {name} is missing or malformed")
        }
        ErrorKind::Json(_) => "the token's claims are malformed".into(),
        _ => return None,
    })
}

#[async_trait]
impl LoginModule for Jwt {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let token = attempt.token().map_or(&[][..], |token| token.expose());
        let Ok(unverified) = jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token) else {
            return Ok(attempt.missing("JWT"));
        };
        // Checked again once verified. Here it keeps another issuer's tokens from causing fetches.
        if unverified["iss"] != *self.issuer {
            return Ok(Verdict::reject("the token is from another issuer"));
        }
        let header = jsonwebtoken::decode_header(token).ok();
        let Some(header) = header.filter(|header| self.validation.algorithms.contains(&header.alg)) else {
            return Ok(Verdict::reject("the token's algorithm is not allowed"));
        };
        if !self.is_for_logging_in(&header) {
            return Ok(Verdict::reject("the token is of another type; see `token_type`"));
        }
        if header.crit.is_some() {
            return Ok(Verdict::reject("the token has a critical extension"));
        }
        let verdict = match &self.source {
            Source::Fixed(keys) => self.verify(token, &header, keys),
            Source::Fetched(jwks) => jwks.with_keys(|keys| self.verify(token, &header, keys)).await?,
        };
        Ok(verdict.unwrap_or_else(|| Verdict::reject("no known key has signed the token")))
    }
}
