//! A client's byte stream: a plain socket, or one with TLS, or one that another node relays.

use std::fmt::Debug;
use std::io;

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// An accepted connection. Flush after writing, since TLS buffers. Plain connections do not pay for the box.
pub type Stream = Either<TcpStream, Box<dyn Socket>>;

/// What can carry a client's bytes.
pub trait Socket: AsyncRead + AsyncWrite + Debug + Send + Sync + Unpin + 'static {
    /// Fails if the connection was reset or has timed out. It reads nothing.
    fn check_alive(&self) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn check_alive(&self) -> io::Result<()> {
        self.take_error()?.map_or(Ok(()), Err)
    }
}

impl Socket for TlsStream<TcpStream> {
    fn check_alive(&self) -> io::Result<()> {
        self.get_ref().0.check_alive()
    }
}

impl Socket for DuplexStream {
    fn check_alive(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Stream {
    fn check_alive(&self) -> io::Result<()> {
        match self {
            Either::Left(socket) => socket.check_alive(),
            Either::Right(socket) => socket.check_alive(),
        }
    }
}
