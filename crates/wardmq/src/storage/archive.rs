//! A backup as one stream. It is a tar archive of plain files, so that it needs no room on the broker's disk:
//!
//! | entry | content |
//! |---|---|
//! | `backup.json`, `audit/NAME`, `users.snapshot` | As in a backup's folder |
//! | `parts/N` | The message store, in the parts of [`wardmq_message_store::Backup`] |
//! | `seal` | The SHA-256, in hex, of each entry before it: its name, a NUL, its size in 8 bytes, and its content |

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use wardmq_audit::Audit;
use wardmq_message_store::{Backup, Copy, Error as StoreError};

use super::backup::Stores;
use super::check::{Findings, verify_backup};
use super::label::{LABEL, Label, USERS};
use crate::catalog_users;
use crate::data_dir::{self, AUDIT, MESSAGES};
use crate::files::{sync_folder, write_new};

const PARTS: &str = "parts";
const SEAL: &str = "seal";
/// A part is read into memory. Most have 1 MiB, but one holds the topology, and another may hold a whole transaction.
const MAX_PART_BYTES: u64 = 8 << 30;
/// Tar ends with two blocks of zeros, of which its reader takes one.
const LAST_BLOCK: usize = 512;
/// Tapes and `dd` fill the last record with zeros.
const MAX_PADDING: u64 = 1 << 20;

/// An entry's content, which goes into the seal as it is read, and must have the size that its header gives.
struct Sealed<'a, R> {
    content: io::Take<R>,
    seal: &'a mut Sha256,
}

impl<'a, R: Read> Sealed<'a, R> {
    fn new(seal: &'a mut Sha256, name: &str, size: u64, content: R) -> Self {
        seal.update([name.as_bytes(), &[0], &size.to_be_bytes()].concat());
        Self { content: content.take(size), seal }
    }
}

impl<R: Read> Read for Sealed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        if count == 0 && !buffer.is_empty() && self.content.limit() > 0 {
            return Err(io::Error::other("it is cut short"));
        }
        self.seal.update(&buffer[..count]);
        Ok(count)
    }
}

struct Writer<'a> {
    tar: tar::Builder<&'a mut dyn Write>,
    seal: Sha256,
    /// Why an entry could not be written. The store only learns that it has to stop.
    fault: Option<anyhow::Error>,
}

impl Writer<'_> {
    fn add(&mut self, name: &str, size: u64, content: impl Read) -> anyhow::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        let content = Sealed::new(&mut self.seal, name, size, content);
        self.tar.append_data(&mut header, name, content).with_context(|| format!("cannot send {name}"))
    }

    fn add_bytes(&mut self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        self.add(name, bytes.len() as u64, bytes)
    }

    /// The audit log comes first, so that it ends near the moment that the messages show.
    fn add_stores(&mut self, audit: &Audit, messages: Backup) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, StoreError> {
        let (added, mut parts) = (self.add_audit(audit), 0);
        self.note(added)?;
        messages.send(|part| {
            parts += 1;
            let added = self.add_bytes(&format!("{PARTS}/{parts}"), &part);
            self.note(added)
        })
    }

    fn note(&mut self, added: anyhow::Result<()>) -> Result<(), StoreError> {
        self.fault = added.err();
        if self.fault.is_some() { Err(StoreError::Closed) } else { Ok(()) }
    }

    fn add_audit(&mut self, audit: &Audit) -> anyhow::Result<()> {
        Handle::current().block_on(audit.sync())?;
        // All sizes now, since the log goes on growing while it is sent.
        let sized = audit.reader().open_all()?.into_iter().map(|(path, file)| Ok((path, file.metadata()?.len(), file)));
        for (path, size, file) in sized.collect::<io::Result<Vec<_>>>()? {
            self.add(&format!("{AUDIT}/{}", path.file_name().unwrap_or_default().display()), size, file)?;
        }
        Ok(())
    }
}

impl Stores {
    /// Blocks until all is written. Users and rights must not change until it calls `release`.
    pub(crate) fn write_archive(
        &self,
        audit: &Audit,
        out: &mut dyn Write,
        release: &mut dyn FnMut(),
    ) -> anyhow::Result<()> {
        let mut writer = Writer { tar: tar::Builder::new(out), seal: Sha256::new(), fault: None };
        // This stays in the caller's buffer, so no slow reader can put off `release`.
        writer.add_bytes(LABEL, &serde_json::to_vec_pretty(&Label::now())?)?;
        let mut send = |backup: Backup| writer.add_stores(audit, backup);
        let users = match self {
            Self::Standalone { messages, users } => {
                // Users second: they must include everyone whom the messages' catalog names.
                let (messages, users) = (messages.begin_backup()?, users.snapshot());
                release();
                send(messages).map(|_| users).map_err(anyhow::Error::from)
            }
            Self::Member(cluster) => {
                release();
                let catalog = cluster.back_up_store(send).map_err(anyhow::Error::from);
                catalog.and_then(|catalog| Ok(catalog_users::snapshot_of(&catalog)?))
            }
        };
        let users = users.map_err(|error| writer.fault.take().unwrap_or(error))?;
        writer.add_bytes(USERS, &users.encode()?)?;
        let seal = hex::encode(writer.seal.clone().finalize());
        writer.add_bytes(SEAL, seal.as_bytes())?;
        Ok(writer.tar.finish()?)
    }
}

/// What an entry is to become.
enum Item<'a> {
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
fn read(input: impl Read, mut take: impl FnMut(Item, &mut dyn Read) -> anyhow::Result<()>) -> anyhow::Result<()> {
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

/// Reads an archive to its end, and keeps nothing.
pub(crate) fn check_archive(input: impl Read) -> anyhow::Result<()> {
    read(input, |_, _| Ok(()))
}

/// Makes a backup's folder of `to`, and verifies it. After a failure the caller has to clear that.
pub(super) fn unpack(input: impl Read, to: &Path) -> anyhow::Result<Findings> {
    data_dir::create(&to.join(AUDIT)).with_context(|| format!("cannot write to {}", to.display()))?;
    let (mut copy, mut is_whole) = (Copy::begin(&to.join(MESSAGES))?, false);
    let take = |item: Item, content: &mut dyn Read| match item {
        // A newer format is told from damage before any of it is read.
        Item::File(LABEL) => write_new(&to.join(LABEL), content).and_then(|()| Label::read(to).map(drop)),
        Item::File(path) => write_new(&to.join(path), content),
        Item::Part => {
            ensure!(!is_whole, "it has parts after the last one");
            let mut part = Vec::new();
            content.read_to_end(&mut part)?;
            is_whole = copy.add(&part).map_err(|error| match error {
                StoreError::Damaged(_) => anyhow!("it is damaged: a part is malformed"),
                error => error.into(),
            })?;
            Ok(())
        }
    };
    read(input, take)?;
    ensure!(is_whole, "it lacks a part of the messages");
    sync_folder(&to.join(AUDIT))?;
    verify_backup(to)
}

/// It takes the archive's size in the folder for temporary files.
pub(crate) fn verify_archive(input: impl Read) -> anyhow::Result<Findings> {
    let scratch = tempfile::tempdir().context("cannot create a temporary folder; set TMPDIR")?;
    unpack(input, &scratch.path().join("backup")).context("cannot use the archive")
}
