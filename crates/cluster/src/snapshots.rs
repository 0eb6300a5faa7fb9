//! Sending a copy of the store to a node that the log cannot bring up to date, and receiving one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;
use wardmq_message_store::{Backup, Copy, Store, make_member, verify};

use crate::encoding::to_json;
use crate::error::blocking;
use crate::link::{Link, unexpected};
use crate::machine::{Raft, Received, Snapshot, describe};
use crate::replica::Replica;
use crate::settings::SILENCE;
use crate::types::Vote;
use crate::wire::{Applied, Reply, Request};
use crate::{Error, incoming};

/// How often a node that has nothing else to say shows that it is at work.
pub(crate) const SIGN_OF_LIFE: Duration = Duration::from_millis(500);
/// Parts that may be on their way before the receiver has said that it has written them.
const PARTS_IN_FLIGHT: usize = 16;

/// Fixes a copy of `store` at an entry that is applied. It blocks.
pub(crate) fn begin_copy<'a>(
    replica: &Replica,
    store: &'a Store,
    runtime: &Handle,
) -> Result<(Backup<'a>, Applied), Error> {
    let mut backup = store.begin_backup()?;
    let applied = runtime.block_on(async { timeout(SILENCE, replica.reach(backup.next_entry())).await });
    let applied = applied.map_err(|_| Error::NotLeading)?;
    backup.extend_to(applied.end());
    Ok((backup, applied))
}

/// Gives `put` the store and then the audit log's changes, until it returns `false`.
fn read(
    replica: &Replica,
    store: &Store,
    runtime: &Handle,
    put: impl Fn(Request, Vec<u8>) -> bool,
) -> Result<Applied, Error> {
    let (backup, applied) = begin_copy(replica, store, runtime)?;
    backup.send(|part| put(Request::Part, part).then_some(()).ok_or(wardmq_message_store::Error::Closed))?;
    // An audit log that fails must not keep a node from healing. The receiver records what it misses.
    _ = runtime.block_on(async { timeout(SILENCE, replica.audit.sync()).await });
    _ = replica
        .audit
        .reader()
        .each_shared(replica.cluster(), |before, json| put(Request::Changes { before }, json.into()));
    Ok(applied)
}

/// Returns the receiver's last reply.
pub(crate) async fn send(link: &mut Link, replica: &Arc<Replica>, vote: Vote) -> io::Result<Reply> {
    link.send(&Request::Snapshot { vote: vote.into() }, &[]).await?;
    require_done(link).await?;
    let ((sender, mut parts), source, runtime) = (mpsc::channel(2), replica.clone(), Handle::current());
    let reading = tokio::task::spawn_blocking(move || {
        let store = source.store();
        let outcome = read(&source, &store, &runtime, |request, part| sender.blocking_send((request, part)).is_ok());
        // Once a store has stopped, its successor may change the files.
        if store.has_stopped() { Err(Error::NotLeading) } else { outcome }
    });
    let (mut in_flight, mut last_progress) = (0, (replica.end(), Instant::now()));
    loop {
        match timeout(SIGN_OF_LIFE, parts.recv()).await {
            Ok(Some((request, part))) => link.send(&request, &[&part]).await.map(|()| in_flight += 1)?,
            Ok(None) => break,
            Err(_) => link.send(&Request::Wait, &[]).await?,
        }
        if in_flight > 0 || replica.end() != last_progress.0 || !replica.awaits_commit() {
            last_progress = (replica.end(), Instant::now());
        } else if last_progress.1.elapsed() > SILENCE {
            // The copy waits for the engine's batch, and that may wait for the very node that needs the copy.
            replica.end_engine();
        }
        if in_flight == PARTS_IN_FLIGHT {
            require_done(link).await.map(|()| in_flight -= 1)?;
        }
    }
    let applied = match reading.await? {
        Err(Error::Damaged(damage)) => return Ok(Reply::Damaged(damage)),
        Err(Error::NotLeading) => return Err(io::Error::new(io::ErrorKind::Interrupted, "the engine has ended")),
        outcome => outcome.map_err(io::Error::other)?,
    };
    for _ in 0..in_flight {
        require_done(link).await?;
    }
    link.send(&Request::Install(applied.into()), &[]).await?;
    final_reply(link).await
}

pub(crate) async fn final_reply(link: &mut Link) -> io::Result<Reply> {
    loop {
        match link.receive(SILENCE).await? {
            Reply::Working => {}
            Reply::Refused(reason) => return Err(io::Error::other(reason)),
            reply => return Ok(reply),
        }
    }
}

async fn require_done(link: &mut Link) -> io::Result<()> {
    if let Reply::Done = final_reply(link).await? { Ok(()) } else { Err(unexpected()) }
}

/// Awaits `work`, and meanwhile tells the other end to be patient.
pub(crate) async fn working_on<T>(link: &mut Link, work: impl Future<Output = T>) -> io::Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        match timeout(SIGN_OF_LIFE, &mut work).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) => link.send(&Reply::Working, &[]).await?,
        }
    }
}

/// The one folder for incoming snapshots.
#[derive(Default)]
pub(crate) struct Inbox(Arc<Mutex<()>>);

impl Inbox {
    /// Takes the parts from `link` and installs them. Returns the last reply.
    pub(crate) async fn receive(
        &self,
        link: &mut Link,
        raft: &Raft,
        replica: &Replica,
        vote: Vote,
    ) -> io::Result<Reply> {
        let lock = working_on(link, self.0.clone().lock_owned()).await?;
        let (folder, (sender, mut parts)) = (incoming::folder(&replica.dir), mpsc::channel::<Piece>(1));
        tracing::info!("receiving a copy of all data from the leader");
        // The thread has the lock, so the folder stays its own even if the link fails.
        let writing = blocking(move || {
            incoming::remove(&folder)?;
            let outcome = write(&folder, &mut parts);
            if !matches!(outcome, Ok(Ok(_))) {
                incoming::remove(&folder)?;
            }
            outcome.map(|verdict| verdict.map(|applied| Received { applied, _folder: lock }))
        });
        let writing = tokio::spawn(writing);
        link.send(&Reply::Done, &[]).await?;
        loop {
            let piece = match link.receive(SILENCE).await? {
                Request::Wait => continue,
                Request::Part => Piece::Part(link.attachment().await?),
                Request::Changes { before } => {
                    replica.share(before, &String::from_utf8_lossy(&link.attachment().await?));
                    _ = working_on(link, timeout(SILENCE, replica.audit.sync())).await?;
                    link.send(&Reply::Done, &[]).await?;
                    continue;
                }
                Request::Install(applied) => Piece::End(applied),
                _ => return Err(unexpected()),
            };
            let is_last = matches!(piece, Piece::End(_));
            if working_on(link, sender.send(piece)).await?.is_err() || is_last {
                break;
            }
            link.send(&Reply::Done, &[]).await?;
        }
        let received = match working_on(link, writing).await?? {
            Ok(Ok(received)) => received,
            Ok(Err(damage)) => return Ok(Reply::Damaged(damage)),
            Err(error) => {
                tracing::error!(%error, "cannot store the leader's copy");
                return Ok(Reply::Refused(error.to_string()));
            }
        };
        let snapshot = Snapshot { meta: describe(&received.applied), snapshot: Some(received) };
        let response = working_on(link, raft.install_full_snapshot(vote, snapshot)).await?.map_err(io::Error::other)?;
        // Raft declines a copy from an old leader, or one that the log has overtaken.
        let (lock, folder) = (working_on(link, self.0.clone().lock_owned()).await?, incoming::folder(&replica.dir));
        _ = working_on(link, blocking(move || (incoming::remove(&folder), lock).0)).await?;
        tracing::info!("the copy is complete");
        Ok(Reply::Installed(response.vote.into()))
    }
}

enum Piece {
    Part(bytes::Bytes),
    End(Box<Applied>),
}

/// The inner error describes damage in the copy.
fn write(folder: &std::path::Path, pieces: &mut mpsc::Receiver<Piece>) -> Result<Result<Applied, String>, Error> {
    let (mut copy, mut is_whole) = (Copy::begin(folder)?, false);
    loop {
        match pieces.blocking_recv() {
            Some(Piece::Part(part)) => is_whole = copy.add(&part)?,
            Some(Piece::End(applied)) if is_whole => {
                if let Some(damage) = verify(folder)?.damage.first() {
                    return Ok(Err(damage.to_string()));
                }
                make_member(folder, applied.end(), &to_json(&applied))?;
                return Ok(Ok(*applied));
            }
            _ => return Err(Error::Conflict("the copy was cut short".into())),
        }
    }
}
