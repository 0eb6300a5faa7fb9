//! The range of each value, and the settings that the tables become. What is unset keeps its own crate's default.

use std::time::Duration;

use wardmq_access::{AccessBuilder, Mode, Modes};

use super::Config;
use super::sections::Controller;
use super::units::{Size, TimeSpan};
use crate::registry::{Factories, Registry};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// Enough that the passing backlogs of dozens of busy queues need not go to disk and back.
const LARGEST_DEFAULT_BUDGET: u64 = 256 * MIB;

impl Config {
    pub(super) fn check_values(&self) -> anyhow::Result<()> {
        let Self { amqp, topology, memory, metrics, storage, .. } = self;
        let size = |size: Option<Size>| size.map(|size| size.0);
        let seconds = |span: Option<TimeSpan>| span.map(TimeSpan::seconds);
        let count = |count: usize| count as u64;
        let ranges = [
            ("amqp", "frame_max", size(amqp.frame_max), 4 * KIB..=128 * MIB, "from 4 KiB to 128 MiB"),
            ("amqp", "heartbeat", seconds(amqp.heartbeat), 0..=65_535, "at most 65535s"),
            ("amqp", "login_timeout", seconds(amqp.login_timeout), 1..=3600, "more than 0 and at most 1h"),
            ("amqp", "max_logging_in", amqp.max_logging_in.map(count), 1..=1_000_000, "from 1 to 1000000"),
            ("amqp", "max_message_size", size(amqp.max_message_size), 1..=512 * MIB, "from 1 byte to 512 MiB"),
            ("amqp", "max_transaction_size", size(amqp.max_transaction_size), 1..=1024 * MIB, "from 1 byte to 1 GiB"),
            ("amqp", "max_consumers", amqp.max_consumers.map(count), 1..=u64::MAX, "at least 1"),
            ("amqp", "max_unacked", amqp.max_unacked.map(u64::from), 1..=u64::MAX, "at least 1"),
            ("amqp", "consumer_timeout", seconds(amqp.consumer_timeout), 0..=365 * 86_400, "at most 365d, or \"off\""),
            ("topology", "max_queues", topology.max_queues.map(count), 1..=u64::MAX, "at least 1"),
            ("topology", "max_exchanges", topology.max_exchanges.map(count), 1..=u64::MAX, "at least 1"),
            ("topology", "max_bindings", topology.max_bindings.map(count), 1..=u64::MAX, "at least 1"),
            ("topology", "max_size", size(topology.max_size), MIB..=u64::MAX, "at least 1 MiB"),
            ("memory", "watermark", size(memory.watermark), MIB..=u64::MAX, "at least 1 MiB"),
            ("metrics", "history_interval", seconds(metrics.history_interval), 1..=3600, "from 1s to 1h"),
            ("storage", "memory_budget", size(storage.memory_budget), 64 * KIB..=MIB * MIB, "from 64 KiB to 1 TiB"),
        ];
        for (table, key, value, range, in_words) in ranges {
            if value.is_some_and(|value| !range.contains(&value)) {
                return Err(self.file.fault(&[table, key], format_args!("`{key}` must be {in_words}")));
            }
        }
        if self.data_dir.as_os_str().is_empty() {
            return Err(self.file.fault(&["data_dir"], "`data_dir` cannot be empty"));
        }
        self.audit.check().map_err(|error| self.file.fault(&["audit"], error))
    }

    pub(crate) fn broker_settings(&self) -> wardmq_broker::Settings {
        let mut settings = wardmq_broker::Settings::default();
        settings.max_message_size = self.amqp.max_message_size.map_or(settings.max_message_size, Size::bytes);
        settings.max_transaction_size =
            self.amqp.max_transaction_size.map_or(settings.max_transaction_size, Size::bytes);
        settings.max_consumers = self.amqp.max_consumers.unwrap_or(settings.max_consumers);
        settings.max_unacked = self.amqp.max_unacked.unwrap_or(settings.max_unacked);
        settings.max_queues = self.topology.max_queues.unwrap_or(settings.max_queues);
        settings.max_exchanges = self.topology.max_exchanges.unwrap_or(settings.max_exchanges);
        settings.max_bindings = self.topology.max_bindings.unwrap_or(settings.max_bindings);
        settings.max_topology_size = self.topology.max_size.map_or(settings.max_topology_size, Size::bytes);
        if let Some(TimeSpan(timeout)) = self.amqp.consumer_timeout {
            settings.consumer_timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
        }
        if let Some(interval) = self.metrics.history_interval {
            settings.history_interval = Duration::from_secs(interval.seconds());
        }
        settings.memory_watermark = self.memory.watermark.map(|size| size.0);
        settings
    }

    pub(crate) fn store_options(&self) -> wardmq_message_store::Options {
        let mut options = wardmq_message_store::Options::default();
        let share =
            self.broker_settings().watermark().map(|watermark| Size((watermark / 8).min(LARGEST_DEFAULT_BUDGET)));
        options.memory_budget = self.storage.memory_budget.or(share).map_or(options.memory_budget, Size::bytes);
        options.min_free_disk = self.storage.min_free_disk.map_or(options.min_free_disk, |size| size.0);
        options
    }

    /// With the modes and the controllers.
    pub(crate) fn access_builder(&self, registry: &Registry) -> anyhow::Result<AccessBuilder> {
        let mac = self.access.mac.as_ref().map(|table| self.controller("mac", table, &registry.mac_controllers));
        let dac = self.access.dac.as_ref().map(|table| self.controller("dac", table, &registry.dac_controllers));
        Ok(AccessBuilder { modes: self.access.modes(), mac: mac.transpose()?, dac: dac.transpose()?, observer: None })
    }

    fn controller<C>(&self, key: &str, table: &Controller, factories: &Factories<C>) -> anyhow::Result<C> {
        let name = &table.controller;
        let make = factories.get(&name.to_lowercase()).ok_or_else(|| {
            let known = factories.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            let message = format!("unknown controller {name:?}; of that kind, this binary has {known}");
            self.file.fault(&["access", key, "controller"], message)
        })?;
        make(&self.options(&table.options))
            .map_err(|error| self.file.fault(&["access", key], format_args!("{name}: {error}")))
    }

    pub(crate) fn mode_warning(&self) -> Option<String> {
        let Modes { read, write, .. } = self.access.modes();
        let (read, write) = (read.unwrap_or_default(), write.unwrap_or_default());
        (read.max(write) != Mode::Enforce)
            .then(|| format!("access control is not enforced: the mode is {read} for reading and {write} for writing"))
    }
}
