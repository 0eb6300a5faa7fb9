//! The `x-delayed-message` exchange: messages wait in a log of its own, and are routed when their time comes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use parking_lot::Mutex;
use wardmq_message_store::{Error, Log};
use wardmq_protocol::{Properties, Table, Value};

use crate::arguments::MAX_LIFETIME_MS;
use crate::batch::{Batch, WhenFull};
use crate::core::Core;
use crate::dead_letter::Followup;
use crate::exchange::Exchange;
use crate::message::{Envelope, with_headers};
use crate::queue::{Traits, seqs_of};
use crate::router::{Routable, Router};
use crate::timers::Job;

const HEADER: &str = "x-delay";
/// Bounds on one turn of the timer.
const TURN_COUNT: u32 = 1024;
const TURN_BYTES: usize = 1 << 20;
const RETRY_READ_MS: u64 = 5_000;

pub(crate) struct Delay {
    pub(crate) log: Log,
    /// When each message is due, with its sequence number: all that stays in memory of it.
    due: Mutex<BinaryHeap<Reverse<(u64, u64)>>>,
}

/// The delay that a message asks for, in milliseconds. Clients send it as a number or as a string.
pub(crate) fn requested(properties: &Properties) -> Option<i64> {
    let delay = match properties.headers()?.get(HEADER)? {
        Value::F32(delay) => delay as i64,
        Value::F64(delay) => delay as i64,
        value => value.as_i64().or_else(|| value.as_str()?.parse().ok())?,
    };
    (delay > 0).then_some(delay.min(MAX_LIFETIME_MS))
}

/// Whether the message bears the mark that a release leaves.
pub(crate) fn has_waited(properties: &Properties) -> bool {
    properties.headers().and_then(|headers| headers.get(HEADER)?.as_i64()).is_some_and(i64::is_negative)
}

impl Delay {
    pub(crate) fn new(log: Log) -> Self {
        Self { log, due: Mutex::default() }
    }

    fn note_arrivals(&self) -> Result<(), Error> {
        let (mut count, mut bytes) = (0, 0);
        while count < TURN_COUNT
            && bytes < TURN_BYTES
            && let Some(taken) = self.log.take(TURN_COUNT, TURN_BYTES)?
        {
            let due_at = |record| {
                let message = Envelope::decode(record)?;
                Some(message.time + requested(&Properties::parse(message.properties).ok()?)?.unsigned_abs())
            };
            let arrivals = taken.run.records().map(|record| due_at(record).unwrap_or(0)).zip(taken.first..);
            self.due.lock().extend(arrivals.map(Reverse));
            (count, bytes) = (count + taken.run.count(), bytes + taken.run.bytes());
        }
        Ok(())
    }

    fn next_due(&self) -> Option<(u64, u64)> {
        self.due.lock().peek().map(|&Reverse(next)| next)
    }
}

pub(crate) fn release_due(core: &Core, exchange: &Arc<Exchange>, now: u64, followup: &mut Followup) {
    let Some(delay) = &exchange.delay else { return };
    let next = match delay.note_arrivals().and_then(|()| release(core, exchange, delay, now, followup)) {
        Ok(()) if delay.log.ready() > 0 => Some(now),
        Ok(()) => delay.next_due().map(|(at, _)| at),
        Err(error) => {
            tracing::error!(namespace = ?exchange.namespace.name, exchange = ?exchange.name, %error, "cannot read delayed messages");
            Some(now + RETRY_READ_MS)
        }
    };
    if let Some(at) = next {
        core.timers.arm(exchange.id, at, Job::Delay(Arc::downgrade(exchange)));
    }
}

fn release(core: &Core, exchange: &Exchange, delay: &Delay, now: u64, followup: &mut Followup) -> Result<(), Error> {
    let (mut due, mut bytes) = (Vec::new(), 0);
    while due.len() < TURN_COUNT as usize
        && bytes < TURN_BYTES
        && let Some((_, seq)) = delay.next_due().filter(|&(at, _)| at <= now)
    {
        match delay.log.read(seq) {
            Ok(taken) => {
                bytes += taken.as_ref().map_or(0, |taken| taken.run.bytes());
                due.extend(taken);
            }
            // What was read already goes out first; the next turn meets the error again.
            Err(_) if !due.is_empty() => break,
            Err(error) => return Err(error),
        }
        delay.due.lock().pop();
    }

    let topology = exchange.namespace.read();
    if due.is_empty() || topology.exchange(&exchange.name).is_none_or(|present| present.id != exchange.id) {
        return Ok(());
    }
    let router = Router { core, topology: &topology };
    let mut batch = Batch::default();
    for record in due.iter().flat_map(|taken| taken.run.records()) {
        stage(router, exchange, record, now, &mut batch);
    }
    batch.commit(router, now, WhenFull::TurnAway, followup, |txn| {
        due.iter().for_each(|taken| txn.settle(&delay.log, seqs_of(taken)));
    });
    Ok(())
}

/// The header's sign is turned, as RabbitMQ's plugin does, so that the message is not delayed again.
fn stage(router: Router, exchange: &Exchange, record: &[u8], now: u64, batch: &mut Batch) -> Option<()> {
    let message = Envelope::decode(record)?;
    let waited = Properties::parse(message.properties).ok()?;
    let (mut headers, turned) = (Table::default(), Value::I64(-requested(&waited)?));
    for (name, value) in waited.headers()?.iter() {
        headers.push(name, if name == HEADER.as_bytes() { turned } else { value });
    }
    let mut encoded = Vec::new();
    with_headers(&waited, &headers).encode(&mut encoded);
    let properties = Properties::parse(&encoded).ok()?;
    let message = Envelope { time: now, properties: &encoded, ..message };
    let mut found = Vec::new();
    router.release(exchange, &Routable { keys: &message.keys(&properties), properties: &properties }, &mut found);
    if !found.is_empty() {
        batch.push(router, &message, Traits::of(&message, &properties), &found);
    }
    Some(())
}
