//! Finding out what a list of declarations would be refused for, without changing anything.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use wardmq_access::{Actor, Kind, Target};
use wardmq_protocol::{Refusal, Table};

use crate::arguments::Arguments;
use crate::binding::BindingName;
use crate::broker::Broker;
use crate::declaration::{BindingSpec, Declaration};
use crate::exchange::BUILT_IN;
use crate::matching::{Routing, RoutingTable};
use crate::names::{check_free_name, not_default};
use crate::policy::{PolicyRoom, ResourcePolicy};
use crate::refuse;
use crate::services::Services;
use crate::topology::{Load, Topology};

impl Broker {
    /// The index and the refusal of each declaration that is invalid, or at odds with what exists or comes before it.
    /// The namespace need not exist yet. Rights, and users' and namespaces' own limits, are not looked at.
    pub fn check_declarations(&self, namespace: &str, declarations: &[Declaration]) -> Vec<(usize, Refusal)> {
        let (existing, empty) = (self.services.namespace(namespace), Topology::default());
        let guard = existing.as_ref().map(|existing| existing.read());
        let topology = guard.as_deref().unwrap_or(&empty);
        let mut dry_run = DryRun {
            namespace,
            topology,
            services: &self.services,
            planned: HashMap::default(),
            bindings: HashSet::default(),
            load: topology.load(),
            policies: [topology.policies(), topology.operator_policies()].map(PolicyRoom::beside),
            new_parameters: 0,
        };
        let outcomes = declarations.iter().map(|declaration| dry_run.check(declaration));
        outcomes.enumerate().filter_map(|(index, outcome)| Some((index, outcome.err()?))).collect()
    }
}

struct DryRun<'a> {
    namespace: &'a str,
    topology: &'a Topology,
    services: &'a Services,
    planned: HashMap<(Kind, &'a str), &'a Declaration>,
    /// The source, destination, key and arguments of each new one.
    bindings: HashSet<(&'a str, Kind, &'a str, &'a str, &'a Table)>,
    load: Load,
    /// For ordinary policies and for operator policies.
    policies: [PolicyRoom; 2],
    new_parameters: usize,
}

impl<'a> DryRun<'a> {
    fn target(&self, kind: Kind, name: &'a str) -> Target<'a> {
        Target::new(kind, self.namespace, name)
    }

    fn check(&mut self, declaration: &'a Declaration) -> Result<(), Refusal> {
        declaration.check_names()?;
        let (kind, name, load) = match declaration {
            Declaration::Queue(name, options) => {
                let spec = self
                    .services
                    .with_default_type(options.spec(0), self.namespace, || self.topology.queue(name).cloned());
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
                not_default(name)?;
                let spec = options;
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
            Declaration::Parameter(spec) => {
                self.new_parameters += usize::from(self.topology.parameter(&spec.component, &spec.name).is_none());
                return self.topology.check_room_for_parameters(self.new_parameters);
            }
            Declaration::Binding(binding) => return self.check_binding(binding),
            Declaration::Policy(spec) => {
                return self.policies[usize::from(spec.is_operator)].take(&ResourcePolicy::new(
                    0,
                    self.namespace,
                    spec.clone(),
                    &Actor::root(),
                )?);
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
        self.load.check_room(more, &self.services.settings, self.namespace)?;
        self.load += more;
        Ok(())
    }

    fn check_binding(&mut self, binding: &'a BindingSpec) -> Result<(), Refusal> {
        binding.check_not_default()?;
        let (source_name, kind, destination, key) =
            (&*binding.source, binding.destination_kind(), &*binding.destination, &*binding.key);
        let is_there = match kind {
            Kind::Queues => {
                self.topology.queue(destination).is_some() || self.planned.contains_key(&(kind, destination))
            }
            _ => self.routing_of(destination).is_some(),
        };
        if !is_there {
            return Err(refuse::not_found(&self.target(kind, destination)));
        }
        let source = self.target(Kind::Exchanges, source_name);
        let routing = self.routing_of(source_name).ok_or_else(|| refuse::not_found(&source))?;
        let (mut table, arguments) = (RoutingTable::new(routing), &binding.arguments);
        table.insert(0, key, &Arguments { table: arguments, of: &source }, ())?;
        let existing_ends = self.topology.exchange(source_name).zip(self.topology.resource(kind, destination));
        let exists = existing_ends.is_some_and(|(source, destination)| {
            self.topology.binding(&BindingName::new(source, &destination, key, arguments.clone())).is_some()
        });
        if exists || !self.bindings.insert((source_name, kind, destination, key, arguments)) {
            return Ok(());
        }
        self.add(Load::of_binding(key, arguments, table.is_topic()))
    }

    fn routing_of(&self, exchange: &'a str) -> Option<Routing> {
        let spec = match (self.topology.exchange(exchange), self.planned.get(&(Kind::Exchanges, exchange))) {
            (Some(existing), _) => existing.spec.clone(),
            (None, Some(Declaration::Exchange(_, options))) => options.clone(),
            _ => return Routing::of_plain_type(BUILT_IN.iter().find(|(name, _)| *name == exchange)?.1),
        };
        Some(spec.config(&self.target(Kind::Exchanges, exchange)).ok()?.routing)
    }
}
