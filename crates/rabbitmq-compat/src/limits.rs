//! The limits of users and virtual hosts, under RabbitMQ's names.

use serde_json::Value;
use wardmq_access::Limits;
use wardmq_admin::table::Object;
use wardmq_admin::{Error, Result};

/// Whose limits they are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limited {
    User,
    Vhost,
}

impl Limited {
    /// Sets one limit, which a negative number lifts. Returns false if there is no limit of that name.
    pub(crate) fn set(self, limits: &mut Limits, name: &str, value: &Value) -> Result<bool> {
        let limit = match name {
            "max-connections" => &mut limits.connections,
            "max-channels" if self == Self::User => &mut limits.channels,
            "max-queues" => &mut limits.queues,
            _ => return Ok(false),
        };
        let number =
            value.as_i64().ok_or_else(|| Error::invalid(format_args!("{name} must be a whole number, not {value}")))?;
        *limit = (number >= 0).then(|| number.try_into().unwrap_or(u32::MAX));
        Ok(true)
    }

    /// As [`set`](Self::set), where an unknown name is an error.
    pub(crate) fn set_known(self, limits: &mut Limits, name: &str, value: &Value) -> Result<()> {
        let names = match self {
            Self::User => "max-connections, max-channels and max-queues",
            Self::Vhost => "max-connections and max-queues",
        };
        match self.set(limits, name, value)? {
            true => Ok(()),
            false => Err(Error::invalid(format_args!("the limits are {names}, not {name:?}"))),
        }
    }
}

pub(crate) fn limits_to_json(limits: Limits) -> Object {
    let named =
        [("max-connections", limits.connections), ("max-channels", limits.channels), ("max-queues", limits.queues)];
    named.into_iter().filter_map(|(name, limit)| Some((name.into(), limit?.into()))).collect()
}
