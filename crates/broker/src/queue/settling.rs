//! What becomes of messages that have left the front of a queue.

use std::ops::Range;

use wardmq_message_store::{Run, Txn};

use super::letter::Reason;
use super::outbox::Dead;
use super::{Consumer, Dealt, Locked, seqs_of};

/// What becomes of delivered messages. In a stream they all stay, and only a named reader's place tells these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// They are removed.
    Acked,
    /// They are dead-lettered or dropped.
    Rejected,
    /// They go back, flagged as redelivered: after `basic.nack`, `basic.recover` or a timeout.
    Requeued,
    /// The same after `basic.reject` or the end of a channel, which a delayed retry can treat differently.
    Failed,
    /// They go back as if they had never left.
    Peeked,
}

impl Outcome {
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Acked | Self::Rejected)
    }
}

impl Locked<'_> {
    /// `by` is `None` after `basic.get`.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        txn: &mut Txn,
        by: Option<&Consumer>,
        level: u8,
        seqs: Range<u64>,
        outcome: Outcome,
    ) {
        let lane = self.queue.lane(level);
        match outcome {
            _ if self.config.is_stream() => {
                by.into_iter().for_each(|by| self.settle_read(txn, by, seqs.clone(), outcome))
            }
            Outcome::Acked => {
                txn.settle(lane, seqs.clone());
                self.note_gone(level, seqs);
            }
            Outcome::Rejected => self.bury(txn, level, seqs, None, Reason::Rejected),
            Outcome::Requeued | Outcome::Failed | Outcome::Peeked => {
                match self.config.retry.clone().filter(|rule| rule.covers(outcome) && !self.state.deleted) {
                    Some(rule) => self.delay(txn, &rule, level, seqs),
                    None => {
                        txn.release(lane, seqs.clone(), outcome != Outcome::Peeked);
                        self.note_ready_again(level, seqs);
                    }
                }
            }
        }
    }

    /// For messages that no client has seen, so they do not count as delivered.
    pub(crate) fn take_back(&mut self, by: Option<&Consumer>, Dealt { level, taken }: &Dealt) {
        self.settle(&mut self.store.begin(), by, *level, seqs_of(taken), Outcome::Peeked);
    }

    /// Dead letters stay taken until they are safe in their target, so a crash in between loses none.
    pub(super) fn bury(&mut self, txn: &mut Txn, level: u8, seqs: Range<u64>, run: Option<Run>, reason: Reason) {
        self.note_gone(level, seqs.clone());
        let count = seqs.end - seqs.start;
        if reason == Reason::Expired {
            self.losses_mut().expired += count;
        }
        if self.queue.controls.route.load().is_none() || self.state.deleted {
            self.losses_mut().dropped += count;
            txn.settle(self.queue.lane(level), seqs);
        } else {
            self.state.outbox.push(Dead { reason, level, seqs, run });
        }
    }

    /// For messages that will not be delivered again.
    #[inline]
    pub(crate) fn note_gone(&mut self, level: u8, seqs: Range<u64>) {
        if let Some(groups) = &mut self.state.groups {
            groups.note_gone(level, seqs);
        }
    }

    pub(super) fn note_ready_again(&mut self, level: u8, seqs: Range<u64>) {
        self.state.next_expiry = None;
        if let Some(groups) = &mut self.state.groups {
            groups.note_ready_again(level, seqs);
        }
    }
}
