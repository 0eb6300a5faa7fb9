//! Reading the files that users hand to a command or to a starting broker.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use wardmq_admin::Secrets;
use wardmq_sasl::text_file;
use zeroize::Zeroizing;

/// A larger file for `apply` is refused here, as the broker would refuse it.
pub(crate) const MAX_MANIFEST_BYTES: u64 = 24 << 20;
pub(crate) const MAX_SECRET_BYTES: u64 = 4 << 10;

pub(crate) fn read_from(input: impl Read, max_bytes: u64) -> anyhow::Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::new());
    input.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {}", wardmq_access::Size(max_bytes));
    Ok(text_file::decode(&bytes)?)
}

pub(crate) fn read_file(path: &Path, max_bytes: u64) -> anyhow::Result<Zeroizing<String>> {
    let read = || read_from(File::open(path)?, max_bytes);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The text of each file that the manifest at `path` takes a secret from, by its path as the manifest writes it.
pub(crate) fn read_secrets(manifest: &str, path: &Path) -> anyhow::Result<Secrets> {
    let folder = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
    let read = |name: String| read_file(&folder.join(&name), MAX_SECRET_BYTES).map(|text| (name, text));
    wardmq_admin::secret_files(manifest).into_iter().map(read).collect()
}
