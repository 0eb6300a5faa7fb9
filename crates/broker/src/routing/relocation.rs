//! One step of moving messages: they enter their targets and leave their source in one atomic record.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::{Actor, Kind, op};
use wardmq_message_store::{Body, Lsn, Taken};
use wardmq_protocol::{Properties, Refusal};

use super::batch::{Batch, WhenFull};
use super::crowding::is_crowded;
use super::death_history::last_death;
use super::router::{Destination, Router};
use crate::message::{Envelope, Traits, headers_except, keys_in_header, with_headers};
use crate::queue::{Followup, Queue, seqs_of};
use crate::refuse::{self, describe};
use crate::turn::lacks_room_for;

/// A queue that messages may go to, and how much of this step it has been promised.
struct Target {
    queue: Arc<Queue>,
    /// Whether the mover may bind it.
    takes_any_key: bool,
    count: u64,
    bytes: u64,
}

pub(crate) struct Relocation<'a> {
    router: Router<'a>,
    actor: &'a Actor,
    source: &'a Arc<Queue>,
    /// `None` sends each dead letter back.
    to: Option<&'a str>,
    now: u64,
    batch: Batch,
    targets: HashMap<Box<str>, Result<Target, Refusal>>,
    pub(crate) moving: Vec<Range<u64>>,
    pub(crate) staying: Vec<Range<u64>>,
    /// Why the first of those stays.
    pub(crate) why: Option<Refusal>,
}

fn add(ranges: &mut Vec<Range<u64>>, seq: u64) {
    match ranges.last_mut() {
        Some(last) if last.end == seq => last.end += 1,
        _ => ranges.push(seq..seq + 1),
    }
}

impl<'a> Relocation<'a> {
    pub(crate) fn new(router: Router<'a>, actor: &'a Actor, source: &'a Arc<Queue>, to: Option<&'a str>) -> Self {
        let (targets, moving, staying, why) = Default::default();
        let now = router.services.clock.now();
        Self { router, actor, source, to, now, batch: Batch::of_move(), targets, moving, staying, why }
    }

    /// Fails if no message could go to this queue.
    pub(crate) fn find_target(
        router: Router,
        actor: &Actor,
        source: &Arc<Queue>,
        name: &str,
    ) -> Result<Arc<Queue>, Refusal> {
        let (access, topology) = (&router.services.access, router.topology);
        let missing = || refuse::missing::<op::Publish>(access, actor, topology.absent(Kind::Queues, name));
        let queue = topology.queue(name).ok_or_else(missing)?;
        access.check::<op::Publish, _>(actor, queue).map_err(refuse::forbidden)?;
        if queue.id == source.id {
            return Err(refuse::precondition(format_args!("{} is both the source and the target", describe(queue))));
        }
        Ok(Arc::clone(queue))
    }

    pub(crate) fn stage(&mut self, taken: &Taken) {
        for (seq, record) in seqs_of(taken).zip(taken.run.records()) {
            match self.stage_one(record, taken.run.body()) {
                Ok(()) => add(&mut self.moving, seq),
                Err(why) => {
                    add(&mut self.staying, seq);
                    self.why.get_or_insert(why);
                }
            }
        }
    }

    fn stage_one(&mut self, record: &[u8], body: Option<&Body>) -> Result<(), Refusal> {
        let mut message = Envelope { time: self.now, ..Envelope::decode(record).ok_or_else(refuse::garbled_message)? };
        let properties = Properties::parse(message.properties)?;
        let name = match self.to {
            Some(name) => name,
            None => {
                // A history that a publisher wrote would let them choose where the mover's rights take it.
                let death = last_death(&properties).filter(|_| message.dead_lettered);
                let (queue, exchange, key) = death.ok_or_else(|| {
                    refuse::precondition("this broker has not dead-lettered it; name the queue to move it to")
                })?;
                (message.exchange, message.routing_key, message.blind_keys) = (exchange, key, &[]);
                queue
            }
        };
        if lacks_room_for(&self.router.services.store, self.source.lane(0), record, body) {
            return Err(refuse::precondition("the disk has no room for it"));
        }
        let slot = self.make_room_in(name, message.body_size(body))?;
        let mut rewritten = Vec::new();
        // Its keys decide where it goes as a dead letter, and whoever may only publish to a queue has no choice of them.
        if self.to.is_some() && !self.targets[name].as_ref().is_ok_and(|target| target.takes_any_key) {
            (message.exchange, message.routing_key, message.blind_keys) = (b"", name.as_bytes(), &[]);
            if keys_in_header(&properties, "CC").next().is_some() {
                with_headers(&properties, &headers_except(&properties, |header| header == b"CC"))
                    .encode(&mut rewritten);
                message.properties = &rewritten;
            }
        }
        let traits = Traits::of(&message, &properties);
        let traits = Traits { persistent: traits.persistent || self.source.declared.keeps_all(), ..traits };
        self.batch.push(self.router, &message, body, traits, &[Destination::Queue(slot)]);
        Ok(())
    }

    /// A full target must not drop its oldest messages for these. Once it has refused one it takes no more, to keep their order.
    fn make_room_in(&mut self, name: &str, bytes: u64) -> Result<u32, Refusal> {
        let Self { router, actor, source, .. } = *self;
        if !self.targets.contains_key(name) {
            let found = Self::find_target(router, actor, source, name).and_then(|queue| {
                match is_crowded(
                    router,
                    router.topology.accounting.of_queue(source.slot),
                    &[Destination::Queue(queue.slot)],
                ) {
                    true => Err(refuse::precondition(format_args!("the owner of {} holds too much", describe(&queue)))),
                    false => {
                        let takes_any_key = router.services.access.check_quietly::<op::Bind, _>(actor, &queue).is_ok();
                        Ok(Target { queue, takes_any_key, count: 0, bytes: 0 })
                    }
                }
            });
            self.targets.insert(name.into(), found);
        }
        let known = self.targets.get_mut(name).expect("it was just added");
        let target = known.as_mut().map_err(|why| why.clone())?;
        (target.count, target.bytes) = (target.count + 1, target.bytes + bytes);
        let config = target.queue.config.load();
        if config.is_stream()
            || config.max_length.or(config.max_bytes).is_none()
            || target.queue.lock(&router.services.store, self.now).has_room_to_publish(target.count, target.bytes)
        {
            return Ok(target.queue.slot);
        }
        let full = refuse::precondition(format_args!("{} is full", describe(&target.queue)));
        *known = Err(full.clone());
        Err(full)
    }

    /// `None` if a publisher has filled a target meanwhile. Nothing has moved then.
    pub(crate) fn commit(&mut self, level: u8, followup: &mut Followup) -> Option<Lsn> {
        let (lane, moving) = (self.source.lane(level), &self.moving);
        let committed = self.batch.commit(self.router, self.now, WhenFull::CommitNothing, followup, |txn| {
            moving.iter().for_each(|seqs| txn.settle(lane, seqs.clone()));
        });
        (!committed.met_full_queue).then_some(committed.lsn)
    }
}
