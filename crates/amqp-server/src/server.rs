//! Serving AMQP clients, and stopping.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::DuplexStream;
use wardmq_broker::{Broker, Client, refuse};
use wardmq_protocol::Refusal;
use wardmq_transport::Stream;

use crate::connection;
use crate::link::{ConnectionRef, Order};
use crate::registry::Registry;
use crate::session::Shared;

/// How long a shutdown waits for clients to answer its close.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
const INSIDE_BUFFER: usize = 128 << 10;

/// All AMQP connections to one broker. Clones are the same server.
#[derive(Clone)]
pub struct Server {
    shared: Arc<Shared>,
    /// Every connection holds it for reading, so taking it for writing waits for the last to end.
    serving: Arc<tokio::sync::RwLock<()>>,
}

impl Server {
    /// `audit` is told who deletes or purges something durable.
    pub fn new(broker: Broker, audit: Option<wardmq_audit::Audit>) -> Self {
        Self { shared: Arc::new(Shared { broker, audit, connections: Registry::default() }), serving: Arc::default() }
    }

    /// What it serves.
    pub fn broker(&self) -> &Broker {
        &self.shared.broker
    }

    /// Serves one client that has logged in, until its connection ends.
    pub fn serve(&self, client: wardmq_transport::Greeted) -> impl Future<Output = ()> + Send + use<> {
        let (server, client) = (self.clone(), Box::new(client));
        async move {
            let Ok(_serving) = server.serving.try_read() else { return };
            connection::serve(&server.shared, client).await;
        }
    }

    /// Opens a connection for a shovel or a federation link, which then meets every check that a client's does. What
    /// it returns begins with `connection.open-ok`, and has the default limits.
    pub fn connect_inside(&self, relay: Client, name: &str) -> Result<DuplexStream, Refusal> {
        let serving = Arc::clone(&self.serving).try_read_owned().map_err(|_| refuse::shutting_down())?;
        let (near, far) = tokio::io::duplex(INSIDE_BUFFER);
        let connection = connection::open_inside(&self.shared, relay, name, Stream::Right(Box::new(far)))?;
        tokio::spawn(async move {
            _ = connection.serve().await;
            drop(serving);
        });
        Ok(near)
    }

    /// Closes all connections with 320, and waits a moment for them to end. The broker is the caller's to close.
    pub async fn shutdown(&self) {
        self.shared.broker.begin_stopping();
        self.shared.connections.all().iter().for_each(|each| each.0.order(Order::Close(0, refuse::shutting_down())));
        _ = tokio::time::timeout(SHUTDOWN_GRACE, self.serving.write()).await;
    }

    /// The open connections of a namespace, in no order. The caller filters them by `connections:get`.
    pub fn connections(&self, namespace: &str) -> Vec<ConnectionRef> {
        self.shared.connections.of(namespace)
    }

    /// The connection whose client has this id.
    pub fn connection(&self, namespace: &str, id: u64) -> Option<ConnectionRef> {
        self.shared.connections.find(namespace, id)
    }
}
