//! The tables of `broker.toml`.

use serde::Deserialize;
use wardmq_access::{Mode, Modes};
use wardmq_transport::Greeting;
use wardmq_user_store::toml_text::any_case;

use super::units::{Size, TimeSpan};
use crate::logging::{Format, Levels};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UserStoreSection {
    pub(crate) backend: Option<String>,
    pub(crate) options: toml::Table,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AccessSection {
    mode: Option<Mode>,
    read: Option<Mode>,
    write: Option<Mode>,
    pub(super) mac: Option<Controller>,
    pub(super) dac: Option<Controller>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Controller {
    pub(super) controller: String,
    #[serde(flatten)]
    pub(super) options: toml::Table,
}

impl AccessSection {
    pub(crate) fn take_modes_of(&mut self, other: &Self) {
        (self.mode, self.read, self.write) = (other.mode, other.read, other.write);
    }

    pub(crate) fn modes(&self) -> Modes {
        Modes::new(self.read.or(self.mode), self.write.or(self.mode))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AmqpSection {
    channel_max: Option<u16>,
    pub(super) frame_max: Option<Size>,
    pub(super) heartbeat: Option<TimeSpan>,
    pub(super) login_timeout: Option<TimeSpan>,
    pub(super) max_logging_in: Option<usize>,
    pub(super) max_message_size: Option<Size>,
    pub(super) max_transaction_size: Option<Size>,
    pub(super) max_consumers: Option<usize>,
    pub(super) max_unacked: Option<u32>,
    pub(super) consumer_timeout: Option<TimeSpan>,
}

impl AmqpSection {
    /// A key that is set, and that a proxy cannot honour.
    pub(super) fn key_of_the_broker(&self) -> Option<&'static str> {
        let keys = [
            ("max_message_size", self.max_message_size.is_some()),
            ("max_transaction_size", self.max_transaction_size.is_some()),
            ("max_consumers", self.max_consumers.is_some()),
            ("max_unacked", self.max_unacked.is_some()),
            ("consumer_timeout", self.consumer_timeout.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    pub(crate) fn max_logging_in(&self) -> usize {
        self.max_logging_in.unwrap_or(Greeting::DEFAULT_MAX_PENDING)
    }

    /// The casts are within the ranges that `check_values` allows.
    pub(crate) fn apply_to(&self, greeting: &mut Greeting) {
        let offer = &mut greeting.offer;
        offer.channel_max = self.channel_max.unwrap_or(offer.channel_max);
        offer.frame_max = self.frame_max.map_or(offer.frame_max, |size| size.0 as u32);
        offer.heartbeat = self.heartbeat.map_or(offer.heartbeat, |span| span.seconds() as u16);
        greeting.timeout = self.login_timeout.map_or(greeting.timeout, |span| span.0);
        greeting.max_pending = self.max_logging_in();
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TopologySection {
    pub(super) max_queues: Option<usize>,
    pub(super) max_exchanges: Option<usize>,
    pub(super) max_bindings: Option<usize>,
    pub(super) max_size: Option<Size>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MemorySection {
    pub(super) watermark: Option<Size>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MetricsSection {
    pub(super) history_interval: Option<TimeSpan>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StorageSection {
    pub(super) memory_budget: Option<Size>,
    pub(super) min_free_disk: Option<Size>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LogSection {
    pub(crate) level: Levels,
    #[serde(deserialize_with = "any_case")]
    pub(crate) format: Format,
}
