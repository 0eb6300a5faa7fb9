//! Moving messages from one queue to others, a step at a time.

use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use wardmq_access::op;
use wardmq_message_store::Lsn;
use wardmq_protocol::{Refusal, ReplyCode};

use super::Client;
use crate::queue::{Dealt, Followup, Outcome, Queue, seqs_of};
use crate::refuse::{self, describe};
use crate::routing::{Relocation, Router};

const STEP_COUNT: u64 = 2048;
/// With so many separate stretches passed over, a move ends.
const MOST_STRETCHES: usize = 100_000;

/// Where messages are to go.
#[derive(Clone, Copy, Debug)]
pub enum MoveTo<'a> {
    /// To this queue.
    Queue(&'a str),
    /// Each dead letter to the queue that it died in.
    Back,
}

/// What a move has done so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Moved {
    /// How many messages have moved.
    pub moved: u64,
    /// How many cannot, and stay where they were.
    pub stayed: u64,
    /// Why the first of those cannot.
    pub why: Option<Refusal>,
    /// How many it has yet to look at.
    pub remaining: u64,
}

/// A move under way. What it passes over is kept from consumers until it is dropped.
pub struct Mover<'a> {
    client: &'a Client,
    source: Arc<Queue>,
    to: Option<&'a str>,
    /// How many more may move.
    wanted: u64,
    passed_over: Vec<(u8, Range<u64>)>,
    lsn: Lsn,
    /// Its figures.
    pub so_far: Moved,
}

impl Client {
    /// It moves up to `count` of the messages that are ready now, so one that comes back is not moved again.
    pub fn begin_move<'a>(&'a self, source: &str, to: MoveTo<'a>, count: u64) -> Result<Mover<'a>, Refusal> {
        let topology = self.namespace.read();
        let source = self.queue_in::<op::Consume>(&topology, source)?.into_target().queue;
        if source.declared.is_stream() {
            return Err(refuse::precondition(format_args!(
                "{} is a stream, which keeps its messages",
                describe(&source)
            )));
        }
        let to = if let MoveTo::Queue(name) = to { Some(name) } else { None };
        let router = Router { services: &self.services, namespace: &self.namespace, topology: &topology };
        to.map(|name| Relocation::find_target(router, &self.actor, &source, name)).transpose()?;
        let so_far = Moved { remaining: source.ready(), ..Moved::default() };
        Ok(Mover { client: self, source, to, wanted: count, passed_over: Vec::new(), lsn: Lsn::default(), so_far })
    }
}

impl Mover<'_> {
    /// Whether there is nothing left to do.
    pub fn is_done(&self) -> bool {
        self.so_far.remaining == 0 || self.wanted == 0
    }

    /// Moves the next few messages, once the disk has caught up.
    pub async fn step(&mut self) -> Result<(), Refusal> {
        let (services, mut followup) = (&self.client.services, Followup::default());
        services.store_catches_up().await;
        if !services.store.has_room_to_move() {
            return Err(Refusal::new(ReplyCode::ResourceError, "the broker's disk is full"));
        }
        let outcome = self.move_some(&mut followup);
        self.client.follow_up(followup);
        tokio::task::yield_now().await;
        outcome
    }

    /// Waits until all that has moved is synced.
    pub async fn synced(&self) -> Result<(), crate::Error> {
        Ok(self.client.services.store.wait(self.lsn).await?)
    }

    fn move_some(&mut self, followup: &mut Followup) -> Result<(), Refusal> {
        let (client @ Client { services, namespace, .. }, source) = (self.client, &self.source);
        // Rights cannot change while this is held.
        let topology = namespace.read();
        client.check_login()?;
        client.permit::<op::Consume, _>(source)?;
        if !topology.has_queue(source) {
            return Err(refuse::not_found(source));
        }
        let lock = || source.lock(&services.store, services.clock.now());
        let next = lock().take_to_move(STEP_COUNT.min(self.wanted).min(self.so_far.remaining) as u32)?;
        let Poll::Ready(Some(Dealt { level, taken })) = next else {
            self.so_far.remaining = if next.is_ready() { 0 } else { self.so_far.remaining };
            lock().advance(followup);
            return Ok(());
        };
        let mut step =
            Relocation::new(Router { services, namespace, topology: &topology }, &client.actor, source, self.to);
        step.stage(&taken);
        let (lsn, mut locked) = (step.commit(level, followup), lock());
        let Some(lsn) = lsn else {
            locked.settle(&mut services.store.begin(), None, level, seqs_of(&taken), Outcome::Peeked);
            locked.advance(followup);
            return Ok(());
        };
        step.moving.iter().for_each(|seqs| locked.note_gone(level, seqs.clone()));
        locked.advance(followup);

        let (moved, so_far) = (step.moving.iter().map(|seqs| seqs.end - seqs.start).sum::<u64>(), &mut self.so_far);
        (self.lsn, self.wanted) = (self.lsn.max(lsn), self.wanted - moved);
        so_far.moved += moved;
        so_far.stayed += u64::from(taken.run.count()) - moved;
        so_far.remaining -= u64::from(taken.run.count());
        so_far.why = so_far.why.take().or(step.why);
        self.passed_over.extend(step.staying.into_iter().map(|seqs| (level, seqs)));
        // With one target, those behind would overtake.
        if (self.to.is_some() && so_far.stayed > 0) || self.passed_over.len() >= MOST_STRETCHES {
            so_far.stayed += std::mem::take(&mut so_far.remaining);
        }
        Ok(())
    }
}

impl Drop for Mover<'_> {
    fn drop(&mut self) {
        self.client.with_queue(&self.source, |locked| {
            let mut txn = self.client.services.store.begin();
            self.passed_over
                .drain(..)
                .for_each(|(level, seqs)| locked.settle(&mut txn, None, level, seqs, Outcome::Peeked));
        });
    }
}
