//! Deduplication: a queue or an exchange drops a message whose key it has seen lately.

mod memory;

use std::sync::Arc;

use sha2::{Digest, Sha256};
use wardmq_access::Resource;
use wardmq_protocol::{Properties, Refusal};

pub(crate) use self::memory::{Holder, KeyMemory};
use crate::arguments::{Arguments, MAX_LIFETIME_MS};
use crate::message::with_header_key;

const DEFAULT_HEADER: &str = "x-deduplication-header";
const TTL: &str = "x-cache-ttl";
/// Several times what the store holds of the smallest messages between their arrival and their confirms.
const DEFAULT_SIZE: u64 = 500_000;
const MAX_SIZE: i64 = 10_000_000;

pub(crate) const ARGUMENTS: [&str; 4] = ["x-message-deduplication", DEFAULT_HEADER, "x-cache-size", TTL];

/// Half a SHA-256, so that a key of any length takes the same room, and two that differ never match.
pub(crate) type Key = [u8; 16];

#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) key: Key,
    /// Odd if the message was persistent. A flag of its own would take a third more memory.
    pub(crate) expires_at: u64,
}

impl Sighting {
    /// Whether `later` may be dropped for it. A transient message cannot stand for a persistent one.
    pub(crate) fn covers(&self, later: &Self, now: u64) -> bool {
        self.expires_at > now && self.expires_at & 1 >= later.expires_at & 1
    }
}

#[derive(PartialEq, Eq)]
pub(crate) struct Deduplication {
    header: Box<str>,
    size: usize,
    ttl: Option<u64>,
}

impl Deduplication {
    /// `None` if it is off.
    pub(crate) fn read(arguments: &Arguments<impl Resource>) -> Result<Option<Arc<Self>>, Refusal> {
        let [is_on, header, size, ttl] = ARGUMENTS;
        let rule = Self {
            header: arguments.header_name(header)?.unwrap_or(DEFAULT_HEADER).into(),
            size: arguments.amount(size, 1..=MAX_SIZE)?.unwrap_or(DEFAULT_SIZE) as usize,
            ttl: arguments.amount(ttl, 1..=MAX_LIFETIME_MS)?,
        };
        Ok(arguments.flag(is_on)?.then(|| Arc::new(rule)))
    }

    /// `None` for a message without a key.
    pub(crate) fn sighting(&self, properties: &Properties, is_persistent: bool, now: u64) -> Option<Sighting> {
        let digest = with_header_key(properties, &self.header, |key| {
            // With the header's name, so that a policy that names another starts afresh.
            Sha256::new_with_prefix([self.header.len() as u8]).chain_update(&*self.header).chain_update(key).finalize()
        })?;
        let own_ttl =
            properties.headers()?.get(TTL).and_then(|ttl| ttl.as_i64().or_else(|| ttl.as_str()?.parse().ok()));
        let ttl = own_ttl.and_then(|ttl| u64::try_from(ttl).ok()).or(self.ttl);
        let expires_at =
            ttl.map_or(u64::MAX, |ttl| now.saturating_add(ttl)).saturating_add(1) & !1 | u64::from(is_persistent);
        Some(Sighting { key: *digest.first_chunk()?, expires_at })
    }
}
