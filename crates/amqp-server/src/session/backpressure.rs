//! Holding a publisher back: telling it so.

use wardmq_broker::{Backpressure, Hold};
use wardmq_protocol::methods::connection;
use wardmq_protocol::short;

use super::{Pause, Phase, Session};

#[derive(Default)]
pub(super) struct AlarmState {
    told_blocked: bool,
}

impl Session {
    /// What it is held back for, if it is.
    pub(crate) fn hold(&self) -> Option<Hold> {
        if let Some(reason) = self.lacks_lease() {
            return Some(Hold::Blocked(reason.into()));
        }
        self.is_held_back().then(|| match self.shared.broker.backpressure() {
            Some(Backpressure::Alarm(reason)) => Hold::Blocked(reason.into()),
            _ => self.publisher.hold().cloned().unwrap_or(Hold::Behind),
        })
    }

    /// Short of an alarm, only routing the message again tells whether it may go: its queue may be gone, or another's.
    pub(super) fn may_try_again(&self) -> bool {
        matches!(self.pause, Some(Pause::Backpressure(..)))
            && !matches!(self.shared.broker.backpressure(), Some(Backpressure::Alarm(_)))
    }

    /// In how many milliseconds its turn under a rate comes.
    pub(super) fn until_turn(&self) -> Option<u64> {
        let Hold::Rate(turn) = self.hold()? else { return None };
        Some(turn.saturating_sub(self.shared.broker.now()))
    }

    pub(super) fn announce_backpressure(&mut self) {
        if !self.capabilities.blocked_notify || self.phase != Phase::Open {
            return;
        }
        match (self.hold(), self.alarms.told_blocked) {
            (Some(Hold::Blocked(reason)), false) => {
                self.send_to_connection(connection::AMQPMethod::Blocked(connection::Blocked {
                    reason: short(&reason),
                }));
            }
            (None | Some(Hold::Rate(_)), true) => {
                self.send_to_connection(connection::AMQPMethod::Unblocked(connection::Unblocked {}))
            }
            _ => return,
        }
        self.alarms.told_blocked = !self.alarms.told_blocked;
    }
}
