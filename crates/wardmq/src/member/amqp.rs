//! A member's AMQP listener. It ends the PROXY header and TLS, and leaves the login to the leader.

use std::time::Duration;

use wardmq_cluster::{Caller, Cluster, Door, WAIT_FOR_A_LEADER};
use wardmq_transport::{ConnectionLimit, ConnectionSlots, EstablishError, Listener, Slot};

/// How long a client is safe from newcomers while it shakes hands and waits for a leader.
const GRACE: Duration = Duration::from_millis(2500);

/// Dropping the future closes the port. Clients that are being relayed stay until their leader closes them.
pub(super) async fn serve(listener: Listener, door: Door, cluster: Cluster, connections: ConnectionLimit) {
    let mut slots = ConnectionSlots::new(listener.max_clients(), GRACE);
    loop {
        let incoming = listener.accept().await;
        let (address, door, cluster, connections) =
            (incoming.remote_addr(), door.clone(), cluster.clone(), connections.clone());
        let pass_on = |slot: Slot| async move {
            let (stream, peer) = match incoming.establish().await {
                Ok(established) => established,
                Err(EstablishError::Io(error)) => {
                    return tracing::debug!(%address, %error, "client left before the handshake");
                }
                Err(error) => return tracing::info!(%address, %error, "connection refused"),
            };
            slot.move_to(peer.ip().unwrap_or(address.ip()));
            match cluster.find_way(&Caller::new(door, &peer), WAIT_FOR_A_LEADER).await {
                None => tracing::info!(%address, "connection refused: the cluster has no leader"),
                Some(way) if way.is_local() => way.carry(stream).await,
                Some(way) => {
                    let Some(place) = connections.take() else { return };
                    tokio::spawn(async move {
                        way.carry(stream).await;
                        drop(place);
                    });
                }
            }
        };
        slots.admit(address.ip(), pass_on).await;
    }
}
