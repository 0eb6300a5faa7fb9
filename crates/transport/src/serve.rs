//! The accept loop of an AMQP listener.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use wardmq_protocol::{Refusal, ReplyCode};

use crate::greet::{greet_within, turn_away};
use crate::{EstablishError, GreetError, Greeted, Greeting, Incoming, Listener};

/// Greets every client of `listener`, and spawns `serve` for each that logs in.
///
/// Dropping the future closes the port and ends the handshakes in progress. What was spawned goes on.
pub async fn serve_amqp<F>(listener: Listener, greeting: Greeting, serve: impl Fn(Greeted) -> F + Send + Sync + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    let greeting = Arc::new(greeting);
    let (max_pending, grace) = (greeting.max_pending.min(listener.max_clients()).max(1), greeting.timeout / 4);
    let mut pending = JoinSet::new();
    let mut oldest_first: VecDeque<(Instant, AbortHandle)> = VecDeque::new();
    loop {
        while oldest_first.pop_front_if(|(_, task)| task.is_finished()).is_some() {}
        if oldest_first.len() / 2 > max_pending {
            oldest_first.retain(|(_, task)| !task.is_finished());
        }
        // Without this, a few idle sockets would keep everyone out for the whole timeout.
        let is_full = pending.len() >= max_pending;
        let room_at = oldest_first.front().filter(|_| is_full).map(|(accepted, _)| *accepted + grace);
        let next = async {
            if let Some(room_at) = room_at {
                sleep_until(room_at).await;
            }
            listener.accept().await
        };
        tokio::select! {
            biased;
            Some(finished) = pending.join_next() => {
                if let Ok(Some((client, place))) = finished {
                    // Boxed, or the task would hold room for it twice.
                    let serving = Box::pin(serve(client));
                    tokio::spawn(async move {
                        serving.await;
                        drop(place);
                    });
                }
            }
            // A handshake that was dropped keeps its socket until its task has ended.
            incoming = next, if pending.len() <= max_pending => {
                if let Some((_, oldest)) = oldest_first.pop_front_if(|_| is_full) {
                    tracing::debug!(listener = %listener.local_addr(), "dropped the slowest handshake to make room");
                    oldest.abort();
                }
                oldest_first.push_back((Instant::now(), pending.spawn(welcome(incoming, greeting.clone()))));
            }
        }
    }
}

async fn welcome(incoming: Incoming, greeting: Arc<Greeting>) -> Option<(Greeted, OwnedSemaphorePermit)> {
    let client = log_in(incoming, &greeting).await?;
    let Some(place) = greeting.connections.take() else {
        let why = "the server has as many connections as its limit on open files allows; try again later";
        turn_away(client, &Refusal::new(ReplyCode::NotAllowed, why)).await;
        return None;
    };
    Some((client, place))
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
