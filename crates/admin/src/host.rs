//! What the service needs from the program around it.

use std::io::Write;
use std::path::Path;

use crate::error::Result;

/// The process that runs the service, which owns the data folder and the log. Errors are text for the operator.
pub trait Host: Send + Sync + 'static {
    /// Writes a backup to the folder `to`, and describes it. It may block. No administrative change is made until it
    /// calls `release`, which it does once it has fixed the moment that the backup shows.
    fn back_up(&self, to: &Path, release: &mut dyn FnMut()) -> Result<serde_json::Value, String>;

    /// As [`back_up`](Self::back_up), but writes an archive to `out`, and nothing to the disk.
    fn write_archive(&self, out: &mut dyn Write, release: &mut dyn FnMut()) -> Result<(), String>;

    /// The levels of the log, such as `info,wardmq_sasl=debug`. `None` if no broker is serving.
    fn log_levels(&self) -> Option<String>;

    /// Changes the levels of the log.
    fn set_log_levels(&self, levels: &str) -> Result<(), String>;
}
