//! The cluster port. Whoever lacks the secret gets no further than the TLS handshake.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use wardmq_transport::{ConnectionSlots, Incoming, Listener, LogThrottle, Slot, Stream};

use crate::answering::{self, LONGEST_IDLE};
use crate::lease::Gated;
use crate::link::{Link, UNBUFFERED, unexpected, within};
use crate::node::Node;
use crate::settings::{MAX_MEMBERS, SILENCE};
use crate::wire::{Door, Hello, Purpose, Reply, Request, VERSIONS, Welcome};

/// The most connections that have not shown the secret yet, which is more than all members make at once. One more
/// replaces the oldest from the most crowded network without waiting, so strangers cannot hold up an election.
const MAX_HANDSHAKES: usize = 64;
/// Of each kind of door, the relayed clients that may wait for their turn to log in. Further ones wait on their node.
const MAX_WAITING_CLIENTS: usize = 16;

/// The most descriptors that a node needs besides those of its clients: a few links each way for each member.
pub const DESCRIPTORS: usize = MAX_HANDSHAKES + Door::KINDS * MAX_WAITING_CLIENTS + 12 * MAX_MEMBERS;

struct Port {
    node: Arc<Node>,
    waiting_clients: [Arc<Semaphore>; Door::KINDS],
    warning: LogThrottle,
}

/// It never ends.
pub(crate) async fn serve(node: Arc<Node>, listener: Listener) {
    let waiting_clients = std::array::from_fn(|_| Arc::new(Semaphore::new(MAX_WAITING_CLIENTS)));
    let port = Arc::new(Port { node, waiting_clients, warning: LogThrottle::default() });
    let mut slots = ConnectionSlots::new(MAX_HANDSHAKES, Duration::ZERO);
    loop {
        let (incoming, port) = (listener.accept().await, port.clone());
        let address = incoming.remote_addr();
        let greet = |slot: Slot| async move {
            let _slot = slot;
            match within(SILENCE, port.greet(incoming)).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData && port.warning.is_due() => {
                    tracing::warn!(%address, %error, "refused a connection to the cluster port");
                }
                Err(error) => tracing::debug!(%address, %error, "a connection to the cluster port failed"),
                Ok(()) => {}
            }
        };
        slots.admit(address.ip(), greet).await;
    }
}

impl Port {
    /// Hands the link to a task of its own, if its caller is welcome.
    async fn greet(&self, incoming: Incoming) -> io::Result<()> {
        let node = &self.node;
        let Ok((Stream::Left(socket), _)) = incoming.establish().await else { return Ok(()) };
        let mut link = Link::accept(socket, &node.settings.secret).await?;
        let hello: Hello = link.receive(SILENCE).await?;
        if let Err(why) = self.check(&hello) {
            return answer(&mut link, Err(why)).await;
        }
        match (hello.purpose, node.member(), node.engine()) {
            (Purpose::Enquiry, ..) => {
                answer(&mut link, Ok(())).await?;
                node.runtime.spawn(answer_enquiries(node.clone(), link));
            }
            (Purpose::Raft(id), Some(member), _) if id == member.id => {
                answer(&mut link, Ok(())).await?;
                node.runtime.spawn(answering::serve(member, link));
            }
            (Purpose::Relay(caller), _, Some(open)) => {
                let Ok(place) = self.waiting_clients[caller.door.kind()].clone().try_acquire_owned() else {
                    return answer(&mut link, Err("too many clients are logging in".into())).await;
                };
                answer(&mut link, Ok(())).await?;
                tokio::spawn(async move {
                    open.entrance.admit(caller, Box::new(Gated(link, open.lease))).await;
                    drop(place);
                });
            }
            _ => answer(&mut link, Err("it is not ready for that".into())).await?,
        }
        Ok(())
    }

    fn check(&self, Hello { versions: [oldest, newest], cluster, to, purpose }: &Hello) -> Welcome {
        let own = &self.node.settings.name;
        if *oldest > VERSIONS[1] || *newest < VERSIONS[0] {
            Err(format!("its version, {}, cannot work with this one; upgrade the older", env!("CARGO_PKG_VERSION")))
        } else if to != own {
            Err(format!("the node at that address is named {own}"))
        } else if !matches!(purpose, Purpose::Enquiry) && *cluster != self.node.log.state().cluster {
            Err("it is not in this cluster".into())
        } else {
            Ok(())
        }
    }
}

async fn answer(link: &mut Link, welcome: Welcome) -> io::Result<()> {
    link.send(&welcome, &[]).await
}

async fn answer_enquiries(node: Arc<Node>, mut link: Link) -> io::Result<()> {
    link.move_here(UNBUFFERED)?;
    loop {
        let reply = match link.receive(LONGEST_IDLE).await? {
            Request::Report => Reply::Report(node.report().into()),
            Request::Invite { cluster, node: invited } => match node.report() {
                report if report.node != invited => Reply::Refused("it has started anew".into()),
                report if report.obstacle_to_joining(Some(cluster)).is_none() && node.head_for(cluster) => {
                    // Its id must be on its disk before the cluster counts on it.
                    node.joined().await;
                    Reply::Done
                }
                _ => Reply::Refused("it has data of its own".into()),
            },
            _ => return Err(unexpected()),
        };
        link.send(&reply, &[]).await?;
    }
}
