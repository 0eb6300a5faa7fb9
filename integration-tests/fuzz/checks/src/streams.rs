//! What the broker keeps in the store: a stream's messages and readers' places, and the side logs of other queues.
//!
//! Each field adds to a store that has all of these. `KEY=VALUE` is an entry of the catalog under `place/` or `side/`.
//! Any other field is a byte that chooses a log, and a record. The `recovery` target has the files under them.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use wardmq_access::{Access, Actor, Policy};
use wardmq_broker::{
    Broker, ChannelWindow, Client, Clock, Outcome, Parcel, Publisher, QueueOptions, Repeat, Settings, Settlement,
    StreamOffset, Subscription, Terms,
};
use wardmq_message_store::RunBuilder;
use wardmq_message_store::simulation::{self, Rng, SimDisk};
use wardmq_protocol::{Properties, PropertyFields, Publish, Table, Value};

use crate::{BINARY_SEPARATOR, binary_fields};

const NOW_MS: u64 = 1_000_000;
const RETRY_MS: u64 = 1000;
const MESSAGES: u8 = 3;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] =
    &[BINARY_SEPARATOR, &[0xff; 8], b"18446744073709551615", b"null", br#""keys""#, br#""retries""#];

static SAMPLE: LazyLock<SimDisk> = LazyLock::new(|| {
    let disk = SimDisk::default();
    let (broker, mut client) = open(&disk, NOW_MS).unwrap();
    let retrying = [
        ("x-queue-type", Value::Str(b"quorum")),
        ("x-delayed-retry-type", Value::Str(b"all")),
        ("x-delayed-retry-min", Value::I64(RETRY_MS.cast_signed())),
    ];
    for (name, arguments) in [
        ("stream", &[("x-queue-type", Value::Str(b"stream"))][..]),
        ("retrying", &retrying),
        ("unique", &[("x-message-deduplication", Value::Bool(true))]),
    ] {
        let options = QueueOptions { durable: true, arguments: table(arguments), ..QueueOptions::default() };
        client.declare_queue(Some(name), &options, Repeat::AsAuthor).unwrap();
        (0..MESSAGES).for_each(|number| publish(&mut client, name, number));
    }
    read_as_named_reader(&client);
    client.fetch(&client.queue("retrying").unwrap(), 2, Outcome::Requeued).unwrap();
    close(&broker);
    disk
});

fn table(entries: &[(&str, Value)]) -> Table {
    let mut table = Table::default();
    entries.iter().for_each(|(name, value)| table.push(name, *value));
    table
}

fn open(disk: &SimDisk, now: u64) -> Option<(Broker, Client)> {
    let ((store, recovered), clock) = (simulation::open(disk).unwrap(), Clock::manual(Arc::new(now.into())));
    let broker = Broker::open(store, recovered, Access::new(Policy::initial()), Settings::default(), clock).ok()?;
    let mut client = broker.client(&Actor::root(), "/").unwrap();
    client.renew().unwrap();
    Some((broker, client))
}

fn close(broker: &Broker) {
    simulation::flush(broker.store()).unwrap();
    broker.close();
    simulation::kill(broker.store());
}

fn publish(client: &mut Client, queue: &str, number: u8) {
    let (headers, mut properties) = (table(&[("x-deduplication-header", Value::I64(number.into()))]), Vec::new());
    let (delivery_mode, priority, headers) = (Some(2), Some(number), Some(headers.view()));
    PropertyFields { delivery_mode, priority, headers, ..PropertyFields::default() }.encode(&mut properties);
    let publish = Publish {
        exchange: b"",
        routing_key: queue.as_bytes(),
        mandatory: false,
        immediate: false,
        properties: Properties::parse(&properties).unwrap(),
        body: &[number],
    };
    client.renew().unwrap();
    let mut publisher = Publisher::default();
    let mut batch = client.publishing(&mut publisher).unwrap();
    _ = batch.stage(&publish, None, Terms::Confirmed).unwrap();
    _ = batch.commit();
}

/// Acknowledges what has arrived, which moves its place.
fn read_as_named_reader(client: &Client) {
    let (window, mut parcels) = (Arc::new(ChannelWindow::new(1, 1000)), VecDeque::new());
    let subscription = Subscription { tag: "al".into(), window, no_ack: false, exclusive: false, priority: 0 };
    let arguments =
        table(&[("x-stream-offset", Value::Str(b"first")), ("x-stream-automatic-offset-tracking", Value::Bool(true))]);
    let consumer = client.subscribe(&client.queue("stream").unwrap(), subscription, 2, &arguments).unwrap();
    client.wake(&consumer);
    client.collect(&mut parcels);
    for parcel in parcels {
        if let Parcel::Delivery(consumer, dealt) = parcel {
            let held = client.hand_out(consumer, &dealt, |_| ()).held;
            client.settle(&mut Vec::from_iter(held.map(|held| Settlement { held, outcome: Outcome::Acked })));
        }
    }
    client.release(vec![consumer], Vec::new(), Outcome::Requeued);
}

fn is_fuzzed(key: &[u8]) -> bool {
    key.starts_with(b"place/") || key.starts_with(b"side/")
}

/// Each such entry of the catalog, and the first record of each log.
pub fn seeds() -> Vec<Vec<u8>> {
    let (_store, recovered) = simulation::open(&SAMPLE.after_power_cut(&mut Rng(0))).unwrap();
    let entries = recovered.catalog.iter().filter(|(key, _)| is_fuzzed(key));
    let mut seeds = Vec::from_iter(entries.map(|(key, value)| [&key[..], b"=", value].concat()));
    // A place, three priorities, the retries and the keys.
    assert_eq!(seeds.len(), 6);
    for (choice, log) in (0..).zip(&recovered.logs) {
        seeds.extend(log.peek(1, 0).unwrap().map(|first| [&[choice], first.run.records().next().unwrap()].concat()));
    }
    // A retry of the one message that does not wait yet, which has the priority 0.
    let retry = [NOW_MS + RETRY_MS, 0, 1, 1].map(u64::to_le_bytes);
    seeds.extend((0..recovered.logs.len() as u8).map(|choice| [&[choice, 0], retry.as_flattened()].concat()));
    seeds
}

/// The broker refuses the store, or works on it. No message that was there is lost.
pub fn check(input: &[u8]) {
    let disk = SAMPLE.after_power_cut(&mut Rng(0));
    let (store, recovered) = simulation::open(&disk).unwrap();
    for field in binary_fields(input).take(8) {
        match (field, field.iter().position(|byte| *byte == b'=')) {
            (_, Some(at)) if is_fuzzed(field) => store.begin().put(&field[..at], &field[at + 1..]),
            ([choice, record @ ..], _) => {
                let mut records = RunBuilder::default();
                records.push(0, |out| out.extend(record));
                let (log, run) = (&recovered.logs[usize::from(*choice) % recovered.logs.len()], records.finish(&store));
                store.begin().append(log, &run, true);
            }
            ([], _) => {}
        }
    }
    simulation::flush(&store).unwrap();
    simulation::kill(&store);

    let Some((broker, mut client)) = open(&disk, NOW_MS) else { return };
    broker.run_due_timers();
    let stream = client.queue("stream").unwrap();
    let first = client.read_stream(&stream, StreamOffset::First, MESSAGES.into()).unwrap();
    assert!(first.iter().map(|message| message.body[0]).eq(0..MESSAGES));
    for from in [StreamOffset::Last, StreamOffset::Within(1), StreamOffset::Since(u64::MAX)] {
        _ = client.read_stream(&stream, from, 20);
    }
    read_as_named_reader(&client);
    for queue in ["stream", "retrying", "unique"] {
        publish(&mut client, queue, 1);
    }
    let totals = broker.totals("/");
    assert!(totals.ready + totals.delayed >= 3 * u64::from(MESSAGES), "messages are lost");
    for queue in ["retrying", "unique"] {
        _ = client.fetch(&client.queue(queue).unwrap(), 20, Outcome::Requeued);
    }
    close(&broker);
}
