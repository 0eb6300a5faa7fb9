//! What shovels and federation links need to know and to note. Nothing here asks for a right.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use wardmq_access::{Actor, Kind, Resource};
use wardmq_protocol::{Refusal, Table};

use crate::broker::Broker;
use crate::catalog;
use crate::controls::Reach;
use crate::edit::Edit;
use crate::judge::Judge;
use crate::observer::RouteInfo;
use crate::parameter::{Parameter, ParameterInfo};
use crate::policy::PolicySpec;
use crate::queue::Wait;
use crate::resource::QueueOrExchange;
use crate::route;
use crate::topology::Topology;

/// A queue or an exchange on which a policy for federation is in force.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Federated {
    /// Queues or exchanges.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// The keys of that policy.
    pub definition: Arc<Table>,
}

impl Broker {
    /// Changes whenever a parameter may have, or the topology or the rights around one.
    pub fn watch_links(&self) -> watch::Receiver<()> {
        self.services.links_may_change.subscribe()
    }

    /// In no order.
    pub fn namespaces_with_parameters(&self) -> Vec<String> {
        let all = self.services.namespaces().into_iter();
        all.filter(|it| !it.read().parameters.is_empty()).map(|it| it.name.to_string()).collect()
    }

    /// The parameters of a namespace, by component and name.
    pub fn parameters(&self, namespace: &str) -> Vec<ParameterInfo> {
        self.described_parameters(namespace, |topology| topology.parameters.values().cloned().collect())
    }

    /// One of them.
    pub fn parameter(&self, namespace: &str, component: &str, name: &str) -> Option<ParameterInfo> {
        self.described_parameters(namespace, |it| Vec::from_iter(it.parameter(component, name).cloned())).pop()
    }

    fn described_parameters(
        &self,
        namespace: &str,
        choose: impl FnOnce(&Topology) -> Vec<Arc<Parameter>>,
    ) -> Vec<ParameterInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let (chosen, mut described) = (choose(&namespace.read()), Vec::new());
        for parameter in &chosen {
            let ends = parameter.spec.ends().filter(|end| *end.namespace != *namespace.name);
            let found =
                ends.filter_map(|end| self.services.namespace(&end.namespace)?.read().resource(end.kind(), &end.name));
            *parameter.elsewhere.lock() = found.collect();
        }
        namespace.visit(
            |_| chosen,
            |topology, it| {
                let authors: Vec<_> = it.authors().iter().cloned().collect();
                let holds = |author: &&Actor| {
                    it.reach_of(Judge::now(&self.services.access), topology, author) != Reach::Nothing
                };
                described.push(ParameterInfo {
                    id: it.id,
                    namespace: Arc::clone(&it.namespace),
                    spec: Arc::clone(&it.spec),
                    entitled: authors.iter().filter(holds).cloned().collect(),
                    authors,
                    progress: it.progress.lock().clone(),
                });
            },
        );
        described
    }

    /// Stores what a parameter's link has to know at its next start. It also holds for one that has replaced it.
    pub fn note_progress(&self, of: &ParameterInfo, progress: String) {
        let Some(namespace) = self.services.namespace(&of.namespace) else { return };
        // Whatever else writes this entry holds the lock for writing.
        let topology = namespace.read();
        if let Some(parameter) = topology.parameter(&of.spec.component, &of.spec.name) {
            *parameter.progress.lock() = Some(progress);
            let entry = catalog::parameter_entry(parameter);
            self.services.store.begin().put(&entry.key, &entry.value);
        }
    }

    /// Deletes a shovel that has done its work, unless it has been replaced.
    pub fn finish_parameter(&self, done: &ParameterInfo) {
        let Some(namespace) = self.services.namespace(&done.namespace) else { return };
        Edit::tidy(&self.services, &namespace, |edit| {
            let parameter =
                edit.parameter(&done.spec.component, &done.spec.name).filter(|it| it.id == done.id).cloned();
            parameter.inspect(|parameter| edit.delete_parameter(parameter));
        });
    }

    /// The shovels of a namespace that have both ends on this broker.
    pub fn shovel_routes(&self, namespace: &str) -> Vec<RouteInfo> {
        self.services
            .namespace(namespace)
            .map(|namespace| route::shovels(&self.services, &namespace))
            .unwrap_or_default()
    }

    /// What is federated in a namespace. A stream never is.
    pub fn federated(&self, namespace: &str) -> Vec<Federated> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let policies: Vec<_> = namespace.read().policies().iter().filter(|it| it.federates()).cloned().collect();
        let by_name: BTreeMap<_, _> =
            policies.iter().map(|it| (&*it.spec.name, (it, Arc::new(it.spec.definition.clone())))).collect();
        let resources: Vec<_> = namespace.read().resources().filter(|_| !policies.is_empty()).collect();
        let federated = resources.iter().filter_map(|resource| {
            let (policy, definition) = by_name.get(&*resource.policy()?)?;
            let can_be = match resource {
                QueueOrExchange::Queue(queue) => !queue.declared.is_stream() && queue.spec.exclusive_to.is_none(),
                QueueOrExchange::Exchange(exchange) => !exchange.spec.internal,
            };
            let is_links_own = match resource {
                QueueOrExchange::Queue(queue) => queue.spec.arguments.get("x-internal-purpose").is_some(),
                QueueOrExchange::Exchange(_) => false,
            };
            policy.governors(&self.services.access, resource).filter(|_| can_be && !is_links_own)?;
            Some(Federated { kind: resource.kind(), name: resource.name().into(), definition: Arc::clone(definition) })
        });
        federated.collect()
    }

    /// Whether a queue is empty, and has a consumer with room that is no link of another broker.
    pub fn has_demand(&self, namespace: &str, queue: &str) -> bool {
        let queue = self.services.namespace(namespace).and_then(|namespace| namespace.read().queue(queue).cloned());
        queue.filter(|queue| queue.ready() == 0).is_some_and(|queue| {
            let locked = queue.lock(&self.services.store, self.services.clock.now());
            locked.seats().any(|seat| seat.wait == Wait::Empty && seat.consumer.priority >= 0)
        })
    }

    /// A namespace's operator policies, the highest priority first.
    pub fn operator_policies(&self, namespace: &str) -> Vec<PolicySpec> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        namespace.read().operator_policies().iter().map(|policy| policy.spec.clone()).collect()
    }

    /// The name by which other brokers know this one.
    pub fn cluster_name(&self) -> String {
        self.services.globals.cluster_name()
    }

    /// The global parameters, each with its value in JSON.
    pub fn global_parameters(&self) -> BTreeMap<String, String> {
        self.services.globals.all()
    }

    /// Whether it could be set after `more` other new ones.
    pub fn check_global_parameter(&self, name: &str, value: &str, more: usize) -> Result<(), Refusal> {
        self.services.globals.check(name, Some(value), more)
    }

    /// Sets a global parameter, or with `None` deletes it. Returns whether it was there.
    pub async fn set_global_parameter(&self, name: &str, value: Option<&str>) -> Result<bool, Refusal> {
        let (was_there, lsn) = self.services.globals.set(&self.services.store, name, value)?;
        self.services.links_may_change.send_replace(());
        self.synced(lsn).await.map(|()| was_there).map_err(crate::refuse::forced)
    }
}
