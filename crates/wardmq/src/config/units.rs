//! Sizes, lengths of time and addresses as people write them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Deserializer, de};

/// A number of bytes: `4096`, `"64 MiB"` or `"2GB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub(crate) u64);

impl Size {
    pub(crate) fn bytes(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(|wardmq_access::Size(bytes)| Self(bytes)).map_err(|error| error.to_string())
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

/// A length of time: `"90s"`, `"1h 30m"`, or `"off"`, which is zero. A bare number other than 0 is refused, because
/// RabbitMQ reads some of these as seconds and others as milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeSpan(pub(super) Duration);

impl TimeSpan {
    pub(super) fn seconds(self) -> u64 {
        self.0.as_secs().saturating_add(u64::from(self.0.subsec_nanos() > 0))
    }
}

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let duration = match &value {
            toml::Value::Integer(0) => Some(Duration::ZERO),
            toml::Value::String(text) if text.eq_ignore_ascii_case("off") => Some(Duration::ZERO),
            toml::Value::String(text) => humantime::parse_duration(text).ok(),
            _ => None,
        };
        let advice = "is not a length of time; give it a unit, as in \"30s\" or \"2h\"";
        duration.map(Self).ok_or_else(|| de::Error::custom(format!("{value} {advice}")))
    }
}

/// `HOST:PORT`. A host name is looked up only when it is bound.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub(crate) struct Address(String);

impl Address {
    pub(crate) fn loopback(port: u16) -> Self {
        Self(format!("127.0.0.1:{port}"))
    }

    /// Whether a listener here takes clients at an address, other than loopback, where one at `other` does not.
    pub(super) fn reaches_beyond(&self, other: &Self) -> anyhow::Result<bool> {
        let own = self.resolve()?.ip().to_canonical();
        if own.is_loopback() {
            return Ok(false);
        }
        let other = other.resolve()?.ip().to_canonical();
        Ok(own != other && !(other.is_unspecified() && own.is_ipv4() == other.is_ipv4()))
    }

    /// Prefers IPv4, as most clients do for `localhost`.
    pub(crate) fn resolve(&self) -> anyhow::Result<SocketAddr> {
        let unknown = || format!("cannot find the address of {self}");
        self.0.to_socket_addrs().with_context(unknown)?.min_by_key(SocketAddr::is_ipv6).with_context(unknown)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_host_name = |host: &str| {
            host.contains(|c: char| c.is_ascii_alphabetic())
                && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
        };
        let is_named =
            text.rsplit_once(':').is_some_and(|(host, port)| is_host_name(host) && port.parse::<u16>().is_ok());
        if is_named || text.parse::<SocketAddr>().is_ok() {
            return Ok(Self(text.into()));
        }
        Err(format!("{text:?} is not an address; write HOST:PORT, such as 127.0.0.1:5672, 0.0.0.0:5672 or [::1]:5672"))
    }
}

wardmq_sasl::serde_as_text!(Address);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in
            [("12", 12), ("64 MiB", 64 << 20), ("2gb", 2_000_000_000), ("3\u{a0}TIB ", 3 << 40), ("7 B", 7)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)));
        }
        for text in ["", "MiB", "-1", "1.5 GB", "1,000", "5 M", "5 Mi", "1 000", "99999999999 TiB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn addresses() {
        for text in ["0.0.0.0:0", "[::1]:5672", "mq-1.example:5672"] {
            assert!(text.parse::<Address>().is_ok(), "{text}");
        }
        for text in ["5672", ":5672", "localhost", "127.0.0.1:99999", "127.1:5672", "::1:5672", "amqp://host:5672"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
