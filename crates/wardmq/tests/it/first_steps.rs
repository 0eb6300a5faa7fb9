//! The README's first steps, and some real work, with the lapin client.

use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};
use tokio::time::timeout;

use crate::server::{PASSWORD, Server};

const PATIENCE: Duration = Duration::from_secs(60);

async fn log_in(server: &Server, user: &str) -> Connection {
    server.add_user(user, "apps");
    let url = format!("amqp://{user}:{PASSWORD}@{}/%2f", server.amqp);
    Connection::connect(&url, ConnectionProperties::default()).await.unwrap()
}

async fn channel(connection: &Connection) -> Channel {
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    channel
}

async fn declare(channel: &Channel) -> lapin::Result<lapin::Queue> {
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare("orders".into(), options, FieldTable::default()).await
}

async fn publish(channel: &Channel, key: &str, body: &[u8]) -> lapin::Result<Confirmation> {
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let properties = BasicProperties::default().with_delivery_mode(2);
    channel.basic_publish("".into(), key.into(), options, body, properties).await?.await
}

async fn consume(channel: &Channel) -> lapin::Result<Consumer> {
    channel.basic_consume("orders".into(), "".into(), Default::default(), FieldTable::default()).await
}

async fn take(consumer: &mut Consumer) -> Vec<u8> {
    let delivery = timeout(PATIENCE, consumer.next()).await.unwrap().unwrap().unwrap();
    delivery.ack(BasicAckOptions::default()).await.unwrap();
    delivery.data
}

fn assert_refused(result: lapin::Result<impl Debug>) {
    let error = result.unwrap_err().to_string();
    assert!(["ACCESS_REFUSED", "bob", "orders"].iter().all(|word| error.contains(word)), "{error}");
}

#[tokio::test]
async fn whoever_declares_a_queue_owns_it_and_can_share_it() {
    let server = Server::start();
    let (alice, bob) = (log_in(&server, "alice").await, log_in(&server, "bob").await);
    let owner = channel(&alice).await;
    declare(&owner).await.unwrap();
    publish(&owner, "orders", b"from alice").await.unwrap();
    let mut orders = consume(&owner).await.unwrap();
    assert_eq!(take(&mut orders).await, b"from alice");

    assert_refused(declare(&channel(&bob).await).await);
    assert_refused(publish(&channel(&bob).await, "orders", b"too early").await);
    assert_refused(consume(&channel(&bob).await).await);
    assert_refused(channel(&bob).await.queue_delete("orders".into(), Default::default()).await);

    server.run_as("alice", "grant bob publish queue orders");
    publish(&channel(&bob).await, "orders", b"from bob").await.unwrap();
    assert_eq!(take(&mut orders).await, b"from bob");
    assert_refused(consume(&channel(&bob).await).await);
}

#[tokio::test]
async fn messages_of_any_size_are_confirmed_or_returned() {
    let server = Server::start();
    let alice = log_in(&server, "alice").await;
    let channel = channel(&alice).await;
    declare(&channel).await.unwrap();
    channel.basic_qos(1, Default::default()).await.unwrap();

    let bodies = [0, 1, 131_064, 131_065, 1 << 20].map(|size| (0..size).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    for body in &bodies {
        assert!(matches!(publish(&channel, "orders", body).await, Ok(Confirmation::Ack(None))));
        let returned = publish(&channel, "nowhere", body).await.unwrap().take_message().unwrap();
        assert!(returned.reply_code == 312 && returned.data == *body);
    }
    let mut orders = consume(&channel).await.unwrap();
    for body in &bodies {
        assert!(take(&mut orders).await == *body);
    }
    alice.close(200, "done".into()).await.unwrap();
}
