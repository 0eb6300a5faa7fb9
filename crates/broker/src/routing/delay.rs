//! The `x-delayed-message` exchange: messages wait in a log of its own, and are routed when their time comes.

use std::cmp::Reverse;
use std::sync::Arc;

use wardmq_message_store::{Body, Error};
use wardmq_protocol::{Properties, Table, Value};

use super::batch::{Batch, WhenFull};
use super::router::Router;
use crate::exchange::{Delay, Exchange};
use crate::message::{DELAY_HEADER, Envelope, Routable, Traits, requested_delay, with_headers};
use crate::namespace::Namespace;
use crate::queue::{Followup, seqs_of};
use crate::services::Services;

/// Bounds on one turn of the timer.
const TURN_COUNT: u32 = 1024;
const TURN_BYTES: usize = 1 << 20;
const RETRY_READ_MS: u64 = 5_000;

impl Delay {
    fn note_arrivals(&self) -> Result<(), Error> {
        let (mut count, mut bytes) = (0, 0);
        while count < TURN_COUNT
            && bytes < TURN_BYTES
            && let Some(taken) = self.log.take(TURN_COUNT, TURN_BYTES)?
        {
            let due_at = |record| {
                let message = Envelope::decode(record)?;
                Some(message.time + requested_delay(&Properties::parse(message.properties).ok()?)?.unsigned_abs())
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

/// Returns when the next message is due.
pub(crate) fn release_due(
    services: &Services,
    namespace: &Arc<Namespace>,
    exchange: &Exchange,
    now: u64,
    followup: &mut Followup,
) -> Option<u64> {
    let delay = exchange.delay.as_ref()?;
    match delay.note_arrivals().and_then(|()| release(services, namespace, exchange, delay, now, followup)) {
        Ok(()) if delay.log.ready() > 0 => Some(now),
        Ok(()) => delay.next_due().map(|(at, _)| at),
        Err(error) => {
            tracing::error!(namespace = ?exchange.namespace, exchange = ?exchange.name, %error, "cannot read delayed messages");
            Some(now + RETRY_READ_MS)
        }
    }
}

fn release(
    services: &Services,
    namespace: &Arc<Namespace>,
    exchange: &Exchange,
    delay: &Delay,
    now: u64,
    followup: &mut Followup,
) -> Result<(), Error> {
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

    let topology = namespace.read();
    if due.is_empty() || !topology.has_exchange(exchange) {
        return Ok(());
    }
    let router = Router { services, namespace, topology: &topology };
    let mut batch = Batch::default();
    for run in due.iter().map(|taken| &taken.run) {
        run.records().for_each(|record| _ = stage(router, exchange, record, run.body(), now, &mut batch));
    }
    batch.commit(router, now, WhenFull::TurnAway, followup, |txn| {
        due.iter().for_each(|taken| txn.settle(&delay.log, seqs_of(taken)));
    });
    Ok(())
}

/// The header's sign is turned, as RabbitMQ's plugin does, so that the message is not delayed again.
fn stage(
    router: Router,
    exchange: &Exchange,
    record: &[u8],
    body: Option<&Body>,
    now: u64,
    batch: &mut Batch,
) -> Option<()> {
    let message = Envelope::decode(record)?;
    let waited = Properties::parse(message.properties).ok()?;
    let (mut headers, turned) = (Table::default(), Value::I64(-requested_delay(&waited)?));
    for (name, value) in waited.headers()?.iter() {
        headers.push(name, if name == DELAY_HEADER.as_bytes() { turned } else { value });
    }
    let mut encoded = Vec::new();
    with_headers(&waited, &headers).encode(&mut encoded);
    let properties = Properties::parse(&encoded).ok()?;
    let message = Envelope { time: now, properties: &encoded, ..message };
    let mut found = Vec::new();
    router.release(exchange, &Routable { keys: &message.keys(&properties), properties: &properties }, &mut found);
    if !found.is_empty() {
        batch.push(router, &message, body, Traits::of(&message, &properties), &found);
    }
    Some(())
}
