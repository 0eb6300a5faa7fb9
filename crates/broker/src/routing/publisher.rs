//! A client's publishes: checked, authorized, routed and gathered into a batch.

use wardmq_access::{Actor, Kind, op};
use wardmq_message_store::Body;
use wardmq_protocol::{Likeness, Properties, Publish, Refusal, WholeMessages, is_same};

use super::admission::{Admission, Hold, Staged, Terms};
use super::batch::{Batch, Model};
use super::permits::Permits;
use super::prepare::{Prepared, Scratch};
use super::receipts::Receipts;
use super::router::{Attempt, Destination, Router, Walked, each_once};
use crate::message::{Envelope, Routable, Traits};
use crate::refuse;
use crate::refuse::describe;
use crate::reply::DIRECT_PREFIX;

/// Routing a message costs its keys times the bindings that match each.
const MAX_KEYS: usize = 1024;
/// With its offset they must fit a frame of the usual size, or one message would stop each strict reader for good.
const MAX_STREAM_PROPERTIES: usize = 127 << 10;

/// Who publishes, and under which hold of the topology's lock.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub(crate) router: Router<'a>,
    pub(crate) actor: &'a Actor,
    pub(crate) stamp: bool,
    /// It passes on what others have published.
    pub(crate) is_relay: bool,
    /// Where a relay's messages go, whatever their exchange and keys.
    pub(crate) only_queue: &'a Option<String>,
    /// The channel's direct reply-to address.
    pub(crate) reply_address: Option<&'a str>,
    pub(crate) now: u64,
}

/// The buffers and caches that one client's publishes reuse.
#[derive(Default)]
pub struct Publisher {
    pub(crate) batch: Batch,
    routes: Routes,
    /// The next message has been offered before, and its routing has been counted.
    is_retry: bool,
    scratch: Scratch,
}

#[derive(Default)]
struct Routes {
    permits: Permits,
    admission: Admission,
    receipts: Receipts,
    found: Vec<Destination>,
    /// Whether `found` also holds for the next message with this exchange and key.
    reusable: bool,
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    /// `routing_key` is only the start that decided, and any longer key with that start goes the same way.
    is_key_start: bool,
    /// The slot of the exchange that this batch looked up last.
    last_exchange: Option<u32>,
}

impl Publisher {
    /// Call at each taking of the topology's lock.
    #[inline]
    pub(crate) fn begin(&mut self, router: Router, actor: &Actor) {
        (self.routes.reusable, self.routes.last_exchange) = (false, None);
        self.routes.permits.keep_only_for(router.namespace.revision());
        self.is_retry = self.routes.admission.hold.take().is_some();
        self.routes.admission.begin(router, actor);
    }

    /// Adds a message to the batch. One that is [pending](Terms::Pending) is only checked.
    #[inline(always)]
    pub(crate) fn stage(&mut self, origin: Origin, publish: &Publish, terms: Terms) -> Result<Staged, Refusal> {
        let prepared = self.scratch.prepare(origin, publish)?;
        let is_counted = std::mem::take(&mut self.is_retry) || terms == Terms::Pending;
        let attempt = if is_counted { Attempt::Trial } else { Attempt::Real };
        self.routes.find(origin, &prepared, attempt, &mut self.batch)?;
        let Routes { admission, found, receipts, .. } = &mut self.routes;
        if prepared.message.properties.len() > MAX_STREAM_PROPERTIES {
            refuse_streams(origin.router, found)?;
        }
        let mut staged = if found.is_empty() { Staged::Unroutable } else { Staged::Routed };
        if admission.applies {
            staged = admission
                .decide(origin.router.services, origin.actor, &prepared.message, terms, found)
                .unwrap_or(staged);
        }
        if staged == Staged::Held || terms == Terms::Pending {
            return Ok(staged);
        }
        receipts.note(publish.body.len());
        if found.is_empty() {
            if staged == Staged::Unroutable {
                receipts.note_unroutable(publish.mandatory);
            }
            return Ok(staged);
        }
        let Prepared { message, properties, .. } = &prepared;
        self.batch.push(origin.router, message, None, Traits::of(message, properties), &self.routes.found);
        if staged == Staged::OverQuota {
            self.batch.note_refusal();
        }
        Ok(staged)
    }

    #[inline]
    pub(crate) fn takes_alike(&self) -> bool {
        !self.routes.admission.applies && !self.routes.found.is_empty()
    }

    /// Whatever needs more than adding is left in `messages`, for [`Self::stage`].
    #[inline]
    pub(crate) fn stage_alike(
        &mut self,
        origin: Origin,
        model: &Publish,
        messages: &mut WholeMessages,
        count: &mut u64,
    ) -> Result<(), Refusal> {
        let Self { batch, routes, is_retry, scratch } = self;
        let mut prepared = scratch.prepare(origin, model)?;
        if prepared.message.properties.len() > MAX_STREAM_PROPERTIES {
            return Ok(());
        }
        let (traits, like) =
            (Traits::of(&prepared.message, &prepared.properties), messages.likeness(model, Body::SMALLEST - 1));
        let mut ahead = *messages;
        while let Some((key, body)) = ahead.next_like(&like).filter(|_| !batch.is_due()) {
            (prepared.message.routing_key, prepared.message.body) = (key, body);
            routes.find(origin, &prepared, Attempt::Real, batch)?;
            if routes.admission.applies || routes.found.is_empty() {
                *is_retry = true;
                break;
            }
            let start = batch.bytes();
            batch.push(origin.router, &prepared.message, None, traits, &routes.found);
            routes.receipts.note(body.len());
            *count += 1;
            if let Some(stored) = batch.as_model(start, &prepared.message).filter(|_| routes.reusable) {
                *count += routes.push_followers(batch, &stored, &like, &mut ahead);
            }
            *messages = ahead;
        }
        Ok(())
    }

    /// What the batch has taken in.
    #[inline]
    pub(crate) fn receipts(&mut self) -> &mut Receipts {
        &mut self.routes.receipts
    }

    /// To how many places the message that was staged last goes.
    pub(crate) fn copies(&self) -> usize {
        self.routes.found.len()
    }

    /// Why the last publish was [held](Staged::Held), if it was.
    pub fn hold(&self) -> Option<&Hold> {
        self.routes.admission.hold.as_ref()
    }

    /// Whether the last publish was [over a quota](Staged::OverQuota).
    #[inline]
    pub(crate) fn met_quota(&self) -> bool {
        self.routes.admission.full.is_some()
    }

    pub(crate) fn why_over_quota(&self, origin: Origin) -> String {
        self.routes.admission.why_full(origin.router.services, origin.actor).unwrap_or_default()
    }

    /// Gives back the buffers that a burst has grown. The batch must be empty.
    pub fn shrink(&mut self) {
        self.batch = Batch::default();
        self.scratch = Scratch::default();
        self.routes.receipts = Receipts::default();
        self.routes.admission.shrink();
    }
}

impl Routes {
    #[inline(always)]
    fn find(
        &mut self,
        origin: Origin,
        prepared: &Prepared,
        attempt: Attempt,
        batch: &mut Batch,
    ) -> Result<(), Refusal> {
        let Prepared { message, has_more_keys, .. } = prepared;
        let is_known = self.reusable
            && !has_more_keys
            && self.hold_for(message.routing_key)
            && is_same(&self.exchange, message.exchange);
        if is_known { Ok(()) } else { self.find_anew(origin, prepared, attempt, batch) }
    }

    /// Whether a route that is reusable is also that of this key.
    #[inline(always)]
    fn hold_for(&self, key: &[u8]) -> bool {
        key.split_at_checked(self.routing_key.len())
            .is_some_and(|(start, rest)| rest.is_empty() != self.is_key_start && is_same(start, &self.routing_key))
    }

    /// Adds the next messages for as long as they take the route of `model`, which is reusable. Returns how many.
    #[inline(never)]
    fn push_followers(
        &mut self,
        batch: &mut Batch,
        model: &Model,
        like: &Likeness,
        messages: &mut WholeMessages,
    ) -> u64 {
        let (mut rest, mut ahead, mut count) = (*messages, *messages, 0);
        while let Some((key, body)) = ahead.next_like(like)
            && key.len() == model.key.len()
            && self.hold_for(key)
        {
            batch.push_like(model, key, body);
            self.receipts.note(body.len());
            (rest, count) = (ahead, count + 1);
        }
        *messages = rest;
        count
    }

    #[inline(never)]
    fn find_anew(
        &mut self,
        origin: Origin,
        prepared: &Prepared,
        attempt: Attempt,
        batch: &mut Batch,
    ) -> Result<(), Refusal> {
        let Prepared { message, properties, has_more_keys } = prepared;
        let (one_key, all_keys);
        let (exchange, keys) = match origin.only_queue {
            None if *has_more_keys => {
                all_keys = message.keys(properties);
                (message.exchange, &all_keys[..])
            }
            queue => {
                one_key = [queue.as_ref().map_or(message.routing_key, String::as_bytes)];
                (if queue.is_some() { &[] } else { message.exchange }, &one_key[..])
            }
        };
        if keys.len() > MAX_KEYS {
            return Err(refuse::precondition(format_args!(
                "a message has at most {MAX_KEYS} routing keys, with CC and BCC"
            )));
        }
        self.reusable = false;
        self.found.clear();
        let routable = Routable { keys, properties };
        let (keys_decide, unread) = match exchange {
            [] => (self.find_queues(origin, &routable, batch)?, 0),
            exchange => {
                let Walked { keys_decide, unread, cost, .. } =
                    self.find_through(origin, exchange, &routable, attempt)?;
                batch.charge(cost);
                (keys_decide, unread)
            }
        };
        self.admission.review(origin.router, &self.found);
        if keys_decide && keys.len() == 1 {
            self.reusable = true;
            if !is_same(&self.exchange, message.exchange) {
                message.exchange.clone_into(&mut self.exchange);
            }
            let read = message.routing_key.len().saturating_sub(unread);
            self.is_key_start = read < message.routing_key.len();
            message.routing_key[..read].clone_into(&mut self.routing_key);
        }
        Ok(())
    }

    /// The default exchange: each key names a queue, or a direct reply's address.
    fn find_queues(&mut self, origin: Origin, message: &Routable, batch: &mut Batch) -> Result<bool, Refusal> {
        let Router { services, namespace, topology } = origin.router;
        let mut keys_decide = true;
        self.receipts.turn_to(None);
        for &key in message.keys {
            if key.starts_with(DIRECT_PREFIX.as_bytes()) {
                keys_decide = false;
                let recipient = namespace.reply_addresses.get(key).filter(|to| to.mailbox.takes_replies());
                self.found.extend(recipient.map(|recipient| batch.add_recipient(recipient)));
            } else if let Some(queue) = topology.queue_by_key(key) {
                let permit = self.permits.queue(&services.access, origin.actor, queue).map_err(refuse::forbidden)?;
                self.found.push(Destination::Queue(permit.target().slot));
            }
        }
        each_once(&mut self.found);
        Ok(keys_decide)
    }

    fn find_through(
        &mut self,
        origin: Origin,
        exchange: &[u8],
        message: &Routable,
        attempt: Attempt,
    ) -> Result<Walked, Refusal> {
        let Router { services, topology, .. } = origin.router;
        let last = self.last_exchange.map(|slot| topology.exchange_at(slot).0);
        let look_up = || topology.exchange(str::from_utf8(exchange).ok()?);
        let Some(exchange) = last.filter(|last| is_same(last.name.as_bytes(), exchange)).or_else(look_up) else {
            let name = String::from_utf8_lossy(exchange);
            return Err(refuse::missing::<op::Publish>(
                &services.access,
                origin.actor,
                topology.absent(Kind::Exchanges, &name),
            ));
        };
        let permit = self.permits.exchange(&services.access, origin.actor, exchange).map_err(refuse::forbidden)?;
        for key in message.keys {
            services.access.check_key(origin.actor, permit, key).map_err(refuse::forbidden)?;
        }
        if exchange.spec.internal {
            return Err(refuse::forbidden(format_args!("cannot publish to internal {}", describe(exchange))));
        }
        self.last_exchange = Some(exchange.slot);
        self.receipts.turn_to(Some(exchange.slot));
        let mut walked = origin.router.publish(permit, message, attempt, &mut self.found)?;
        if !permit.any_key() {
            walked.unread = 0;
        }
        Ok(walked)
    }
}

#[cold]
fn refuse_streams(router: Router, route: &[Destination]) -> Result<(), Refusal> {
    if route
        .iter()
        .any(|to| matches!(*to, Destination::Queue(slot) if router.topology.queue_at(slot).declared.is_stream()))
    {
        return Err(refuse::precondition(format_args!(
            "a stream takes at most {MAX_STREAM_PROPERTIES} bytes of properties"
        )));
    }
    Ok(())
}

/// A publish that has to outlast the read buffer: it waits for a commit, or for an alarm to end.
pub struct OwnedPublish {
    envelope: Vec<u8>,
    /// Its body, unless that is in the envelope.
    pub(crate) large_body: Option<Vec<u8>>,
    mandatory: bool,
    immediate: bool,
}

impl OwnedPublish {
    /// Copies it.
    pub fn of(publish: &Publish) -> Self {
        let Publish { exchange, routing_key, mandatory, immediate, properties, body } = *publish;
        let mut envelope = Vec::new();
        Envelope { exchange, routing_key, properties: properties.as_bytes(), body, ..Envelope::default() }
            .encode(&mut envelope);
        Self { envelope, large_body: None, mandatory, immediate }
    }

    /// Copies `head`, whose own body is empty, and keeps `body` as it is.
    pub fn with_body(head: &Publish, body: Vec<u8>) -> Self {
        Self { large_body: Some(body), ..Self::of(head) }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.envelope.capacity() + self.large_body.as_ref().map_or(0, Vec::len) + size_of::<Self>()
    }

    /// The publish as it came.
    pub fn get(&self) -> Result<Publish<'_>, Refusal> {
        let Envelope { exchange, routing_key, properties, body, .. } =
            Envelope::decode(&self.envelope).unwrap_or_default();
        let (properties, body) = (Properties::parse(properties)?, self.large_body.as_deref().unwrap_or(body));
        Ok(Publish { exchange, routing_key, mandatory: self.mandatory, immediate: self.immediate, properties, body })
    }
}
