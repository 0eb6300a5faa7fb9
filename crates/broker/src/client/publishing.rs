//! Publishing: in batches, in transactions, or one message at a time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLockReadGuard;
use wardmq_message_store::Txn;
use wardmq_protocol::{Publish, Refusal, ReplyCode, WholeMessages};

use super::Client;
use super::replies::ReplyAddress;
use super::settling::Settlement;
use crate::activity::Event;
use crate::names::check_short;
use crate::queue::{Followup, Letter, Outcome, ParkedLetter, Queue, Reason};
use crate::refuse;
use crate::routing::{Committed, Hold, Origin, OwnedPublish, Publisher, Router, Staged, Terms, WhenFull, parked_log};
use crate::services::Backpressure;
use crate::topology::Topology;
use crate::turn::fits_on_disk;

/// Properties must fit one frame of the usual size, or no client could be given them.
const MAX_PROPERTIES_BYTES: usize = (128 << 10) - 20;
/// A commit cannot be split, so this bounds its memory and the time for which it holds its locks. Each message counts
/// once for each queue that it goes to. More is refused with 406, and commits nothing.
const MAX_COPIES: usize = 4_000_000;
/// The same for the steps of routing them.
const MAX_COMMIT_STEPS: usize = 30_000_000;
/// A publish that waits for its turn looks this often whether the rate has changed.
const RATE_CHECK_MS: u64 = 100;

/// A batch of publishes. It holds the namespace's topology still, so the caller must not wait, nor use the client,
/// until it is committed. Dropping it discards the batch.
pub struct Publishing<'a> {
    client: &'a Client,
    publisher: &'a mut Publisher,
    topology: RwLockReadGuard<'a, Topology>,
    now: u64,
}

impl Publishing<'_> {
    /// Adds a message. `reply_address` stands for direct reply-to.
    #[inline(always)]
    pub fn stage(
        &mut self,
        publish: &Publish,
        reply_address: Option<&ReplyAddress>,
        terms: Terms,
    ) -> Result<Staged, Refusal> {
        self.publisher.stage(self.client.origin(&self.topology, reply_address, self.now), publish, terms)
    }

    /// Whether [`stage_alike`](Self::stage_alike) is worth trying after the last message.
    #[inline]
    pub fn takes_alike(&self) -> bool {
        self.publisher.takes_alike()
    }

    /// Adds the next messages that differ from `model` only in their routing key and body, for as long as each is simply
    /// [routed](Staged::Routed). Returns how many it has added, and the refusal of the one after them.
    #[inline]
    pub fn stage_alike(
        &mut self,
        model: &Publish,
        reply_address: Option<&ReplyAddress>,
        messages: &mut WholeMessages,
    ) -> (u64, Result<(), Refusal>) {
        let (origin, mut count) = (self.client.origin(&self.topology, reply_address, self.now), 0);
        let outcome = self.publisher.stage_alike(origin, model, messages, &mut count);
        (count, outcome)
    }

    /// Shows a message to `stage`, which is to add no other. If it adds this one, the store gets the very buffer of a
    /// large body rather than a copy, and `kept` is left without it.
    pub fn adopting<T>(
        &mut self,
        kept: &mut OwnedPublish,
        stage: impl FnOnce(&mut Self, &Publish) -> T,
    ) -> Result<T, Refusal> {
        let publish = kept.get()?;
        self.publisher.batch.promise(kept.large_body.as_deref());
        let outcome = stage(self, &publish);
        self.publisher.batch.hand_over(&self.client.services.store, &mut kept.large_body);
        Ok(outcome)
    }

    /// Whose batch it is, for [counting](Client::count).
    pub fn client(&self) -> &Client {
        self.client
    }

    fn why_over_quota(&self) -> String {
        self.publisher.why_over_quota(self.client.origin(&self.topology, None, self.now))
    }

    /// Whether to commit before adding more.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.publisher.batch.is_due()
    }

    /// The work so far, in appends and steps of routing.
    #[inline]
    pub fn cost(&self) -> usize {
        self.publisher.batch.cost()
    }

    /// Puts the messages into their queues, and hands them to consumers.
    #[inline]
    pub fn commit(self) -> Committed {
        self.commit_with(WhenFull::TurnAway, |_| {})
    }

    fn commit_with(self, when_full: WhenFull, also: impl FnOnce(&mut Txn)) -> Committed {
        let (client @ Client { services, namespace, .. }, mut followup) = (self.client, Followup::default());
        let router = Router { services, namespace, topology: &self.topology };
        let mut committed = self.publisher.batch.commit(router, self.now, when_full, &mut followup, also);
        if !committed.met_full_queue || when_full == WhenFull::TurnAway {
            self.publisher.receipts().book(router, &client.counts);
            client.count(Event::Routed, committed.routed);
        }
        committed.met_full_queue |= self.publisher.met_quota();
        drop(self);
        client.follow_up(followup);
        committed
    }
}

impl Drop for Publishing<'_> {
    /// A batch names queues by slot, which means nothing once the topology is unlocked.
    fn drop(&mut self) {
        self.publisher.batch.clear();
        self.publisher.receipts().clear();
    }
}

impl Client {
    /// Starts a batch, unless the client [is stale](Self::is_stale).
    #[inline]
    pub fn publishing<'a>(&'a self, publisher: &'a mut Publisher) -> Option<Publishing<'a>> {
        Some(self.lock_for(publisher)).filter(|_| !self.is_stale())
    }

    /// One message whose parts did not come over AMQP. Returns whether it reached a queue. It is refused with 406 by
    /// a full queue or a quota, and with 506 where a connection would be blocked. Under a rate it waits for its turn.
    pub async fn publish(&mut self, publish: &Publish<'_>) -> Result<bool, Refusal> {
        check_short("an exchange's name", publish.exchange)?;
        check_short("a routing key", publish.routing_key)?;
        let limit = self.services.settings.max_message_size;
        if publish.body.len() > limit || publish.properties.as_bytes().len() > MAX_PROPERTIES_BYTES {
            let limits = format_args!("a body has at most {limit} bytes, and properties {MAX_PROPERTIES_BYTES}");
            return Err(refuse::precondition(limits));
        }
        let mut publisher = Publisher::default();
        loop {
            if let Some(is_routed) = self.offer(&mut publisher, publish)? {
                return Ok(is_routed);
            }
            match publisher.hold() {
                Some(Hold::Blocked(reason)) => return Err(held_back(reason)),
                Some(Hold::Rate(turn)) => {
                    let wait = turn.saturating_sub(self.services.clock.now()).min(RATE_CHECK_MS);
                    tokio::time::sleep(Duration::from_millis(wait)).await;
                }
                Some(Hold::Behind) | None => self.services.store_catches_up().await,
            }
        }
    }

    /// `None` if it is held back.
    fn offer(&mut self, publisher: &mut Publisher, publish: &Publish) -> Result<Option<bool>, Refusal> {
        if let Some(Backpressure::Alarm(reason)) = self.services.backpressure() {
            return Err(held_back(reason));
        }
        self.renew()?;
        let mut batch = self.lock_for(publisher);
        self.check_login()?;
        let staged = batch.stage(publish, None, Terms::Confirmed)?;
        let over_quota = (staged == Staged::OverQuota).then(|| batch.why_over_quota());
        match (batch.commit(), over_quota) {
            (_, Some(why)) => Err(refuse::precondition(format_args!("{why}, so the message was refused"))),
            (Committed { met_full_queue: true, .. }, _) => {
                Err(refuse::precondition("a queue is full, and refused the message"))
            }
            (Committed { lsn, .. }, _) => {
                Ok(self.wait_for(((staged != Staged::Held).then_some(staged == Staged::Routed), lsn)))
            }
        }
    }

    /// Makes publishes and settlements take effect together, in one record, or not at all. Routes and rights count as
    /// they are now. `unroutable` is told of each message that goes nowhere.
    pub fn commit_transaction(
        &mut self,
        publisher: &mut Publisher,
        publishes: &[OwnedPublish],
        reply_address: Option<&ReplyAddress>,
        mut settlements: Vec<Settlement>,
        mut unroutable: impl FnMut(&Publish),
    ) -> Result<(), Refusal> {
        let store = &self.services.store;
        let parked = self.read_dead_letters(&settlements)?;
        let parks = parked.is_some();
        let mut dead_letters = parked.unwrap_or_default();
        let (mut batch, mut copies) = (self.lock_for(publisher), 0);
        for kept in publishes {
            let publish = kept.get()?;
            match batch.stage(&publish, reply_address, Terms::Committing)? {
                Staged::Routed => {}
                Staged::Unroutable => unroutable(&publish),
                Staged::OverQuota | Staged::Held => {
                    let why = batch.why_over_quota();
                    return Err(refuse::precondition(format_args!(
                        "{why}, so nothing of the transaction was committed"
                    )));
                }
            }
            copies += batch.publisher.copies();
            if copies > MAX_COPIES {
                let why = format_args!("a transaction puts at most {MAX_COPIES} messages into queues, copies included");
                return Err(refuse::precondition(why));
            }
            if batch.cost() > MAX_COMMIT_STEPS {
                let why =
                    format_args!("routing this transaction takes over {MAX_COMMIT_STEPS} steps; commit more often");
                return Err(refuse::precondition(why));
            }
        }

        let now = batch.now;
        dead_letters.retain(|(queue, _)| batch.topology.has_queue(queue));
        let router = self.router(&batch.topology);
        let logs: Vec<_> = dead_letters.iter().map(|(queue, _)| parked_log(router, queue, now)).collect();
        let is_final = |Settlement { held, outcome }: &Settlement| {
            !held.queue().declared.is_stream()
                && (*outcome == Outcome::Acked || (parks && *outcome == Outcome::Rejected))
        };
        let committed = batch.commit_with(WhenFull::CommitNothing, |txn| {
            for ((_, letters), log) in dead_letters.iter().zip(&logs) {
                letters.iter().for_each(|letter| letter.append_to(txn, log));
            }
            for Settlement { held, .. } in settlements.iter().filter(|settlement| is_final(settlement)) {
                txn.settle(held.queue().lane(held.level), held.seqs.clone());
            }
        });
        if committed.met_full_queue {
            return Err(refuse::precondition("a queue is full, so nothing of the transaction was committed"));
        }
        dead_letters.iter().for_each(|(queue, _)| queue.lock(store, now).outbox().retry_parked());
        self.settle_unless_stored(&mut settlements, is_final);
        self.wait_for(((), committed.lsn));
        Ok(())
    }

    /// Rejected messages that have a dead-letter route. They are parked by the commit itself, so that no crash can
    /// bring them back to their queue. `None` if the disk has no room for that: they then wait as any others do.
    fn read_dead_letters(&self, settlements: &[Settlement]) -> Result<Option<Vec<LettersOf>>, Refusal> {
        let (mut all, mut bytes, limit) = (Vec::new(), 0, self.services.settings.max_transaction_size);
        for Settlement { held, outcome } in settlements {
            let queue = held.queue();
            if *outcome != Outcome::Rejected || queue.controls.route.load().is_none() {
                continue;
            }
            let mut letters = Vec::new();
            for seq in held.seqs.clone() {
                let Some(taken) = queue.lane(held.level).read(seq).map_err(|error| queue.unreadable(&error))? else {
                    continue;
                };
                bytes += taken.run.bytes();
                if bytes > limit {
                    return Err(refuse::transaction_too_large(limit));
                }
                let letter =
                    |record| Letter { reason: Reason::Rejected, was_refused: false, record, body: taken.run.body() };
                letters.extend(taken.run.records().map(|record| letter(record).to_parked(&self.services.store, queue)));
            }
            all.push((Arc::clone(queue), letters));
        }
        Ok((all.is_empty() || fits_on_disk(&self.services.store, bytes)).then_some(all))
    }

    #[inline]
    fn lock_for<'a>(&'a self, publisher: &'a mut Publisher) -> Publishing<'a> {
        let topology = self.namespace.read();
        publisher.begin(self.router(&topology), &self.actor);
        Publishing { client: self, publisher, topology, now: self.services.clock.now() }
    }

    #[inline(always)]
    fn router<'a>(&'a self, topology: &'a Topology) -> Router<'a> {
        Router { services: &self.services, namespace: &self.namespace, topology }
    }

    #[inline(always)]
    fn origin<'a>(&'a self, topology: &'a Topology, reply_address: Option<&'a ReplyAddress>, now: u64) -> Origin<'a> {
        Origin {
            router: self.router(topology),
            actor: &self.actor,
            stamp: self.stamp,
            is_relay: self.is_relay,
            only_queue: &self.only_queue,
            reply_address: reply_address.map(ReplyAddress::as_str),
            now,
        }
    }
}

fn held_back(reason: &str) -> Refusal {
    Refusal::new(ReplyCode::ResourceError, format_args!("publishers are held back: {reason}"))
}

type LettersOf = (Arc<Queue>, Vec<ParkedLetter>);
