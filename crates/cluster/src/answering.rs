//! The answering side of Raft's messages.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use tokio::time::{sleep, timeout};
use wardmq_message_store::Entry as StoredEntry;

use crate::encoding::{Place, convert, decode};
use crate::failover::check_on_leader;
use crate::link::{Link, unexpected};
use crate::member::Member;
use crate::snapshots::working_on;
use crate::types::{Types, Vote};
use crate::wire::{Reply, Request};

/// A link on which nothing has come for this long is closed. One for entries can be idle for good.
pub(crate) const LONGEST_IDLE: Duration = Duration::from_secs(24 * 3600);
/// Raft answers a heartbeat only when the entries before it are synced. After this long it is answered all the same.
const SLOW_HEARTBEAT: Duration = Duration::from_millis(100);
/// A follower takes no more entries while so much is committed and not applied, so that it is always quick to take over.
const MOST_UNAPPLIED: u64 = 64 << 20;
const WAIT_FOR_APPLYING: Duration = Duration::from_millis(2);

pub(crate) async fn serve(member: Arc<Member>, mut link: Link) {
    let mut leader = None;
    let Err(error) = answer_all(&member, &mut link, &mut leader).await;
    tracing::debug!(%error, "a link from another node has ended");
    drop(link);
    if let Some(vote) = leader {
        check_on_leader(member, vote).await;
    }
}

/// Sets `leader` if the link carries heartbeats.
async fn answer_all(
    member: &Member,
    link: &mut Link,
    leader: &mut Option<Vote>,
) -> io::Result<std::convert::Infallible> {
    link.widen()?;
    let raft = &member.raft;
    loop {
        let reply = match link.receive(LONGEST_IDLE).await? {
            Request::Append { vote, previous, committed, entries: count } => {
                let mut entries = Vec::new();
                for _ in 0..count {
                    let entry = StoredEntry { head: link.attachment().await?, ops: link.attachment().await? };
                    entries.push(decode(entry).ok_or_else(unexpected)?);
                }
                let (prev_log_id, leader_commit) = (convert(previous), convert(committed));
                let request = AppendEntriesRequest { vote: vote.into(), prev_log_id, entries, leader_commit };
                if count > 0 {
                    *leader = None;
                    working_on(link, append(member, request)).await??
                } else {
                    *leader = Some(request.vote);
                    heartbeat(member, link, request).await?
                }
            }
            Request::Vote { vote, last, sent_by, is_trial } => {
                let (last_log_id, leadership_transfer_from) = (convert(last), convert(sent_by));
                let request = VoteRequest { vote: vote.into(), last_log_id, leadership_transfer_from };
                let response = if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
                let response = response.map_err(io::Error::other)?;
                let (vote, last) = (response.vote.into(), convert(response.last_log_id));
                Reply::Voted { vote, last, is_granted: response.vote_granted }
            }
            Request::Transfer { from, to, last } => {
                let request = TransferLeaderRequest::new(from.into(), to, convert(last));
                match raft.handle_transfer_leader(request).await.map_err(io::Error::other)? {
                    Ok(()) => Reply::Done,
                    Err(error) => Reply::Refused(error.to_string()),
                }
            }
            Request::Snapshot { vote } => member.inbox.receive(link, raft, &member.replica, vote.into()).await?,
            _ => return Err(unexpected()),
        };
        link.send(&reply, &[]).await?;
    }
}

async fn heartbeat(member: &Member, link: &mut Link, request: AppendEntriesRequest<Types>) -> io::Result<Reply> {
    let (vote, mut answer) = (request.vote, std::pin::pin!(append(member, request)));
    match timeout(SLOW_HEARTBEAT, &mut answer).await {
        Ok(reply) => reply,
        // A vote for another is in the log's state before anybody hears of it.
        Err(_) if convert(member.log.state().vote) == Some(vote) && !member.log.is_stalled() => Ok(Reply::Busy),
        Err(_) => working_on(link, answer).await?,
    }
}

async fn append(member: &Member, request: AppendEntriesRequest<Types>) -> io::Result<Reply> {
    while !request.entries.is_empty() && unapplied_bytes(member) > MOST_UNAPPLIED {
        sleep(WAIT_FOR_APPLYING).await;
    }
    Ok(match member.raft.append_entries(request).await.map_err(io::Error::other)? {
        Ok(last) => Reply::Appended(convert(last)),
        Err(AppendError::Conflict { log_id, hint }) => {
            let hint = hint.map(|hint| hint.log_ids.into_iter().map(Place::from).collect());
            Reply::Conflict { at: log_id.into(), hint }
        }
        Err(AppendError::HigherVote(vote)) => Reply::HigherVote(vote.into()),
    })
}

fn unapplied_bytes(member: &Member) -> u64 {
    let (committed, log) =
        (member.raft.data_metrics().borrow_watched().local_committed.next_index(), member.log.disk());
    log.bytes_from(member.replica.end()).saturating_sub(log.bytes_from(committed))
}
