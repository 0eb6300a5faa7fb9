//! Exchanges: what one is, and how each type finds the bindings that match.

mod hash;
mod headers;
mod members;
mod table;
mod topic;

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use wardmq_access::{Acl, Kind, Resource};
use wardmq_protocol::{Refusal, Table};

use self::hash::HashOn;
pub(crate) use self::table::{Pattern, RoutingTable};
use crate::arguments::Arguments;
use crate::delay::Delay;
use crate::namespace::Namespace;
use crate::policy::PolicyState;
use crate::refuse;
use crate::route::NamedRoute;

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
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) spec: ExchangeSpec,
    pub(crate) acl: ArcSwap<Acl>,
    pub(crate) alternate: ArcSwapOption<NamedRoute>,
    pub(crate) policy: Mutex<PolicyState>,
    pub(crate) delay: Option<Delay>,
}

/// An exchange as a client declares it.
#[derive(Clone, Default)]
pub(crate) struct ExchangeSpec {
    pub(crate) kind: String,
    pub(crate) durable: bool,
    pub(crate) auto_delete: bool,
    pub(crate) internal: bool,
    pub(crate) arguments: Table,
}

/// What the type and the arguments mean.
pub(crate) struct ExchangeConfig {
    pub(crate) routing: Routing,
    pub(crate) delays: bool,
    pub(crate) alternate: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Routing {
    Direct,
    Fanout,
    Topic,
    Headers,
    Hash(HashOn),
}

impl Routing {
    pub(crate) fn of_plain_type(kind: &str) -> Option<Self> {
        match kind {
            "direct" => Some(Self::Direct),
            "fanout" => Some(Self::Fanout),
            "topic" => Some(Self::Topic),
            "headers" => Some(Self::Headers),
            _ => None,
        }
    }
}

impl Exchange {
    pub(crate) fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|(name, _)| **name == *self.name)
    }
}

impl ExchangeSpec {
    pub(crate) fn config(&self, of: &impl Resource) -> Result<ExchangeConfig, Refusal> {
        let arguments = Arguments { table: &self.arguments, of };
        let delays = self.kind == DELAYED;
        let kind = match delays {
            true => arguments.name("x-delayed-type")?.ok_or_else(|| {
                arguments.invalid("x-delayed-type", "it must name the exchange type that routes after the delay")
            })?,
            false => &self.kind,
        };
        let routing = match Routing::of_plain_type(kind) {
            Some(routing) => routing,
            None if kind == "x-consistent-hash" => Routing::Hash(HashOn::parse(&arguments)?),
            None => return Err(refuse::precondition(format_args!("unknown exchange type '{kind}'"))),
        };
        Ok(ExchangeConfig { routing, delays, alternate: arguments.name("alternate-exchange")?.map(Arc::from) })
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
        Arguments { table: &self.arguments, of: existing }.match_those_of(&current.arguments, &COMPARED_ARGUMENTS)
    }
}

impl Resource for Exchange {
    fn kind(&self) -> Kind {
        Kind::Exchanges
    }

    fn namespace(&self) -> &str {
        &self.namespace.name
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        Some(self.acl.load_full())
    }
}
