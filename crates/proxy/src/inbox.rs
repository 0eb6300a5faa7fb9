//! A read buffer that an idle connection does not hold.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;

use tokio::io::{AsyncRead, AsyncReadExt};
use zeroize::Zeroize;

/// The usual size of a buffer. It grows beyond that only to hold one frame.
const CAPACITY: usize = 64 << 10;
const SMALLEST_READ: usize = 4 << 10;

thread_local! {
    /// The buffer that was last given back on this thread.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(crate) struct Inbox<R> {
    reader: R,
    buffer: Vec<u8>,
    start: usize,
}

impl<R: AsyncRead + Unpin> Inbox<R> {
    pub(crate) fn new(reader: R, unread: Vec<u8>) -> Self {
        Self { reader, buffer: unread, start: 0 }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Consumes bytes that hold a secret.
    pub(crate) fn wipe(&mut self, count: usize) {
        self.buffer[self.start..self.start + count].zeroize();
        self.consume(count);
    }

    /// Reads more. The end of the stream is an error. It is safe to cancel.
    pub(crate) async fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let read = poll_fn(|cx| {
            if self.buffer.capacity() == 0 {
                self.buffer = SPARE.take();
            }
            if self.buffer.capacity() - self.buffer.len() < SMALLEST_READ {
                self.buffer.reserve_exact(CAPACITY);
            }
            let read = pin!(self.reader.read_buf(&mut self.buffer)).poll(cx);
            if read.is_pending() && self.buffer.is_empty() {
                SPARE.set(std::mem::take(&mut self.buffer));
            }
            read
        });
        match read.await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Discards all input, to the end of the stream.
    pub(crate) async fn drain(&mut self) {
        loop {
            self.consume(self.bytes().len());
            if self.fill().await.is_err() {
                return;
            }
        }
    }
}
