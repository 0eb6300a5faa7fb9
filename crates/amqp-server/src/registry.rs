//! The open connections of each namespace, within the limits on them and on their channels.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::{Access, Actor};
use wardmq_broker::{Tally, refuse};
use wardmq_protocol::Refusal;

use crate::link::ConnectionRef;

#[derive(Default)]
pub(crate) struct Registry {
    by_namespace: Mutex<HashMap<Arc<str>, HashMap<u64, ConnectionRef>>>,
    by_user: Tally,
    channels_by_user: Tally,
}

impl Registry {
    pub(crate) fn join(&self, connection: &ConnectionRef, access: &Access) -> Result<(), Refusal> {
        let (policy, namespace, actor) = (access.policy(), &connection.0.namespace, connection.actor());
        let mut by_namespace = self.by_namespace.lock();
        let count = by_namespace.get(namespace).map_or(0, HashMap::len);
        let limit = policy.namespace(namespace).and_then(|settings| settings.limits.connections);
        if let Some(limit) = limit.filter(|&limit| count >= limit as usize) {
            return Err(refuse::not_allowed(format_args!(
                "connection limit ({limit}) of vhost '{namespace}' is reached"
            )));
        }
        if let Some(user) = actor.subject()
            && let Err(limit) = self.by_user.take(user, policy.limits_of(user).connections)
        {
            let name = actor.name();
            return Err(refuse::not_allowed(format_args!("connection limit ({limit}) of user '{name}' is reached")));
        }
        by_namespace.entry(Arc::clone(namespace)).or_default().insert(connection.id(), connection.clone());
        Ok(())
    }

    pub(crate) fn leave(&self, connection: &ConnectionRef) {
        let mut by_namespace = self.by_namespace.lock();
        let Some(connections) = by_namespace.get_mut(connection.namespace()) else { return };
        if connections.remove(&connection.id()).is_some() {
            connection.actor().subject().into_iter().for_each(|user| self.by_user.give_back(user));
        }
        if connections.is_empty() {
            by_namespace.remove(connection.namespace());
        }
    }

    /// Counts one more channel of the user, over all their connections.
    pub(crate) fn count_channel(&self, actor: &Actor, access: &Access) -> Result<(), Refusal> {
        let Some(user) = actor.subject() else { return Ok(()) };
        self.channels_by_user.take(user, access.policy().limits_of(user).channels).map_err(|limit| {
            refuse::not_allowed(format_args!("channel limit ({limit}) of user '{}' is reached", actor.name()))
        })
    }

    pub(crate) fn forget_channel(&self, actor: &Actor) {
        actor.subject().into_iter().for_each(|user| self.channels_by_user.give_back(user));
    }

    pub(crate) fn find(&self, namespace: &str, id: u64) -> Option<ConnectionRef> {
        self.by_namespace.lock().get(namespace)?.get(&id).cloned()
    }

    pub(crate) fn of(&self, namespace: &str) -> Vec<ConnectionRef> {
        self.by_namespace.lock().get(namespace).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    pub(crate) fn all(&self) -> Vec<ConnectionRef> {
        self.by_namespace.lock().values().flat_map(HashMap::values).cloned().collect()
    }
}
