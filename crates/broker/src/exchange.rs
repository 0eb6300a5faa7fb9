//! An exchange: how it is declared, and the messages that a delayed-message exchange holds back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use wardmq_access::{Acl, Kind, Resource};
use wardmq_message_store::Log;
use wardmq_protocol::{Refusal, Table};

use crate::arguments::{Arguments, read_stored};
use crate::controls::Controls;
use crate::dedup::{self, Deduplication, KeyMemory};
use crate::delayed::Delayed;
use crate::matching::{HashOn, Hops, Routing};
use crate::meter::InflowMeter;
use crate::refuse;
use crate::stirring::Listed;

const DELAYED: &str = "x-delayed-message";
const COMPARED_ARGUMENTS: [&str; 4] = ["alternate-exchange", "x-delayed-type", "hash-header", "hash-property"];

/// The exchanges that every namespace has, with their types.
pub(crate) const BUILT_IN: [(&str, &str); 5] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
];

pub(crate) struct Exchange {
    pub(crate) id: u64,
    /// Its place in the topology, which another may take once it is deleted.
    pub(crate) slot: u32,
    pub(crate) name: Arc<str>,
    pub(crate) namespace: Arc<str>,
    pub(crate) spec: ExchangeOptions,
    pub(crate) controls: Controls,
    pub(crate) delay: Option<Delay>,
    /// By its arguments and its policy. It changes only under the topology's write lock.
    pub(crate) deduplication: ArcSwapOption<Deduplication>,
    /// Whether that is set, which routing can read without a locked instruction.
    pub(crate) deduplicates: AtomicBool,
    pub(crate) keys: Mutex<KeyMemory>,
    pub(crate) inflow: InflowMeter,
    pub(crate) listed: Listed,
}

/// An exchange to declare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExchangeOptions {
    /// Its type.
    pub kind: String,
    /// Whether it outlives a restart.
    pub durable: bool,
    /// Whether it goes with its last binding.
    pub auto_delete: bool,
    /// Whether only other exchanges may publish to it.
    pub internal: bool,
    /// Its arguments.
    pub arguments: Table,
}

/// What the type and the arguments mean.
pub(crate) struct ExchangeConfig {
    pub(crate) routing: Routing,
    pub(crate) delays: bool,
    pub(crate) alternate: Option<Arc<str>>,
    pub(crate) deduplication: Option<Arc<Deduplication>>,
}

pub(crate) struct Delay {
    pub(crate) log: Log,
    /// Only the timer locks it.
    pub(crate) due: Mutex<Delayed>,
}

impl Exchange {
    pub(crate) fn holds_messages(&self) -> bool {
        self.delay.as_ref().is_some_and(|delay| !delay.log.is_empty())
    }

    pub(crate) fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|(name, _)| **name == *self.name)
    }
}

impl ExchangeOptions {
    pub(crate) fn config(&self, of: &impl Resource) -> Result<ExchangeConfig, Refusal> {
        self.config_with(&Arguments { table: &self.arguments, of })
    }

    pub(crate) fn stored_config(&self, of: &impl Resource) -> Result<ExchangeConfig, Refusal> {
        read_stored(&self.arguments, &[&dedup::ARGUMENTS], of, |table| self.config_with(&Arguments { table, of }))
    }

    fn config_with(&self, arguments: &Arguments<impl Resource>) -> Result<ExchangeConfig, Refusal> {
        let delays = self.kind == DELAYED;
        let kind = match delays {
            true => arguments.name("x-delayed-type")?.ok_or_else(|| {
                arguments.invalid("x-delayed-type", "it must name the exchange type that routes after the delay")
            })?,
            false => &self.kind,
        };
        let routing = match Routing::of_plain_type(kind) {
            Some(routing) => routing,
            None if kind == "x-consistent-hash" => Routing::Hash(HashOn::parse(arguments)?),
            None if kind == "x-federation-upstream" => Routing::Federation(Hops::parse(arguments)?),
            None => return Err(refuse::precondition(format_args!("unknown exchange type '{kind}'"))),
        };
        let alternate = arguments.name("alternate-exchange")?.map(Arc::from);
        Ok(ExchangeConfig { routing, delays, alternate, deduplication: Deduplication::read(arguments)? })
    }

    pub(crate) fn check_repeats(&self, current: &Self, existing: &impl Resource) -> Result<(), Refusal> {
        let fields = [
            ("type", self.kind == current.kind),
            ("durable", self.durable == current.durable),
            ("auto_delete", self.auto_delete == current.auto_delete),
            ("internal", self.internal == current.internal),
        ];
        if let Some((field, _)) = fields.iter().find(|(_, same)| !same) {
            return Err(refuse::inequivalent(field, existing));
        }
        let arguments = Arguments { table: &self.arguments, of: existing };
        [COMPARED_ARGUMENTS, dedup::ARGUMENTS]
            .iter()
            .try_for_each(|keys| arguments.match_those_of(&current.arguments, keys))
    }
}

impl Resource for Exchange {
    fn kind(&self) -> Kind {
        Kind::Exchanges
    }

    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        Some(self.controls.acl.load_full())
    }
}
