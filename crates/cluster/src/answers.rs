//! When the others last answered this node as their leader. Its lease rests on that.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::types::{LeaderId, NodeId, Seats};
use crate::uptime::now_ms;

#[derive(Default)]
pub(crate) struct Answers {
    /// For each node, the newest leadership that it has followed, and when the request that showed this was sent.
    latest: Mutex<BTreeMap<NodeId, (LeaderId, u64)>>,
    /// A node has answered a leadership for the first time.
    pub first_answer: Notify,
    /// A copy of this node's store has turned out to be damaged.
    pub snapshot_refused: Notify,
    is_hushed: AtomicBool,
}

impl Answers {
    pub(crate) fn note(&self, node: NodeId, leader: LeaderId, sent_ms: u64) {
        let mut latest = self.latest.lock();
        let before = latest.get(&node).copied();
        latest.insert(node, before.unwrap_or((leader, sent_ms)).max((leader, sent_ms)));
        if before.is_none_or(|(followed, _)| followed != leader) {
            self.first_answer.notify_one();
        }
    }

    /// When the last request that `node` answered was sent, or 0.
    pub(crate) fn of(&self, node: NodeId, leader: LeaderId) -> u64 {
        if node == leader.node_id {
            return now_ms();
        }
        self.latest.lock().get(&node).filter(|(followed, _)| *followed == leader).map_or(0, |(_, sent_ms)| *sent_ms)
    }

    /// The last moment at which a majority is known to have voted for no later leader, or 0.
    pub(crate) fn of_majority(&self, seats: &Seats, leader: LeaderId) -> u64 {
        of_majority(seats, |node| self.of(node, leader))
    }

    /// A leader that can send and not receive would keep the others from electing. While hushed, it sends nothing.
    pub(crate) fn hush(&self, is_hushed: bool) {
        self.is_hushed.store(is_hushed, SeqCst);
    }

    pub(crate) fn is_hushed(&self) -> bool {
        self.is_hushed.load(SeqCst)
    }
}

/// The greatest value that a majority of each set of voters reaches.
pub(crate) fn of_majority(seats: &Seats, value: impl Fn(NodeId) -> u64) -> u64 {
    let of_set = |voters: &std::collections::BTreeSet<NodeId>| {
        let mut values: Vec<_> = voters.iter().map(|node| value(*node)).collect();
        values.sort_unstable_by(|one, other| other.cmp(one));
        values.get(values.len() / 2).copied().unwrap_or(0)
    };
    seats.get_joint_config().iter().map(of_set).min().unwrap_or(0)
}
