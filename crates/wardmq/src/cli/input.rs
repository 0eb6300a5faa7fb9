//! Files that a command sends to the broker.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, ensure};
use wardmq_sasl::text_file;
use zeroize::Zeroizing;

/// The text of a file, or of standard input for `-`.
pub(crate) fn read_text(path: &Path, max_bytes: u64) -> anyhow::Result<Zeroizing<String>> {
    let read = || {
        let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        input.take(max_bytes + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {}", wardmq_access::Size(max_bytes));
        Ok(text_file::decode(&bytes)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
