//! Keeping the process under its memory watermark.

mod system;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use system::resident;

use crate::settings::Settings;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Memory is short from the first percentage of the watermark until it has fallen to the second.
const SHORT_PERCENT: u64 = 80;
const AMPLE_PERCENT: u64 = 70;

/// How the process's resident memory compares with the watermark.
pub(crate) struct Memory {
    watermark: Option<u64>,
    is_over: AtomicBool,
    is_short: AtomicBool,
}

impl Memory {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { watermark: settings.watermark(), is_over: AtomicBool::new(false), is_short: AtomicBool::new(false) }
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

    /// Keeps the two answers current. It never ends.
    pub(crate) async fn watch(&self) {
        let Some(watermark) = self.watermark.filter(|_| resident().is_some()) else {
            tracing::warn!("this system does not tell how much memory is in use, so there is no memory watermark");
            return std::future::pending().await;
        };
        loop {
            if let Some(resident) = resident() {
                self.note(resident, watermark);
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    fn note(&self, resident: u64, watermark: u64) {
        let percent = if self.is_short() { AMPLE_PERCENT } else { SHORT_PERCENT };
        self.is_short.store(resident > watermark / 100 * percent, Relaxed);
        let is_over = resident > watermark;
        match (self.is_over.swap(is_over, Relaxed), is_over) {
            (false, true) => tracing::warn!(resident, watermark, "over the memory watermark: publishers are held back"),
            (true, false) => tracing::info!(resident, watermark, "under the memory watermark again"),
            _ => {}
        }
    }
}
