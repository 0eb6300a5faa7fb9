//! The accept loop of an AMQP listener.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::time::Instant;
use wardmq_protocol::{Refusal, ReplyCode};

use crate::greet::{GreetError, greet_within, turn_away};
use crate::login_queue::LoginQueue;
use crate::{EstablishError, Greeted, Greeting, Incoming, Listener, LogThrottle, Slot};

/// Greets every client of `listener`, and spawns `serve` for each that logs in.
///
/// Dropping the future closes the port and ends the handshakes in progress. What was spawned goes on.
pub async fn serve_amqp<F>(listener: Listener, greeting: Greeting, serve: impl Fn(Greeted) -> F + Send + Sync + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut queue = LoginQueue::new(greeting.max_pending.min(listener.max_clients()), greeting.timeout);
    let (shared, warning) = (Arc::new((greeting, serve, Arc::clone(&queue.logins))), LogThrottle::default());
    loop {
        let (incoming, shared) = (listener.accept().await, Arc::clone(&shared));
        let address = incoming.remote_addr().ip();
        if let Some(slot) = queue.place_for(address).await {
            let welcome = |slot| async move { welcome(incoming, slot, &shared.0, &shared.1, &shared.2).await };
            queue.slots.serve_in(slot, address, welcome).await;
        } else if warning.is_due() {
            tracing::warn!(%address, "dropping connections: the clients that are logging in have stalled");
        }
    }
}

async fn welcome<F>(
    incoming: Incoming,
    slot: Slot,
    greeting: &Greeting,
    serve: &impl Fn(Greeted) -> F,
    logins: &AtomicU32,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let Some(client) = log_in(incoming, &slot, greeting).await else { return };
    logins.fetch_add(1, Relaxed);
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
async fn log_in(incoming: Incoming, slot: &Slot, greeting: &Greeting) -> Option<Greeted> {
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
    slot.move_to(address.ip());
    greet_within(greeting.timeout.saturating_sub(accepted.elapsed()), stream, peer, greeting)
        .await
        .inspect_err(|error| match error {
            GreetError::Io(_) => tracing::debug!(%address, %error, "client left during the handshake"),
            GreetError::Login(_) => {}
            _ => tracing::info!(%address, %error, "connection refused"),
        })
        .ok()
}
