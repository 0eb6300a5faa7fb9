//! The `-` of `wardmq backup`, `restore` and `verify`

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;

use anyhow::{Context as _, ensure};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use tokio::runtime::Handle;

use crate::cli::Usage;
use crate::cli::client::{Body, Remote, Route};
use crate::cli::context::Context;
use crate::cli::output::note;
use crate::storage;

pub(super) fn standard_input() -> anyhow::Result<impl Read> {
    ensure!(!io::stdin().is_terminal(), Usage::new("`-` reads an archive from standard input; add `< FILE`"));
    Ok(io::stdin().lock())
}

pub(super) async fn write_to_standard_output(cli: &mut Context) -> anyhow::Result<()> {
    let advice = "an archive cannot go to a terminal; add `> FILE`, and give `docker exec` or `kubectl exec` no -t";
    ensure!(!io::stdout().is_terminal(), Usage::new(advice));
    ensure!(!cli.out.json, Usage::new("standard output takes the archive; leave out --json"));
    if !Remote::is_named() {
        storage::require_data(&cli.config()?)?;
    }
    let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let body = cli.download(Route::ward("backups").name("archive")).await?;
    let mut passage = Passage { body, chunk: Bytes::new(), out, bytes: 0, fault: None };
    let checked = tokio::task::block_in_place(|| storage::check_archive(&mut passage));
    passage.fault.map_or(checked, Err).context("the archive is not whole, and cannot be restored")?;
    if passage.out.metadata()?.is_file() {
        passage.out.sync_all().context("cannot sync the archive")?;
    }
    note(format_args!("Backed up users, topology, messages and the audit log, in {} bytes.", passage.bytes));
    Ok(())
}

/// Reads the download, and writes all that is read to `out`.
struct Passage {
    body: Body,
    chunk: Bytes,
    out: File,
    bytes: usize,
    /// It says more than the checker, who only sees the archive end.
    fault: Option<anyhow::Error>,
}

impl Passage {
    fn refill(&mut self) -> anyhow::Result<()> {
        while self.chunk.is_empty()
            && let Some(frame) = Handle::current().block_on(self.body.frame())
        {
            let frame = frame.context("the download broke off, and the broker's log may say why")?;
            self.chunk = frame.into_data().unwrap_or_default();
            self.out.write_all(&self.chunk).context("cannot write to standard output")?;
            self.bytes += self.chunk.len();
        }
        Ok(())
    }
}

impl Read for Passage {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fault = self.fault.take().or_else(|| self.refill().err());
        if self.fault.is_some() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.chunk.split_to(buffer.len().min(self.chunk.len())).as_ref().read(buffer)
    }
}
