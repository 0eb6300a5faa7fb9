//! The accept loop of an AMQP listener.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use tokio::time::Instant;
use wardmq_protocol::{Refusal, ReplyCode};

use crate::greet::{GreetError, greet_within, turn_away};
use crate::{ConnectionSlots, EstablishError, Greeted, Greeting, Incoming, Listener};

/// All clients count as one network. After a restart they come back in bursts, machine by machine, and each burst would
/// otherwise push out the handshakes of the one before it.
const EVERYONE: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// Greets every client of `listener`, and spawns `serve` for each that logs in.
///
/// Dropping the future closes the port and ends the handshakes in progress. What was spawned goes on.
pub async fn serve_amqp<F>(listener: Listener, greeting: Greeting, serve: impl Fn(Greeted) -> F + Send + Sync + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut pending_logins =
        ConnectionSlots::new(greeting.max_pending.min(listener.max_clients()), greeting.timeout / 4);
    let shared = Arc::new((greeting, serve));
    loop {
        let (incoming, shared) = (listener.accept().await, Arc::clone(&shared));
        pending_logins.admit(EVERYONE, |_| async move { welcome(incoming, &shared.0, &shared.1).await }).await;
    }
}

async fn welcome<F>(incoming: Incoming, greeting: &Greeting, serve: &impl Fn(Greeted) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let Some(client) = log_in(incoming, greeting).await else { return };
    let Some(place) = greeting.connections.take() else {
        let why = "the server has as many connections as its limit on open files allows; try again later";
        return turn_away(client, &Refusal::new(ReplyCode::NotAllowed, why)).await;
    };
    // Boxed, or the task would hold room for it twice.
    let serving = Box::pin(serve(client));
    tokio::spawn(async move {
        serving.await;
        drop(place);
    });
}

/// Health checks connect and hang up all day, so a client that only went away is not worth a line at `info`.
async fn log_in(incoming: Incoming, greeting: &Greeting) -> Option<Greeted> {
    let (address, accepted) = (incoming.remote_addr(), Instant::now());
    let (stream, peer) = incoming
        .establish_within(greeting.timeout)
        .await
        .inspect_err(|error| match error {
            EstablishError::Io(_) => tracing::debug!(%address, %error, "client left before the handshake"),
            _ => tracing::info!(%address, %error, "connection refused"),
        })
        .ok()?;
    let address = peer.address().unwrap_or(address);
    greet_within(greeting.timeout.saturating_sub(accepted.elapsed()), stream, peer, greeting)
        .await
        .inspect_err(|error| match error {
            GreetError::Io(_) => tracing::debug!(%address, %error, "client left during the handshake"),
            GreetError::Login(_) => {}
            _ => tracing::info!(%address, %error, "connection refused"),
        })
        .ok()
}
