//! A connection between two nodes. It carries frames: a length of four bytes, and as many bytes.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, Interest, ReadBuf, Ready};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsStream;
use wardmq_transport::{Socket, prepare_socket};

use crate::Secret;
use crate::encoding::{from_json, to_json};
use crate::settings::SILENCE;

/// A large frame has [`SILENCE`] for each piece of this size, so a slow network is not taken for a dead one.
const PIECE: usize = 256 << 10;
/// A read is never smaller, so it always bypasses a buffer of this size.
pub(crate) const UNBUFFERED: usize = 1;
const TLS_RECORD: usize = 16 << 10;
/// Above the largest message, which holds a client's certificate.
const MAX_MESSAGE: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Link(TlsStream<BufReader<TcpStream>>);

impl Link {
    pub(crate) async fn connect(address: &str, secret: &Secret) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        prepare_socket(&socket)?;
        let name = ServerName::from(socket.peer_addr()?.ip());
        Ok(Self(secret.connector.connect(name, BufReader::with_capacity(UNBUFFERED, socket)).await?.into()))
    }

    pub(crate) async fn accept(socket: TcpStream, secret: &Secret) -> io::Result<Self> {
        Ok(Self(secret.acceptor.accept(BufReader::with_capacity(UNBUFFERED, socket)).await?.into()))
    }

    /// Moves a link that has no read buffer yet to the current runtime, and gives it one of `bytes`.
    pub(crate) fn move_here(&mut self, bytes: usize) -> io::Result<()> {
        let (socket, _) = self.0.get_mut();
        let copy = TcpStream::from_std(socket.get_ref().as_fd().try_clone_to_owned()?.into())?;
        *socket = BufReader::with_capacity(bytes, copy);
        Ok(())
    }

    /// Moves a new link here, with buffers for bulk. By itself rustls reads 4 KB at a time.
    pub(crate) fn widen(&mut self) -> io::Result<()> {
        self.move_here(PIECE)?;
        match &mut self.0 {
            TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(PIECE)),
            TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(PIECE)),
        }
        Ok(())
    }

    /// Whether the other node has closed it, even if unread bytes come first. If those have not all arrived, it can
    /// tell only some seconds after the first call.
    pub(crate) fn has_closed(&self) -> bool {
        let socket = self.0.get_ref().0.get_ref();
        _ = SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(SILENCE));
        socket
            .ready(Interest::READABLE)
            .now_or_never()
            .is_some_and(|ready| ready.is_err() || ready.is_ok_and(Ready::is_read_closed))
    }

    /// Sends `message` in JSON, and then a frame for each of `attachments`.
    pub(crate) async fn send(&mut self, message: &impl Serialize, attachments: &[&[u8]]) -> io::Result<()> {
        let (json, mut writer) = (to_json(message), BufWriter::with_capacity(TLS_RECORD, &mut self.0));
        for frame in [&json[..]].iter().chain(attachments) {
            let length = u32::try_from(frame.len()).map_err(io::Error::other)?.to_be_bytes();
            for piece in [&length[..]].into_iter().chain(frame.chunks(PIECE)) {
                within(SILENCE, writer.write_all(piece)).await?;
            }
        }
        within(SILENCE, writer.flush()).await
    }

    /// The next message, which must begin within `patience`.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> io::Result<T> {
        let json = self.frame(patience, MAX_MESSAGE).await?;
        from_json(&json).ok_or_else(unexpected)
    }

    pub(crate) async fn attachment(&mut self) -> io::Result<Bytes> {
        self.frame(SILENCE, usize::MAX).await.map(Bytes::from)
    }

    async fn frame(&mut self, patience: Duration, limit: usize) -> io::Result<Vec<u8>> {
        let length = within(patience, self.0.read_u32()).await? as usize;
        let mut frame = Vec::new();
        if length > limit || frame.try_reserve_exact(length).is_err() {
            return Err(unexpected());
        }
        while frame.len() < length {
            let mut rest = (&mut self.0).take((length - frame.len()) as u64);
            if within(SILENCE, rest.read_buf(&mut frame)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(frame)
    }
}

impl Drop for Link {
    /// Otherwise the kernel would go on offering the last bytes for minutes to a relay that does not read.
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(self.0.get_ref().0.get_ref()).set_tcp_user_timeout(Some(SILENCE));
    }
}

pub(crate) fn unexpected() -> io::Error {
    io::Error::other("it sent a message that this version does not understand")
}

pub(crate) async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(time, work).await.unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer")))
}

impl Socket for Link {
    fn check_alive(&self) -> io::Result<()> {
        self.0.get_ref().0.get_ref().check_alive()
    }
}

impl AsyncRead for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        // A node that is killed sends no TLS farewell. AMQP and HTTP tell by themselves whether they were cut short.
        match ready!(Pin::new(&mut self.0).poll_read(cx, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            outcome => Poll::Ready(outcome),
        }
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
