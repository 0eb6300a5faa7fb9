//! Parameters: the stored definitions of shovels and federation upstreams.
//!
//! The broker keeps them, and judges the ends that they have here. Another crate reads their values and runs them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wardmq_access::{Actor, Kind, Resource, Target};

use crate::controls::Authors;
use crate::resource::QueueOrExchange;

/// A queue or an exchange of this broker, at one end of a shovel. An exchange without a name stands for any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalEnd {
    /// It may be another than the shovel's own.
    pub namespace: String,
    /// Whether it is an exchange rather than a queue.
    pub is_exchange: bool,
    /// Its name.
    pub name: String,
    /// The one routing key that messages are published with, if there is one.
    pub key: Option<String>,
}

impl LocalEnd {
    /// Queues or exchanges.
    pub fn kind(&self) -> Kind {
        if self.is_exchange { Kind::Exchanges } else { Kind::Queues }
    }

    pub(crate) fn by_name(&self) -> Target<'_> {
        Target::new(self.kind(), &self.namespace, &self.name)
    }
}

/// A parameter as it is given. Its value may hold a password, so it does not print.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("{component} {name:?}")]
#[serde(deny_unknown_fields)]
pub struct ParameterSpec {
    /// What kind it is, such as `shovel`.
    pub component: String,
    /// Unique for its component and namespace.
    pub name: String,
    /// In JSON.
    pub value: String,
    /// Where it takes messages from, if that is here.
    pub source: Option<LocalEnd>,
    /// Where it puts them, if that is here.
    pub destination: Option<LocalEnd>,
    /// Whether only `admins` can answer for it, as for all that leads to another address.
    pub is_for_admins: bool,
}

impl ParameterSpec {
    pub(crate) fn leads_into(&self, it: &impl Resource) -> bool {
        self.destination
            .as_ref()
            .is_some_and(|end| (end.kind(), &*end.namespace, &*end.name) == (it.kind(), it.namespace(), it.name()))
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = &LocalEnd> {
        self.source.iter().chain(&self.destination)
    }
}

/// A parameter at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ParameterInfo {
    /// It changes with the definition.
    pub id: u64,
    /// Where it is defined.
    pub namespace: Arc<str>,
    /// As it was given.
    pub spec: Arc<ParameterSpec>,
    /// Whose rights it acts with, the earliest first.
    pub authors: Vec<Actor>,
    /// Those of them who hold the rights now.
    pub entitled: Vec<Actor>,
    /// What it has [noted](crate::Broker::note_progress) for its next start.
    pub progress: Option<String>,
}

pub(crate) struct Parameter {
    pub(crate) id: u64,
    pub(crate) namespace: Arc<str>,
    pub(crate) spec: Arc<ParameterSpec>,
    pub(crate) authors: Mutex<Authors>,
    pub(crate) progress: Mutex<Option<String>>,
    /// Its ends in other namespaces as they were last seen, since no second topology may be locked to judge it. The
    /// connections that it runs on check for themselves.
    pub(crate) elsewhere: Mutex<Vec<QueueOrExchange>>,
    pub(crate) was_live: AtomicBool,
}

impl Parameter {
    pub(crate) fn new(
        id: u64,
        namespace: &str,
        spec: ParameterSpec,
        authors: Authors,
        progress: Option<String>,
    ) -> Self {
        let (authors, progress, elsewhere) = (Mutex::new(authors), Mutex::new(progress), Mutex::default());
        Self {
            id,
            namespace: namespace.into(),
            spec: Arc::new(spec),
            authors,
            progress,
            elsewhere,
            was_live: true.into(),
        }
    }

    pub(crate) fn authors(&self) -> Authors {
        self.authors.lock().clone()
    }
}
