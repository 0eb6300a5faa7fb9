//! `tx.*`: publishes and acks that take effect together, in one log record, or not at all.

use std::sync::Arc;

use wardmq_message_store::Lsn;
use wardmq_protocol::methods::{AMQPClass, tx};
use wardmq_protocol::{ChannelId, Publish, Refusal};

use super::Session;
use super::channel::{Channel, Mode, not_open};
use super::input::{Reply, send_back};
use super::settle::Settlement;
use crate::batch::WhenFull;
use crate::core::Core;
use crate::dead_letter::{Letter, Parked, Reason};
use crate::publish::{KeptPublish, Origin};
use crate::queue::{Outcome, Queue};
use crate::refuse;
use crate::router::Router;

/// A commit cannot be split, so this bounds its memory and the time for which it holds its locks. Each message counts
/// once for each queue that it goes to. More closes the channel with 406, and commits nothing.
const MAX_COPIES: usize = 4_000_000;
/// The same for the steps of routing them.
const MAX_COMMIT_STEPS: usize = 30_000_000;

#[derive(Default)]
pub(super) struct Transaction {
    publishes: Vec<KeptPublish>,
    pub(super) settlements: Vec<Settlement>,
    /// How many messages those are.
    pub(super) settled: u64,
}

type LettersOf = (Arc<Queue>, Vec<Parked>);

fn too_large(limit: usize) -> Refusal {
    refuse::precondition(format_args!("the open transactions of this connection hold more than {limit} bytes"))
}

impl Transaction {
    /// `held` counts the bytes of all the connection's transactions.
    pub(super) fn add(&mut self, publish: &Publish, held: &mut usize, limit: usize) -> Result<(), Refusal> {
        let kept = KeptPublish::of(publish);
        if *held + kept.bytes() > limit {
            return Err(too_large(limit));
        }
        *held += kept.bytes();
        self.publishes.push(kept);
        Ok(())
    }

    pub(super) fn publish_count(&self) -> u64 {
        self.publishes.len() as u64
    }

    /// Empties it, and returns its acks.
    fn end(&mut self, held: &mut usize) -> Vec<Settlement> {
        let Self { publishes, settlements, .. } = std::mem::take(self);
        *held -= publishes.iter().map(KeptPublish::bytes).sum::<usize>();
        settlements
    }

    /// Rejected messages that have a dead-letter route. They are parked by the commit itself, so that no crash can
    /// bring them back to their queue.
    fn dead_letters(&self, core: &Core) -> Result<Vec<LettersOf>, Refusal> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        for Settlement { span, outcome, .. } in &self.settlements {
            let queue = span.via.queue();
            if *outcome != Outcome::Rejected || queue.dead_letter_route.load().is_none() {
                continue;
            }
            let mut letters = Vec::new();
            for seq in span.seqs.clone() {
                let read = queue.lane(span.priority).read(seq).inspect_err(|error| queue.log_unreadable(error));
                let Some(taken) = read.map_err(|_| refuse::unreadable(queue))? else { continue };
                bytes += taken.run.bytes();
                if bytes > core.settings.max_transaction_size {
                    return Err(too_large(core.settings.max_transaction_size));
                }
                let park =
                    |record| Letter { reason: Reason::Rejected, was_refused: false, record }.to_parked(&core.store);
                letters.extend(taken.run.records().map(park));
            }
            all.push((Arc::clone(queue), letters));
        }
        Ok(all)
    }
}

impl Session {
    pub(super) fn call_tx(&mut self, id: ChannelId, method: tx::AMQPMethod) -> Result<Reply, Refusal> {
        use tx::AMQPMethod::{Commit, CommitOk, Rollback, RollbackOk, Select, SelectOk};
        let reply = |method| Reply::with(AMQPClass::Tx(method));
        let channel = self.channel(id)?;
        match (method, &channel.mode) {
            (Select(_), Mode::Confirming { .. }) => Err(refuse::precondition("cannot switch from confirm to tx mode")),
            (Select(_), mode) => {
                if matches!(mode, Mode::Plain) {
                    channel.mode = Mode::Transactional(Transaction::default());
                }
                Ok(reply(SelectOk(tx::SelectOk {})))
            }
            (Commit(_), Mode::Transactional(_)) => Ok(reply(CommitOk(tx::CommitOk {})).after(self.commit(id)?)),
            (Rollback(_), Mode::Transactional(_)) => {
                let mut channel = self.channels.remove(&id).ok_or_else(not_open)?;
                self.roll_back(&mut channel);
                self.channels.insert(id, channel);
                Ok(reply(RollbackOk(tx::RollbackOk {})))
            }
            (Commit(_) | Rollback(_), _) => Err(refuse::precondition("channel is not transactional")),
            _ => Err(refuse::unexpected_method()),
        }
    }

    /// Its acks are undone, which leaves those messages unacked.
    pub(super) fn roll_back(&mut self, channel: &mut Channel) {
        if let Mode::Transactional(transaction) = &mut channel.mode {
            let undone = transaction.end(&mut self.transaction_bytes);
            undone.into_iter().for_each(|settlement| channel.unacked.insert(settlement.span));
        }
    }

    /// Routes and rights count as they are now, not as they were at each publish.
    fn commit(&mut self, id: ChannelId) -> Result<Lsn, Refusal> {
        let channel = self.channels.get_mut(&id).ok_or_else(not_open)?;
        let Mode::Transactional(transaction) = &mut channel.mode else { return Ok(Lsn::default()) };
        let (core, now) = (&*self.core, self.now);
        let mut dead_letters = transaction.dead_letters(core)?;

        let topology = self.namespace.read();
        let router = Router { core, topology: &topology };
        let reply_address = channel.reply_consumer.as_ref().map(|consumer| consumer.address.as_str());
        let origin =
            Origin { router, namespace: &self.namespace, actor: &self.actor, stamp: self.stamp, reply_address, now };
        self.publisher.begin(self.namespace.revision());
        let (mut returns, mut copies) = (Vec::new(), 0);
        let staged = transaction.publishes.iter().try_for_each(|kept| {
            let publish = kept.get()?;
            if !self.publisher.stage(origin, &publish)? && publish.mandatory {
                send_back(&mut returns, id, self.wishes.frame_max, &publish);
            }
            copies += self.publisher.copies();
            if copies > MAX_COPIES {
                let why = format_args!("a transaction puts at most {MAX_COPIES} messages into queues, copies included");
                return Err(refuse::precondition(why));
            }
            if self.publisher.batch.cost() > MAX_COMMIT_STEPS {
                let why =
                    format_args!("routing this transaction takes over {MAX_COMMIT_STEPS} steps; commit more often");
                return Err(refuse::precondition(why));
            }
            Ok(())
        });
        staged.inspect_err(|_: &Refusal| self.publisher.batch.clear())?;

        dead_letters.retain(|(queue, _)| topology.has_queue(queue));
        let parked_logs: Vec<_> = dead_letters
            .iter()
            .map(|(queue, _)| queue.lock(core, now).outbox().parked_log(&core.store, queue))
            .collect();
        let is_final = |settlement: &Settlement| settlement.outcome != Outcome::Requeued;
        let committed = self.publisher.batch.commit(router, now, WhenFull::CommitNothing, &mut self.followup, |txn| {
            for ((_, letters), log) in dead_letters.iter().zip(&parked_logs) {
                letters.iter().for_each(|letter| letter.append_to(txn, log));
            }
            for Settlement { span, .. } in transaction.settlements.iter().filter(|settlement| is_final(settlement)) {
                txn.settle(span.via.queue().lane(span.priority), span.seqs.clone());
            }
        });
        drop(topology);
        if committed.met_full_queue {
            return Err(refuse::precondition("a queue is full, so nothing of the transaction was committed"));
        }

        self.out.bytes().append(&mut returns);
        dead_letters.iter().for_each(|(queue, _)| queue.lock(core, now).outbox().retry_parked());
        for mut settlement in transaction.end(&mut self.transaction_bytes) {
            settlement.is_stored = is_final(&settlement);
            self.settlements.push(settlement);
        }
        self.apply_settlements();
        Ok(committed.lsn)
    }
}
