//! Bringing the stored topology back at start. Nothing is written until all of it has loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::{Access, Kind, Target};
use wardmq_message_store::{Log, Recovered, Store};
use wardmq_protocol::Table;

use super::{
    CLOCK_KEY, FORMAT, FORMAT_KEY, StoredBinding, StoredDestination, StoredExchange, StoredPolicy, StoredQueue,
    StoredRemembered, upgrade,
};
use crate::binding::Binding;
use crate::clock::{Clock, Reading};
use crate::core::Core;
use crate::error::Error;
use crate::exchange::ExchangeSpec;
use crate::policy::{Policy, PolicySpec};
use crate::queue::{QueueSpec, State};
use crate::route::NamedRoute;
use crate::settings::Settings;
use crate::timers::Job;
use crate::topology::{NewExchange, NewQueue, Remembered, Spec};

type Why = Box<dyn std::error::Error>;
pub(super) type Entries = BTreeMap<u64, Vec<u8>>;

#[derive(Default)]
pub(super) struct Sorted {
    clock: Reading,
    has_single_authors: bool,
    pub(super) remembered: Entries,
    pub(super) queues: Entries,
    pub(super) exchanges: Entries,
    pub(super) bindings: Entries,
    pub(super) policies: Entries,
    pub(super) parked: Entries,
    pub(super) intents: BTreeMap<String, Vec<u8>>,
}

impl Sorted {
    pub(super) fn last_id(&self) -> u64 {
        let kinds = [&self.queues, &self.exchanges, &self.bindings, &self.policies, &self.remembered];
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
    let Sorted { queues, exchanges, bindings, policies, parked, intents, remembered, has_single_authors, .. } = sorted;
    let mut loader = Loader { core: &core, logs: logs.into_iter().map(|log| (log.id(), log)).collect(), parked };
    load_each("queue", queues, |id, value| loader.queue(id, value))?;
    load_each("exchange", exchanges, |id, value| loader.exchange(id, value))?;
    load_each("policy", policies, |id, value| loader.policy(id, value))?;
    core.namespaces().iter().for_each(|namespace| namespace.add_built_in_exchanges(&core));
    load_each("binding", bindings, |id, value| loader.binding(id, value))?;
    let mut gone = Vec::new();
    load_each("remembered", remembered, |id, value| read_remembered(id, value).map(|kept| gone.push(kept)))?;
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
    gone.into_iter().for_each(|(namespace, kept)| remember(&core, &namespace, kept));
    for namespace in core.namespaces() {
        namespace.add_built_in_exchanges(&core);
        namespace.tidy(&core, |edit| {
            if has_single_authors {
                upgrade::add_teams(edit);
            }
            edit.apply_policies();
            edit.forget_overdue(core.clock.now());
        });
    }
    // Last, so that an upgrade which is cut short starts again.
    if has_single_authors {
        tracing::warn!("upgraded the data folder to format {FORMAT}, which an older WardMQ cannot open");
        let mut txn = core.store.begin();
        txn.put(FORMAT_KEY.as_bytes(), FORMAT.as_bytes());
        txn.commit();
    }
    Ok((core, intents))
}

fn read_remembered(id: u64, value: &[u8]) -> Result<(String, Remembered), Why> {
    let StoredRemembered { namespace, name, exchange, durable, auto_delete, arguments, acl, creator, authors, gone_at } =
        serde_json::from_slice(value)?;
    let arguments = table(&arguments)?;
    let spec = match exchange {
        None => Spec::Queue(QueueSpec { durable, auto_delete, arguments, ..QueueSpec::default() }),
        Some(was) => {
            Spec::Exchange(ExchangeSpec { kind: was.kind, durable, auto_delete, internal: was.internal, arguments })
        }
    };
    Ok((namespace, Remembered { id, name: name.into(), spec, acl: Arc::new(acl), creator, authors, gone_at }))
}

/// Entries come oldest first. Only after a repair can two have one name, and then the newer counts.
fn remember(core: &Core, namespace: &str, kept: Remembered) {
    core.stored_namespace(namespace).tidy(core, |edit| {
        let kind = kept.spec.kind();
        edit.forget_remembered(kind, &kept.name);
        let (is_taken, name) = (edit.node(kind, &kept.name).is_some(), Arc::clone(&kept.name));
        if kept.gone_at.is_some() {
            edit.insert_remembered(kept)
        } else {
            edit.remember(kept)
        }
        if is_taken {
            edit.forget_remembered(kind, &name);
        }
    });
}

pub(super) fn sort(mut catalog: BTreeMap<Vec<u8>, Vec<u8>>) -> Result<Sorted, Error> {
    let format = catalog.remove(FORMAT_KEY.as_bytes()).unwrap_or_else(|| FORMAT.into());
    let has_single_authors = format == upgrade::ONE_AUTHOR_FORMAT.as_bytes();
    if !has_single_authors && format != FORMAT.as_bytes() {
        return Err(Error::NewerFormat { found: String::from_utf8_lossy(&format).into() });
    }
    let mut sorted = Sorted { has_single_authors, ..Sorted::default() };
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
            "remembered" => &mut sorted.remembered,
            "parked" => &mut sorted.parked,
            "intent" => {
                sorted.intents.insert(name.into(), value);
                continue;
            }
            _ => return Err(unknown()),
        };
        entries.insert(u64::from_str_radix(name, 16).map_err(|_| unknown())?, value);
    }
    if has_single_authors {
        let Sorted { queues, exchanges, bindings, policies, .. } = &mut sorted;
        [queues, exchanges, bindings, policies].into_iter().for_each(upgrade::rename_fields);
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
            dead_letter_route: stored.dead_letter_authors.and_then(|authors| config.dead_letter_route(authors)),
            spec,
            config,
            creator: stored.creator,
            acl: stored.acl,
            lanes,
            state: State::new(now, parked),
        };
        let namespace = core.stored_namespace(&stored.namespace);
        let (queue, _) = namespace.edit(core, |edit| edit.insert_queue(&namespace, new));
        queue.policy.lock().governed_by = stored.policy;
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
        let alternate =
            stored.alternate_authors.zip(config.alternate).map(|(authors, to)| NamedRoute::new(authors, to, None));
        let delay = stored.delay_log.map(|log| self.claim(log)).transpose()?;
        let new = NewExchange { id, name, spec, routing: config.routing, acl: stored.acl, alternate, delay };
        let namespace = core.stored_namespace(&stored.namespace);
        let (exchange, _) = namespace.edit(core, |edit| edit.insert_exchange(&namespace, new));
        exchange.policy.lock().governed_by = stored.policy;
        if exchange.delay.is_some() {
            core.timers.arm(id, 0, Job::Delay(Arc::downgrade(&exchange)));
        }
        Ok(())
    }

    fn policy(&self, id: u64, value: &[u8]) -> Result<(), Why> {
        let StoredPolicy { namespace, name, pattern, apply_to, priority, definition, authors } =
            serde_json::from_slice(value)?;
        let spec = PolicySpec { name, pattern, apply_to, priority, definition: table(&definition)? };
        let policy = Arc::new(Policy::stored(id, &namespace, spec, authors)?);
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
            edit.insert_binding(&Binding::new(
                id,
                source,
                destination,
                &stored.key,
                arguments,
                pattern,
                stored.authors,
            ));
            Ok(())
        });
        restored.0
    }
}
