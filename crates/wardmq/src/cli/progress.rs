//! A bar on the terminal for work that takes long and whose end is not known.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::{Duration, Instant};

/// Quicker work shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const FRAME: Duration = Duration::from_millis(100);
const TRAVEL: usize = 20;
const CLEAR_LINE: &str = "\r\x1b[K";

/// Shows a moving bar and the time taken on standard error, if that is a terminal, until `work` ends.
pub(crate) async fn during<T>(label: &str, work: impl Future<Output = T>) -> T {
    if !io::stderr().is_terminal() {
        return work.await;
    }
    let (mut work, started) = (pin!(work), Instant::now());
    let mut pause = DELAY;
    for frame in 0.. {
        if let Ok(outcome) = tokio::time::timeout(pause, &mut work).await {
            if frame > 0 {
                let _ = write!(io::stderr(), "{CLEAR_LINE}");
            }
            return outcome;
        }
        let left = TRAVEL - (frame % (2 * TRAVEL)).abs_diff(TRAVEL);
        let (right, seconds) = (TRAVEL - left, started.elapsed().as_secs());
        let _ = write!(io::stderr(), "{CLEAR_LINE}{label} [{:left$}===={:right$}] {seconds}s", "", "");
        pause = FRAME;
    }
    work.await
}
