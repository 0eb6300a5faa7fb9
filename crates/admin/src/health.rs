//! Health checks. Any login may ask, so their findings name nothing.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind};
use wardmq_broker::{Alarms, Client, DeleteIf, Outcome, QueueOptions, QueueType, Repeat};
use wardmq_message_store::{Pressure, Stats};
use wardmq_protocol::{Properties, PropertyFields, Publish, Refusal, Value};

use crate::error::{Error, Problem, Result};
use crate::service::Admin;
use crate::visibility::Visibility;

/// A message store that has not synced after this long counts as stuck.
const PATIENCE: Duration = Duration::from_secs(5);

/// The error says what is wrong.
pub type Finding = Result<(), String>;

/// How the queues take messages.
pub enum FlowState {
    Running,
    HeldBack,
    /// The message store has failed.
    Failed,
}

impl Admin {
    pub fn flow_state(&self) -> FlowState {
        match self.broker().store().pressure() {
            Some(Pressure::Failed) => FlowState::Failed,
            None if !self.broker().alarms().memory => FlowState::Running,
            _ => FlowState::HeldBack,
        }
    }

    /// The figures behind the alarms.
    pub fn memory_and_disk(&self, who: &Actor) -> Result<Alarms> {
        self.access().authority(who).may(Kind::Metrics, Action::Get, ALL_NAMESPACES, "")?;
        Ok(self.broker().alarms())
    }

    /// The message store's memory and disk space.
    pub fn store_figures(&self, who: &Actor) -> Result<Stats> {
        self.access().authority(who).may(Kind::Metrics, Action::Get, ALL_NAMESPACES, "")?;
        Ok(self.broker().store().stats())
    }

    pub fn is_stopping(&self) -> bool {
        self.broker().is_stopping()
    }

    /// Sends a message through a temporary queue in a namespace that the caller can open.
    pub async fn test_aliveness(&self, who: &Actor, namespace: &str) -> Result<Finding> {
        self.client(who, namespace)?.finish().await?;
        Ok(self.is_alive(namespace).await)
    }

    /// `memory` and `disk`, while publishers are held back for them.
    pub fn alarms(&self) -> Vec<&'static str> {
        let alarms = self.broker().alarms();
        [(alarms.memory, "memory"), (alarms.disk, "disk")]
            .into_iter()
            .filter_map(|(on, name)| on.then_some(name))
            .collect()
    }

    /// A watermark does not count, since consumers must reach the broker to end it.
    pub async fn require_ready(&self) -> Result<()> {
        let unready = |why: &str| Error::new(Problem::Unavailable, why);
        if self.broker().store().is_disk_full() {
            return Err(unready("the disk is full"));
        }
        self.is_in_service().await.map_err(|why| unready(&why))
    }

    /// Whether what consumers and operators do is synced. An alarm does not count, since they have to end it.
    pub async fn is_in_service(&self) -> Finding {
        if self.broker().is_stopping() || self.broker().store().pressure() == Some(Pressure::Failed) {
            return Err("the broker is stopping".into());
        }
        match timeout(PATIENCE, self.synced()).await {
            Ok(synced) => synced.map_err(|error| error.to_string()),
            Err(_) => Err(format!("the message store has not synced for {} seconds", PATIENCE.as_secs())),
        }
    }

    pub async fn is_ready_for_clients(&self) -> Finding {
        if !self.listeners().iter().any(|(protocol, _)| protocol.starts_with("amqp")) {
            return Err("no AMQP listener is open".into());
        }
        self.is_in_service().await
    }

    /// The reason names none, since the caller may not know of them.
    pub async fn namespaces_run(&self) -> Finding {
        self.is_in_service().await?;
        let exists = |name: &str| self.access().policy().namespaces().any(|(known, _)| known == name);
        let is_down = |name: &str| self.broker().client(&Actor::root(), name).is_err() && exists(name);
        match self.access().policy().namespaces().filter(|(name, _)| is_down(name)).count() {
            0 => Ok(()),
            down => Err(format!("{down} of the namespaces cannot be opened")),
        }
    }

    pub fn has_quorum_queue(&self) -> Result<bool> {
        let root = Actor::root();
        let mut queues = Visibility::of(self, &root).resources(Kind::Queues, None)?;
        Ok(queues
            .any(|queue| self.broker().queue_info(&queue).is_some_and(|queue| queue.queue_type == QueueType::Quorum)))
    }

    /// It acts as root, so that a monitor needs no right to declare. The caller chooses nothing but the namespace.
    async fn is_alive(&self, namespace: &str) -> Finding {
        /// So that tests never take more than one of a namespace's queues.
        static TURN: Mutex<()> = Mutex::const_new(());
        self.is_in_service().await?;
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| error.to_string())?;
        let name = format!("aliveness-test.{}", hex::encode(random));
        let test = async {
            let _turn = TURN.lock().await;
            TestQueue::declare(self.broker().client(&Actor::root(), namespace)?, name)?.carries_a_message().await
        };
        match timeout(PATIENCE, test).await {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => Err("the test message did not arrive".into()),
            Ok(Err(refusal)) => Err(refusal.text().to_owned()),
            Err(_) => Err(format!("the test message was held back for {} seconds", PATIENCE.as_secs())),
        }
    }

    /// Waits until all that the broker has done so far is synced.
    async fn synced(&self) -> Result<()> {
        let store = self.broker().store();
        store.wait(store.latest()).await.map_err(|error| Error::internal("the message store has failed", error))
    }
}

/// Deleted when it is dropped, so also when the caller hangs up.
struct TestQueue {
    client: Client,
    name: String,
}

impl TestQueue {
    fn declare(mut client: Client, name: String) -> Result<Self, Refusal> {
        let mut options = QueueOptions::default();
        // Or a policy could send the message on to a queue that the caller may not publish to.
        options.arguments.push("x-dead-letter-exchange", Value::Str(b""));
        options.arguments.push("x-dead-letter-routing-key", Value::Str(name.as_bytes()));
        client.declare_queue(Some(&name), &options, Repeat::AsAuthor)?;
        Ok(Self { client, name })
    }

    async fn carries_a_message(mut self) -> Result<bool, Refusal> {
        let (name, mut encoded) = (self.name.as_bytes(), Vec::new());
        PropertyFields::default().encode(&mut encoded);
        let properties = Properties::parse(&encoded)?;
        let publish =
            Publish { exchange: b"", routing_key: name, mandatory: false, immediate: false, properties, body: name };
        self.client.publish(&publish).await?;
        Ok(self
            .client
            .fetch(&self.client.queue(&self.name)?, 1, Outcome::Acked)?
            .iter()
            .any(|message| message.body == name))
    }
}

impl Drop for TestQueue {
    fn drop(&mut self) {
        // It is refused only if its namespace is gone, and the queue with it.
        _ = self.client.delete_queue(&self.name, DeleteIf::default());
    }
}
