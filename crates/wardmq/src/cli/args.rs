//! Arguments that several commands share.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ResourceKind {
    #[value(alias = "queues")]
    Queue,
    #[value(alias = "exchanges")]
    Exchange,
}

impl ResourceKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Exchange => "exchange",
        }
    }
}

/// `queue NAME` or `exchange NAME`.
#[derive(clap::Args)]
pub(crate) struct Resource {
    /// What NAME names
    #[arg(ignore_case = true)]
    pub(crate) kind: ResourceKind,
    /// The name of the queue or exchange
    pub(crate) name: String,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.as_str(), self.name)
    }
}

/// Limits on a user or a namespace. Those that are not given stay as they are.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Limits {
    /// The most connections at one time, or "none"
    #[arg(long, value_name = "COUNT")]
    max_connections: Option<Limit>,
    /// The most queues, or "none"
    #[arg(long, value_name = "COUNT")]
    max_queues: Option<Limit>,
}

impl Limits {
    pub(crate) fn add_to(&self, body: &mut Value) {
        for (field, limit) in [("max_connections", self.max_connections), ("max_queues", self.max_queues)] {
            if let Some(Limit(limit)) = limit {
                body[field] = limit.into();
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Limit(Option<u32>);

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        text.parse().map(|count| Self(Some(count))).map_err(|_| "expected a whole number, or \"none\" for no limit")
    }
}

/// A span such as `90s`, `24h` or `30d`, in seconds.
pub(crate) fn seconds(text: &str) -> Result<u64, String> {
    match humantime::parse_duration(text) {
        Ok(span) if span >= Duration::from_secs(1) => Ok(span.as_secs()),
        Ok(_) => Err("expected at least one second".to_owned()),
        Err(error) => Err(format!("{error}; write a span such as 90s, 24h or 30d")),
    }
}

/// Keeps an argument as text, but makes it wrong usage if the broker could not read it as a `T`.
pub(crate) fn readable_as<T: FromStr<Err: fmt::Display>>(text: &str) -> Result<String, String> {
    text.parse::<T>().map(|_| text.to_owned()).map_err(|error| error.to_string())
}

/// As [`readable_as`], for a text that may stand for two scopes.
pub(crate) fn scope(text: &str) -> Result<String, wardmq_access::Invalid> {
    wardmq_access::Scope::parse(text, wardmq_access::ALL_NAMESPACES).map(|_| text.to_owned())
}
