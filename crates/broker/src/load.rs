//! Bringing the stored topology back at start. Nothing is written until all of it has loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::{Access, Kind, Resource, Target};
use wardmq_message_store::{Log, Recovered, Store};
use wardmq_protocol::Table;

use crate::binding::Binding;
use crate::catalog::{
    Entries, FORMAT, FORMAT_KEY, Sorted, StoredBinding, StoredDestination, StoredExchange, StoredParameter,
    StoredPolicy, StoredQueue, StoredRemembered, parameter_key, sort,
};
use crate::clock::{BrokerTime, Clock};
use crate::controls::{Controls, NamedRoute};
use crate::dedup::KeyMemory;
use crate::edit::Edit;
use crate::error::Error;
use crate::exchange::{ExchangeConfig, ExchangeOptions};
use crate::parameter::Parameter;
use crate::policy::{PolicySpec, ResourcePolicy};
use crate::queue::{Followup, Lanes, Places, QueueSpec, Retries, State, Stream};
use crate::route::Route;
use crate::services::Services;
use crate::settings::Settings;
use crate::side_log::{Role, SideLog};
use crate::topology::{NewExchange, NewQueue, Remembered, Spec};

type Why = Box<dyn std::error::Error>;
/// Also returns the unfinished intents.
pub(crate) fn load(
    store: Store,
    Recovered { catalog, logs, .. }: Recovered,
    access: Arc<Access>,
    settings: Settings,
    clock: Clock,
) -> Result<(Services, BTreeMap<String, Vec<u8>>), Error> {
    let is_new = !catalog.contains_key(FORMAT_KEY.as_bytes());
    let sorted = sort(catalog)?;
    let services =
        Services::new(store, access, settings, BrokerTime::resume(clock, sorted.clock), sorted.last_id() + 1);
    let Sorted {
        queues,
        exchanges,
        bindings,
        policies,
        parameters,
        globals,
        parked,
        side_logs,
        places,
        intents,
        remembered,
        has_single_authors,
        ..
    } = sorted;
    let mut loader = Loader {
        services: &services,
        logs: logs.into_iter().map(|log| (log.id(), log)).collect(),
        parked,
        side_logs: HashMap::default(),
        places,
        has_governed: false,
    };
    load_each("side", side_logs, |log, value| {
        let SideLog { of, role } = serde_json::from_slice(value)?;
        loader.side_logs.entry(of).or_default().push((role, log));
        Ok(())
    })?;
    load_each("queue", queues, |id, value| loader.queue(id, value))?;
    load_each("exchange", exchanges, |id, value| loader.exchange(id, value))?;
    load_each("policy", policies, |id, value| loader.policy(id, value))?;
    services.namespaces().iter().for_each(|namespace| namespace.add_built_in_exchanges(|| services.next_id()));
    load_each("binding", bindings, |id, value| loader.binding(id, value))?;
    let mut replaced = Vec::new();
    load_each("parameter", parameters, |id, value| loader.parameter(id, value).map(|old| replaced.extend(old)))?;
    let mut gone = Vec::new();
    load_each("remembered", remembered, |id, value| read_remembered(id, value).map(|kept| gone.push(kept)))?;
    if let Some(log) = loader.logs.values().find(|log| !log.is_empty()) {
        return Err(Error::Catalog {
            key: format!("log {}", log.id()),
            why: "it holds messages and has no queue".into(),
        });
    }

    let mut txn = services.store.begin();
    if is_new {
        txn.put(FORMAT_KEY.as_bytes(), FORMAT.as_bytes());
    }
    loader.logs.values().for_each(|unused| txn.drop_log(unused));
    replaced.iter().for_each(|old| txn.delete(&parameter_key(old.id)));
    services.globals.restore(globals, &mut txn);
    txn.commit();
    gone.into_iter().for_each(|(namespace, kept)| remember(&services, &namespace, kept));
    for namespace in services.namespaces() {
        namespace.add_built_in_exchanges(|| services.next_id());
        Edit::tidy(&services, &namespace, |edit| {
            if has_single_authors {
                add_teams(edit);
            }
            edit.charge_loaded();
            if loader.has_governed || !edit.policies().is_empty() || !edit.operator_policies().is_empty() {
                edit.apply_policies();
            }
            edit.forget_overdue(services.clock.now());
        });
        services.timers.review_soon(&namespace, services.clock.now());
    }
    // Last, so that an upgrade which is cut short starts again.
    if has_single_authors {
        tracing::warn!("upgraded the data folder to format {FORMAT}, which an older WardMQ cannot open");
        let mut txn = services.store.begin();
        txn.put(FORMAT_KEY.as_bytes(), FORMAT.as_bytes());
        txn.commit();
    }
    Ok((services, intents))
}

fn read_remembered(id: u64, value: &[u8]) -> Result<(String, Remembered), Why> {
    let StoredRemembered { namespace, name, exchange, durable, auto_delete, arguments, acl, creator, authors, gone_at } =
        serde_json::from_slice(value)?;
    let arguments = table(&arguments)?;
    let spec = match exchange {
        None => Spec::Queue(QueueSpec { durable, auto_delete, arguments, ..QueueSpec::default() }),
        Some(was) => {
            Spec::Exchange(ExchangeOptions { kind: was.kind, durable, auto_delete, internal: was.internal, arguments })
        }
    };
    Ok((namespace, Remembered { id, name: name.into(), spec, acl: Arc::new(acl), creator, authors, gone_at }))
}

/// Entries come oldest first. Only after a repair can two have one name, and then the newer counts.
fn remember(services: &Services, namespace: &str, kept: Remembered) {
    Edit::tidy(services, &services.stored_namespace(namespace), |edit| {
        let kind = kept.spec.kind();
        edit.forget_remembered(kind, &kept.name);
        let (is_taken, name) = (edit.resource(kind, &kept.name).is_some(), Arc::clone(&kept.name));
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

fn load_each(kind: &str, entries: Entries, mut load: impl FnMut(u64, &[u8]) -> Result<(), Why>) -> Result<(), Error> {
    entries.into_iter().try_for_each(|(id, value)| {
        load(id, &value).map_err(|why| Error::Catalog { key: format!("{kind}/{id:016x}"), why: why.to_string() })
    })
}

fn table(hex: &str) -> Result<Table, Why> {
    Ok(Table::from_bytes(hex::decode(hex)?)?)
}

struct Loader<'a> {
    services: &'a Services,
    /// Those that nothing has claimed yet.
    logs: HashMap<u64, Log>,
    parked: Entries,
    /// By the id of what they belong to.
    side_logs: HashMap<u64, Vec<(Role, u64)>>,
    places: BTreeMap<u64, Vec<(String, Vec<u8>)>>,
    /// Whether a queue or an exchange was stored under a policy.
    has_governed: bool,
}

impl Loader<'_> {
    fn claim(&mut self, log: u64) -> Result<Log, Why> {
        Ok(self.logs.remove(&log).ok_or_else(|| format!("its log {log} is missing"))?)
    }

    fn claim_side_logs(&mut self, of: u64) -> Result<Vec<(Role, Log)>, Why> {
        let all = self.side_logs.remove(&of).unwrap_or_default();
        all.into_iter().map(|(role, log)| Ok((role, self.claim(log)?))).collect()
    }

    /// What a queue has besides its entry and the logs that are named there.
    fn restore(&mut self, id: u64, queue: &Target, lanes: &Lanes, state: &mut State) -> Result<(), Why> {
        let mut side_logs = self.claim_side_logs(id)?;
        // Retries lie in the lanes.
        side_logs.sort_by_key(|(role, _)| *role == Role::Retries);
        for (role, log) in side_logs {
            match role {
                Role::Priority(level) if lanes.restore(level, log.clone()) => {}
                Role::Priority(level) => return Err(format!("it has no place for a log of priority {level}").into()),
                Role::Keys => state.keys = KeyMemory::stored_in(Some(log)),
                Role::Retries => {
                    let (retries, outcome) = Retries::restore(log, lanes, self.services.clock.now());
                    if let Err(error) = outcome {
                        let (namespace, queue) = (queue.namespace(), queue.name());
                        tracing::error!(?namespace, ?queue, %error, "cannot read when retries are due, so they are due now");
                    }
                    state.retries = Some(Box::new(retries));
                }
            }
        }
        if let Some(stream) = &mut state.stream {
            let mut places = Places::default();
            for (name, value) in self.places.remove(&id).unwrap_or_default() {
                places.restore(id, &name, &value, &self.services.memory)?;
            }
            **stream = Stream::new(lanes.at(0).bounds().end, places);
        }
        Ok(())
    }

    fn queue(&mut self, id: u64, value: &[u8]) -> Result<(), Why> {
        let stored: StoredQueue = serde_json::from_slice(value)?;
        let (services, name) = (self.services, stored.name.as_str());
        let arguments = table(&stored.arguments)?;
        let spec = QueueSpec { durable: true, auto_delete: stored.auto_delete, arguments, ..QueueSpec::default() };
        let target = Target::new(Kind::Queues, &stored.namespace, name);
        let config = spec.stored_config(&target)?;
        if stored.logs.len() != usize::from(config.max_priority) + 1 {
            return Err("it does not have one log for each priority".into());
        }
        let lanes =
            Lanes::new(stored.logs.iter().map(|&log| self.claim(log)).collect::<Result<_, _>>()?, config.is_graded());
        let parked = self.parked.remove(&id).map(|value| self.claim(serde_json::from_slice(&value)?)).transpose()?;
        if let Some(creator) = &stored.creator {
            _ = services.queue_counts.take(creator, None);
        }
        self.has_governed |= stored.policy.is_some();
        let (now, has_parked) = (services.clock.now(), parked.is_some());
        let mut state = State::new(&config, now, parked);
        self.restore(id, &target, &lanes, &mut state)?;
        let new = NewQueue {
            id,
            name,
            controls: Controls::new(
                stored.acl,
                stored.dead_letter_authors.and_then(|authors| config.dead_letter_route(authors)),
                stored.policy,
            ),
            spec,
            config,
            creator: stored.creator,
            lanes,
            state,
        };
        let namespace = services.stored_namespace(&stored.namespace);
        let (queue, mut followup) = (namespace.write().insert_queue(new), Followup::default());
        let mut locked = queue.lock(&services.store, now);
        if has_parked || !queue.lanes.iter().all(Log::is_empty) {
            // Finding out when it is next due takes a read of the disk, and may write. The timer's first visit does it.
            locked.wake_at(now, &mut followup);
        } else {
            locked.advance(&mut followup);
        }
        drop(locked);
        services.timers.arm_queues(&namespace, &mut followup);
        Ok(())
    }

    fn exchange(&mut self, id: u64, value: &[u8]) -> Result<(), Why> {
        let stored: StoredExchange = serde_json::from_slice(value)?;
        let (services, name) = (self.services, stored.name.as_str());
        let spec = ExchangeOptions {
            kind: stored.kind,
            durable: true,
            auto_delete: stored.auto_delete,
            internal: stored.internal,
            arguments: table(&stored.arguments)?,
        };
        let config = spec.stored_config(&Target::new(Kind::Exchanges, &stored.namespace, name))?;
        let alternate = stored
            .alternate_authors
            .zip(config.alternate.clone())
            .map(|(authors, to)| NamedRoute::new(authors, to, None));
        let delay = stored.delay_log.map(|log| self.claim(log)).transpose()?;
        self.has_governed |= stored.policy.is_some();
        let controls = Controls::new(stored.acl, alternate, stored.policy);
        let namespace = services.stored_namespace(&stored.namespace);
        let (keys, ExchangeConfig { routing, deduplication, .. }) =
            (KeyMemory::stored_in(self.claim_side_logs(id)?.pop().map(|(_, log)| log)), config);
        let exchange = namespace.write().insert_exchange(NewExchange {
            id,
            name,
            spec,
            routing,
            controls,
            delay,
            deduplication,
            keys,
        });
        if exchange.delay.is_some() {
            services.timers.release_at(&namespace, &exchange, 0);
        }
        Ok(())
    }

    fn policy(&self, id: u64, value: &[u8]) -> Result<(), Why> {
        let StoredPolicy { namespace, name, pattern, apply_to, priority, definition, authors, is_operator } =
            serde_json::from_slice(value)?;
        let spec = PolicySpec { name, pattern, apply_to, priority, definition: table(&definition)?, is_operator };
        let policy = Arc::new(ResourcePolicy::stored(id, &namespace, spec, authors)?);
        self.services.stored_namespace(&namespace).write().insert_policy(policy);
        Ok(())
    }

    /// Returns an older one of its name, which only a repair can leave.
    fn parameter(&self, id: u64, value: &[u8]) -> Result<Option<Arc<Parameter>>, Why> {
        let StoredParameter { namespace, spec, authors, progress } = serde_json::from_slice(value)?;
        let parameter = Arc::new(Parameter::new(id, &namespace, spec, authors, progress));
        Ok(self.services.stored_namespace(&namespace).write().insert_parameter(parameter))
    }

    fn binding(&self, id: u64, value: &[u8]) -> Result<(), Why> {
        let stored: StoredBinding = serde_json::from_slice(value)?;
        let arguments = table(&stored.arguments)?;
        let namespace = self.services.stored_namespace(&stored.namespace);
        // A binding between two built-in exchanges can be all that is stored of its namespace.
        if namespace.read().exchange(&stored.source).is_none() {
            namespace.add_built_in_exchanges(|| self.services.next_id());
        }
        let mut topology = namespace.write();
        let source = topology.exchange(&stored.source).cloned().ok_or("its source is missing")?;
        let destination = match &stored.destination {
            StoredDestination::Queue(name) => topology.resource(Kind::Queues, name),
            StoredDestination::Exchange(name) => topology.resource(Kind::Exchanges, name),
        };
        let destination = destination.ok_or("its destination is missing")?;
        Ok(topology.insert_binding(&Binding::new(id, source, destination, &stored.key, arguments, stored.authors))?)
    }
}

/// For the upgrade from format 1. Makes each route what it would be had its author repeated it now: if it is live, it gains the team as an author.
fn add_teams(edit: &mut Edit) {
    for route in Route::all_in(edit).collect::<Vec<_>>() {
        let authors = route.authors();
        let with_team = authors
            .iter()
            .next()
            .filter(|maker| !maker.is_pinned())
            .and_then(|maker| route.repeated_by(&edit.services.access, edit, maker));
        edit.set_authors(&route, with_team.unwrap_or(authors));
    }
    edit.resources().collect::<Vec<_>>().iter().for_each(|resource| edit.store_resource(resource));
}
