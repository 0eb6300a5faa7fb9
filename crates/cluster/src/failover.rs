//! Electing at once when the leader's process is gone. A leader that is frozen or cut off is left to Raft's timers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;

use crate::member::Member;
use crate::settings::ELECTION;
use crate::types::{NodeId, Vote};

/// Between the candidacies of two followers, so that they do not split the vote.
const STAGGER: Duration = Duration::from_millis(40);
const NOBODY: NodeId = 0;

/// Called when a link from the leader of `vote` has closed.
pub(crate) async fn check_on_leader(member: Arc<Member>, vote: Vote) {
    let is_followed = || member.metrics().vote == vote;
    let Some((_, name)) = member.known_leader().filter(|_| is_followed()) else { return };
    match member.peers.report_of(&name).await {
        Err(error) if error.kind() != io::ErrorKind::TimedOut => {}
        _ => return,
    }
    // To Raft this says that the leader has resigned, so that this node grants votes without waiting. The others still
    // refuse theirs if the leader is only hidden from this one.
    _ = member.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, NOBODY, None)).await;
    let seats = member.metrics().membership_config;
    let candidates: Vec<_> = seats.voter_ids().filter(|node| *node != vote.leader_id.node_id).collect();
    for candidate in candidates.iter().cycle().take(ELECTION[1].div_duration_f32(STAGGER) as usize) {
        if !is_followed() {
            return;
        }
        if *candidate == member.id {
            _ = member.raft.trigger().elect(true).await;
        }
        sleep(STAGGER).await;
    }
}
