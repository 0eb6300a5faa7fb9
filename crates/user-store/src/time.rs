//! Times as they are stored: RFC 3339 text.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// The end of the year 9999, after which RFC 3339 has no spelling.
const LAST: Duration = Duration::from_secs(253_402_300_799);

pub(crate) fn is_storable(time: SystemTime) -> bool {
    (UNIX_EPOCH..=UNIX_EPOCH + LAST).contains(&time)
}

/// The present, in whole seconds, for times that only people read.
pub(crate) fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
}

/// `duration` from now, or the last time that can be stored.
pub(crate) fn from_now(duration: Duration) -> SystemTime {
    UNIX_EPOCH + UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(duration).min(LAST)
}

pub(crate) fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    if !is_storable(*time) {
        return Err(ser::Error::custom("a time lies outside the years 1970 to 9999"));
    }
    serializer.collect_str(&humantime::format_rfc3339(*time))
}

/// Takes a string, or TOML's own unquoted time.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    humantime::parse_rfc3339(&text.to_ascii_uppercase().replacen(' ', "T", 1))
        .map_err(|_| de::Error::custom(format!("{text:?} is not a time in UTC, such as \"2030-01-31T12:00:00Z\"")))
}

pub(crate) mod optional {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Time(#[serde(with = "super")] SystemTime);

    pub(crate) fn serialize<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
        time.map(Time).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SystemTime>, D::Error> {
        Ok(Option::<Time>::deserialize(deserializer)?.map(|time| time.0))
    }
}
