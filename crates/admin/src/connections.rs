//! AMQP connections and their channels. Rights on them go by the name of their user, or by a group of theirs.

use serde_json::json;
use wardmq_access::{Action, Actor, Kind, Resource, op};
use wardmq_amqp_server::{ConnectionDetails, ConnectionRef, Handshake};
use wardmq_audit::Event;
use wardmq_broker::ConsumerInfo;
use wardmq_protocol::ChannelId;
use wardmq_user_store::Directory;

use crate::error::Result;
use crate::record::unrecorded;
use crate::service::Admin;
use crate::visibility::{Visibility, Visible};

/// The rest of a longer reason is dropped, as a close frame has little more room.
const MAX_REASON_CHARS: usize = 200;

/// A connection to look at. Only [`Admin`] can close it.
#[derive(Clone)]
pub struct Connection(ConnectionRef);

impl Connection {
    pub fn name(&self) -> String {
        self.0.name()
    }

    pub fn namespace(&self) -> &str {
        self.0.namespace()
    }

    pub fn actor(&self) -> Actor {
        self.0.actor()
    }

    pub fn handshake(&self) -> &Handshake {
        self.0.handshake()
    }

    pub fn channel_count(&self) -> usize {
        self.0.channel_count()
    }

    pub fn details(&self) -> impl Future<Output = Option<ConnectionDetails>> + use<> {
        self.0.details()
    }
}

pub fn channel_name(connection: &str, number: ChannelId) -> String {
    format!("{connection} ({number})")
}

/// Whether the login rests on a password that has been replaced, and works only until the rotation ends.
pub(crate) fn uses_old_password(login: &Actor, directory: &Directory) -> bool {
    let old = directory.user(login.name()).ok().and_then(|user| user.old_password());
    old.is_some_and(|old| login.logged_in_with(&old.id()))
}

impl Visibility<'_> {
    /// Those on which the caller holds `get`, where `kind` is connections or channels.
    pub fn connections(self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Connection>> {
        let all = self.namespaces(namespace)?.into_iter().flat_map(|name| self.admin.amqp().connections(&name));
        Ok(all.map(Connection).filter(|connection| self.knows_of(kind, Action::Get, connection)).collect())
    }

    /// By name or number. A refusal would name its user, so to those with no right of this kind on it there is none.
    pub fn connection(self, kind: Kind, action: Action, name: &str) -> Option<Connection> {
        let is_named = |connection: &Connection| name.parse() == Ok(connection.0.id()) || connection.name() == name;
        self.admin.all_connections().into_iter().find(is_named).filter(|found| self.knows_of(kind, action, found))
    }

    /// Each with its connection, if the caller may see that one's channels.
    pub fn consumers(self, queue: &Visible) -> impl Iterator<Item = (ConsumerInfo, Option<Connection>)> {
        self.admin.broker().consumers(queue).into_iter().map(move |consumer| {
            let connection = self.admin.amqp().connection(queue.target().namespace(), consumer.client).map(Connection);
            (consumer, connection.filter(|found| self.knows_of(Kind::Channels, Action::Get, found)))
        })
    }

    /// Whoever answers for a queue learns who takes from it, even without a look at their connection.
    pub fn user_of(self, queue: &Visible, consumer: &ConsumerInfo) -> Option<String> {
        let found = Connection(self.admin.amqp().connection(queue.target().namespace(), consumer.client)?);
        let answers_for_it = self.admin.access().check_quietly::<op::Grant, _>(self.who, queue.target()).is_ok();
        (answers_for_it || self.knows_of(Kind::Channels, Action::Get, &found)).then(|| found.actor().name().to_owned())
    }

    /// Whether the caller holds `action` or `get` on it.
    pub(crate) fn knows_of(self, kind: Kind, action: Action, connection: &Connection) -> bool {
        let (authority, user) = (self.admin.access().authority(self.who), connection.actor());
        [Action::Get, action].iter().any(|action| authority.allows_over(kind, *action, connection.namespace(), &user))
    }
}

impl Admin {
    pub fn uses_old_password(&self, connection: &Connection) -> bool {
        uses_old_password(&connection.actor(), &self.user_store().directory())
    }

    /// Closes all of them, or none.
    pub async fn close_connections(&self, who: &Actor, connections: &[Connection], reason: &str) -> Result<()> {
        let reason = shortened(reason);
        let check = |connection| self.check_close(who, Kind::Connections, connection, &connection.name(), &reason);
        let events = connections.iter().map(check).collect::<Result<Vec<_>>>()?;
        connections.iter().for_each(|connection| connection.0.close(&reason));
        for event in events {
            self.audit().commit(event).await.map_err(unrecorded)?;
        }
        Ok(())
    }

    /// In the namespaces where the caller may see or close them.
    pub async fn close_connections_of(&self, who: &Actor, user: &str, reason: &str) -> Result<()> {
        let (mut theirs, visibility) = (self.all_connections(), Visibility::of(self, who));
        theirs
            .retain(|each| each.actor().name() == user && visibility.knows_of(Kind::Connections, Action::Close, each));
        self.close_connections(who, &theirs, reason).await
    }

    pub async fn close_channel(
        &self,
        who: &Actor,
        connection: &Connection,
        number: ChannelId,
        reason: &str,
    ) -> Result<()> {
        let (name, reason) = (channel_name(&connection.name(), number), shortened(reason));
        let event = self.check_close(who, Kind::Channels, connection, &name, &reason)?;
        connection.0.close_channel(number, &reason);
        self.audit().commit(event).await.map_err(unrecorded)
    }

    pub(crate) fn all_connections(&self) -> Vec<Connection> {
        let policy = self.access().policy();
        policy.namespaces().flat_map(|(name, _)| self.amqp().connections(name)).map(Connection).collect()
    }

    /// Returns the record of closing it.
    fn check_close(&self, who: &Actor, kind: Kind, connection: &Connection, name: &str, reason: &str) -> Result<Event> {
        let (namespace, user) = (connection.namespace(), connection.actor());
        let rule = self.access().authority(who).may_over(kind, Action::Close, namespace, &user)?;
        let event = Event::change(who, &format!("{}.close", kind.singular())).on(kind.singular(), name);
        Ok(event.in_namespace(namespace).with_rule(rule).with_details(json!({"user": user.name(), "reason": reason})))
    }
}

fn shortened(reason: &str) -> String {
    reason.chars().take(MAX_REASON_CHARS).collect()
}
