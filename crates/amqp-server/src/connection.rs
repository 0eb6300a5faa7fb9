//! One task for each connection: the socket and the timers around a [`Session`].

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Sleep, sleep, timeout};
use wardmq_access::Actor;
use wardmq_broker::{Broker, Client, Hold, refuse};
use wardmq_protocol::{Connection as Wire, Event, Heartbeats, MethodId, Refusal, ReplyCode, Table, Tuning, Value};
use wardmq_sasl::{LOGIN_ENDED, Login, Peer};
use wardmq_transport::{Greeted, Stream};

use crate::link::Handshake;
use crate::outgoing::{Outgoing, Room};
use crate::session::{Capabilities, Phase, Session, Shared};
use crate::socket::Socket;

/// How long a client has to answer the broker's close, and to read the last bytes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a publisher that is held back looks at the alarms.
const ALARM_POLL: Duration = Duration::from_millis(100);
/// Buffers that have grown are given back this often.
const SHRINK_INTERVAL: Duration = Duration::from_secs(1);
/// A turn that moves this many bytes lets other connections go next, or beside it.
const BUSY_TURN: usize = 16 << 10;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(crate) struct Connection {
    broker: Broker,
    socket: Socket,
    wire: Wire,
    session: Session,
    /// `None` for a shovel's or a federation link's.
    login: Option<Login>,
    /// It wakes the task when a re-check of the login has found something.
    login_news: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    peer: Peer,
    heartbeats: Heartbeats,
    /// The time of the last turn.
    now: Instant,
    /// The room to write that the last turn left.
    room: Room,
    close_by: Option<Instant>,
    shrink_at: Option<Instant>,
}

/// The client comes in a box, and so does all that is made of it: a task is as large as the sum of its futures' locals.
pub(crate) async fn serve(shared: &Arc<Shared>, client: Box<Greeted>) {
    let (user, address) = (client.login.identity().name().to_owned(), client.peer.address());
    let namespace = client.namespace.clone();
    match open(shared, client) {
        Ok(connection) => {
            tracing::debug!(?user, ?address, ?namespace, "connection opened");
            match connection.serve().await {
                Ok(()) => tracing::debug!(?user, ?address, "connection closed"),
                Err(error) => tracing::info!(?user, ?address, %error, "connection lost"),
            }
        }
        Err(refused) => {
            tracing::info!(?user, ?address, why = ?refused.why.text(), "connection refused");
            _ = Box::pin(timeout(CLOSE_TIMEOUT, refused.turn_away())).await;
        }
    }
}

/// A connection from within this process, which needs no login and no heartbeats.
pub(crate) fn open_inside(
    shared: &Arc<Shared>,
    client: Client,
    name: &str,
    stream: Stream,
) -> Result<Box<Connection>, Refusal> {
    let (tuning, mut client_properties) = (Tuning { heartbeat: 0, ..Tuning::default() }, Table::default());
    client_properties.push("connection_name", Value::Str(name.as_bytes()));
    let (peer, connected_at) = (Peer::default(), SystemTime::now());
    let handshake = Handshake { peer, mechanism: "internal".into(), tuning, client_properties, connected_at };
    let capabilities =
        Capabilities { frame_max: tuning.frame_max, cancel_notify: true, blocked_notify: true, live_prefetch: false };
    let session = Session::open(shared, client, capabilities, handshake)?;
    let wire = Wire::new(tuning, shared.broker.settings().max_message_size);
    let socket = Socket::new(stream, Vec::new(), wire.largest_frame());
    Ok(Connection::new(&shared.broker, (socket, wire, session), (None, Peer::default()), tuning))
}

fn open(shared: &Arc<Shared>, client: Box<Greeted>) -> Result<Box<Connection>, Box<Refused>> {
    // On top of py-amqp, kombu and Celery assume this of any server that does not call itself RabbitMQ. A worker raises
    // its prefetch for each task that waits for its time, and would stall if that had no effect.
    let live_prefetch = client.client_properties.get("product").and_then(|name| name.as_str()) == Some("py-amqp");
    let Greeted {
        stream,
        peer,
        unread,
        login,
        tuning,
        namespace,
        mechanism,
        client_properties,
        wants_cancel_notify,
        wants_blocked_notify,
        ..
    } = *client;
    let capabilities = Capabilities {
        frame_max: tuning.frame_max,
        cancel_notify: wants_cancel_notify,
        blocked_notify: wants_blocked_notify,
        live_prefetch,
    };
    let broker = &shared.broker;
    let wire = Wire::new(tuning, broker.settings().max_message_size);
    let socket = Socket::new(stream, unread, wire.largest_frame());

    let handshake =
        Handshake { peer: peer.clone(), mechanism, tuning, client_properties, connected_at: SystemTime::now() };
    let opened = admit(broker, &login, &peer)
        .and_then(|actor| Session::open(shared, broker.client(&actor, &namespace)?, capabilities, handshake));
    match opened {
        Ok(session) => Ok(Connection::new(broker, (socket, wire, session), (Some(login), peer), tuning)),
        Err(why) => Err(Box::new(Refused { socket, wire, why })),
    }
}

fn admit(broker: &Broker, login: &Login, peer: &Peer) -> Result<Actor, Refusal> {
    Ok(broker.access().admit(login.identity()).map_err(refuse::forbidden)?.with_address(peer.address()))
}

/// A client whose `connection.open` is refused.
struct Refused {
    socket: Socket,
    wire: Wire,
    why: Refusal,
}

impl Refused {
    async fn turn_away(self: Box<Self>) -> io::Result<()> {
        let Self { mut socket, mut wire, why } = *self;
        let mut out = Outgoing::default();
        wire.refuse(0, MethodId::CONNECTION_OPEN, &why, out.bytes());
        loop {
            let (used, event) = wire.step(socket.input(), out.bytes());
            if matches!(event, Some(Event::Finished)) {
                return socket.finish(&mut out).await;
            }
            socket.consume(used);
            poll_fn(|cx| {
                socket.write(cx, &mut out).map_or_else(|error| Poll::Ready(Err(error)), |_| socket.poll_read(cx))
            })
            .await?;
        }
    }
}

impl Connection {
    fn new(
        broker: &Broker,
        (socket, wire, session): (Socket, Wire, Session),
        (login, peer): (Option<Login>, Peer),
        tuning: Tuning,
    ) -> Box<Self> {
        let (broker, now, room, close_by, shrink_at) = (broker.clone(), Instant::now(), Room::Plenty, None, None);
        let heartbeats = Heartbeats::new(tuning.heartbeat, now);
        let login_news = login.as_ref().and_then(Login::next_news);
        Box::new(Self {
            broker,
            socket,
            wire,
            session,
            login,
            login_news,
            peer,
            heartbeats,
            now,
            room,
            close_by,
            shrink_at,
        })
    }

    pub(crate) async fn serve(mut self: Box<Self>) -> io::Result<()> {
        let outcome = self.run().await;
        self.session.let_go();
        self.session.finish_leaving().await;
        outcome
    }

    async fn run(&mut self) -> io::Result<()> {
        let mut timer = pin!(sleep(LONGEST_SLEEP));
        loop {
            let used = self.turn()?;
            if self.session.is_leaving() {
                // Before the close is written, so that a client that comes back at once finds its names free.
                self.session.finish_leaving().await;
                self.close_by = Some(Instant::now() + CLOSE_TIMEOUT);
            }
            if self.session.phase() == Phase::Finished {
                return Box::pin(timeout(CLOSE_TIMEOUT, self.socket.finish(&mut self.session.out))).await?;
            }
            let written = poll_fn(|cx| Poll::Ready(self.write(cx))).await?;
            if let Some(secret) = self.session.take_renewal()
                && let Some(login) = &mut self.login
            {
                let accepted = Box::pin(login.renew(&secret)).await.is_ok();
                let actor = accepted.then(|| admit(&self.broker, login, &self.peer).ok()).flatten();
                self.login_news = login.next_news();
                self.session.finish_renewal(&mut self.wire, actor);
                self.heartbeats.heard(Instant::now());
                continue;
            }
            if self.session.is_cut_short {
                // Its heartbeats lie behind what has yet to be read.
                self.socket.note_active();
                tokio::task::yield_now().await;
                continue;
            }
            if used + written >= BUSY_TURN {
                offer_to_idle_threads().await;
                tokio::task::yield_now().await;
            }
            if self.session.awaits_only_a_sync() && self.commit_here() {
                continue;
            }
            // Setting a timer costs more than a spare turn, so it only ever moves forward once it has fired.
            let deadline = self.deadline().into();
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            poll_fn(|cx| self.poll_news(cx, timer.as_mut())).await?;
        }
    }

    /// Another thread takes over this one's other tasks meanwhile, so a disk or a cluster that hangs stops only this
    /// connection.
    fn commit_here(&mut self) -> bool {
        let store = self.broker.store();
        let is_worth_it = store.is_free_and_quick() && store.latest() > store.committed();
        if !is_worth_it || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
            return false;
        }
        // Its heartbeats lie unread for as long as this takes.
        self.socket.note_active();
        tokio::task::block_in_place(|| store.commit_here())
    }

    /// Returns how many bytes of input it used.
    fn turn(&mut self) -> io::Result<usize> {
        self.now = Instant::now();
        if self.socket.take_was_active() || self.session.is_paused() {
            self.heartbeats.heard(self.now);
        }
        if self.login_news.is_some() {
            self.follow_login();
        }
        let used = self.session.turn(&mut self.wire, self.socket.input());
        self.socket.consume(used);
        self.room = self.session.out.room();
        if matches!(self.session.hold(), Some(Hold::Blocked(_))) {
            self.socket.check_alive()?;
        }
        if self.session.phase() == Phase::Open {
            self.heartbeats.poll(self.now, self.session.out.bytes()).map_err(io::Error::other)?;
        } else if *self.close_by.get_or_insert(self.now + CLOSE_TIMEOUT) <= self.now {
            return Err(io::Error::other("the client did not answer connection.close"));
        }
        if self.shrink_at.take_if(|at| *at <= self.now).is_some() {
            self.socket.shrink();
            self.session.shrink();
        }
        if self.shrink_at.is_none() && self.socket.has_grown(&self.session.out) {
            self.shrink_at = Some(self.now + SHRINK_INTERVAL);
        }
        Ok(used)
    }

    fn follow_login(&mut self) {
        let Some(login) = self.login.as_mut().filter(|login| login.has_news()) else { return };
        let followed = login.follow().map_err(|_| Refusal::new(ReplyCode::ConnectionForced, LOGIN_ENDED));
        let actor = followed.and_then(|()| admit(&self.broker, login, &self.peer));
        self.login_news = login.next_news().filter(|_| actor.is_ok());
        self.session.follow_login(&mut self.wire, actor);
    }

    fn write(&mut self, cx: &mut Context) -> io::Result<usize> {
        let is_read_from = self.session.takes_input();
        let written = self.socket.write(cx, &mut self.session.out)?;
        if written > 0 {
            self.heartbeats.wrote(self.now);
            // While its heartbeats lie unread, taking our bytes shows that the client lives.
            if !is_read_from {
                self.socket.note_active();
            }
        }
        Ok(written)
    }

    fn deadline(&self) -> Instant {
        let session = self.session.next_deadline().map(|ms| self.now + Duration::from_millis(ms).min(LONGEST_SLEEP));
        let alarms = self.session.is_held_back().then(|| self.now + ALARM_POLL);
        let liveness = self.close_by.or(self.heartbeats.deadline());
        [session, alarms, liveness, self.shrink_at].into_iter().flatten().fold(self.now + LONGEST_SLEEP, Instant::min)
    }

    /// Ready when another turn has something to do.
    fn poll_news(&mut self, cx: &mut Context, timer: Pin<&mut Sleep>) -> Poll<io::Result<()>> {
        self.write(cx)?;
        let store = self.broker.store();
        let has_news = (self.session.out.room() > self.room)
            | (self.session.takes_input() && self.socket.poll_read(cx)?.is_ready());
        let has_news = has_news
            || self.session.mailbox().poll_signal(cx, self.session.out.memory()).is_ready()
            || self.session.poll_commit(cx).is_ready()
            || (self.session.hold() == Some(Hold::Behind) && store.poll_relief(cx).is_ready())
            || self.login_news.as_mut().is_some_and(|news| news.as_mut().poll(cx).is_ready())
            || timer.poll(cx).is_ready();
        if has_news { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

/// A connection that this one has woken runs next on this thread, and no other thread can take it. So this one goes to
/// the back of the thread's queue, from where an idle thread does take it. `yield_now` would keep it here.
async fn offer_to_idle_threads() {
    let mut is_queued = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut is_queued, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
