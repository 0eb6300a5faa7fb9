//! The `x-death` header: where and why a message died before.

use wardmq_protocol::{Array, Properties, Table, TableRef, Value};

use crate::message::{Envelope, headers_except, keys_in_header, with_headers};
use crate::queue::Reason;

const DEATHS: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

pub(super) struct Death<'a> {
    pub(super) queue: &'a str,
    pub(super) reason: Reason,
    pub(super) now: u64,
    /// Whether the dead-letter routing key replaces all others.
    pub(super) rekeyed: bool,
}

/// Newest first.
fn deaths<'a>(properties: &Properties<'a>) -> impl Iterator<Item = TableRef<'a>> + use<'a> {
    let array = match properties.headers().and_then(|headers| headers.get(DEATHS)) {
        Some(Value::Array(array)) => Some(array),
        _ => None,
    };
    array.into_iter().flat_map(|array| array.iter()).filter_map(|entry| match entry {
        Value::Table(entry) => Some(entry),
        _ => None,
    })
}

fn says(entry: TableRef, key: &str, text: &str) -> bool {
    entry.get(key).and_then(|value| value.as_bytes()) == Some(text.as_bytes())
}

/// The queue that a dead letter last died in, and the exchange and the key that it had come there by.
pub(super) fn last_death<'a>(properties: &Properties<'a>) -> Option<(&'a str, &'a [u8], &'a [u8])> {
    let death = deaths(properties).next()?;
    let Value::Array(keys) = death.get("routing-keys")? else { return None };
    Some((death.get("queue")?.as_str()?, death.get("exchange")?.as_bytes()?, keys.iter().next()?.as_bytes()?))
}

/// Whether the message has been in `queue` with no consumer rejecting it since, so that it would circle for ever.
pub(super) fn would_circle(properties: &Properties, queue: &str) -> bool {
    let deciding = deaths(properties).find(|&entry| says(entry, "reason", "rejected") || says(entry, "queue", queue));
    deciding.is_some_and(|entry| !says(entry, "reason", "rejected"))
}

impl Death<'_> {
    /// Writes the dead letter's properties: the message's own, without its expiration, and with this death recorded.
    pub(super) fn record(&self, message: &Envelope, properties: &Properties, out: &mut Vec<u8>) {
        // A history that a publisher wrote proves nothing, and is replaced.
        let earlier = || deaths(properties).filter(|_| message.dead_lettered);
        let is_same =
            |entry: &TableRef| says(*entry, "queue", self.queue) && says(*entry, "reason", self.reason.word());
        let entry = earlier().find(is_same).map_or_else(|| self.first_entry(message, properties), counted_again);
        let mut history = Array::default();
        history.push(Value::Table(entry.view()));
        earlier().filter(|entry| !is_same(entry)).for_each(|entry| history.push(Value::Table(entry)));

        let first: &[&str] = if message.dead_lettered { &[] } else { &FIRST };
        let cc: &[&str] = if self.rekeyed { &["CC"] } else { &[] };
        let is_replaced = |name: &[u8]| {
            [&[DEATHS], first, &LAST, cc].iter().flat_map(|names| *names).any(|known| known.as_bytes() == name)
        };
        let mut headers = headers_except(properties, is_replaced);
        headers.push(DEATHS, Value::Array(history.view()));
        let summary = [self.queue.as_bytes(), self.reason.word().as_bytes(), message.exchange];
        for (name, text) in first.iter().chain(&LAST).zip(summary.iter().cycle()) {
            headers.push(name, Value::Str(text));
        }
        let mut fields = with_headers(properties, &headers);
        fields.expiration = None;
        fields.encode(out);
    }

    fn first_entry(&self, message: &Envelope, properties: &Properties) -> Table {
        let mut keys = Array::default();
        keys.push(Value::Str(message.routing_key));
        keys_in_header(properties, "CC").for_each(|key| keys.push(Value::Str(key)));
        let mut entry = Table::default();
        entry.push("count", Value::I64(1));
        entry.push("reason", Value::Str(self.reason.word().as_bytes()));
        entry.push("queue", Value::Str(self.queue.as_bytes()));
        entry.push("time", Value::Timestamp(self.now / 1000));
        entry.push("exchange", Value::Str(message.exchange));
        entry.push("routing-keys", Value::Array(keys.view()));
        if let Some(expiration) = properties.expiration() {
            entry.push("original-expiration", Value::Str(expiration));
        }
        entry
    }
}

fn counted_again(entry: TableRef) -> Table {
    let mut counted = Table::default();
    for (key, value) in entry.iter() {
        counted
            .push(key, if key == b"count" { Value::I64(value.as_i64().unwrap_or(0).saturating_add(1)) } else { value });
    }
    counted
}
