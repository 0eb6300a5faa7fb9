//! The oldest message of a queue, from which monitors tell how far its consumers lag.

use std::time::Duration;

use wardmq_access::{Permit, op};
use wardmq_message_store::Log;
use wardmq_protocol::Properties;

use crate::broker::Broker;
use crate::message::Envelope;
use crate::resource::{QueueOrExchange, ResourceRef};

impl Broker {
    /// How long ago the oldest message came that is ready, unacknowledged or delayed, or zero without one. The disk
    /// is read at most once for each such message. `None` for a stream, and if the message cannot be read.
    pub fn oldest_message_age(&self, permit: &Permit<op::Get, ResourceRef>) -> Option<Duration> {
        let QueueOrExchange::Queue(queue) = permit.target().existing()? else { return None };
        if queue.declared.is_stream() {
            return None;
        }
        let mut oldest = u64::MAX;
        for lane in queue.lanes.iter() {
            let arrival = lane.oldest_stamp(|record| Envelope::decode(record).map_or(u64::MAX, |it| it.time)).ok()?;
            oldest = oldest.min(arrival.unwrap_or(u64::MAX));
        }
        Some(Duration::from_millis(self.services.clock.now().saturating_sub(oldest)))
    }

    /// The `timestamp` property of the oldest message, acknowledged ones apart, or the lowest of those of each priority.
    /// It may read the disk. A stream has none, since its oldest message says nothing of its readers.
    pub fn head_timestamp(&self, permit: &Permit<op::Get, ResourceRef>) -> Option<u64> {
        let QueueOrExchange::Queue(queue) = permit.target().existing()? else { return None };
        let locked = queue.lock(&self.services.store, self.services.clock.now());
        if locked.is_deleted() || queue.declared.is_stream() {
            return None;
        }
        queue.lanes.iter().filter_map(oldest_timestamp).min()
    }
}

/// A message that cannot be read is reported when a consumer comes to it.
fn oldest_timestamp(lane: &Log) -> Option<u64> {
    let held_by_a_consumer = lane.read(lane.bounds().start).ok()?;
    let oldest = held_by_a_consumer.or_else(|| lane.peek(1, 0).ok()?)?;
    let message = Envelope::decode(oldest.run.records().next()?)?;
    Properties::parse(message.properties).ok()?.timestamp()
}
