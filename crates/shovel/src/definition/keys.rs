//! Reading the keys of a definition. Each is taken once, and one that nobody takes is a mistake.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Map, Value};
use wardmq_protocol::Table;

use crate::address::Address;

const MOST_ADDRESSES: usize = 16;

/// What is wrong with a definition. It names the key, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub(super) String);

pub(super) fn invalid(key: &str, why: impl Display) -> Invalid {
    Invalid(format!("invalid {key:?}: {why}"))
}

pub(super) struct Keys(Map<String, Value>);

impl Keys {
    pub(super) fn of(value: &Value) -> Result<Self, Invalid> {
        let mut keys = value.as_object().ok_or_else(|| invalid("value", "expected an object"))?.clone();
        keys.retain(|_, value| !value.is_null());
        Ok(Self(keys))
    }

    /// RabbitMQ still takes some keys without their `src-` or `dest-`.
    pub(super) fn allow_without_prefix(&mut self, keys: &[&str]) {
        for key in keys {
            if let Some(value) = key.split_once('-').and_then(|(_, old)| self.0.remove(old)) {
                self.0.entry(*key).or_insert(value);
            }
        }
    }

    pub(super) fn take<T>(
        &mut self,
        key: &str,
        expected: impl Display,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let unfit = || invalid(key, format_args!("expected {expected}"));
        self.0.remove(key).map(|value| read(&value).ok_or_else(unfit)).transpose()
    }

    pub(super) fn text(&mut self, key: &str) -> Result<Option<String>, Invalid> {
        self.take(key, "a string of at most 255 bytes", |value| {
            Some(value.as_str().filter(|text| text.len() <= 255)?.into())
        })
    }

    /// Forms send an empty one for none.
    pub(super) fn name(&mut self, key: &str) -> Result<Option<String>, Invalid> {
        Ok(self.text(key)?.filter(|name| !name.is_empty()))
    }

    pub(super) fn flag(&mut self, key: &str) -> Result<bool, Invalid> {
        Ok(self.take(key, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    pub(super) fn number(&mut self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Invalid> {
        let expected = format_args!("a whole number from {} to {}", range.start(), range.end());
        self.take(key, expected, |value| value.as_u64().filter(|number| range.contains(number)))
    }

    /// The first is the default.
    pub(super) fn choice(&mut self, key: &str, words: &[&'static str]) -> Result<&'static str, Invalid> {
        let chosen = self.take(key, words.join(" or "), |value| words.iter().find(|word| value == **word))?;
        Ok(chosen.unwrap_or(&words[0]))
    }

    pub(super) fn object(&mut self, key: &str) -> Result<Map<String, Value>, Invalid> {
        // Erlang writes an empty one as a list.
        let read = |value: &Value| {
            value.as_object().cloned().or(value.as_array().filter(|list| list.is_empty()).map(|_| Map::new()))
        };
        Ok(self.take(key, "an object", read)?.unwrap_or_default())
    }

    pub(super) fn table(&mut self, key: &str) -> Result<Table, Invalid> {
        wardmq_broker::table_from_json(&self.object(key)?).map_err(|why| invalid(key, why))
    }

    pub(super) fn addresses(&mut self, key: &str) -> Result<Vec<Address>, Invalid> {
        let uris = self.0.remove(key).ok_or_else(|| invalid(key, "it is required"))?;
        let uris = uris.as_array().map_or(std::slice::from_ref(&uris), Vec::as_slice);
        let parse = |uri: &Value| {
            uri.as_str().ok_or_else(|| "expected a URI, or a list of them".to_owned()).and_then(Address::parse)
        };
        let addresses = uris.iter().map(parse).collect::<Result<Vec<_>, _>>().map_err(|why| invalid(key, why))?;
        let is_local = addresses.iter().any(|address| address.remote.is_none());
        match (1..=if is_local { 1 } else { MOST_ADDRESSES }).contains(&addresses.len()) {
            true => Ok(addresses),
            false => {
                Err(invalid(key, format_args!("expected one URI of this broker, or up to {MOST_ADDRESSES} of another")))
            }
        }
    }

    /// 0 is no limit.
    pub(super) fn prefetch(&mut self, key: &str) -> Result<u16, Invalid> {
        Ok(self
            .number(key, 0..=u16::MAX.into())?
            .map_or(1000, |count| if count == 0 { u16::MAX } else { count as u16 }))
    }

    /// The keys that shovels and upstreams share. Every mode acts as `on-confirm`, which is the only one that loses nothing.
    pub(super) fn reconnect_delay_and_ack_mode(&mut self) -> Result<Option<Duration>, Invalid> {
        self.choice("ack-mode", &["on-confirm", "on-publish", "no-ack"])?;
        Ok(self.number("reconnect-delay", 0..=86_400)?.filter(|&seconds| seconds > 0).map(Duration::from_secs))
    }

    pub(super) fn finish(self) -> Result<(), Invalid> {
        self.0.keys().next().map_or(Ok(()), |key| Err(Invalid(format!("unknown key {key:?}"))))
    }
}
