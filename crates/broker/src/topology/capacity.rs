//! How much one namespace may hold. What is stored is always loaded, so lowering a limit only refuses what is new.

use wardmq_protocol::{Refusal, Table};

use crate::refuse;
use crate::resource::QueueOrExchange;
use crate::settings::Settings;

// Estimates, in bytes, of what each part takes in memory.
const RESOURCE: usize = 2048;
const LANE: usize = 768;
const BINDING: usize = 768;
const TOPIC_WORD: usize = 512;
/// Names and arguments are held by the topology and its indexes, and in hexadecimal by the catalog.
const COPIES: usize = 4;

/// What a topology, or one part of it, counts against the limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign, derive_more::SubAssign)]
pub(crate) struct Load {
    queues: usize,
    exchanges: usize,
    bindings: usize,
    bytes: usize,
}

fn text_bytes(name: &str, arguments: &Table) -> usize {
    COPIES * (name.len() + arguments.as_bytes().len())
}

impl Load {
    /// Built-in exchanges count for nothing.
    pub(crate) fn of(resource: &QueueOrExchange) -> Self {
        match resource {
            QueueOrExchange::Queue(it) => Self::of_queue(&it.name, &it.spec.arguments, it.declared.max_priority),
            QueueOrExchange::Exchange(it) if it.is_built_in() => Self::default(),
            QueueOrExchange::Exchange(it) => Self::of_exchange(&it.name, &it.spec.arguments),
        }
    }

    pub(crate) fn of_queue(name: &str, arguments: &Table, max_priority: u8) -> Self {
        let bytes = RESOURCE + usize::from(max_priority) * LANE + text_bytes(name, arguments);
        Self { queues: 1, bytes, ..Self::default() }
    }

    pub(crate) fn of_exchange(name: &str, arguments: &Table) -> Self {
        Self { exchanges: 1, bytes: RESOURCE + text_bytes(name, arguments), ..Self::default() }
    }

    pub(crate) fn of_binding(key: &str, arguments: &Table, is_topic: bool) -> Self {
        let words = if is_topic { key.split('.').count() } else { 0 };
        Self { bindings: 1, bytes: BINDING + words * TOPIC_WORD + text_bytes(key, arguments), ..Self::default() }
    }

    pub(crate) fn queues(self) -> usize {
        self.queues
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    /// Refuses if `more` would pass a limit.
    pub(crate) fn check_room(self, more: Self, settings: &Settings, namespace: &str) -> Result<(), Refusal> {
        let limits = [
            ("queue", "max_queues", self.queues, more.queues, settings.max_queues),
            ("exchange", "max_exchanges", self.exchanges, more.exchanges, settings.max_exchanges),
            ("binding", "max_bindings", self.bindings, more.bindings, settings.max_bindings),
            ("size", "max_size", self.bytes, more.bytes, settings.max_topology_size),
        ];
        match limits.into_iter().find(|&(_, _, held, added, limit)| added > 0 && held + added > limit) {
            None => Ok(()),
            Some((what, key, _, _, limit)) => Err(refuse::precondition(format_args!(
                "{what} limit ({limit}) of vhost '{namespace}' is reached; the broker's topology.{key} sets it"
            ))),
        }
    }
}
