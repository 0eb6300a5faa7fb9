//! A client's byte stream, with or without TLS.

use std::io;

use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// An accepted connection. Flush after writing, since TLS buffers. TLS is boxed so that plain connections do not pay
/// for its size.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Fails if the connection was reset or has timed out. It reads nothing.
pub fn check_alive(stream: &Stream) -> io::Result<()> {
    let socket = match stream {
        Either::Left(socket) => socket,
        Either::Right(tls) => tls.get_ref().0,
    };
    socket.take_error()?.map_or(Ok(()), Err)
}
