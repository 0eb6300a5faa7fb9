//! The AMQP handshake over a stream, with the login chain behind it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use wardmq_protocol::{
    Connection, Handshake, HandshakeError, HandshakeEvent, MethodId, Opening, Refusal, ReplyCode, Table, Tuning,
};
use wardmq_sasl::{Authenticator, Exchange, Login, LoginError, Peer, Step};
use zeroize::{Zeroize, Zeroizing};

use crate::{ConnectionLimit, Stream, server_properties};

/// How long a refused client has to read the reason, and then again to hang up.
const LINGER: Duration = Duration::from_secs(1);
/// The first size of the read buffer, which holds a usual `connection.start-ok`.
const FIRST_READ: usize = 1024;

/// How a listener greets its AMQP clients.
#[derive(Clone)]
pub struct Greeting {
    /// Judges logins.
    pub authenticator: Authenticator,
    /// The limits to offer.
    pub offer: Tuning,
    /// How long a client has from connecting to `connection.open`, with TLS and the login modules' time included.
    pub timeout: Duration,
    /// How many clients [`serve_amqp`](crate::serve_amqp) greets at once. Further ones wait in the kernel's backlog,
    /// and a client that has used a quarter of `timeout`, or sooner if logins have stalled, is dropped to make room.
    pub max_pending: usize,
    /// How many clients [`serve_amqp`](crate::serve_amqp) serves at once.
    pub connections: ConnectionLimit,
    /// Tells the name by which other brokers know this one.
    pub cluster_name: Option<Arc<dyn Fn() -> String + Send + Sync>>,
}

impl Greeting {
    /// What [`max_pending`](Self::max_pending) is unless it is set.
    pub const DEFAULT_MAX_PENDING: usize = 1024;

    /// The default limits: 20 seconds for each of 1024 clients at once, and any number of connections.
    pub fn new(authenticator: Authenticator) -> Self {
        Self {
            authenticator,
            offer: Tuning::default(),
            timeout: Duration::from_secs(20),
            max_pending: Self::DEFAULT_MAX_PENDING,
            connections: ConnectionLimit::new(usize::MAX),
            cluster_name: None,
        }
    }
}

/// A client that has logged in and sent `connection.open`, which has not been answered.
pub struct Greeted {
    /// The connection.
    pub stream: Stream,
    /// Who is at its other end, or behind the proxy that is.
    pub peer: Peer,
    /// What the client sent after `connection.open`.
    pub unread: Vec<u8>,
    /// The login, which ends when this is dropped.
    pub login: Login,
    /// The agreed limits.
    pub tuning: Tuning,
    /// The virtual host that the client asks for.
    pub namespace: String,
    /// The SASL mechanism that it used.
    pub mechanism: String,
    /// What it says about itself.
    pub client_properties: Table,
    /// Whether it understands `basic.cancel` from the server.
    pub wants_cancel_notify: bool,
    /// Whether it understands `connection.blocked`.
    pub wants_blocked_notify: bool,
}

/// Why a client did not get as far as `connection.open`. It has been told, as far as AMQP allows.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GreetError {
    /// The client went away, or the socket failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The client broke the protocol.
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    /// The login was refused, which the authenticator has logged.
    #[error(transparent)]
    Login(#[from] LoginError),
    /// The handshake took longer than [`Greeting::timeout`].
    #[error("the handshake took too long")]
    TimedOut,
}

/// Runs the handshake up to and including `connection.open`, which is left for the caller to answer.
pub(crate) async fn greet_within(
    time: Duration,
    mut stream: Stream,
    peer: Peer,
    greeting: &Greeting,
) -> Result<Greeted, GreetError> {
    let mechanisms = greeting.authenticator.mechanisms().join(" ");
    let mut greeter = Greeter {
        authenticator: &greeting.authenticator,
        peer: &peer,
        handshake: Handshake::new(
            server_properties::with_name(greeting.cluster_name.as_ref().map(|name| name())).view(),
            &mechanisms,
            greeting.offer,
        ),
        input: Zeroizing::default(),
        out: Vec::new(),
        mechanism: String::new(),
    };
    let error = match timeout(time, greeter.run(&mut stream)).await {
        Ok(Ok((login, opening))) => {
            let (unread, mechanism) = (greeter.input.to_vec(), greeter.mechanism);
            return Ok(Greeted {
                wants_cancel_notify: opening.client_can("consumer_cancel_notify"),
                wants_blocked_notify: opening.client_can("connection.blocked"),
                tuning: opening.tuning,
                namespace: opening.virtual_host,
                client_properties: opening.client_properties,
                peer: login.proxied_peer().cloned().unwrap_or(peer),
                stream,
                unread,
                login,
                mechanism,
            });
        }
        Ok(Err(error @ GreetError::Io(_))) => return Err(error),
        Ok(Err(error)) => error,
        Err(_) => return Err(GreetError::TimedOut),
    };
    let expects_close_ok = !greeter.out.is_empty()
        && matches!(error, GreetError::Login(_) | GreetError::Handshake(HandshakeError::Refused(_)));
    _ = timeout(2 * LINGER, part(&mut stream, &greeter.out, expects_close_ok)).await;
    Err(error)
}

/// Answers `connection.open` with a close.
pub(crate) async fn turn_away(mut client: Greeted, refusal: &Refusal) {
    let mut close = Vec::new();
    Connection::new(client.tuning, 0).refuse(0, MethodId::CONNECTION_OPEN, refusal, &mut close);
    _ = timeout(2 * LINGER, part(&mut client.stream, &close, true)).await;
}

/// Sends the last words. Closing with unread input would reset the connection, and the client might lose them.
async fn part(stream: &mut Stream, last_words: &[u8], expects_close_ok: bool) -> io::Result<()> {
    let mut discarded = Zeroizing::new([0; 512]);
    stream.write_all(last_words).await?;
    stream.flush().await?;
    if expects_close_ok {
        _ = timeout(LINGER, stream.read(&mut *discarded)).await;
    }
    stream.shutdown().await?;
    while stream.read(&mut *discarded).await? > 0 {}
    Ok(())
}

struct Greeter<'a> {
    authenticator: &'a Authenticator,
    peer: &'a Peer,
    handshake: Handshake,
    /// Holds passwords, so it is wiped, and never reallocated in place.
    input: Zeroizing<Vec<u8>>,
    out: Vec<u8>,
    mechanism: String,
}

impl Greeter<'_> {
    async fn run(&mut self, stream: &mut Stream) -> Result<(Login, Opening), GreetError> {
        let (mut exchange, mut login): (Option<Exchange>, Option<Login>) = (None, None);
        loop {
            let (used, event) = self.handshake.step(&self.input, &mut self.out)?;
            let step = match (event, &mut exchange) {
                (None, _) => {
                    self.consume(used);
                    self.send_and_receive(stream).await?;
                    continue;
                }
                (Some(HandshakeEvent::Start { mechanism, response }), _) => {
                    mechanism.clone_into(&mut self.mechanism);
                    match self.authenticator.start(mechanism, self.peer) {
                        Ok(started) => exchange.insert(started).step(response.expose()).await,
                        Err(error) => Err(error),
                    }
                }
                (Some(HandshakeEvent::Response(response)), Some(exchange)) => exchange.step(response.expose()).await,
                (Some(HandshakeEvent::Response(_)), None) => return Err(out_of_order()),
                (Some(HandshakeEvent::Open(opening)), _) => {
                    self.consume(used);
                    // A client that sends everything without waiting is still owed `connection.tune`.
                    self.send(stream).await?;
                    return Ok((login.ok_or_else(out_of_order)?, opening));
                }
            };
            self.consume(used);
            match step {
                Ok(Step::Challenge(challenge)) => self.handshake.challenge(&challenge, &mut self.out),
                Ok(Step::Done(done)) => {
                    login = Some(done);
                    self.handshake.accept(&mut self.out);
                }
                Err(error) => {
                    self.handshake.deny(&Refusal::new(ReplyCode::AccessRefused, &error), &mut self.out);
                    return Err(error.into());
                }
            }
        }
    }

    fn consume(&mut self, used: usize) {
        self.input[..used].zeroize();
        self.input.drain(..used);
    }

    async fn send(&mut self, stream: &mut Stream) -> io::Result<()> {
        stream.write_all(&self.out).await?;
        self.out.clear();
        stream.flush().await
    }

    async fn send_and_receive(&mut self, stream: &mut Stream) -> io::Result<()> {
        self.send(stream).await?;
        if self.input.len() == self.input.capacity() {
            let mut larger = Vec::with_capacity((4 * self.input.len()).clamp(FIRST_READ, Handshake::LARGEST_FRAME));
            larger.extend_from_slice(&self.input);
            self.input = Zeroizing::new(larger);
        }
        match stream.read_buf(&mut *self.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

fn out_of_order() -> GreetError {
    HandshakeError::from(Refusal::new(ReplyCode::InternalError, "the handshake ran out of order")).into()
}
