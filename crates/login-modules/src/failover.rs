//! Several servers that give the same answers. One is asked until it fails, and then the next.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};
use wardmq_sasl::{Outage, SetupError};

use crate::backend::Server;

/// The option `url`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "must be a URL, or a list of URLs")]
pub(crate) enum Urls {
    One(String),
    Several(Vec<String>),
}

pub(crate) struct Servers<T> {
    list: Vec<Member<T>>,
    /// Who is asked first. It moves only on a failure, so a server that hangs is waited for once.
    current: AtomicUsize,
    /// Just short of the chain's, so that the log can name the server.
    limit: Duration,
}

/// A server, and what the module keeps for it.
pub(crate) struct Member<T> {
    pub(crate) address: Server,
    pub(crate) own: T,
}

impl<T> Servers<T> {
    pub(crate) fn new(
        urls: Urls,
        schemes: [&str; 2],
        timeout: Duration,
        prepare: impl Fn(&Server) -> Result<T, SetupError>,
    ) -> Result<Self, SetupError> {
        let urls = match urls {
            Urls::One(url) => vec![url],
            Urls::Several(urls) if urls.is_empty() => return Err(SetupError::option("url", "the list is empty")),
            Urls::Several(urls) => urls,
        };
        let member = |url: &String| {
            let address = Server::parse("url", url, schemes)?;
            Ok(Member { own: prepare(&address)?, address })
        };
        let list = urls.iter().map(member).collect::<Result<_, SetupError>>()?;
        Ok(Self { list, current: AtomicUsize::new(0), limit: timeout.mul_f32(0.95) })
    }

    /// Starts the clock, and waits for one of `turns`.
    pub(crate) async fn call<'a>(&'a self, turns: &'a Semaphore) -> Result<Call<'a, T>, Outage> {
        let deadline = Instant::now() + self.limit;
        let Ok(turn) = timeout_at(deadline, turns.acquire()).await else {
            let server = &self.list[self.current.load(Relaxed)].address;
            return Err(Outage::new("timed out behind other requests").context(server.label()));
        };
        Ok(Call { servers: self, at: self.current.load(Relaxed), deadline, _turn: turn? })
    }
}

/// The dealings of one login or re-check with the servers.
pub(crate) struct Call<'a, T> {
    servers: &'a Servers<T>,
    at: usize,
    deadline: Instant,
    _turn: SemaphorePermit<'a>,
}

impl<'a, T> Call<'a, T> {
    /// The first answer of any server. Each has an equal share of the time that is left.
    pub(crate) async fn any<A, F>(&mut self, ask: impl Fn(&'a Member<T>) -> F) -> Result<A, Outage>
    where
        F: Future<Output = Result<A, Outage>>,
    {
        let (list, mut failures) = (&self.servers.list, Vec::new());
        for untried in (1..=list.len()).rev() {
            match self.within(self.time_left() / untried as u32, ask(&list[self.at])).await {
                Ok(answer) => return Ok(answer),
                Err(outage) => failures.push(outage.to_string()),
            }
            self.at = (self.at + 1) % list.len();
        }
        Err(Outage::new(failures.join("; ")))
    }

    /// Goes on with the server that has just answered, for work that must not be repeated on another.
    pub(crate) async fn same<A>(&self, work: impl Future<Output = Result<A, Outage>>) -> Result<A, Outage> {
        self.within(self.time_left(), work).await
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    async fn within<A>(&self, limit: Duration, work: impl Future<Output = Result<A, Outage>>) -> Result<A, Outage> {
        let late = |_| Outage::new(format_args!("timed out after {} ms", limit.as_millis()));
        let (outcome, Servers { list, current, .. }) = (timeout(limit, work).await, self.servers);
        // A request that has spent its time in the queue says nothing about the server.
        let had_a_chance = outcome.is_ok() || limit >= self.servers.limit / (2 * list.len() as u32);
        outcome.map_err(late).flatten().map_err(|outage| {
            let (server, next) = (list[self.at].address.label(), (self.at + 1) % list.len());
            if had_a_chance && next != self.at && current.compare_exchange(self.at, next, Relaxed, Relaxed).is_ok() {
                let next = list[next].address.label();
                tracing::warn!(server, next, cause = ?outage.to_string(), "a login server has failed");
            }
            outage.context(server)
        })
    }
}
