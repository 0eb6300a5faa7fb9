//! One connection after its handshake: two loops that each read whole frames from one side and write them to the other.
//!
//! A loop reads no more until its write is done, which is all the backpressure there is. Heartbeats are relayed like
//! any frame, so it is the broker that judges a silent client, and the other way round.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, split};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use wardmq_protocol::{MethodId, Refusal, ReplyCode, Tuning};
use wardmq_sasl::{LOGIN_ENDED, Login};
use wardmq_transport::Stream;

use crate::admission::Seat;
use crate::credential::Credential;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::upstream::Link;
use crate::wire::{self, Next};

/// How long one side may go on once the other has ended.
const LINGER: Duration = Duration::from_secs(5);
/// How long a client has to answer a close of the proxy's own, and then again to hang up.
const PARTING: Duration = Duration::from_secs(1);
/// How much longer than its heartbeats allow a client may be silent before the broker's socket is tried.
const QUIET_CHECK: Duration = Duration::from_secs(60);

/// Who asked for a renewal.
#[derive(Clone, Copy, PartialEq)]
enum Party {
    Client,
    Proxy,
}

/// What both directions share.
pub(crate) struct Relay<'a> {
    tuning: Tuning,
    seat: &'a Seat<'a>,
    metrics: &'a Metrics,
    /// The renewals that the broker has yet to answer, in order.
    renewing: Mutex<VecDeque<Party>>,
    login_ended: Notify,
}

/// The two credentials of a connection.
pub(crate) struct Parties {
    pub(crate) client: Login,
    pub(crate) proxy: watch::Receiver<Arc<Credential>>,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(tuning: Tuning, seat: &'a Seat<'a>, metrics: &'a Metrics) -> Self {
        Self { tuning, seat, metrics, renewing: Mutex::default(), login_ended: Notify::new() }
    }

    pub(crate) async fn run(
        &self,
        (client, unread): (Stream, Vec<u8>),
        broker: Link,
        parties: &mut Parties,
        stopping: &mut watch::Receiver<bool>,
    ) {
        let ((from_client, mut to_client), (from_broker, to_broker)) = (split(client), split(broker));
        let mut from_client = Inbox::new(from_client, unread);
        let last_words = {
            let mut inward = pin!(self.inward(&mut from_client, to_broker, parties));
            let mut outward = pin!(self.outward(Inbox::new(from_broker, Vec::new()), &mut to_client, stopping));
            tokio::select! {
                ended = &mut outward => Ok(ended),
                _ = &mut inward => timeout(LINGER, outward).await,
            }
        };
        if let Ok(Ok(last_words)) = last_words {
            let close =
                last_words.map(|why| wire::close(MethodId::NONE, &Refusal::new(ReplyCode::ConnectionForced, why)));
            Box::pin(part(from_client, to_client, close.as_deref().map_or(&[][..], Vec::as_slice))).await;
        }
    }

    /// From the client to the broker, until either socket ends.
    async fn inward(
        &self,
        input: &mut Inbox<impl AsyncRead + Unpin>,
        mut broker: impl AsyncWrite + Unpin,
        parties: &mut Parties,
    ) -> io::Result<()> {
        let period = QUIET_CHECK + Duration::from_secs(3 * u64::from(self.tuning.heartbeat));
        let mut quiet_check = interval_at(Instant::now() + period, period);
        quiet_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut was_heard, mut was_refused, mut news) = (false, false, parties.client.next_news());
        loop {
            if news.is_some() && parties.client.has_news() {
                let is_standing = parties.client.follow().is_ok();
                news = parties.client.next_news();
                if !is_standing
                    || Box::pin(timeout(LINGER, self.renew(Party::Proxy, parties, &mut broker))).await.is_err()
                {
                    return self.end_login();
                }
            }
            let (plain, next) = wire::scan(input.bytes(), self.tuning.frame_max, &[MethodId::UPDATE_SECRET]);
            tokio::select! {
                biased;
                sent = send(&mut broker, &input.bytes()[..plain]) => sent?,
                // A publisher that the broker holds back must not go on consuming with rights that it has lost.
                Some(()) = stuck_with_news(&parties.client) => {
                    return self.end_login();
                }
            }
            input.consume(plain);
            if plain > 0 {
                self.metrics.bytes_to_broker.inc_by(plain as u64);
            }
            match next {
                Next::More => tokio::select! {
                    biased;
                    Ok(()) = parties.proxy.changed() => Box::pin(self.renew(Party::Proxy, parties, &mut broker)).await?,
                    Some(()) = OptionFuture::from(news.as_mut()) => {}
                    // While a client takes no bytes the broker is not read, so only a write shows that it has hung up.
                    _ = quiet_check.tick() => if !std::mem::take(&mut was_heard) {
                        send(&mut broker, wire::HEARTBEAT_FRAME).await?;
                    },
                    read = input.fill() => match read {
                        Ok(()) => was_heard = true,
                        Err(_) => return broker.shutdown().await,
                    },
                },
                Next::Method(_, length) => {
                    let frame = &input.bytes()[..length];
                    // One guess for each connection: the broker is closing it after the first.
                    was_refused = was_refused || !Box::pin(self.renew_client(frame, parties, &mut broker)).await?;
                    news = parties.client.next_news();
                    input.wipe(length);
                }
                Next::BadHead => {
                    // The broker answers it after all that came before, as it would without a proxy.
                    send(&mut broker, &input.bytes()[..wire::HEAD]).await?;
                    input.drain().await;
                    return broker.shutdown().await;
                }
            }
        }
    }

    /// The other direction closes the connection.
    fn end_login(&self) -> io::Result<()> {
        self.login_ended.notify_one();
        Ok(())
    }

    /// Judges the client's new secret here. Returns whether it was accepted; if not, the broker is sent a renewal that
    /// it must refuse, so that the close comes in order and is in its audit log.
    async fn renew_client(
        &self,
        frame: &[u8],
        parties: &mut Parties,
        broker: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<bool> {
        let Some(secret) = wire::new_secret(frame) else {
            return send(broker, &wire::emptied(frame)).await.map(|()| false);
        };
        self.seat.pace_renewal().await;
        match parties.client.renew(secret).await {
            Ok(()) => self.renew(Party::Client, parties, broker).await.map(|()| true),
            Err(_) => send(broker, &wire::update_secret(&[])).await.map(|()| false),
        }
    }

    /// The broker always gets both credentials as they are now. The client's expiry is a fixed time in its assertion
    /// and the proxy's belongs to its secret, so sending one again never extends it.
    async fn renew(&self, by: Party, parties: &mut Parties, broker: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let renewal = parties.proxy.borrow_and_update().renewal(&parties.client.assertion());
        self.renewing.lock().push_back(by);
        send(broker, &wire::update_secret(renewal.expose())).await
    }

    /// From the broker to the client. Returns why the proxy must close the connection, unless the broker has.
    async fn outward(
        &self,
        mut input: Inbox<impl AsyncRead + Unpin>,
        client: &mut (impl AsyncWrite + Unpin),
        stopping: &mut watch::Receiver<bool>,
    ) -> io::Result<Option<&'static str>> {
        const WATCHED: &[MethodId] = &[MethodId::UPDATE_SECRET_OK, MethodId::CLOSE, MethodId::CLOSE_OK];
        let mut is_closed = false;
        let mut stop = pin!(async { stopping.wait_for(|stopping| *stopping).await.is_ok() });
        let why = loop {
            let (plain, next) = wire::scan(input.bytes(), self.tuning.frame_max, WATCHED);
            let (shown, hidden) = match next {
                Next::Method(MethodId::UPDATE_SECRET_OK, length) if self.finish_renewal() == Party::Proxy => {
                    (0, length)
                }
                Next::Method(id, length) => {
                    is_closed |= id != MethodId::UPDATE_SECRET_OK;
                    (length, 0)
                }
                Next::More | Next::BadHead => (0, 0),
            };
            send(client, &input.bytes()[..plain + shown]).await?;
            input.consume(plain + shown + hidden);
            if plain + shown > 0 {
                self.metrics.bytes_to_clients.inc_by((plain + shown) as u64);
            }
            match next {
                Next::Method(..) => {}
                Next::BadHead => break "the broker sent a frame that cannot be relayed",
                Next::More => tokio::select! {
                    biased;
                    _ = &mut stop => break "the proxy is shutting down",
                    () = self.login_ended.notified() => break LOGIN_ENDED,
                    read = input.fill() => if read.is_err() {
                        break "the proxy lost its connection to the broker";
                    },
                },
            }
        };
        Ok((!is_closed).then_some(why))
    }

    fn finish_renewal(&self) -> Party {
        let party = self.renewing.lock().pop_front().unwrap_or(Party::Proxy);
        match party {
            Party::Client => self.metrics.client_renewals.inc(),
            Party::Proxy => self.metrics.proxy_renewals.inc(),
        };
        party
    }
}

/// Ends a while after a re-check has found something.
async fn stuck_with_news(login: &Login) -> Option<()> {
    login.next_news()?.await;
    Box::pin(sleep(LINGER)).await;
    Some(())
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    to.write_all(bytes).await?;
    to.flush().await
}

/// Sends `close`, if there is one, and hangs up. Closing with unread input would reset the connection, and the client
/// might lose the reason.
pub(crate) async fn part(mut input: Inbox<impl AsyncRead + Unpin>, mut client: impl AsyncWrite + Unpin, close: &[u8]) {
    let parting = async {
        if !close.is_empty() {
            send(&mut client, close).await?;
            input.consume(input.bytes().len());
            _ = timeout(PARTING, input.fill()).await;
        }
        client.shutdown().await?;
        input.drain().await;
        io::Result::Ok(())
    };
    _ = timeout(2 * PARTING, parting).await;
}
