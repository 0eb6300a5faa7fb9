//! What an operator can set.

use std::sync::Arc;
use std::time::Duration;

use crate::memory::default_watermark;
use crate::observer::RouteObserver;

/// The broker's limits. Start from [`Settings::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The largest message body, in bytes. A larger one closes its channel with 406.
    pub max_message_size: usize,
    /// What the open transactions of one connection may hold, in bytes. More closes the channel with 406.
    pub max_transaction_size: usize,
    /// How many consumers one connection may have. One more closes the connection with 530.
    pub max_consumers: usize,
    /// How many unacknowledged deliveries one channel may hold. Then its consumers wait as if their prefetch were
    /// full, and a `basic.get` that is to be acknowledged closes it with 406.
    pub max_unacked: u32,
    /// How many queues one namespace may have. Declaring one more closes the channel with 406.
    pub max_queues: usize,
    /// The same for exchanges, not counting the built-in ones.
    pub max_exchanges: usize,
    /// The same for bindings.
    pub max_bindings: usize,
    /// The same for the estimated memory of all three, in bytes, which grows with names, arguments and priorities.
    pub max_topology_size: usize,
    /// How long a delivery may stay unacknowledged before its channel closes with 406. `None` is for ever.
    pub consumer_timeout: Option<Duration>,
    /// Publishers are held back while the process has more resident memory than this, in bytes.
    /// `None` means 60% of what the machine or the container has.
    pub memory_watermark: Option<u64>,
    /// The time between two samples of the history, which keeps 360.
    pub history_interval: Duration,
    /// Told when a route is suspended or live again.
    pub observer: Option<Arc<dyn RouteObserver>>,
}

impl Settings {
    /// The memory watermark in force, if one is set or the system tells how much memory there is.
    pub fn watermark(&self) -> Option<u64> {
        self.memory_watermark.or_else(default_watermark)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_message_size: 128 << 20,
            max_transaction_size: 256 << 20,
            max_consumers: 65_536,
            max_unacked: 1_000_000,
            max_queues: 500_000,
            max_exchanges: 500_000,
            max_bindings: 2_000_000,
            max_topology_size: usize::try_from(4_u64 << 30).unwrap_or(usize::MAX),
            consumer_timeout: Some(Duration::from_secs(30 * 60)),
            memory_watermark: None,
            history_interval: Duration::from_secs(10),
            observer: None,
        }
    }
}
