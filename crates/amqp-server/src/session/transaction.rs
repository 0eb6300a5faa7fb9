//! `tx.*`: publishes and acks that wait for a commit.

use wardmq_broker::{Outcome, OwnedPublish, Settlement, refuse};
use wardmq_protocol::methods::{AMQPClass, tx};
use wardmq_protocol::{ChannelId, Publish, Refusal};

use super::channel::{Channel, Channels, Mode, not_open};
use super::input::send_back;
use super::unacked::Span;
use super::{Session, unexpected_method};

#[derive(Default)]
pub(super) struct Transaction {
    publishes: Vec<OwnedPublish>,
    pub(super) settlements: Vec<(Span, Outcome)>,
    /// How many messages those are.
    pub(super) settled: u64,
}

impl Transaction {
    /// `held` counts the bytes of all the connection's transactions.
    pub(super) fn add(&mut self, publish: &Publish, held: &mut usize, limit: usize) -> Result<(), Refusal> {
        let kept = OwnedPublish::of(publish);
        if *held + kept.bytes() > limit {
            return Err(refuse::transaction_too_large(limit));
        }
        *held += kept.bytes();
        self.publishes.push(kept);
        Ok(())
    }

    pub(super) fn publish_count(&self) -> u64 {
        self.publishes.len() as u64
    }

    /// Empties it, and returns its acks.
    fn end(&mut self, held: &mut usize) -> Vec<(Span, Outcome)> {
        let Self { publishes, settlements, .. } = std::mem::take(self);
        *held -= publishes.iter().map(OwnedPublish::bytes).sum::<usize>();
        settlements
    }
}

impl Channel {
    /// Its acks are undone, which leaves those messages unacked.
    pub(super) fn roll_back(&mut self, transaction_bytes: &mut usize) {
        if let Mode::Transactional(transaction) = &mut self.mode {
            transaction.end(transaction_bytes).into_iter().for_each(|(span, _)| self.unacked.insert(span));
        }
    }
}

impl Session {
    pub(super) fn call_tx(&mut self, id: ChannelId, method: tx::AMQPMethod) -> Result<Option<AMQPClass>, Refusal> {
        use tx::AMQPMethod::{Commit, CommitOk, Rollback, RollbackOk, Select, SelectOk};
        let Channels { open, transaction_bytes, .. } = &mut self.channels;
        let channel = open.get_mut(&id).ok_or_else(not_open)?;
        let reply = match (method, &mut channel.mode) {
            (Select(_), Mode::Confirming { .. }) => {
                return Err(refuse::precondition("cannot switch from confirm to tx mode"));
            }
            (Select(_), mode) => {
                if matches!(mode, Mode::Plain) {
                    *mode = Mode::Transactional(Transaction::default());
                }
                SelectOk(tx::SelectOk {})
            }
            (Commit(_), Mode::Transactional(transaction)) => {
                let address = channel.reply_consumer.as_ref().map(|consumer| &consumer.address);
                let settle =
                    |(span, outcome): &(Span, Outcome)| Settlement { held: span.held.clone(), outcome: *outcome };
                let (settlements, mut returns) = (transaction.settlements.iter().map(settle).collect(), Vec::new());
                let unroutable = |publish: &Publish| send_back(&mut returns, id, self.capabilities.frame_max, publish);
                self.client.commit_transaction(
                    &mut self.publisher,
                    &transaction.publishes,
                    address,
                    settlements,
                    unroutable,
                )?;
                transaction.end(transaction_bytes);
                self.out.bytes().append(&mut returns);
                CommitOk(tx::CommitOk {})
            }
            (Rollback(_), Mode::Transactional(_)) => {
                channel.roll_back(transaction_bytes);
                RollbackOk(tx::RollbackOk {})
            }
            (Commit(_) | Rollback(_), _) => return Err(refuse::precondition("channel is not transactional")),
            _ => return Err(unexpected_method()),
        };
        Ok(Some(AMQPClass::Tx(reply)))
    }
}
