//! Keeps other people's code from taking a login, or the broker, down with it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use crate::Outage;

/// Runs `work`, turning a panic or running past `limit` into an outage.
pub(crate) async fn contain<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Outage> {
    match tokio::time::timeout(limit, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(value)) => Ok(value),
        // The payload is left out: it may quote a secret.
        Ok(Err(_)) => Err(Outage::new("panicked")),
        Err(_) => Err(Outage::new(format_args!("timed out after {}", humantime::format_duration(limit)))),
    }
}
