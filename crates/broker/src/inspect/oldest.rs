//! The oldest message of a queue, from which monitors tell how far its consumers lag.

use wardmq_access::{Permit, op};
use wardmq_message_store::Log;
use wardmq_protocol::Properties;

use crate::broker::Broker;
use crate::message::Envelope;
use crate::resource::{QueueOrExchange, ResourceRef};

impl Broker {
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
