//! Finding out what a list of declarations would be refused for, without changing anything.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use wardmq_access::{Actor, Kind, Target};
use wardmq_protocol::{Refusal, Table};

use crate::binding::BindingName;
use crate::client::{BindingSpec, Declaration};
use crate::exchange::{BUILT_IN, Routing, RoutingTable};
use crate::policy::{MAX_POLICIES, Policy};
use crate::session::not_default;
use crate::topology::{Load, Topology, check_free_name};
use crate::{Broker, Settings, refuse};

impl Broker {
    /// The index and the refusal of each declaration that is invalid, or at odds with what exists or comes before it.
    /// The namespace need not exist yet. Rights, and users' and namespaces' own limits, are not looked at.
    pub fn check_declarations(&self, namespace: &str, declarations: &[Declaration]) -> Vec<(usize, Refusal)> {
        let (existing, empty) = (self.core.namespace(namespace), Topology::default());
        let guard = existing.as_ref().map(|existing| existing.read());
        let topology = guard.as_deref().unwrap_or(&empty);
        let mut rehearsal = Rehearsal {
            namespace,
            topology,
            settings: &self.core.settings,
            planned: HashMap::default(),
            bindings: HashSet::default(),
            load: topology.load(),
            policies: topology.policies().len(),
        };
        let outcomes = declarations.iter().map(|declaration| rehearsal.check(declaration));
        outcomes.enumerate().filter_map(|(index, outcome)| Some((index, outcome.err()?))).collect()
    }
}

struct Rehearsal<'a> {
    namespace: &'a str,
    topology: &'a Topology,
    settings: &'a Settings,
    planned: HashMap<(Kind, &'a str), &'a Declaration>,
    /// The source, destination, key and arguments of each new one.
    bindings: HashSet<(&'a str, Kind, &'a str, &'a str, &'a Table)>,
    load: Load,
    policies: usize,
}

impl<'a> Rehearsal<'a> {
    fn target(&self, kind: Kind, name: &'a str) -> Target<'a> {
        Target::new(kind, self.namespace, name)
    }

    fn check(&mut self, declaration: &'a Declaration) -> Result<(), Refusal> {
        let (kind, name, load) = match declaration {
            Declaration::Queue(name, options) => {
                let spec = options.spec(name)?;
                let load = match self.topology.queue(name) {
                    Some(queue) => spec.check_repeats(&queue.spec, queue).map(|()| Load::default())?,
                    None => {
                        check_free_name("queue", name)?;
                        let config = spec.config(&self.target(Kind::Queues, name))?;
                        Load::of_queue(name, &spec.arguments, config.max_priority)
                    }
                };
                (Kind::Queues, name, load)
            }
            Declaration::Exchange(name, options) => {
                let spec = options.spec(not_default(name)?)?;
                let load = match self.topology.exchange(name) {
                    Some(exchange) => spec.check_repeats(&exchange.spec, exchange).map(|()| Load::default())?,
                    None => {
                        check_free_name("exchange", name)?;
                        spec.config(&self.target(Kind::Exchanges, name))?;
                        Load::of_exchange(name, &spec.arguments)
                    }
                };
                (Kind::Exchanges, name, load)
            }
            Declaration::Binding(binding) => return self.check_binding(binding),
            Declaration::Policy(spec) => {
                Policy::new(0, self.namespace, spec.clone(), &Actor::root())?;
                self.policies += usize::from(self.topology.policies().iter().all(|other| other.spec.name != spec.name));
                return if self.policies > MAX_POLICIES { Err(refuse::too_many_policies()) } else { Ok(()) };
            }
        };
        match self.planned.entry((kind, name)) {
            Entry::Occupied(first) if *first.get() != declaration => {
                Err(refuse::precondition(format_args!("'{name}' is declared twice, in different ways")))
            }
            Entry::Occupied(_) => Ok(()),
            Entry::Vacant(place) => {
                place.insert(declaration);
                self.add(load)
            }
        }
    }

    fn add(&mut self, more: Load) -> Result<(), Refusal> {
        self.load.check_room(more, self.settings, self.namespace)?;
        self.load += more;
        Ok(())
    }

    fn check_binding(&mut self, binding: &'a BindingSpec) -> Result<(), Refusal> {
        let ends = binding.ends()?;
        ends.check_not_default()?;
        let is_there = match ends.kind {
            Kind::Queues => {
                self.topology.queue(ends.destination).is_some()
                    || self.planned.contains_key(&(ends.kind, ends.destination))
            }
            _ => self.routing_of(ends.destination).is_some(),
        };
        if !is_there {
            return Err(refuse::not_found(&self.target(ends.kind, ends.destination)));
        }
        let source = self.target(Kind::Exchanges, ends.source);
        let routing = self.routing_of(ends.source).ok_or_else(|| refuse::not_found(&source))?;
        let (table, arguments) = (RoutingTable::new(routing), &binding.arguments);
        table.pattern(&source, ends.key, arguments)?;
        let existing_ends = self.topology.exchange(ends.source).zip(self.topology.node(ends.kind, ends.destination));
        let exists = existing_ends.is_some_and(|(source, destination)| {
            self.topology.binding(&BindingName::new(source, &destination, ends.key, arguments.clone())).is_some()
        });
        if exists || !self.bindings.insert((ends.source, ends.kind, ends.destination, ends.key, arguments)) {
            return Ok(());
        }
        self.add(Load::of_binding(ends.key, arguments, table.is_topic()))
    }

    fn routing_of(&self, exchange: &'a str) -> Option<Routing> {
        let spec = match (self.topology.exchange(exchange), self.planned.get(&(Kind::Exchanges, exchange))) {
            (Some(existing), _) => existing.spec.clone(),
            (None, Some(Declaration::Exchange(name, options))) => options.spec(name).ok()?,
            _ => return Routing::of_plain_type(BUILT_IN.iter().find(|(name, _)| *name == exchange)?.1),
        };
        Some(spec.config(&self.target(Kind::Exchanges, exchange)).ok()?.routing)
    }
}
