//! Holding a publisher back: telling it so, and ending it if its own memory keeps the alarm on.

use wardmq_broker::{Backpressure, Hold};
use wardmq_protocol::methods::connection;
use wardmq_protocol::{Connection as Wire, MethodId, Refusal, ReplyCode, short};

use super::{Pause, Phase, Session};

/// While publishers are held back, no more than this is read of messages that are not whole yet.
const HALF_SENT_WHILE_HELD: usize = 1 << 20;
/// Unfinished messages and transactions cannot spill, so they could keep the memory alarm on for ever. A connection that
/// holds this much of them, for this long into an alarm, is closed.
const HOARD_BYTES: usize = 4 << 20;
const HOARD_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct AlarmState {
    told_blocked: bool,
    /// Since when it has held much memory during a memory alarm.
    hoards_since: Option<u64>,
}

impl Session {
    /// What it is held back for, if it is.
    pub(crate) fn hold(&self) -> Option<Hold> {
        self.is_held_back().then(|| match self.shared.broker.backpressure() {
            Some(Backpressure::Alarm(reason)) => Hold::Blocked(reason.into()),
            _ => self.publisher.hold().cloned().unwrap_or(Hold::Behind),
        })
    }

    /// Short of an alarm, only routing the message again tells whether it may go: its queue may be gone, or another's.
    pub(super) fn may_try_again(&self) -> bool {
        match &self.pause {
            Some(Pause::Backpressure(Some(_))) => {
                !matches!(self.shared.broker.backpressure(), Some(Backpressure::Alarm(_)))
            }
            Some(Pause::Backpressure(None)) => self.shared.broker.backpressure().is_none(),
            _ => false,
        }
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

    /// Whether it needs turns to see alarms begin and end, even if nothing else happens.
    pub(crate) fn watches_alarms(&self, wire: &Wire) -> bool {
        self.is_held_back() || self.unspillable_bytes(wire) > HOARD_BYTES
    }

    fn unspillable_bytes(&self, wire: &Wire) -> usize {
        let kept = if let Some(Pause::Backpressure(Some((_, kept)))) = &self.pause { kept.bytes() } else { 0 };
        wire.half_sent_bytes() + self.channels.transaction_bytes + kept
    }

    pub(super) fn mind_memory(&mut self, wire: &mut Wire) {
        if wire.half_sent_bytes() > HALF_SENT_WHILE_HELD
            && self.pause.is_none()
            && self.shared.broker.backpressure().is_some()
        {
            self.pause = Some(Pause::Backpressure(None));
        }
        let held = self.unspillable_bytes(wire);
        if held <= HOARD_BYTES || !self.shared.broker.is_low_on_memory() {
            self.alarms.hoards_since = None;
        } else if *self.alarms.hoards_since.get_or_insert(self.shared.broker.now()) + HOARD_MS
            <= self.shared.broker.now()
        {
            let why = format_args!("low on memory, and this connection holds {held} bytes of unfinished publishes");
            self.refuse(wire, 0, MethodId::PUBLISH, &Refusal::new(ReplyCode::ResourceError, why));
        }
    }
}
