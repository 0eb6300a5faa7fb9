//! Arguments that several commands share.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};
use wardmq_access::Size;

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
#[derive(clap::Args, derive_more::Display)]
#[display("{} {name}", kind.as_str())]
pub(crate) struct Resource {
    /// What NAME names
    #[arg(ignore_case = true)]
    pub(crate) kind: ResourceKind,
    /// The name of the queue or exchange
    pub(crate) name: String,
}

/// Limits on a user or a namespace. Those that are not given stay as they are.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Limits {
    /// The most connections at one time, or "none"
    #[arg(long, value_name = "COUNT", value_parser = limit::<u32>("a whole number"))]
    max_connections: Option<Value>,
    /// The most queues, or "none"
    #[arg(long, value_name = "COUNT", value_parser = limit::<u32>("a whole number"))]
    max_queues: Option<Value>,
    #[command(flatten)]
    quota: Quota,
}

impl Limits {
    pub(crate) fn add_to(&self, body: &mut Value) {
        add_given([("max_connections", &self.max_connections), ("max_queues", &self.max_queues)], body);
        self.quota.add_to(body);
    }
}

/// Limits on a user.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct UserLimits {
    /// The most channels at one time, over all connections, or "none"
    #[arg(long, value_name = "COUNT", value_parser = limit::<u32>("a whole number"))]
    max_channels: Option<Value>,
    #[command(flatten)]
    limits: Limits,
}

impl UserLimits {
    pub(crate) fn add_to(&self, body: &mut Value) {
        add_given([("max_channels", &self.max_channels)], body);
        self.limits.add_to(body);
    }
}

/// Quotas on a user, a group or a namespace. Those that are not given stay as they are.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Quota {
    /// The most that its queues may hold, such as 10GiB, or "none"
    #[arg(long, value_name = "SIZE", value_parser = limit::<Size>("a size such as 500MiB or 10GB"))]
    max_bytes: Option<Value>,
    /// The most messages published in a second, or "none"
    #[arg(long, value_name = "COUNT", value_parser = limit::<NonZeroU32>("a whole number from 1"))]
    max_rate: Option<Value>,
}

impl Quota {
    pub(crate) fn add_to(&self, body: &mut Value) {
        add_given([("max_bytes", &self.max_bytes), ("max_rate", &self.max_rate)], body);
    }
}

fn add_given<const N: usize>(limits: [(&str, &Option<Value>); N], body: &mut Value) {
    for (field, limit) in limits {
        if let Some(limit) = limit {
            body[field] = limit.clone();
        }
    }
}

/// Reads a limit into the form that the API takes, where "none" is null.
fn limit<T: FromStr + Serialize>(expected: &'static str) -> impl Fn(&str) -> Result<Value, String> + Clone {
    move |text| {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Value::Null);
        }
        text.parse::<T>()
            .map(|limit| json!(limit))
            .map_err(|_| format!("expected {expected}, or \"none\" for no limit"))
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
