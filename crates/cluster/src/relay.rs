//! Bringing a client to the leader's engine, on this node or another.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use wardmq_transport::Socket;

use crate::lease::Gated;
use crate::link::Link;
use crate::member::Member;
use crate::node::{Node, Open};
use crate::settings::SILENCE;
use crate::types::LeaderId;
use crate::wire::{Caller, Door, Purpose};

/// For each kind of door. The leader's port has room for the handshakes of all members.
pub(crate) const DIALS_AT_ONCE: [usize; Door::KINDS] = [5, 2, 1];
const RETRY: Duration = Duration::from_millis(15);
/// A buffer grows from the first size to the second while reads fill it, and is given up when they stop.
const BUFFER: [usize; 2] = [1 << 10, 64 << 10];
/// When a leader hands over in good order, its last words to a client may still be on their way.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How often a relay looks for an end that it would not see by reading.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// An HTTP client may still be reading a long answer when the leader has closed. It may pause for this long.
const HTTP_PATIENCE: Duration = Duration::from_secs(60);

/// An engine that is ready for one client.
#[derive(derive_more::Debug)]
#[debug("Way")]
pub struct Way(Route);

enum Route {
    Here(Open, Caller),
    There { link: Box<Link>, member: Arc<Member>, leader: LeaderId, patience: Duration },
}

pub(crate) async fn find_way(node: &Node, caller: &Caller) -> Way {
    let member = node.joined().await;
    let _turn = node.dials[caller.door.kind()].acquire().await;
    loop {
        if let Some(open) = node.engine() {
            return Way(Route::Here(open, caller.clone()));
        }
        if let Some((leader, name)) = member.known_leader().filter(|(leader, _)| leader.node_id != member.id) {
            let dialled = tokio::select! {
                dialled = node.peers.dial(&name, Purpose::Relay(caller.clone())) => dialled.ok(),
                () = replaced(&member, leader) => None,
            };
            if let Some(link) = dialled {
                let patience = if matches!(caller.door, Door::Amqp { .. }) { Duration::ZERO } else { HTTP_PATIENCE };
                return Way(Route::There { link: Box::new(link), member, leader, patience });
            }
        }
        sleep(RETRY).await;
    }
}

/// Ready when this node has voted against `leader`, or follows another.
async fn replaced(member: &Member, leader: LeaderId) {
    _ = member.followed.subscribe().wait_for(|followed| *followed > Some(leader)).await;
}

impl Way {
    /// Whether the engine is on this node. Then [`carry`](Self::carry) ends as soon as that has taken the client.
    pub fn is_local(&self) -> bool {
        matches!(self.0, Route::Here(..))
    }

    /// Gives `client` to the engine, or copies bytes between the two until either closes or the leader changes.
    pub async fn carry(self, client: impl Socket) {
        let (link, member, leader, patience) = match self.0 {
            Route::Here(open, caller) => return open.entrance.admit(caller, Box::new(Gated(client, open.lease))).await,
            Route::There { link, member, leader, patience } => (link, member, leader, patience),
        };
        let mut relay = Relay { client, link, upward: Some(Pipe::default()), downward: Pipe::default() };
        let copying = async {
            let (mut copied, mut still_for) = (0, Duration::ZERO);
            while timeout(CHECK_INTERVAL, poll_fn(|cx| relay.poll(cx))).await.is_err() {
                let has_moved = std::mem::replace(&mut copied, relay.downward.copied) != copied;
                still_for = if has_moved { Duration::ZERO } else { still_for + CHECK_INTERVAL };
                let is_out_of_touch = member.since_contact().is_some_and(|time| time > SILENCE);
                let is_stranded = still_for >= patience && relay.downward.is_blocked && relay.link.has_closed();
                if is_stranded || relay.client.check_alive().is_err() || is_out_of_touch {
                    return;
                }
            }
        };
        let deposed = async {
            replaced(&member, leader).await;
            sleep(LAST_WORDS).await;
        };
        tokio::select! {
            () = copying => {}
            () = deposed => {}
        }
        _ = timeout(LAST_WORDS, relay.client.shutdown()).await;
    }
}

struct Relay<C> {
    client: C,
    link: Box<Link>,
    /// `None` once the client has closed its half. It may still wait for answers.
    upward: Option<Pipe>,
    downward: Pipe,
}

impl<C: Socket> Relay<C> {
    /// Ready when the leader has closed, or the client takes no more.
    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        if let Some(upward) = &mut self.upward
            && upward.poll(cx, &mut self.client, &mut *self.link).is_ready()
        {
            self.upward = None;
        }
        self.downward.poll(cx, &mut *self.link, &mut self.client).map(drop)
    }
}

/// One direction.
#[derive(Default)]
struct Pipe {
    buffer: Vec<u8>,
    written: usize,
    copied: u64,
    has_ended: bool,
    /// It waits for its destination, and so does not read.
    is_blocked: bool,
}

impl Pipe {
    fn poll(&mut self, cx: &mut Context, from: &mut impl Socket, to: &mut impl Socket) -> Poll<io::Result<()>> {
        while !self.has_ended {
            self.is_blocked = true;
            while self.written < self.buffer.len() {
                match ready!(Pin::new(&mut *to).poll_write(cx, &self.buffer[self.written..]))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => (self.written, self.copied) = (self.written + written, self.copied + written as u64),
                }
            }
            ready!(Pin::new(&mut *to).poll_flush(cx))?;
            (self.written, self.is_blocked) = (0, false);
            match (self.buffer.len(), self.buffer.capacity()) {
                (filled, size) if filled == size && size < BUFFER[1] => {
                    self.buffer = Vec::with_capacity(BUFFER[0].max(size * 4));
                }
                (1.., size) if self.buffer.len() < BUFFER[0] && size > BUFFER[0] => {
                    self.buffer = Vec::with_capacity(BUFFER[0]);
                }
                _ => self.buffer.clear(),
            }
            self.has_ended = ready!(pin!(from.read_buf(&mut self.buffer)).poll(cx)).unwrap_or(0) == 0;
        }
        self.is_blocked = true;
        Pin::new(to).poll_shutdown(cx)
    }
}
