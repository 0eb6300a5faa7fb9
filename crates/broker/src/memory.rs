//! The memory watermark.

use std::fs;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::core::Core;
use crate::settings::Settings;

const INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_PERCENT: u64 = 60;

/// Holds publishers back while the process is over its watermark. It never ends.
pub(crate) async fn watch(core: &Core) {
    let Some(watermark) = watermark(&core.settings).filter(|_| resident().is_some()) else {
        tracing::warn!("this system does not tell how much memory is in use, so there is no memory watermark");
        return std::future::pending().await;
    };
    loop {
        if let Some(resident) = resident() {
            let is_over = resident > watermark;
            match (core.memory_alarm.swap(is_over, Ordering::Relaxed), is_over) {
                (false, true) => {
                    tracing::warn!(resident, watermark, "over the memory watermark: publishers are held back")
                }
                (true, false) => tracing::info!(resident, watermark, "under the memory watermark again"),
                _ => {}
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(crate) fn watermark(settings: &Settings) -> Option<u64> {
    settings.memory_watermark.or_else(|| Some(available()? / 100 * DEFAULT_PERCENT))
}

/// The number that is the `index`th word of a file.
fn number_in(path: &str, index: usize) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_whitespace().nth(index)?.parse().ok()
}

pub(crate) fn resident() -> Option<u64> {
    Some(number_in("/proc/self/statm", 1)? * rustix::param::page_size() as u64)
}

/// The machine's memory, or the limit of the process's control group if that is lower.
fn available() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own_group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("");
    [
        number_in("/proc/meminfo", 1).map(|kib| kib * 1024),
        number_in(&format!("/sys/fs/cgroup{own_group}/memory.max"), 0),
        number_in("/sys/fs/cgroup/memory/memory.limit_in_bytes", 0),
    ]
    .into_iter()
    .flatten()
    .min()
}
