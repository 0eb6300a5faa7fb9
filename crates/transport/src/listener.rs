//! Accepting sockets, and learning who is at the other end.

use std::future::pending;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};
use wardmq_sasl::{AddressRange, Peer};

use crate::log_throttle::LogThrottle;
use crate::{Stream, Tls, certificate, prepare_socket, proxy_protocol};

/// Connections that the kernel holds for us, so that all clients can come back at once after a restart.
const BACKLOG: u32 = 4096;
/// How long a client has for the PROXY header and the TLS handshake. Then it is dropped.
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after `accept` fails for want of descriptors or memory.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// Where and how to listen.
#[derive(Clone, Debug)]
pub struct ListenerSettings {
    /// The address to bind.
    pub bind: SocketAddr,
    /// With this, every client must speak TLS.
    pub tls: Option<Tls>,
    /// Load balancers. A connection from one of them must start with a PROXY header, and no other may.
    pub proxy_protocol_from: Vec<AddressRange>,
    /// Its share of the descriptors: see [`Listener::max_clients`].
    pub max_clients: usize,
}

impl ListenerSettings {
    /// Plain TCP on `bind`.
    pub fn new(bind: SocketAddr) -> Self {
        Self { bind, tls: None, proxy_protocol_from: Vec::new(), max_clients: usize::MAX }
    }
}

/// An address could not be bound.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}{}", advice(.cause))]
pub struct BindError {
    address: SocketAddr,
    cause: io::Error,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop the program that uses the port, or choose another",
        io::ErrorKind::AddrNotAvailable => "; choose an address that this machine has",
        _ => "",
    }
}

/// Why an accepted socket did not become a [`Stream`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EstablishError {
    /// The client went away, or the socket failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A load balancer sent no PROXY header, or a malformed one.
    #[error("a connection from a load balancer's address did not start with a valid PROXY header")]
    ProxyHeader,
    /// TLS refused the client, or the client refused us.
    #[error("the TLS handshake failed: {0}")]
    Tls(io::Error),
    /// The client's certificate is of X.509 version 1.
    #[error(
        "the client certificate is of version 1, which `openssl x509 -req` makes without extensions; sign it again with \
         `-extfile` and a file that holds the line extendedKeyUsage=clientAuth"
    )]
    OldCertificate,
    /// The client's certificate was verified, but its names cannot be read.
    #[error("the client certificate cannot be read")]
    Certificate,
    /// The client took too long.
    #[error("the PROXY header or the TLS handshake took too long")]
    TimedOut,
}

/// A bound TCP port, or the clients that are fed to it.
#[derive(Debug)]
pub struct Listener {
    source: Source,
    address: SocketAddr,
    settings: ListenerSettings,
    warning: LogThrottle,
}

#[derive(Debug)]
enum Source {
    Port(TcpListener),
    Fed(Mutex<mpsc::Receiver<(Stream, Peer)>>),
}

/// Takes clients that were accepted elsewhere to a [`Listener`].
pub type Feed = mpsc::Sender<(Stream, Peer)>;

impl Listener {
    /// Starts to listen. Call it inside a tokio runtime.
    pub fn bind(settings: ListenerSettings) -> Result<Self, BindError> {
        let wanted = settings.bind;
        let open = || {
            let socket = if wanted.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(wanted)?;
            Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (address, socket) = open().map_err(|cause| BindError { address: wanted, cause })?;
        Ok(Self { source: Source::Port(socket), address, settings, warning: LogThrottle::default() })
    }

    /// A listener without a port, for clients whose stream is established already.
    pub fn fed(max_clients: usize) -> (Self, Feed) {
        let ((feed, clients), address) = (mpsc::channel(1), NO_ADDRESS);
        let settings = ListenerSettings { max_clients, ..ListenerSettings::new(address) };
        (Self { source: Source::Fed(clients.into()), address, settings, warning: LogThrottle::default() }, feed)
    }

    /// The bound address, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Whether clients must speak TLS.
    pub fn is_tls(&self) -> bool {
        self.settings.tls.is_some()
    }

    /// The most accepted sockets that whoever serves it may hold at once. AMQP clients that have logged in count towards
    /// a [`ConnectionLimit`](crate::ConnectionLimit) instead.
    pub fn max_clients(&self) -> usize {
        self.settings.max_clients
    }

    /// The next client, of whom nothing has been read yet. Failures are waited out. It is safe to cancel.
    pub async fn accept(&self) -> Incoming {
        let port = match &self.source {
            Source::Port(port) => port,
            Source::Fed(clients) => {
                let Some((stream, peer)) = clients.lock().await.recv().await else { return pending().await };
                return Incoming {
                    address: peer.address().unwrap_or(NO_ADDRESS),
                    state: State::Established(stream, peer),
                };
            }
        };
        loop {
            match port.accept().await {
                Ok((socket, address)) => {
                    let ip = address.ip().to_canonical();
                    let proxied = self.settings.proxy_protocol_from.iter().any(|range| range.contains(ip));
                    return Incoming {
                        address,
                        state: State::Accepted { socket, proxied, tls: self.settings.tls.clone() },
                    };
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.warning.is_due() {
                        tracing::warn!(listener = %self.address, %error, "cannot accept connections; trying again");
                    }
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

/// An accepted socket. [Establish](Self::establish) it in a task of its own, since that waits for the client.
#[derive(Debug)]
pub struct Incoming {
    address: SocketAddr,
    state: State,
}

#[derive(Debug)]
enum State {
    Accepted { socket: TcpStream, proxied: bool, tls: Option<Tls> },
    Established(Stream, Peer),
}

impl Incoming {
    /// The other end of the socket, which may be a load balancer.
    pub fn remote_addr(&self) -> SocketAddr {
        self.address
    }

    /// Reads the PROXY header and does the TLS handshake, as far as the listener asks for them.
    pub async fn establish(self) -> Result<(Stream, Peer), EstablishError> {
        self.establish_within(ESTABLISH_TIMEOUT).await
    }

    pub(crate) async fn establish_within(self, time: Duration) -> Result<(Stream, Peer), EstablishError> {
        timeout(time.min(ESTABLISH_TIMEOUT), self.negotiate()).await.unwrap_or(Err(EstablishError::TimedOut))
    }

    async fn negotiate(self) -> Result<(Stream, Peer), EstablishError> {
        let (mut socket, proxied, tls) = match self.state {
            State::Accepted { socket, proxied, tls } => (socket, proxied, tls),
            State::Established(stream, peer) => return Ok((stream, peer)),
        };
        prepare_socket(&socket)?;
        let named = if proxied { proxy_protocol::read(&mut socket).await? } else { None };
        let peer = Peer::new(named.unwrap_or(self.address));
        let Some(tls) = tls else { return Ok((Stream::Left(socket), peer)) };

        let stream = Box::pin(tls.acceptor().await.accept(socket)).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData if error.to_string().contains("UnsupportedCertVersion") => {
                EstablishError::OldCertificate
            }
            io::ErrorKind::InvalidData => EstablishError::Tls(error),
            _ => EstablishError::Io(error),
        })?;
        let peer = match stream.get_ref().1.peer_certificates() {
            Some(chain @ [own, ..]) => {
                let mut described = certificate::describe(own).ok_or(EstablishError::Certificate)?;
                described.revocation_note = crate::revocation::note_of(chain.iter().map(|der| &**der));
                peer.with_certificate(described)
            }
            _ => peer.with_tls(),
        };
        Ok((Stream::Right(Box::new(stream)), peer))
    }
}
