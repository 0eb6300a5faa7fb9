//! A dead letter, and how it lies in a queue's log of parked ones.
//!
//! A parked record is one byte, the reason plus 128 once the route has refused it, and then the message's envelope.

use wardmq_message_store::{Body, Log, Run, RunBuilder, Store, Txn};
use wardmq_protocol::Properties;

use super::Queue;
use crate::message::Envelope;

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

    pub(crate) fn to_parked(self, store: &Store, of: &Queue) -> ParkedLetter {
        let message = Envelope::decode(self.record).unwrap_or_default();
        let mut builder = RunBuilder::default();
        builder.push(message.body_size(self.body) as u32, |out| {
            out.push(self.reason as u8 | if self.was_refused { WAS_REFUSED } else { 0 });
            out.extend_from_slice(self.record);
        });
        let persistent =
            of.declared.keeps_all() || Properties::parse(message.properties).is_ok_and(|it| it.is_persistent());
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
