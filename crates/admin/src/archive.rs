//! A backup that is sent while it is made.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, error::SendTimeoutError};
use wardmq_access::{Actor, Rule};
use wardmq_audit::Event;

use crate::error::{Error, Problem, Result};
use crate::process::{Process, record};
use crate::service::Admin;

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 4;
/// The store frees no disk space while a backup is read, so a reader that stops is given up on.
const READER_PATIENCE: Duration = Duration::from_secs(60);

enum Piece {
    Bytes(Vec<u8>),
    End(Result<(), String>),
}

/// The bytes of an archive, as they come. Dropping it ends the backup.
pub struct Archive {
    first: Option<Vec<u8>>,
    rest: mpsc::Receiver<Piece>,
}

impl Archive {
    /// `None` only after the last byte of a whole archive.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        match self.rest.recv().await {
            Some(Piece::Bytes(bytes)) => Ok(Some(bytes)),
            Some(Piece::End(Ok(()))) => Ok(None),
            Some(Piece::End(Err(reason))) => Err(Error::new(Problem::Conflict, reason)),
            None => Err(Error::new(Problem::Unavailable, "the backup was broken off")),
        }
    }
}

struct Outlet<F> {
    pieces: mpsc::Sender<Piece>,
    is_allowed: F,
    /// Buffers and archivers write once more when they are dropped, which must neither wait nor follow a gap.
    has_failed: bool,
}

impl<F: Fn() -> bool> Outlet<F> {
    fn send(&self, piece: Piece) -> io::Result<()> {
        Handle::current().block_on(self.pieces.send_timeout(piece, READER_PATIENCE)).map_err(|error| match error {
            SendTimeoutError::Timeout(_) => io::Error::other("its reader has stalled"),
            SendTimeoutError::Closed(_) => io::Error::other("its reader has gone"),
        })
    }
}

impl<F: Fn() -> bool> Write for Outlet<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::replace(&mut self.has_failed, true) || !(self.is_allowed)() {
            return Err(io::Error::other("its reader may no longer have it, or the broker is stopping"));
        }
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(Piece::Bytes(chunk.into()))?;
        self.has_failed = false;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Process {
    /// Calls `release` once the moment that the backup shows is fixed, and asks `is_allowed` before each chunk.
    pub async fn archive(
        &self,
        who: &Actor,
        rule: Rule,
        mut release: impl FnMut() + Send + 'static,
        is_allowed: impl Fn() -> bool + Send + 'static,
    ) -> Result<Archive> {
        // First, so that no copy of every secret is made without a record.
        record(&self.audit, Event::change(who, "backup.archive").with_rule(rule)).await?;
        let ((pieces, rest), who) = (mpsc::channel(CHUNKS_AHEAD), who.clone());
        let (host, audit) = (self.host.clone(), self.audit.clone());
        tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, Outlet { pieces, is_allowed, has_failed: false });
            let written = host.write_archive(&mut out, &mut release);
            drop(release);
            let outcome = written.and_then(|()| out.flush().map_err(|error| error.to_string()));
            if let Err(reason) = &outcome {
                tracing::warn!(reason, "a backup was broken off");
                audit.record(Event::change(&who, "backup.failed").with_details(json!({ "reason": reason })));
            }
            let (outlet, _unsent) = out.into_parts();
            if !outlet.has_failed {
                _ = outlet.send(Piece::End(outcome));
            }
        });
        // What fails at once can still be answered with its reason.
        let mut archive = Archive { first: None, rest };
        archive.first = archive.next().await?;
        Ok(archive)
    }
}

impl Admin {
    /// It breaks off as soon as the caller loses the right to it.
    pub async fn archive(&self, who: &Actor) -> Result<Archive> {
        let rule = self.access().authority(who).may_take_backup()?;
        let (admin, reader) = (self.clone(), who.clone());
        let is_allowed = move || {
            !admin.is_stopping()
                && admin.admission().still_admits(&reader)
                && admin.access().authority(&reader).may_take_backup().is_ok()
        };
        self.process()?.archive(who, rule, self.pause_changes().await?, is_allowed).await
    }
}
