//! A queue's dead letters, between their death and their target.
//!
//! Letters whose route is suspended are parked in a log of their own. A parked record is one byte, the reason plus
//! 128 once the route has refused it, and then the message's envelope.

use std::collections::VecDeque;
use std::ops::Range;

use wardmq_message_store::{Body, Log, Run, RunBuilder, Store, Txn};
use wardmq_protocol::Properties;

use crate::message::Envelope;

/// With this much waiting to be sent on, a queue discards no more until it has been.
const MAX_PENDING_BYTES: usize = 8 << 20;
const WAS_REFUSED: u8 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Rejected = 0,
    Expired = 1,
    MaxLength = 2,
    DeliveryLimit = 3,
}

impl Reason {
    const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// Neighbouring messages that died for one reason.
pub(crate) struct Dead {
    pub(crate) reason: Reason,
    /// Their priority and sequence numbers, unless they never entered the queue.
    pub(crate) held: Option<(u8, Range<u64>)>,
    /// The messages, unless they have to be read back.
    pub(crate) run: Option<Run>,
}

impl Dead {
    fn bytes(&self) -> usize {
        self.run.as_ref().map_or(0, Run::bytes)
    }
}

/// One dead letter.
#[derive(Clone, Copy)]
pub(crate) struct Letter<'a> {
    pub(crate) reason: Reason,
    /// It has waited for its route, and so is not dropped if the target is gone.
    pub(crate) was_refused: bool,
    pub(crate) record: &'a [u8],
    pub(crate) body: Option<&'a Body>,
}

impl<'a> Letter<'a> {
    pub(crate) fn unpark(parked: &'a [u8], body: Option<&'a Body>) -> Option<Self> {
        let (&mark, record) = parked.split_first()?;
        let reason = *Reason::ALL.get(usize::from(mark & !WAS_REFUSED))?;
        Some(Self { reason, was_refused: mark & WAS_REFUSED != 0, record, body })
    }

    pub(crate) fn to_parked(self, store: &Store) -> ParkedLetter {
        let message = Envelope::decode(self.record).unwrap_or_default();
        let mut builder = RunBuilder::default();
        builder.push(message.body_size(self.body) as u32, |out| {
            out.push(self.reason as u8 | if self.was_refused { WAS_REFUSED } else { 0 });
            out.extend_from_slice(self.record);
        });
        let persistent = Properties::parse(message.properties).is_ok_and(|properties| properties.is_persistent());
        ParkedLetter { run: builder.finish(store).with_body(self.body.cloned()), persistent }
    }
}

/// A letter, ready for the parked log.
pub(crate) struct ParkedLetter {
    run: Run,
    persistent: bool,
}

impl ParkedLetter {
    pub(crate) fn append_to(&self, txn: &mut Txn, log: &Log) {
        txn.append(log, &self.run, self.persistent);
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    pending: VecDeque<Dead>,
    pending_bytes: usize,
    parked: Option<Log>,
    /// How many parked letters are still to be offered to the route. Those refused again go to the back.
    pub(crate) to_retry: u64,
    /// One task at a time sends letters on, which keeps their order.
    pub(crate) in_hand: bool,
}

impl Outbox {
    pub(crate) fn new(parked: Option<Log>) -> Self {
        let mut outbox = Self { parked, ..Self::default() };
        outbox.retry_parked();
        outbox
    }

    pub(crate) fn push(&mut self, dead: Dead) {
        self.pending_bytes += dead.bytes();
        self.pending.push_back(dead);
    }

    pub(crate) fn push_front(&mut self, dead: Dead) {
        self.pending_bytes += dead.bytes();
        self.pending.push_front(dead);
    }

    pub(crate) fn pop(&mut self) -> Option<Dead> {
        self.pending.pop_front().inspect(|dead| self.pending_bytes -= dead.bytes())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.pending_bytes >= MAX_PENDING_BYTES
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.in_hand && (self.to_retry > 0 || !self.pending.is_empty())
    }

    pub(crate) fn waiting(&self) -> u64 {
        self.parked.as_ref().map_or(0, Log::ready)
    }

    pub(crate) fn retry_parked(&mut self) {
        self.to_retry = self.waiting();
    }

    pub(crate) fn parked(&self) -> Option<&Log> {
        self.parked.as_ref()
    }

    pub(crate) fn parked_or(&mut self, create: impl FnOnce() -> Log) -> Log {
        self.parked.get_or_insert_with(create).clone()
    }

    pub(crate) fn into_parked(self) -> Option<Log> {
        self.parked
    }
}
