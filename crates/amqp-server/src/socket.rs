//! A client's stream and its read buffer, which grows under load. An idle connection has none.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use wardmq_transport::Stream;

use crate::outgoing::Outgoing;

/// The client gets to hang up first: some report an error if the stream ends before they have handled `close-ok`.
const HANG_UP_GRACE: Duration = Duration::from_secs(1);
const SMALLEST_READ: usize = 2 << 10;
/// Two frames of the usual largest size, and their headers: what is left of a cut frame has to be moved.
const LARGEST_READ: usize = 2 * ((128 << 10) + (4 << 10));
const PIECES_PER_WRITE: usize = 64;

pub(crate) struct Socket {
    stream: Stream,
    input: Vec<u8>,
    /// What the buffer's capacity is to be at the next read.
    wanted_capacity: usize,
    max_capacity: usize,
    needs_flush: bool,
    was_active: bool,
}

impl Socket {
    pub(crate) fn new(stream: Stream, unread: Vec<u8>, largest_frame: usize) -> Self {
        let max_capacity = LARGEST_READ.max(largest_frame);
        Self {
            stream,
            input: unread,
            wanted_capacity: SMALLEST_READ,
            max_capacity,
            needs_flush: false,
            was_active: false,
        }
    }

    pub(crate) fn input(&self) -> &[u8] {
        &self.input
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.input.drain(..count);
    }

    /// The end of the stream is an error, since a clean end goes through the close handshake.
    pub(crate) fn poll_read(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.input.reserve_exact(self.wanted_capacity.saturating_sub(self.input.len()).max(SMALLEST_READ));
        let read = pin!(self.stream.read_buf(&mut self.input)).poll(cx);
        if read.is_pending() && self.input.is_empty() && self.wanted_capacity == SMALLEST_READ {
            self.input = Vec::new();
        }
        if ready!(read)? == 0 {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the client closed its socket")));
        }
        if self.input.len() == self.input.capacity() {
            self.wanted_capacity = (self.input.len() * 4).min(self.max_capacity);
        }
        self.was_active = true;
        Poll::Ready(Ok(()))
    }

    /// Writes as much as the stream takes now, and returns how much that was.
    pub(crate) fn write(&mut self, cx: &mut Context, out: &mut Outgoing) -> io::Result<usize> {
        let mut written = 0;
        while out.unsent_len() > 0 {
            out.refill()?;
            match self.poll_write(cx, out)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => {
                    out.mark_sent(count);
                    written += count;
                    self.needs_flush = true;
                }
                Poll::Pending => return Ok(written),
            }
        }
        if self.needs_flush {
            self.needs_flush = Pin::new(&mut self.stream).poll_flush(cx)?.is_pending();
        }
        Ok(written)
    }

    fn poll_write(&mut self, cx: &mut Context, out: &Outgoing) -> Poll<io::Result<usize>> {
        match &out.unsent().take(PIECES_PER_WRITE).collect::<SmallVec<[_; PIECES_PER_WRITE]>>()[..] {
            [only] => Pin::new(&mut self.stream).poll_write(cx, only),
            pieces => Pin::new(&mut self.stream).poll_write_vectored(cx, pieces),
        }
    }

    /// Sends the rest and waits for the client to hang up. Closing with unread input would reset the connection, and
    /// the client might lose the reason.
    pub(crate) async fn finish(&mut self, out: &mut Outgoing) -> io::Result<()> {
        poll_fn(|cx| {
            self.write(cx, out)?;
            if out.unsent_len() == 0 { Poll::Ready(io::Result::Ok(())) } else { Poll::Pending }
        })
        .await?;
        _ = self.stream.flush().await;
        let hung_up = timeout(HANG_UP_GRACE, self.discard_input()).await.is_ok();
        _ = self.stream.shutdown().await;
        if !hung_up {
            self.discard_input().await;
        }
        Ok(())
    }

    async fn discard_input(&mut self) {
        while poll_fn(|cx| self.poll_read(cx)).await.is_ok() {
            self.input.clear();
        }
    }

    /// For a socket that is not read from, and so would not show that its client has vanished.
    pub(crate) fn check_alive(&self) -> io::Result<()> {
        wardmq_transport::Socket::check_alive(&self.stream)
    }

    pub(crate) fn note_active(&mut self) {
        self.was_active = true;
    }

    /// Whether the client has shown life since the last call.
    pub(crate) fn take_was_active(&mut self) -> bool {
        std::mem::take(&mut self.was_active)
    }

    pub(crate) fn has_grown(&self, out: &Outgoing) -> bool {
        self.input.capacity().max(out.capacity()) > 2 * SMALLEST_READ
    }

    pub(crate) fn shrink(&mut self) {
        self.wanted_capacity = SMALLEST_READ;
        self.input.shrink_to(SMALLEST_READ);
    }
}
