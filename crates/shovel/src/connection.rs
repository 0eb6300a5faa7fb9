//! An open connection with one channel, to this broker or another.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use wardmq_access::Actor;
use wardmq_amqp_server::Server;
use wardmq_protocol::client::Request;
use wardmq_protocol::{ReplyCode, Tuning};

use crate::address::Address;
use crate::dial::dial;
use crate::failure::Failure;
use crate::message::{LargeRoom, Room};
use crate::socket::{Event, Reply, Socket};

const PATIENCE: Duration = Duration::from_secs(60);

/// What a link needs to open its connections.
#[derive(Clone)]
pub(crate) struct Caller {
    /// `None` in a process that is no broker.
    pub(crate) inside: Option<(Server, Actor)>,
    /// What listings call its connections.
    pub(crate) name: String,
    pub(crate) large_room: LargeRoom,
    /// Where all goes that it publishes on this broker.
    pub(crate) only_queue: Option<String>,
}

/// Dropping it sends what is left, and closes it.
pub(crate) struct Connection {
    out: UnboundedSender<Vec<u8>>,
    events: UnboundedReceiver<Event>,
    task: JoinHandle<()>,
    pub(crate) address: Address,
    pub(crate) frame_max: u32,
    pub(crate) cluster_name: String,
}

impl Caller {
    /// To the first of the addresses that takes it.
    pub(crate) async fn connect(&self, addresses: &[Address]) -> Result<Connection, Failure> {
        let mut failure = Failure::new("there is no address");
        for address in addresses {
            match self.connect_to(address).await {
                Ok(connection) => return Ok(connection),
                Err(refused) => failure = refused.at(&address.shown),
            }
        }
        Err(failure)
    }

    async fn connect_to(&self, address: &Address) -> Result<Connection, Failure> {
        let socket = match (&address.remote, &self.inside) {
            (Some(remote), _) => dial(remote, &address.vhost, &self.name).await?,
            (None, Some((server, actor))) => Socket {
                stream: Box::new(server.connect_inside(
                    server.broker().client(actor, &address.vhost)?.into_relay(self.only_queue.clone()),
                    &self.name,
                )?),
                unread: Vec::new(),
                frame_max: Tuning::default().frame_max,
                heartbeat: 0,
                cluster_name: server.broker().cluster_name(),
            },
            (None, None) => return Err(Failure::new("the address has no host")),
        };
        let ((out, to_write), (read, events)) = (unbounded_channel(), unbounded_channel());
        let (frame_max, cluster_name) = (socket.frame_max, socket.cluster_name.clone());
        let task = tokio::spawn(socket.serve(to_write, read, Room::beside(self.large_room.clone())));
        let mut connection = Connection { out, events, task, address: address.clone(), frame_max, cluster_name };
        connection.reply().await?;
        connection.call(Request::OpenChannel).await?;
        Ok(connection)
    }
}

impl Connection {
    /// It does not wait. A failure comes as an event.
    pub(crate) fn send_bytes(&self, bytes: Vec<u8>) {
        _ = self.out.send(bytes);
    }

    pub(crate) fn send(&self, request: Request) {
        let mut bytes = Vec::new();
        request.write(&mut bytes);
        self.send_bytes(bytes);
    }

    /// Only while it neither consumes nor publishes.
    pub(crate) async fn call(&mut self, request: Request<'_>) -> Result<Reply, Failure> {
        self.send(request);
        self.reply().await
    }

    /// As [`Self::call`], where `None` means that there is no such queue or exchange.
    pub(crate) async fn find(&mut self, request: Request<'_>) -> Result<Option<Reply>, Failure> {
        match self.call(request).await {
            Err(failure) if failure.is(ReplyCode::NotFound) => {
                self.send(Request::ChannelCloseOk);
                self.call(Request::OpenChannel).await.map(|_| None)
            }
            answer => answer.map(Some),
        }
    }

    /// Makes `declaration` only if `search` finds nothing, since what exists may have other arguments.
    pub(crate) async fn find_or(&mut self, search: Request<'_>, declaration: Request<'_>) -> Result<Reply, Failure> {
        match self.find(search).await? {
            Some(found) => Ok(found),
            None => self.call(declaration).await,
        }
    }

    async fn reply(&mut self) -> Result<Reply, Failure> {
        loop {
            match tokio::time::timeout(PATIENCE, self.next()).await {
                Ok(Event::Reply(reply)) => return Ok(reply),
                Ok(Event::Failed(failure)) => return Err(failure),
                Ok(_) => {}
                Err(_) => return Err(Failure::new("the broker did not answer in time")),
            }
        }
    }

    /// It loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or_else(|| Event::Failed(Failure::new("the connection has ended")))
    }

    pub(crate) fn next_if_there(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// As dropping it, but it waits until the other side has taken all that was sent.
    pub(crate) async fn close(self) {
        let Self { out, events, task, .. } = self;
        drop((out, events));
        _ = task.await;
    }
}
