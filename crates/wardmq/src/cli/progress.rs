//! Bars on the terminal for work that takes long.

use std::pin::pin;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Quicker work shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const FRAME: Duration = Duration::from_millis(100);
const TRAVEL: usize = 20;

/// Shows a moving bar and the time taken on standard error, if that is a terminal, until `work` ends.
pub(crate) async fn during<T>(label: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(outcome) = tokio::time::timeout(DELAY, &mut work).await {
        return outcome;
    }
    let frame = |left| format!("{:left$}===={:right$}", "", "", right = TRAVEL - left);
    let frames: Vec<_> = (0..TRAVEL).chain((0..=TRAVEL).rev()).map(frame).collect();
    let style = ProgressStyle::with_template("{msg} [{spinner}] {elapsed}").expect("the template is well formed");
    let style = style.tick_strings(&frames.iter().map(String::as_str).collect::<Vec<_>>());
    // Dropping it clears its line.
    let bar = ProgressBar::new_spinner().with_style(style).with_message(label).with_elapsed(DELAY);
    bar.enable_steady_tick(FRAME);
    work.await
}

/// A bar for work that can be counted. It shows once it is given a position, and dropping it clears its line.
pub(crate) fn counting(label: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:24}] {human_pos} of {human_len}, {elapsed}");
    ProgressBar::new(0)
        .with_style(style.expect("the template is well formed").progress_chars("=> "))
        .with_message(label)
}
