//! A backup as one stream. It is a tar archive of plain files, so that it needs no room on the broker's disk:
//!
//! | entry | content |
//! |---|---|
//! | `backup.json`, `audit/NAME`, `users.snapshot` | As in a backup's folder |
//! | `parts/N` | The message store, in the parts of [`wardmq_message_store::Backup`] |
//! | `seal` | The SHA-256, in hex, of each entry before it: its name, a NUL, its size in 8 bytes, and its content |

use std::io::{self, Read};

use anyhow::{Context, anyhow, bail, ensure};
use sha2::{Digest, Sha256};

use super::label::{LABEL, USERS};
use crate::data_dir::AUDIT;

pub(super) const PARTS: &str = "parts";
pub(super) const SEAL: &str = "seal";
/// A part is read into memory. Most have 1 MiB, but one holds the topology, and another may hold a whole transaction.
const MAX_PART_BYTES: u64 = 8 << 30;
/// Tar ends with two blocks of zeros, of which its reader takes one.
const LAST_BLOCK: usize = 512;
/// Tapes and `dd` fill the last record with zeros.
const MAX_PADDING: u64 = 1 << 20;

/// An entry's content, which goes into the seal as it is read, and must have the size that its header gives.
pub(super) struct Sealed<'a, R> {
    content: io::Take<R>,
    seal: &'a mut Sha256,
}

impl<'a, R: Read> Sealed<'a, R> {
    pub(super) fn new(seal: &'a mut Sha256, name: &str, size: u64, content: R) -> Self {
        seal.update([name.as_bytes(), &[0], &size.to_be_bytes()].concat());
        Self { content: content.take(size), seal }
    }
}

impl<R: Read> Read for Sealed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        if count == 0 && !buffer.is_empty() && self.content.limit() > 0 {
            return Err(io::Error::other("the archive is cut short"));
        }
        self.seal.update(&buffer[..count]);
        Ok(count)
    }
}

/// What an entry is to become.
pub(super) enum Item<'a> {
    /// With its path in a backup's folder, which is safe to join.
    File(&'a str),
    Part,
}

fn item(name: &str) -> Option<Item<'_>> {
    let is_plain = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    match name.split_once('/') {
        None if [LABEL, USERS].contains(&name) => Some(Item::File(name)),
        Some((AUDIT, file)) if is_plain(file) => Some(Item::File(name)),
        Some((PARTS, number)) if is_plain(number) => Some(Item::Part),
        _ => None,
    }
}

/// Hands each entry to `take`, and succeeds only if the archive is whole.
pub(super) fn read(
    input: impl Read,
    mut take: impl FnMut(Item, &mut dyn Read) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut tar, mut seal) = (tar::Archive::new(input), Sha256::new());
    // Raw, so that no entry can lend the next one a long name or another size.
    let mut entries = tar.entries()?.raw(true).enumerate();
    loop {
        let (number, entry) = entries.next().context("it is empty or cut short")?;
        // The library's words would quote the input, which may be anything.
        let mut entry = entry.map_err(|_| match number {
            0 => anyhow!("it is not what `wardmq backup -` writes; if it is compressed or encrypted, undo that first"),
            _ => anyhow!("it is damaged or cut short"),
        })?;
        let (name, size) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
        ensure!(
            entry.header().entry_type().is_file(),
            "{name:?} is not a plain file, so `wardmq backup -` did not write it"
        );
        if name == SEAL {
            let (mut found, wanted) = (Vec::new(), hex::encode(seal.finalize()));
            entry.take(wanted.len() as u64 + 1).read_to_end(&mut found)?;
            ensure!(found == wanted.as_bytes(), "it is damaged or cut short: it does not match its checksum");
            break;
        }
        let item = item(&name).with_context(|| format!("{name:?} is no part of a backup"))?;
        ensure!(size <= MAX_PART_BYTES || !matches!(item, Item::Part), "{name} is larger than any part of a backup");
        let mut content = Sealed::new(&mut seal, &name, size, &mut entry);
        take(item, &mut content)?;
        io::copy(&mut content, &mut io::sink())?;
    }
    let (has_more, mut rest) = (entries.next().is_some(), Vec::new());
    tar.into_inner().take(MAX_PADDING).read_to_end(&mut rest)?;
    match (has_more || rest.iter().any(|byte| *byte != 0), rest.len()) {
        (false, LAST_BLOCK..) => Ok(()),
        (false, _) => bail!("it is cut short"),
        (true, _) => bail!("it is damaged or cut short at its end"),
    }
}
