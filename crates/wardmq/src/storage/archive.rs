//! Writing, checking and unpacking a backup as [one stream](super::archive_format).

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use wardmq_audit::Audit;
use wardmq_message_store::{Backup, Copy, Error as StoreError};

use super::archive_format::{Item, PARTS, SEAL, Sealed, read};
use super::backup::Stores;
use super::check::{Findings, verify_backup};
use super::label::{LABEL, Label, USERS};
use crate::catalog_users;
use crate::data_dir::{self, AUDIT, MESSAGES};
use crate::files::{sync_folder, write_new};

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
