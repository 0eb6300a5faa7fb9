//! Large messages and transactions: read only under a lease, and ended if they keep others waiting.

use wardmq_broker::{Backpressure, Lease, Shortage};
use wardmq_protocol::{Connection as Wire, MethodId, Refusal, ReplyCode};

use super::{Pause, Phase, Session};

/// Unfinished publishes of up to this many bytes need no lease, and a lease grows in steps of it.
const SMALL: usize = 128 << 10;
/// With no more than this in hand, a connection can go to the back of the line. One read may bring half of it.
const JUST_BEGUN: usize = 512 << 10;
/// While others wait, a connection has to send this much in each period, and to finish within so many periods.
const LEAST_BYTES: u64 = 1 << 20;
const PERIOD_MS: u64 = 10_000;
const MOST_PERIODS: u32 = 12;
/// How often one that has a lease looks whether others wait.
const WATCH_MS: u64 = 1_000;

pub(super) struct Intake {
    lease: Lease,
    /// What the connection held at the end of its last turn.
    in_hand: usize,
    /// The bytes that were admitted, less those of messages that have passed an alarm for it.
    admitted: usize,
    period: Option<Period>,
}

/// A stretch of time in which others waited.
#[derive(Clone, Copy)]
struct Period {
    number: u32,
    ends_at: u64,
    bytes_before: u64,
}

impl Intake {
    /// Whether a message was admitted, and so goes to its queues although publishers are held back. Only there can it
    /// leave memory, and its room on the disk is reserved.
    pub(super) fn lets_pass(&mut self, size: usize) -> bool {
        let passes = (SMALL..=self.admitted).contains(&size);
        if passes {
            self.admitted -= size;
        }
        passes
    }

    fn is_too_slow(&mut self, now: u64, bytes_in: u64) -> bool {
        let next = |number| Period { number, ends_at: now + PERIOD_MS, bytes_before: bytes_in };
        let Period { number, ends_at, bytes_before } = *self.period.get_or_insert(next(1));
        if now < ends_at {
            return false;
        }
        self.period = Some(next(number + 1));
        bytes_in - bytes_before < LEAST_BYTES || number >= MOST_PERIODS
    }
}

impl Session {
    /// Runs between any two reads of the socket.
    pub(super) fn mind_intake(&mut self, wire: &mut Wire) {
        let kept = if let Some(Pause::Backpressure(_, kept)) = &self.pause { kept.bytes() } else { 0 };
        let in_hand = wire.half_sent_bytes() + self.channels.transaction_bytes + kept;
        // A header costs its sender nothing, so room is set aside for no more than one message that has yet to come.
        let wanted = in_hand + wire.awaited_bytes().min(self.shared.broker.settings().max_message_size);
        let has_waited = self.pause.take_if(|pause| matches!(pause, Pause::Intake(_))).is_some();
        wire.release_last_message();
        if wanted <= SMALL || self.phase != Phase::Open {
            self.channels.intake = None;
        } else {
            self.take_lease(in_hand, wanted);
            self.end_if_in_the_way(wire);
        }
        // Whole frames may lie in the buffer, which no read of the socket would announce.
        self.is_cut_short |= has_waited && self.pause.is_none();
    }

    fn take_lease(&mut self, in_hand: usize, wanted: usize) {
        // It has finished one, and waits behind the others with its next.
        self.channels.intake.take_if(|intake| in_hand < intake.in_hand && in_hand <= JUST_BEGUN);
        let start = || Box::new(Intake { lease: self.client.lease(), in_hand, admitted: 0, period: None });
        let intake = self.channels.intake.get_or_insert_with(start);
        intake.in_hand = in_hand;
        if self.pause.is_some() {
            return intake.lease.leave_line();
        }
        let before = intake.lease.bytes();
        self.pause = intake.lease.cover(wanted.next_multiple_of(SMALL)).err().map(Pause::Intake);
        intake.admitted += intake.lease.bytes() - before;
    }

    /// Why it waits for a lease, unless all publishers wait.
    pub(crate) fn lacks_lease(&self) -> Option<&'static str> {
        match self.pause {
            Some(Pause::Intake(Shortage::Turn)) => Some("low on memory: large messages take turns"),
            Some(Pause::Intake(Shortage::Disk)) => {
                Some("low on disk: no room for a message or transaction of this size")
            }
            _ => None,
        }
    }

    fn end_if_in_the_way(&mut self, wire: &mut Wire) {
        let (broker, Some(intake)) = (&self.shared.broker, &mut self.channels.intake) else { return };
        let (lease, is_read_from) = (&intake.lease, self.pause.is_none());
        let is_awaited = lease.bytes() > 0 && (lease.is_memory_awaited() || (is_read_from && lease.is_disk_awaited()));
        if !is_awaited {
            intake.period = None;
        } else if intake.is_too_slow(broker.now(), self.bytes_in) && broker.backpressure() != Some(Backpressure::Brief)
        {
            let bytes = intake.lease.bytes();
            let why =
                format_args!("others wait for the {bytes} bytes that this connection's unfinished publishes take");
            self.refuse(wire, 0, MethodId::PUBLISH, &Refusal::new(ReplyCode::ResourceError, why));
            self.channels.intake = None;
        }
    }

    pub(super) fn until_intake_check(&self) -> Option<u64> {
        self.channels.intake.as_ref().map(|_| WATCH_MS)
    }
}
