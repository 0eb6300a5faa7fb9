//! A client that does not read is let be, until too many of them hold too much memory together, or it
//! keeps large bodies on a disk that is running short.

use wardmq_protocol::{Connection as Wire, MethodId, Refusal, ReplyCode};

use super::{Phase, Session};

/// Fewer unsent bytes than this are no reason to close a connection.
const HARMLESS: usize = 16 << 10;
const STALL_MS: u64 = 10_000;
/// A body that needs no ack has left its queue, and counts against no owner while it is sent.
const SHORT_OF_DISK: u64 = 64 << 20;

/// When to look whether the client has read, and how much it had been sent before.
#[derive(Clone, Copy)]
pub(super) struct Stall {
    check_at: u64,
    sent: u64,
}

impl Session {
    pub(super) fn mind_stall(&mut self, wire: &mut Wire) {
        if self.out.unsent_len() < HARMLESS || self.phase != Phase::Open {
            self.stall = None;
            return;
        }
        let (now, sent) = (self.shared.broker.now(), self.out.total_sent());
        let ended = self.stall.take_if(|stall| stall.sent != sent || stall.check_at <= now);
        self.stall.get_or_insert(Stall { check_at: now + STALL_MS, sent });
        let broker = &self.shared.broker;
        let pins_disk = || self.out.is_streaming() && broker.store().room_before_alarm() < SHORT_OF_DISK;
        if ended.is_some_and(|stall| stall.sent == sent) && (broker.has_too_much_unread() || pins_disk()) {
            let short_of = if pins_disk() { "disk" } else { "memory" };
            let why = format_args!("low on {short_of}, and this connection does not read what it is sent");
            self.refuse(wire, 0, MethodId::NONE, &Refusal::new(ReplyCode::ResourceError, why));
        }
    }

    pub(super) fn until_stall_check(&self) -> Option<u64> {
        let stall = self.stall.filter(|_| self.out.unsent_len() >= HARMLESS)?;
        Some(stall.check_at.saturating_sub(self.shared.broker.now()))
    }
}
