//! `message_stats`: counts with their rates.

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_admin::{Flow, Traffic};

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub(super) struct Rate {
    /// Messages a second, over about the last five seconds.
    rate: f64,
}

/// Counts since the broker started.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct MessageStats {
    /// Put into a queue. A message that is routed to several counts once for each.
    publish: u64,
    publish_details: Rate,
    /// Handed to consumers.
    deliver: u64,
    deliver_details: Rate,
    /// Fetched with `basic.get`.
    get: u64,
    get_details: Rate,
    /// The sum of `deliver` and `get`.
    deliver_get: u64,
    deliver_get_details: Rate,
    ack: u64,
    ack_details: Rate,
    redeliver: u64,
    redeliver_details: Rate,
}

impl MessageStats {
    pub(super) fn of(traffic: &Traffic) -> Self {
        let mut stats = Self::default();
        stats.add(traffic);
        stats
    }

    /// One field, by its dotted name.
    pub(super) fn figure(&self, field: &str) -> Option<f64> {
        let rated = field.strip_suffix("_details.rate");
        let (count, details) = match rated.unwrap_or(field) {
            "publish" => (self.publish, self.publish_details),
            "deliver" => (self.deliver, self.deliver_details),
            "get" => (self.get, self.get_details),
            "deliver_get" => (self.deliver_get, self.deliver_get_details),
            "ack" => (self.ack, self.ack_details),
            "redeliver" => (self.redeliver, self.redeliver_details),
            _ => return None,
        };
        Some(if rated.is_some() { details.rate } else { count as f64 })
    }

    pub(super) fn add(&mut self, traffic: &Traffic) {
        let add = |count: &mut u64, details: &mut Rate, flow: Flow| {
            *count += flow.total;
            details.rate += flow.per_second;
        };
        add(&mut self.publish, &mut self.publish_details, traffic.published);
        add(&mut self.deliver, &mut self.deliver_details, traffic.delivered);
        add(&mut self.get, &mut self.get_details, traffic.fetched);
        add(&mut self.deliver_get, &mut self.deliver_get_details, traffic.delivered);
        add(&mut self.deliver_get, &mut self.deliver_get_details, traffic.fetched);
        add(&mut self.ack, &mut self.ack_details, traffic.acked);
        add(&mut self.redeliver, &mut self.redeliver_details, traffic.redelivered);
    }
}
