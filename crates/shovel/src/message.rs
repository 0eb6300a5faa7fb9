//! A delivered message, and the memory that links may fill with them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wardmq_protocol::Properties;

/// What one link holds at most, or else one larger message.
const WINDOW_BYTES: u64 = 2 << 20;
const OVERHEAD: u64 = 128;
/// What all links of one author hold of larger messages, or else one that is larger still.
const LARGE_KIB: u64 = 256 << 10;

#[derive(Default)]
pub(crate) struct Message {
    /// 0 once the connection that delivered it is gone.
    pub(crate) tag: u64,
    pub(crate) redelivered: bool,
    /// The exchange, the routing key, the properties and the body.
    bytes: Vec<u8>,
    ends: [usize; 3],
    _room: [Option<OwnedSemaphorePermit>; 2],
}

impl Message {
    pub(crate) fn begin(tag: u64, redelivered: bool, exchange: &[u8], routing_key: &[u8]) -> Self {
        let bytes = [exchange, routing_key].concat();
        Self { tag, redelivered, ends: [exchange.len(), bytes.len(), bytes.len()], bytes, _room: [None, None] }
    }

    /// Waits until there is room for it.
    pub(crate) async fn add_header(&mut self, properties: Properties<'_>, size: u64, room: &Room) {
        let total = size + properties.as_bytes().len() as u64;
        self._room[0] =
            Arc::clone(&room.own).acquire_many_owned((total + OVERHEAD).min(WINDOW_BYTES) as u32).await.ok();
        if total > WINDOW_BYTES {
            self._room[1] =
                Arc::clone(&room.large.0).acquire_many_owned((total >> 10).min(LARGE_KIB) as u32).await.ok();
        }
        self.bytes.reserve_exact(total as usize);
        self.bytes.extend_from_slice(properties.as_bytes());
        self.ends[2] = self.bytes.len();
    }

    pub(crate) fn add_body(&mut self, part: &[u8]) {
        self.bytes.extend_from_slice(part);
    }

    pub(crate) fn exchange(&self) -> &[u8] {
        &self.bytes[..self.ends[0]]
    }

    pub(crate) fn routing_key(&self) -> &[u8] {
        &self.bytes[self.ends[0]..self.ends[1]]
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.bytes[self.ends[1]..self.ends[2]]).unwrap_or_default()
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.bytes[self.ends[2]..]
    }
}

/// The room for large messages that the links of one author share.
#[derive(Clone)]
pub(crate) struct LargeRoom(Arc<Semaphore>);

impl Default for LargeRoom {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LARGE_KIB as usize)))
    }
}

impl LargeRoom {
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// A connection is not read from while this is full.
pub(crate) struct Room {
    own: Arc<Semaphore>,
    large: LargeRoom,
}

impl Room {
    pub(crate) fn beside(large: LargeRoom) -> Self {
        Self { own: Arc::new(Semaphore::new(WINDOW_BYTES as usize)), large }
    }
}
