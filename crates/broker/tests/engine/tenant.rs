//! A broker on a simulated disk with one client, and short ways to give it numbered, persistent messages.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use wardmq_access::{Actor, Kind, op};
use wardmq_broker::{
    BindingSpec, Broker, Client, Clock, ExchangeOptions, Held, Publisher, QueueInfo, QueueOptions, Repeat, Settings,
    Staged, Terms,
};
use wardmq_message_store::simulation::{self, SimDisk};
use wardmq_protocol::{Properties, PropertyFields, Publish, Table, Value};

pub(crate) struct Site {
    pub broker: Broker,
    pub client: Client,
}

pub(crate) fn number_of(body: &[u8]) -> u64 {
    str::from_utf8(body).unwrap().trim().parse().unwrap()
}

pub(crate) fn table(fields: &[(&str, Value)]) -> Table {
    let mut table = Table::default();
    fields.iter().for_each(|&(name, value)| table.push(name, value));
    table
}

impl Site {
    pub(crate) fn open(disk: &SimDisk, clock: &Arc<AtomicU64>) -> Self {
        let ((store, recovered), clock) = (simulation::open(disk).unwrap(), Clock::manual(Arc::clone(clock)));
        let broker = Broker::open(store, recovered, crate::harness::access(), Settings::default(), clock).unwrap();
        let mut client = broker.client(&Actor::root(), "/").unwrap();
        client.renew().unwrap();
        Self { broker, client }
    }

    pub(crate) fn queue(&mut self, name: &str, arguments: &[(&str, Value)]) {
        let options = QueueOptions { durable: true, arguments: table(arguments), ..QueueOptions::default() };
        self.client.declare_queue(Some(name), &options, Repeat::AsAuthor).unwrap();
    }

    pub(crate) fn delaying_exchange(&mut self, name: &str, kind: &str) {
        let arguments = table(&[("x-delayed-type", Value::Str(kind.as_bytes()))]);
        let options =
            ExchangeOptions { kind: "x-delayed-message".into(), durable: true, arguments, ..Default::default() };
        self.client.declare_exchange(name, &options, Repeat::AsAuthor).unwrap();
    }

    pub(crate) fn bind(&mut self, exchange: &str, queue: &str, arguments: Table) {
        let binding =
            BindingSpec { source: exchange.into(), destination: queue.into(), arguments, ..Default::default() };
        self.client.bind(&binding, Repeat::AsAuthor).unwrap();
    }

    pub(crate) fn publish(&mut self, queue: &str, number: u64) {
        self.send("", queue, number, None);
    }

    pub(crate) fn publish_delayed(&mut self, exchange: &str, number: u64, delay_ms: i64) {
        self.send(exchange, "", number, Some(table(&[("x-delay", Value::I64(delay_ms))])));
    }

    pub(crate) fn send(&mut self, exchange: &str, key: &str, number: u64, headers: Option<Table>) {
        let (mut properties, body) = (Vec::new(), format!("{number:60}"));
        let headers = headers.as_ref().map(Table::view);
        PropertyFields { delivery_mode: Some(2), headers, ..PropertyFields::default() }.encode(&mut properties);
        let publish = Publish {
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            mandatory: false,
            immediate: false,
            properties: Properties::parse(&properties).unwrap(),
            body: body.as_bytes(),
        };
        self.client.renew().unwrap();
        let mut publisher = Publisher::default();
        let mut batch = self.client.publishing(&mut publisher).unwrap();
        assert!(batch.stage(&publish, None, Terms::Committing).unwrap() == Staged::Routed);
        batch.commit();
    }

    pub(crate) fn get(&self, queue: &str) -> Option<(u64, Held)> {
        let (permit, mut number) = (self.client.queue(queue).unwrap(), 0);
        let handed = self.client.get(&permit, false, |content, _, _| number = number_of(content.body)).unwrap()?;
        Some((number, handed.held.unwrap()))
    }

    pub(crate) fn info(&self, queue: &str) -> QueueInfo {
        let queue = self.broker.resource(Kind::Queues, "/", queue);
        self.broker.queue_info(&self.broker.access().check::<op::Get, _>(&Actor::root(), queue).unwrap()).unwrap()
    }
}
