//! Bringing the stored topology back at start. Nothing is written until all of it has loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::{Access, Actor, Kind, Target};
use wardmq_message_store::{Log, Recovered, Store};
use wardmq_protocol::Table;

use super::{
    CLOCK_KEY, FORMAT, FORMAT_KEY, StoredBinding, StoredDestination, StoredExchange, StoredPolicy, StoredQueue,
};
use crate::binding::Binding;
use crate::clock::{Clock, Reading};
use crate::core::Core;
use crate::error::Error;
use crate::exchange::ExchangeSpec;
use crate::policy::{Policy, PolicySpec};
use crate::queue::{QueueSpec, State};
use crate::settings::Settings;
use crate::standing::NamedRoute;
use crate::timers::Job;
use crate::topology::{NewExchange, NewQueue};

type Why = Box<dyn std::error::Error>;
pub(super) type Entries = BTreeMap<u64, Vec<u8>>;

#[derive(Default)]
pub(super) struct Sorted {
    clock: Reading,
    pub(super) queues: Entries,
    pub(super) exchanges: Entries,
    pub(super) bindings: Entries,
    pub(super) policies: Entries,
    pub(super) parked: Entries,
    pub(super) intents: BTreeMap<String, Vec<u8>>,
}

impl Sorted {
    pub(super) fn last_id(&self) -> u64 {
        let kinds = [&self.queues, &self.exchanges, &self.bindings, &self.policies];
        kinds.iter().filter_map(|entries| entries.keys().next_back().copied()).max().unwrap_or(0)
    }
}

/// Returns the broker's core and the unfinished intents.
pub(crate) fn load(
    store: Store,
    Recovered { catalog, logs, .. }: Recovered,
    access: Arc<Access>,
    settings: Settings,
) -> Result<(Core, BTreeMap<String, Vec<u8>>), Error> {
    let is_new = !catalog.contains_key(FORMAT_KEY.as_bytes());
    let sorted = sort(catalog)?;
    let core = Core::new(store, access, settings, Clock::resume(sorted.clock), sorted.last_id() + 1);
    let Sorted { queues, exchanges, bindings, policies, parked, intents, .. } = sorted;
    let mut loader = Loader { core: &core, logs: logs.into_iter().map(|log| (log.id(), log)).collect(), parked };
    load_each("queue", queues, |id, value| loader.queue(id, value))?;
    load_each("exchange", exchanges, |id, value| loader.exchange(id, value))?;
    load_each("policy", policies, |id, value| loader.policy(id, value))?;
    core.namespaces().iter().for_each(|namespace| namespace.add_built_in_exchanges(&core));
    load_each("binding", bindings, |id, value| loader.binding(id, value))?;
    core.namespaces().iter().for_each(|namespace| namespace.tidy(&core, |edit| edit.apply_policies()));
    if let Some(log) = loader.logs.values().find(|log| !log.is_empty()) {
        return Err(Error::Catalog {
            key: format!("log {}", log.id()),
            why: "it holds messages and has no queue".into(),
        });
    }

    let mut txn = core.store.begin();
    if is_new {
        txn.put(FORMAT_KEY.as_bytes(), FORMAT.as_bytes());
    }
    loader.logs.values().for_each(|unused| txn.drop_log(unused));
    txn.commit();
    Ok((core, intents))
}

pub(super) fn sort(mut catalog: BTreeMap<Vec<u8>, Vec<u8>>) -> Result<Sorted, Error> {
    if let Some(found) = catalog.remove(FORMAT_KEY.as_bytes()).filter(|found| found != FORMAT.as_bytes()) {
        return Err(Error::NewerFormat { found: String::from_utf8_lossy(&found).into() });
    }
    let mut sorted = Sorted::default();
    if let Some(value) = catalog.remove(CLOCK_KEY.as_bytes()) {
        sorted.clock = serde_json::from_slice(&value)
            .map_err(|why| Error::Catalog { key: CLOCK_KEY.into(), why: why.to_string() })?;
    }
    for (key, value) in catalog {
        let key = String::from_utf8_lossy(&key);
        let unknown = || Error::Catalog { key: key.to_string(), why: "this version knows no such entry".into() };
        let (kind, name) = key.split_once('/').ok_or_else(unknown)?;
        let entries = match kind {
            "queue" => &mut sorted.queues,
            "exchange" => &mut sorted.exchanges,
            "binding" => &mut sorted.bindings,
            "policy" => &mut sorted.policies,
            "parked" => &mut sorted.parked,
            "intent" => {
                sorted.intents.insert(name.into(), value);
                continue;
            }
            _ => return Err(unknown()),
        };
        entries.insert(u64::from_str_radix(name, 16).map_err(|_| unknown())?, value);
    }
    Ok(sorted)
}

fn load_each(kind: &str, entries: Entries, mut load: impl FnMut(u64, &[u8]) -> Result<(), Why>) -> Result<(), Error> {
    entries.into_iter().try_for_each(|(id, value)| {
        load(id, &value).map_err(|why| Error::Catalog { key: format!("{kind}/{id:016x}"), why: why.to_string() })
    })
}

fn table(hex: &str) -> Result<Table, Why> {
    Ok(Table::from_bytes(hex::decode(hex)?)?)
}

/// A closed route that only names its policy. Applying the policies replaces it.
fn stand_in(policy: String) -> NamedRoute {
    NamedRoute::new(Actor::root(), "".into(), None).of_policy(&policy, false)
}

struct Loader<'a> {
    core: &'a Core,
    /// Those that nothing has claimed yet.
    logs: HashMap<u64, Log>,
    parked: Entries,
}

impl Loader<'_> {
    fn claim(&mut self, log: u64) -> Result<Log, Why> {
        Ok(self.logs.remove(&log).ok_or_else(|| format!("its log {log} is missing"))?)
    }

    fn queue(&mut self, id: u64, value: &[u8]) -> Result<(), Why> {
        let stored: StoredQueue = serde_json::from_slice(value)?;
        let (core, name) = (self.core, stored.name.as_str());
        let arguments = table(&stored.arguments)?;
        let spec = QueueSpec { durable: true, auto_delete: stored.auto_delete, arguments, ..QueueSpec::default() };
        let config = spec.config(&Target::new(Kind::Queues, &stored.namespace, name))?;
        if stored.logs.len() != usize::from(config.max_priority) + 1 {
            return Err("it does not have one log for each priority".into());
        }
        let lanes = stored.logs.iter().map(|&log| self.claim(log)).collect::<Result<_, _>>()?;
        let parked = self.parked.remove(&id).map(|value| self.claim(serde_json::from_slice(&value)?)).transpose()?;
        if let Some(creator) = &stored.creator {
            _ = core.quotas.queues.take(creator, None);
        }
        let now = core.clock.now();
        let new = NewQueue {
            id,
            name,
            dead_letter_route: stored
                .dead_letter_author
                .and_then(|author| config.dead_letter_route(author))
                .or(stored.route_policy.map(stand_in)),
            spec,
            config,
            creator: stored.creator,
            acl: stored.acl,
            lanes,
            state: State::new(now, parked),
        };
        let namespace = core.stored_namespace(&stored.namespace);
        let (queue, _) = namespace.edit(core, |edit| edit.insert_queue(&namespace, new));
        // The timer's first visit finds out when it is next due.
        queue.lock(core, now).wake_at(now);
        Ok(())
    }

    fn exchange(&mut self, id: u64, value: &[u8]) -> Result<(), Why> {
        let stored: StoredExchange = serde_json::from_slice(value)?;
        let (core, name) = (self.core, stored.name.as_str());
        let spec = ExchangeSpec {
            kind: stored.kind,
            durable: true,
            auto_delete: stored.auto_delete,
            internal: stored.internal,
            arguments: table(&stored.arguments)?,
        };
        let config = spec.config(&Target::new(Kind::Exchanges, &stored.namespace, name))?;
        let alternate = stored
            .alternate_author
            .zip(config.alternate)
            .map(|(author, to)| NamedRoute::new(author, to, None))
            .or(stored.route_policy.map(stand_in));
        let delay = stored.delay_log.map(|log| self.claim(log)).transpose()?;
        let new = NewExchange { id, name, spec, routing: config.routing, acl: stored.acl, alternate, delay };
        let namespace = core.stored_namespace(&stored.namespace);
        let (exchange, _) = namespace.edit(core, |edit| edit.insert_exchange(&namespace, new));
        if exchange.delay.is_some() {
            core.timers.arm(id, 0, Job::Delay(Arc::downgrade(&exchange)));
        }
        Ok(())
    }

    fn policy(&self, id: u64, value: &[u8]) -> Result<(), Why> {
        let StoredPolicy { namespace, name, pattern, apply_to, priority, definition, author } =
            serde_json::from_slice(value)?;
        let spec = PolicySpec { name, pattern, apply_to, priority, definition: table(&definition)? };
        let policy = Policy::new(id, &namespace, spec, author)?;
        self.core.stored_namespace(&namespace).tidy(self.core, |edit| edit.insert_policy(policy));
        Ok(())
    }

    fn binding(&self, id: u64, value: &[u8]) -> Result<(), Why> {
        let stored: StoredBinding = serde_json::from_slice(value)?;
        let arguments = table(&stored.arguments)?;
        let namespace = self.core.stored_namespace(&stored.namespace);
        // A binding between two built-in exchanges can be all that is stored of its namespace.
        namespace.add_built_in_exchanges(self.core);
        let restored = namespace.edit(self.core, |edit| {
            let source = edit.exchange(&stored.source).cloned().ok_or("its source is missing")?;
            let destination = match &stored.destination {
                StoredDestination::Queue(name) => edit.node(Kind::Queues, name),
                StoredDestination::Exchange(name) => edit.node(Kind::Exchanges, name),
            };
            let destination = destination.ok_or("its destination is missing")?;
            let pattern = edit.exchange_at(source.slot).1.pattern(&source, &stored.key, &arguments)?;
            edit.insert_binding(&Binding::new(id, source, destination, &stored.key, arguments, pattern, stored.author));
            Ok(())
        });
        restored.0
    }
}
