//! One engine's right to send to clients. Without it output waits, and once it has ended all fails.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use wardmq_transport::Socket;

use crate::types::LeaderId;
use crate::uptime::now_ms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Running,
    /// The engine should close its connections in good order.
    WindingDown,
    Ended,
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub leader: LeaderId,
    /// By [`now_ms`]. It is 0 for good once the lease has ended.
    valid_until: AtomicU64,
    phase: watch::Sender<Phase>,
    waiting: Mutex<Vec<Waker>>,
}

impl Lease {
    pub(crate) fn new(leader: LeaderId, valid_until: u64) -> Arc<Self> {
        let (valid_until, phase) = (valid_until.max(1).into(), watch::Sender::new(Phase::Running));
        Arc::new(Self { leader, valid_until, phase, waiting: Mutex::default() })
    }

    pub(crate) fn renew(&self, until: u64) {
        _ = self.valid_until.fetch_update(SeqCst, SeqCst, |old| (old != 0).then_some(old.max(until)));
        if self.is_held() {
            self.wake_all();
        }
    }

    pub(crate) fn enter(&self, phase: Phase) {
        if phase == Phase::Ended {
            self.valid_until.store(0, SeqCst);
            self.wake_all();
        }
        self.phase.send_modify(|present| *present = phase.max(*present));
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(crate) async fn reached(&self, phase: Phase) {
        _ = self.phase.subscribe().wait_for(|present| *present >= phase).await;
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        now_ms() < self.valid_until.load(SeqCst)
    }

    fn wake_all(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        waiting.into_iter().for_each(Waker::wake);
    }

    fn require_not_ended(&self) -> io::Result<()> {
        if self.valid_until.load(SeqCst) == 0 {
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "this node has stopped leading"));
        }
        Ok(())
    }

    #[inline]
    fn poll_held(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        if !self.is_held() {
            self.waiting.lock().push(cx.waker().clone());
            self.require_not_ended()?;
            if !self.is_held() {
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A client's stream, to which nothing is written without the lease.
#[derive(Debug)]
pub(crate) struct Gated<S>(pub S, pub Arc<Lease>);

impl<S: Socket> Socket for Gated<S> {
    fn check_alive(&self) -> io::Result<()> {
        self.1.require_not_ended().and_then(|()| self.0.check_alive())
    }
}

impl<S: Socket> AsyncRead for Gated<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.1.require_not_ended()?;
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<S: Socket> AsyncWrite for Gated<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.1.poll_held(cx))?;
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.1.poll_held(cx))?;
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    // What is buffered was written under the lease.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
