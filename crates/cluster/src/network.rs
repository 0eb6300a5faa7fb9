//! The calling side of Raft's messages.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderError,
    TransferLeaderRequest, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};

use crate::answers::Answers;
use crate::encoding::{convert, encode};
use crate::link::{Link, unexpected};
use crate::machine::{Received, Snapshot};
use crate::peers::Peers;
use crate::replica::Replica;
use crate::settings::{HEARTBEAT, SILENCE};
use crate::snapshots::{self, final_reply};
use crate::types::{LogId, NodeId, Types, Vote};
use crate::uptime::{millis, now_ms};
use crate::wire::{Purpose, Reply, Request};

const RETRY: Duration = Duration::from_millis(100);
/// A follower hears of commits only so often, since it applies many small entries for the price of one.
const APPLY_INTERVAL: Duration = Duration::from_millis(10);

type Outcome<T> = Result<T, RPCError<Types>>;

#[derive(Clone)]
pub(crate) struct Network {
    pub peers: Arc<Peers>,
    pub answers: Arc<Answers>,
    pub replica: Arc<Replica>,
}

/// Raft makes one of these for each node and each kind of traffic, so heartbeats never wait behind entries.
pub(crate) struct Line {
    network: Network,
    node: NodeId,
    name: String,
    /// Taken for each call, so that one which fails or is dropped leaves no half-read link behind.
    link: Option<Link>,
    /// The last entry that the node has just taken, and when it said so.
    just_appended: Option<(LogId, u64)>,
    /// The commit that the node was last told of along with entries, and when.
    told: (Option<LogId>, u64),
    /// The last entry that it has said it has.
    has: Option<LogId>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, node: NodeId, name: &String) -> Line {
        Line {
            network: self.clone(),
            node,
            name: name.clone(),
            link: None,
            just_appended: None,
            told: (None, 0),
            has: None,
        }
    }
}

impl Line {
    async fn take_link(&mut self) -> io::Result<Link> {
        if let Some(link) = self.link.take() {
            return Ok(link);
        }
        let mut link = self.network.peers.dial(&self.name, Purpose::Raft(self.node)).await?;
        link.widen().map(|()| link)
    }

    async fn call(&mut self, request: Request, attachments: &[&[u8]]) -> Outcome<Reply> {
        let mut link = self.take_link().await.map_err(unreachable)?;
        link.send(&request, attachments).await.map_err(unreachable)?;
        let reply = final_reply(&mut link).await.map_err(unreachable)?;
        self.link = Some(link);
        Ok(reply)
    }

    async fn ask_for_vote(&mut self, request: VoteRequest<Types>, is_trial: bool) -> Outcome<VoteResponse<Types>> {
        let (last, sent_by) = (convert(request.last_log_id), convert(request.leadership_transfer_from));
        match self.call(Request::Vote { vote: request.vote.into(), last, sent_by, is_trial }, &[]).await? {
            Reply::Voted { vote, last, is_granted } => {
                Ok(VoteResponse::new(Vote::from(vote), convert(last), is_granted))
            }
            _ => Err(unreachable(unexpected())),
        }
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    RPCError::Unreachable(Unreachable::new(&error))
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = Option<Received>;

    async fn append_entries(&mut self, rpc: AppendEntriesRequest<Types>, _: RPCOption) -> Outcome<AppendResult<Types>> {
        let (sent_ms, answers) = (now_ms(), self.network.answers.clone());
        if answers.is_hushed() {
            return Err(unreachable(io::Error::other("this leader keeps quiet")));
        }
        // After each commit Raft would tell the node so, and the next entry would wait for that. The next entry or
        // heartbeat tells it just as well.
        if let Some((last, at_ms)) = self.just_appended.take()
            && rpc.entries.is_empty()
            && rpc.prev_log_id == Some(last)
            && sent_ms < at_ms + millis(HEARTBEAT)
        {
            return Ok(Ok(Some(last)));
        }
        let entries: Vec<_> = rpc.entries.iter().map(encode).collect();
        let attachments: Vec<_> = entries.iter().flat_map(|entry| [&entry.head[..], &entry.ops]).collect();
        if entries.is_empty() || sent_ms >= self.told.1 + millis(APPLY_INTERVAL) {
            self.told = (rpc.leader_commit, sent_ms);
        }
        let (previous, committed) = (convert(rpc.prev_log_id), convert(self.told.0));
        let request = Request::Append { vote: rpc.vote.into(), previous, committed, entries: entries.len() };
        let outcome = match self.call(request, &attachments).await? {
            Reply::Appended(last) => {
                self.has = convert(last);
                self.just_appended = rpc.entries.last().map(|entry| (entry.log_id, now_ms()));
                Ok(Ok(convert(last)))
            }
            Reply::Conflict { at, hint } => {
                if self.has.take() >= Some(at.into()) {
                    tracing::error!(
                        member = self.name,
                        "a member has lost entries that it had synced, and gets them again; its disk does not honour \
                         flushes, or was put back from a copy, and either can lose confirmed messages"
                    );
                }
                let hint = hint.map(|places| ConflictHint::new(places.into_iter().map(LogId::from).collect()));
                Ok(Err(AppendError::Conflict { log_id: at.into(), hint }))
            }
            Reply::Busy => Err(unreachable(io::Error::other("it waits for its disk"))),
            Reply::HigherVote(vote) => return Ok(Err(AppendError::HigherVote(vote.into()))),
            _ => return Err(unreachable(unexpected())),
        };
        answers.note(self.node, rpc.vote.leader_id, sent_ms);
        outcome
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Outcome<VoteResponse<Types>> {
        self.ask_for_vote(request, true).await
    }

    /// The copy is of the store as it is now, which is never older than the snapshot that Raft has in mind.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (mut link, member) = (self.take_link().await.map_err(unreachable)?, &self.name);
        tracing::info!(member, "sending a copy of all data");
        let reply = tokio::select! {
            reply = snapshots::send(&mut link, &self.network.replica, vote) => reply,
            closed = cancel => return Err(closed.into()),
        };
        let error = match reply {
            Ok(Reply::Installed(vote)) => return Ok(SnapshotResponse::new(vote.into())),
            Ok(Reply::Damaged(damage)) => {
                self.network.answers.snapshot_refused.notify_one();
                io::Error::other(format!("this node's store is damaged: {damage}"))
            }
            Ok(_) => unexpected(),
            Err(error) => error,
        };
        tracing::warn!(member, %error, "cannot send a copy of all data; trying again");
        if error.kind() != io::ErrorKind::Interrupted {
            tokio::time::sleep(SILENCE).await;
        }
        Err(unreachable(error).into())
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<Result<(), TransferLeaderError<Types>>> {
        let (from, last) = ((*request.from_leader()).into(), convert(request.last_log_id().copied()));
        self.call(Request::Transfer { from, to: *request.to_node_id(), last }, &[]).await.map(|_| Ok(()))
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY)))
    }
}
