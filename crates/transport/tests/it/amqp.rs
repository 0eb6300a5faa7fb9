//! Greeting clients, and the limits on those who have not logged in.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use wardmq_protocol::methods::{AMQPClass, connection};
use wardmq_protocol::write;
use wardmq_sasl::testing::{MemoryDirectory, authenticator};
use wardmq_transport::{Greeted, Greeting, Listener, ListenerSettings, serve_amqp};

const HEADER: &[u8] = b"AMQP\0\0\x09\x01";

fn serve(password: &str, adjust: impl FnOnce(&mut Greeting)) -> (SocketAddr, UnboundedReceiver<Greeted>) {
    let mut greeting = Greeting::new(authenticator(MemoryDirectory::new().with_user("alice", password)));
    adjust(&mut greeting);
    let listener = Listener::bind(ListenerSettings::new("127.0.0.1:0".parse().unwrap())).unwrap();
    let (address, (sender, receiver)) = (listener.local_addr(), unbounded_channel());
    tokio::spawn(serve_amqp(listener, greeting, move |client| std::future::ready(_ = sender.send(client))));
    (address, receiver)
}

/// Sends a whole handshake without waiting for any answer.
async fn log_in(address: SocketAddr, password: &str, then: &[u8]) -> TcpStream {
    let response = format!("\0alice\0{password}").into();
    let methods = [
        connection::AMQPMethod::StartOk(connection::StartOk {
            mechanism: "PLAIN".into(),
            response,
            ..Default::default()
        }),
        connection::AMQPMethod::TuneOk(connection::TuneOk { channel_max: 9, frame_max: 8192, heartbeat: 5 }),
        connection::AMQPMethod::Open(connection::Open { virtual_host: "shop".into() }),
    ];
    let mut bytes = HEADER.to_vec();
    methods.into_iter().for_each(|method| write::method(&mut bytes, 0, AMQPClass::Connection(method)));
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(&[&bytes, then].concat()).await.unwrap();
    client
}

async fn read_until_dropped(mut client: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    client.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test]
async fn a_client_is_handed_over_with_what_it_sent_early() {
    let long_password = "p".repeat(1000);
    let (address, mut clients) = serve(&long_password, |_| {});
    let client = log_in(address, &long_password, b"early").await;
    let greeted = clients.recv().await.unwrap();
    assert_eq!((greeted.login.identity().name(), greeted.mechanism.as_str()), ("alice", "PLAIN"));
    assert_eq!((greeted.namespace.as_str(), greeted.tuning.channel_max), ("shop", 9));
    assert_eq!((greeted.peer.address(), &greeted.unread[..]), (client.local_addr().ok(), &b"early"[..]));
    assert!(!greeted.wants_cancel_notify && !greeted.wants_blocked_notify);
}

#[tokio::test]
async fn a_wrong_password_is_dropped_and_never_handed_over() {
    let (address, mut clients) = serve("right", |_| {});
    assert!(!read_until_dropped(log_in(address, "wrong", b"").await).await.is_empty());
    assert!(clients.try_recv().is_err());
}

#[tokio::test]
async fn a_stalled_client_is_dropped() {
    let (address, _clients) = serve("right", |greeting| greeting.timeout = Duration::from_millis(50));
    assert_eq!(read_until_dropped(TcpStream::connect(address).await.unwrap()).await, b"");
}

#[tokio::test]
async fn the_oldest_stalled_client_makes_room_for_a_new_one() {
    let (address, mut clients) = serve("right", |greeting| {
        (greeting.max_pending, greeting.timeout) = (2, Duration::from_secs(8));
    });
    let oldest = TcpStream::connect(address).await.unwrap();
    let mut younger = TcpStream::connect(address).await.unwrap();
    let _newcomer = log_in(address, "right", b"").await;
    assert!(clients.recv().await.is_some());
    assert_eq!(read_until_dropped(oldest).await, b"");

    younger.write_all(HEADER).await.unwrap();
    assert_eq!(younger.read_u8().await.unwrap(), 1, "the start of a method frame");
}
