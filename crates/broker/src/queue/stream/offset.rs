//! Where in a stream to begin.

use std::str::FromStr;

use wardmq_message_store::{Error, Log};
use wardmq_protocol::Value;

use crate::clock::Reading;
use crate::message::Envelope;

const DAY_MS: u64 = 86_400_000;
const UNITS: [(char, u64); 6] =
    [('Y', 365 * DAY_MS), ('M', 30 * DAY_MS), ('D', DAY_MS), ('h', 3_600_000), ('m', 60_000), ('s', 1000)];

/// The milliseconds in a length of time as RabbitMQ writes it, such as `7D`.
pub(crate) fn parse_interval(text: &str) -> Option<u64> {
    let (count, unit_ms) = UNITS.iter().find_map(|&(unit, ms)| Some((text.strip_suffix(unit)?, ms)))?;
    Some(count.parse::<u64>().ok()?.saturating_mul(unit_ms))
}

/// Where in a stream to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamOffset {
    /// At the oldest message.
    First,
    /// At the newest.
    Last,
    /// At the next that is published.
    Next,
    /// At this offset, or the oldest message after it.
    At(u64),
    /// At the first that arrived at this time or later, in seconds since 1970.
    Since(u64),
    /// At the first that arrived within so many milliseconds.
    Within(u64),
}

impl FromStr for StreamOffset {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            "next" => Ok(Self::Next),
            _ => text.parse().ok().map(Self::At).or(parse_interval(text).map(Self::Within)).ok_or(Self::EXPECTED),
        }
    }
}

impl StreamOffset {
    pub(super) const EXPECTED: &str =
        "expected first, last, next, an offset, a timestamp, or an age such as 30s, 15m, 1h, 7D, 1M or 1Y";

    pub(super) fn of(value: Value) -> Option<Self> {
        match value {
            Value::Timestamp(seconds) => Some(Self::Since(seconds)),
            Value::Str(_) => value.as_str()?.parse().ok(),
            _ => u64::try_from(value.as_i64()?).ok().map(Self::At),
        }
    }

    pub(crate) fn find(self, log: &Log, now: Reading) -> Result<u64, Error> {
        let since = |time: u64| log.seek(|record| Envelope::decode(record).is_some_and(|message| message.time < time));
        match self {
            Self::First => Ok(log.bounds().start),
            Self::Last => Ok(log.bounds().end.saturating_sub(1)),
            Self::Next => Ok(log.bounds().end),
            Self::At(offset) => Ok(offset),
            Self::Since(seconds) => since(seconds.saturating_mul(1000).saturating_sub_signed(now.wall_lead_ms())),
            Self::Within(ms) => since(now.broker_ms.saturating_sub(ms)),
        }
    }
}
