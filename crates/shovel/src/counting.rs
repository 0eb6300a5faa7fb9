//! Asking another broker how much its queues hold. Its HTTP API would answer with figures that are seconds old.

use wardmq_protocol::client::Request;

use crate::address::Address;
use crate::connection::{Caller, Connection};
use crate::failure::Failure;

/// What a queue holds now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Depth {
    /// The messages that wait for a consumer.
    pub ready: u32,
    /// Its consumers.
    pub consumers: u32,
}

/// A connection to one virtual host, which only looks.
pub struct Counter(Connection);

impl Counter {
    /// The name that its connection gives.
    pub const NAME: &str = "wardmq migrate";

    /// No error holds the password.
    pub async fn connect(uri: &str) -> Result<Self, Failure> {
        let caller = Caller { inside: None, name: Self::NAME.into(), large_room: Default::default(), only_queue: None };
        caller.connect(&[Address::parse(uri).map_err(Failure::new)?]).await.map(Self)
    }

    /// `None` if there is no such queue.
    pub async fn depth(&mut self, queue: &str) -> Result<Option<Depth>, Failure> {
        let found = self.0.find(Request::FindQueue(queue)).await;
        found.map(|found| found.map(|reply| Depth { ready: reply.messages, consumers: reply.consumers }))
    }

    /// Takes its leave, so that the other broker logs no lost connection.
    pub async fn close(self) {
        self.0.close().await;
    }
}
