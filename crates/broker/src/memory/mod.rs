//! Keeping the process under its memory watermark.
//!
//! The alarm stops everyone, so it comes last. Before it, each use of memory is bounded by a share of the watermark:
//! waiting messages by the store's budget, deliveries by `in_flight`, unfinished publishes by `intake`, and topology by
//! what is left.

mod in_flight;
mod intake;
mod ledger;
mod system;
mod trimming;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use wardmq_access::{Actor, SubjectId};
use wardmq_message_store::Store;
use wardmq_protocol::{Refusal, ReplyCode};

pub(crate) use self::in_flight::{InFlight, Part};
pub(crate) use self::intake::{Claim, Intake};
pub(crate) use self::ledger::Charge;
use self::ledger::Ledger;
pub(crate) use self::system::default_watermark;
pub use self::system::resident;
use self::trimming::Trimming;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Memory is short from the first percentage of the watermark until it has fallen to the second.
const SHORT_PERCENT: u64 = 80;
const AMPLE_PERCENT: u64 = 70;
/// Deliveries and unfinished publishes each get this fraction of the watermark.
const SHARES: u64 = 8;
const SMALLEST_SHARE: u64 = 4 << 20;
/// A user may always have made topology of this fraction of the watermark.
const ALLOWANCES: u64 = 64;
const SMALLEST_ALLOWANCE: u64 = 1 << 20;

/// What holds memory, besides the messages in the store.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Queues, exchanges, bindings and consumers, in estimated bytes.
    pub topology: u64,
    /// The bytes that wait for clients to read them.
    pub deliveries: u64,
    /// The bytes set aside for large messages that are half sent, and for large open transactions.
    pub unfinished: u64,
    /// How many connections wait for their turn to send such.
    pub waiting_publishers: u64,
}

/// How the process's resident memory compares with the watermark, and what holds it.
pub(crate) struct Memory {
    watermark: Option<u64>,
    is_over: AtomicBool,
    is_short: AtomicBool,
    ledger: Ledger,
    /// The ledger's total at which memory stops being ample. Topology can grow by a lot between two checks.
    topology_ceiling: AtomicU64,
    pub(crate) in_flight: Arc<InFlight>,
    pub(crate) intake: Arc<Intake>,
    /// Up to this time, a large publish is known to wait for room on the disk.
    pub(crate) disk_wanted_until: AtomicU64,
}

impl Memory {
    pub(crate) fn new(watermark: Option<u64>) -> Self {
        let share = usize::try_from((watermark.unwrap_or(u64::MAX) / SHARES).max(SMALLEST_SHARE));
        let share = share.unwrap_or(usize::MAX);
        Self {
            watermark,
            is_over: AtomicBool::new(false),
            is_short: AtomicBool::new(false),
            ledger: Ledger::default(),
            topology_ceiling: AtomicU64::new(u64::MAX),
            in_flight: InFlight::new(share),
            intake: Intake::new(share),
            disk_wanted_until: AtomicU64::new(0),
        }
    }

    pub(crate) fn watermark(&self) -> Option<u64> {
        self.watermark
    }

    /// The alarm: every publisher is held back.
    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Near the watermark or over it: those who hold the most are held back.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    pub(crate) fn usage(&self) -> MemoryUse {
        let (unfinished, waiting) = self.intake.usage();
        MemoryUse {
            topology: self.ledger.total(),
            deliveries: self.in_flight.total() as u64,
            unfinished: unfinished as u64,
            waiting_publishers: waiting as u64,
        }
    }

    /// Refuses `bytes` more of topology to one who has made much of it, unless memory is ample.
    pub(crate) fn check_room_for(&self, maker: &Actor, bytes: usize) -> Result<(), Refusal> {
        if self.has_room_for(maker.subject(), bytes) {
            return Ok(());
        }
        let (name, mib) = (maker.name(), self.ledger.made_by(maker.subject()).div_ceil(1 << 20));
        let why = format_args!(
            "low on memory, and the queues, exchanges, bindings and consumers made by user '{name}' take about {mib} MiB; delete some"
        );
        Err(Refusal::new(ReplyCode::ResourceError, why))
    }

    pub(crate) fn has_room_for(&self, maker: Option<&SubjectId>, bytes: usize) -> bool {
        let allowance = (self.watermark.unwrap_or(u64::MAX) / ALLOWANCES).max(SMALLEST_ALLOWANCE);
        self.ledger.total() + bytes as u64 <= self.topology_ceiling.load(Relaxed)
            || self.ledger.made_by(maker) + bytes as u64 <= allowance
    }

    pub(crate) fn charge(&self, maker: Option<&SubjectId>, bytes: usize) -> Charge {
        self.ledger.charge(maker, bytes as u64)
    }

    /// Keeps its answers current, and returns freed memory to the system. It never ends.
    pub(crate) async fn watch(&self, store: &Store) {
        let Some(watermark) = self.watermark.filter(|_| resident().is_some()) else {
            tracing::warn!("this system does not tell how much memory is in use, so there is no memory watermark");
            return std::future::pending().await;
        };
        let mut trimming = Trimming::default();
        loop {
            if let Some(mut bytes) = resident() {
                let MemoryUse { topology, deliveries, unfinished, .. } = self.usage();
                let counted = topology + deliveries + unfinished + store.stats().memory_bytes;
                trimming.note_peak(counted - topology + self.ledger.take_peak());
                if trimming.is_due(counted, bytes, bytes > watermark / 100 * AMPLE_PERCENT) {
                    _ = tokio::task::spawn_blocking(wardmq_allocator::return_free_pages).await;
                    let before = bytes;
                    bytes = resident().unwrap_or(before);
                    trimming.note_freed(before.saturating_sub(bytes));
                }
                self.note(bytes, watermark);
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    fn note(&self, resident: u64, watermark: u64) {
        let [short, ample] = [SHORT_PERCENT, AMPLE_PERCENT].map(|percent| watermark / 100 * percent);
        self.is_short.store(resident > if self.is_short() { ample } else { short }, Relaxed);
        self.topology_ceiling.store(self.ledger.total().saturating_add(ample).saturating_sub(resident), Relaxed);
        let is_over = resident > watermark;
        match (self.is_over.swap(is_over, Relaxed), is_over) {
            (false, true) => tracing::warn!(resident, watermark, "over the memory watermark: publishers are held back"),
            (true, false) => tracing::info!(resident, watermark, "under the memory watermark again"),
            _ => {}
        }
    }
}
