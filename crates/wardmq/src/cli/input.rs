//! Files that a command sends to the broker.

use std::io;
use std::path::Path;

use anyhow::Context as _;
use zeroize::Zeroizing;

use crate::user_files::{read_file, read_from};

/// The text of a file, or of standard input for `-`.
pub(crate) fn read_text(path: &Path, max_bytes: u64) -> anyhow::Result<Zeroizing<String>> {
    if path == "-" { read_from(io::stdin(), max_bytes).context("cannot read -") } else { read_file(path, max_bytes) }
}
