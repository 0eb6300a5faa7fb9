//! The module's table in the configuration.

use std::path::PathBuf;
use std::time::Duration;

use jsonwebtoken::Algorithm;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
pub(super) struct Options {
    pub(super) issuer: String,
    pub(super) audience: String,
    pub(super) secret_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) jwks_url: Option<String>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) jwks_token_file: Option<PathBuf>,
    #[serde(default)]
    pub(super) jwks_allow_http: bool,
    #[serde(default, deserialize_with = "some_duration")]
    pub(super) jwks_refresh: Option<Duration>,
    #[serde(default = "seconds::<3600>", deserialize_with = "wardmq_sasl::duration")]
    pub(super) jwks_grace: Duration,
    #[serde(default = "seconds::<30>", deserialize_with = "wardmq_sasl::duration")]
    pub(super) leeway: Duration,
    pub(super) algorithms: Option<Vec<Algorithm>>,
    pub(super) token_type: Option<String>,
    pub(super) name_claim: Option<Texts>,
    pub(super) groups_claim: Option<Texts>,
    pub(super) require_groups_claim: Option<bool>,
    pub(super) sign_in: Option<SignInOptions>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SignInOptions {
    pub(super) name: Option<String>,
    pub(super) client_id: String,
    pub(super) client_secret_file: Option<PathBuf>,
    pub(super) console_url: Texts,
    pub(super) scopes: Option<Vec<String>>,
    #[serde(default, deserialize_with = "some_duration")]
    pub(super) lifetime: Option<Duration>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(super) enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Texts {
    pub(super) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

fn seconds<const N: u64>() -> Duration {
    Duration::from_secs(N)
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    wardmq_sasl::duration(deserializer).map(Some)
}
