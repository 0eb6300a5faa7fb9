//! How the clients of every node's listeners reach the leader's engine. Each kind of listener gets a door when its first
//! client comes, and behind that it is served as on a standalone broker.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use wardmq_admin::Admin;
use wardmq_amqp_server::Server;
use wardmq_cluster::{Caller, Door, Entrance};
use wardmq_rabbitmq_compat::ROUTES;
use wardmq_sasl::{Logins, SetupError};
use wardmq_transport::{ConnectionLimit, Feed, Greeting, Listener, LogThrottle, Socket, Stream, Tls, serve_amqp};

use crate::config::Config;
use crate::listeners;

/// What doors need of the process.
#[derive(Clone)]
pub(super) struct Frame {
    pub(super) admin_threads: Handle,
    pub(super) connections: ConnectionLimit,
    /// The most clients that one door holds before they have logged in.
    pub(super) max_clients: usize,
    /// Those of this node, whose revocation lists hold for the clients of every node.
    pub(super) certificates: Vec<Tls>,
}

pub(super) struct Doors {
    frame: Frame,
    config: Config,
    logins: Arc<Logins>,
    admin: Admin,
    amqp: Server,
    main_threads: Handle,
    open: Mutex<(BTreeMap<Door, Feed>, JoinSet<()>)>,
    warning: LogThrottle,
}

impl Doors {
    pub(super) fn new(frame: Frame, config: Config, logins: Arc<Logins>, admin: Admin, amqp: Server) -> Self {
        let (main_threads, open, warning) = (Handle::current(), Mutex::default(), LogThrottle::default());
        Self { frame, config, logins, admin, amqp, main_threads, open, warning }
    }

    fn feed_of(&self, door: &Door) -> Result<Feed, SetupError> {
        let (feeds, tasks) = &mut *self.open.lock();
        if let Some(feed) = feeds.get(door) {
            return Ok(feed.clone());
        }
        let ((listener, feed), admin) = (Listener::fed(self.frame.max_clients), self.admin.clone());
        let watching = |authenticator| listeners::watching(authenticator, &self.frame.certificates);
        match door {
            Door::Amqp { chain, mechanisms } => {
                let (mut greeting, amqp) =
                    (Greeting::new(watching(self.logins.authenticator(chain, mechanisms)?)), self.amqp.clone());
                self.config.amqp.apply_to(&mut greeting);
                greeting.connections = self.frame.connections.clone();
                listeners::introduce(&mut greeting, amqp.broker());
                tasks.spawn_on(serve_amqp(listener, greeting, move |client| amqp.serve(client)), &self.main_threads)
            }
            Door::Http { chain } => {
                let authenticator = watching(self.logins.authenticator(chain, &[""; 0])?);
                tasks.spawn_on(
                    wardmq_http_api::serve_http(listener, authenticator, admin, ROUTES),
                    &self.frame.admin_threads,
                )
            }
            Door::Control => {
                tasks.spawn_on(wardmq_http_api::serve_as_root(listener, admin, ROUTES), &self.frame.admin_threads)
            }
        };
        feeds.insert(door.clone(), feed.clone());
        Ok(feed)
    }
}

impl Entrance for Doors {
    fn admit(&self, caller: Caller, stream: Box<dyn Socket>) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            match (self.feed_of(&caller.door), caller.peer()) {
                (Ok(feed), Some(peer)) => _ = feed.send((Stream::Right(stream), peer)).await,
                (Err(error), _) if self.warning.is_due() => {
                    tracing::error!(%error, "refused a client of another member, whose listener needs what this node lacks");
                }
                _ => {}
            }
        })
    }
}
