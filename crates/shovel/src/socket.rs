//! The task behind a connection. It keeps the heartbeats going, whatever its link is waiting for.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};
use wardmq_protocol::client::{HEARTBEAT_FRAME, Received, Request};

use crate::failure::Failure;
use crate::message::{Message, Room};

/// Brokers add headers without looking at the agreed size of a frame.
pub(crate) const LARGEST_FRAME: u32 = 1 << 20;
/// RabbitMQ's highest limit.
const LARGEST_MESSAGE: u64 = 512 << 20;
const FIRST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;
/// How long the last acks and the close may take.
const FAREWELL: Duration = Duration::from_secs(1);
const NO_HEARTBEAT: Duration = Duration::from_secs(365 * 86_400);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Duplex for T {}

/// A stream whose handshake has come as far as `connection.open`.
pub(crate) struct Socket {
    pub(crate) stream: Box<dyn Duplex>,
    pub(crate) unread: Vec<u8>,
    pub(crate) frame_max: u32,
    pub(crate) heartbeat: u16,
    pub(crate) cluster_name: String,
}

/// The answer to a request. Only a queue's declaration fills it in.
#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) queue: String,
    pub(crate) messages: u32,
    pub(crate) consumers: u32,
}

pub(crate) enum Event {
    Delivery(Message),
    Confirm {
        tag: u64,
        multiple: bool,
        is_ack: bool,
    },
    /// With the reason, or `None` once that has passed.
    Blocked(Option<String>),
    Reply(Reply),
    /// The channel or the connection is of no further use.
    Failed(Failure),
}

impl Socket {
    /// Ends with the connection, or soon after its owner has dropped both channels.
    pub(crate) async fn serve(self, out: UnboundedReceiver<Vec<u8>>, events: UnboundedSender<Event>, room: Room) {
        let (reader, writer) = tokio::io::split(self.stream);
        let interval =
            Some(Duration::from_secs(self.heartbeat.into())).filter(|it| !it.is_zero()).unwrap_or(NO_HEARTBEAT);
        let abandoned = async {
            events.closed().await;
            sleep(FAREWELL).await;
        };
        let writing = async {
            // What is left to read may say why the other side has gone.
            let written = write(writer, out, interval / 2).await;
            sleep(FAREWELL).await;
            written
        };
        let outcome = tokio::select! {
            read = read(reader, self.unread, &events, &room, 2 * interval) => read,
            written = writing => written,
            () = abandoned => Ok(()),
        };
        outcome.err().into_iter().for_each(|failure| _ = events.send(Event::Failed(failure)));
    }
}

async fn write(
    mut stream: WriteHalf<Box<dyn Duplex>>,
    mut out: UnboundedReceiver<Vec<u8>>,
    pause: Duration,
) -> Result<(), Failure> {
    while let Some(bytes) = timeout(pause, out.recv()).await.unwrap_or_else(|_| Some(HEARTBEAT_FRAME.into())) {
        stream.write_all(&bytes).await?;
        stream.flush().await?;
    }
    let mut close = Vec::new();
    Request::Close.write(&mut close);
    stream.write_all(&close).await?;
    Ok(stream.flush().await?)
}

async fn read(
    mut stream: ReadHalf<Box<dyn Duplex>>,
    mut input: Vec<u8>,
    events: &UnboundedSender<Event>,
    room: &Room,
    patience: Duration,
) -> Result<(), Failure> {
    // The message under way, and how much of its body is to come once its header has.
    let (mut partial, mut wanted) = (None::<(Message, Option<u64>)>, FIRST_READ);
    loop {
        let mut used = 0;
        while let Some((received, length)) = Received::parse(&input[used..], LARGEST_FRAME)? {
            used += length;
            match (received, &mut partial) {
                (Received::CloseOk, _) => return Ok(()),
                (Received::Close { is_of_channel: false, code, text }, _) => return Err(Failure::closed(code, text)),
                (Received::Deliver { tag, redelivered, exchange, routing_key }, None) => {
                    partial = Some((Message::begin(tag, redelivered, exchange, routing_key), None));
                }
                (Received::Header { size: size @ ..=LARGEST_MESSAGE, properties }, Some((message, left @ None))) => {
                    message.add_header(properties, size, room).await;
                    *left = Some(size);
                }
                (Received::Body(part), Some((message, Some(left)))) if part.len() as u64 <= *left => {
                    message.add_body(part);
                    *left -= part.len() as u64;
                }
                (Received::Deliver { .. } | Received::Header { .. } | Received::Body(_), Some(_)) => {
                    return Err(Failure::new("the broker sent a message that is malformed or larger than 512 MiB"));
                }
                (other, _) => event_of(other).into_iter().for_each(|event| _ = events.send(event)),
            }
            if let Some((message, _)) = partial.take_if(|(_, left)| *left == Some(0)) {
                _ = events.send(Event::Delivery(message));
            }
        }
        input.drain(..used);
        input.reserve(wanted);
        let silent = |_| Failure::new("the broker has stopped sending heartbeats");
        match timeout(patience, stream.read_buf(&mut input)).await.map_err(silent)?? {
            0 => return Err(Failure::new("the broker hung up")),
            count if count >= wanted => wanted = (4 * wanted).min(LARGEST_READ),
            _ => {}
        }
    }
}

fn event_of(received: Received) -> Option<Event> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some(match received {
        Received::Confirm { tag, multiple, is_ack } => Event::Confirm { tag, multiple, is_ack },
        Received::Blocked(reason) => Event::Blocked(Some(text(reason))),
        Received::Unblocked => Event::Blocked(None),
        Received::QueueDeclared { name, messages, consumers } => {
            Event::Reply(Reply { queue: text(name), messages, consumers })
        }
        Received::Reply => Event::Reply(Reply::default()),
        Received::Close { code, text, .. } => Event::Failed(Failure::closed(code, text)),
        Received::Return | Received::Cancel => Event::Failed(Failure::new("the queue is gone")),
        _ => return None,
    })
}
