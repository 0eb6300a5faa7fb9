//! Finding resources, routes and policies. Nothing here asks for a right: callers show what their actor may see.

use wardmq_access::{Actor, Kind, Resource, Target};

use crate::broker::Broker;
use crate::observer::RouteInfo;
use crate::policy::{PolicyInfo, PolicySpec};
use crate::resource::ResourceRef;
use crate::route;
use crate::route::RightsChange;

impl Broker {
    /// A queue or an exchange by name, whether it exists or not.
    pub fn resource(&self, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
        match self.services.namespace(namespace).and_then(|namespace| namespace.read().resource(kind, name)) {
            Some(resource) => ResourceRef::of(&resource),
            None => ResourceRef::named(&Target::new(kind, namespace, name)),
        }
    }

    /// Every queue and exchange of a namespace, in no order.
    pub fn resources(&self, namespace: &str) -> Vec<ResourceRef> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        namespace.read().resources().map(|resource| ResourceRef::of(&resource)).collect()
    }

    /// The queues and exchanges of a namespace that went by themselves, and whose owners and grants are remembered.
    pub fn remembered(&self, namespace: &str) -> Vec<ResourceRef> {
        let Some(found) = self.services.namespace(namespace) else { return Vec::new() };
        found.read().all_remembered().map(|kept| ResourceRef::named(&kept.target(namespace))).collect()
    }

    /// As [`resource`](Self::resource), with the owner and grants that are remembered if it is not there.
    pub fn resource_or_remembered(&self, kind: Kind, namespace: &str, name: &str) -> ResourceRef {
        let Some(found) = self.services.namespace(namespace) else { return self.resource(kind, namespace, name) };
        found.read().current(kind, name)
    }

    /// The suspended routes of a namespace.
    pub fn suspended_routes(&self, namespace: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        route::suspended(&self.services, &namespace)
    }

    /// The live routes that a change would suspend.
    pub fn would_suspend(&self, change: RightsChange) -> Vec<RouteInfo> {
        let mut namespaces = self.services.namespaces();
        namespaces.retain(|namespace| change.rights.namespace(&namespace.name).is_some());
        namespaces.retain(|namespace| change.acl.is_none_or(|(resource, _)| *resource.namespace() == *namespace.name));
        namespaces.iter().flat_map(|namespace| route::would_suspend(&self.services, namespace, change)).collect()
    }

    /// Every route of a namespace.
    pub fn routes(&self, namespace: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        route::list(&self.services, &namespace)
    }

    /// The bindings that lead to one queue or exchange.
    pub fn bindings_to(&self, kind: Kind, namespace: &str, name: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let topology = namespace.read();
        let Some(destination) = topology.resource(kind, name) else { return Vec::new() };
        topology
            .bindings_to(&destination)
            .map(|binding| binding.info(&self.services.access, namespace.revision()))
            .collect()
    }

    /// The bindings that lead from one exchange.
    pub fn bindings_from(&self, namespace: &str, exchange: &str) -> Vec<RouteInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let topology = namespace.read();
        let Some(source) = topology.exchange(exchange) else { return Vec::new() };
        topology
            .bindings_from(source)
            .map(|binding| binding.info(&self.services.access, namespace.revision()))
            .collect()
    }

    /// One policy as it was given, with its authors.
    pub fn policy(&self, namespace: &str, name: &str) -> Option<(PolicySpec, Vec<Actor>)> {
        let policy = self.services.namespace(namespace)?.read().policy(name).cloned()?;
        Some((policy.spec.clone(), policy.authors().iter().cloned().collect()))
    }

    /// A namespace's policies, the highest priority first.
    pub fn policies(&self, namespace: &str) -> Vec<PolicyInfo> {
        let Some(namespace) = self.services.namespace(namespace) else { return Vec::new() };
        let topology = namespace.read();
        let resources: Vec<_> = topology.resources().collect();
        topology.policies().iter().map(|policy| policy.info(&self.services.access, &resources)).collect()
    }
}
