//! The bytes on their way to a client.

/// With this much unsent, no more deliveries are added: they stay in their queues.
const DELIVERY_ROOM: usize = 256 << 10;
/// With this much in unsent replies, the client is not read from until it reads.
const REPLY_ROOM: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    None,
    ForReplies,
    Plenty,
}

#[derive(Default)]
pub(crate) struct Outgoing {
    bytes: Vec<u8>,
    sent: usize,
    total_sent: u64,
    /// What lies before this does not count as replies, so that a slow consumer's acks are still read.
    deliveries_end: usize,
}

impl Outgoing {
    /// For appending whole frames.
    pub(crate) fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub(crate) fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub(super) fn total_sent(&self) -> u64 {
        self.total_sent
    }

    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub(crate) fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        self.total_sent += count as u64;
        // Moving the rest down only once half has gone keeps the copying linear.
        if self.sent * 2 >= self.bytes.len() {
            self.bytes.drain(..self.sent);
            self.deliveries_end = self.deliveries_end.saturating_sub(self.sent);
            self.sent = 0;
        }
    }

    pub(crate) fn room(&self) -> Room {
        if self.unsent().len() < DELIVERY_ROOM {
            Room::Plenty
        } else if self.bytes.len() - self.sent.max(self.deliveries_end) < REPLY_ROOM {
            Room::ForReplies
        } else {
            Room::None
        }
    }

    pub(super) fn end_deliveries(&mut self) {
        self.deliveries_end = self.bytes.len();
    }

    pub(super) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }
}
