//! The `[upstream]` and `[limits]` tables of `proxy.toml`.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

/// The broker, and how the proxy logs in to it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamSettings {
    pub(crate) url: String,
    #[serde(default)]
    pub(crate) user: String,
    pub(crate) password_file: Option<PathBuf>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    #[serde(default = "default_timeout", deserialize_with = "wardmq_sasl::duration")]
    pub(crate) timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(10)
}

/// How many clients that have passed the login chain are let through to the broker, and how fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub(crate) max_connections: NonZeroU32,
    pub(crate) max_connections_per_address: Option<NonZeroU32>,
    pub(crate) logins_per_second: NonZeroU32,
    pub(crate) logins_per_second_per_address: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: const { NonZeroU32::new(10_000).unwrap() },
            max_connections_per_address: None,
            logins_per_second: const { NonZeroU32::new(2000).unwrap() },
            logins_per_second_per_address: const { NonZeroU32::new(500).unwrap() },
        }
    }
}

/// A key of `[upstream]` cannot be used as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}`: {problem}")]
pub struct SettingError {
    key: &'static str,
    problem: String,
}

impl SettingError {
    pub(crate) fn new(key: &'static str, problem: impl Display) -> Self {
        Self { key, problem: problem.to_string() }
    }

    /// The key at fault.
    pub fn key(&self) -> &str {
        self.key
    }
}
