//! What an actor may see of a namespace's topology, in the form that an import takes.

use std::collections::HashSet;

use serde_json::json;
use wardmq_access::{Actor, Kind, Resource, op};
use wardmq_broker::{Declaration, Reach, ResourceRef, RouteInfo, RouteKind};

use crate::resources::describe;
use crate::service::Admin;
use crate::table::{self, Object};
use crate::topology::{
    BUILT_IN_EXCHANGES, BindingEntry, ExchangeEntry, PolicyEntry, QueueEntry, RESERVED_PREFIX, Topology,
};
use crate::visibility::Visibility;

const ROUTE_ARGUMENTS: [&str; 3] = ["x-dead-letter-exchange", "x-dead-letter-routing-key", "alternate-exchange"];

impl Admin {
    /// A classic queue says that it is one wherever it would otherwise be made anew as another type.
    pub(crate) fn arguments_to_export(&self, resource: &ResourceRef) -> Object {
        match resource.declaration() {
            Some(Declaration::Queue(_, options)) => {
                let mut arguments = table::to_json(options.arguments.view());
                if self.access().policy().namespace(resource.namespace()).is_some_and(|it| !it.queue_type.is_classic())
                {
                    arguments.entry("x-queue-type").or_insert("classic".into());
                }
                arguments
            }
            Some(Declaration::Exchange(_, options)) => table::to_json(options.arguments.view()),
            _ => Object::new(),
        }
    }

    /// Also returns the routes and policies that it leaves out. Its entries name the namespace as `vhost`.
    pub fn export_topology(&self, who: &Actor, namespace: &str, vhost: Option<String>) -> (Topology, Vec<String>) {
        let (mut file, mut omitted) = (Topology::default(), Vec::new());
        // An import gives each route the importer's rights, so only those that carry every message are exported.
        let routes = self.broker().routes(namespace);
        let is_limited = |route: &&RouteInfo| route.reach != Reach::All && route.policy.is_none();
        let is_argument = |route: &&RouteInfo| route.kind != RouteKind::Binding;
        let limited = routes.iter().filter(is_limited).filter(is_argument);
        let limited: HashSet<_> = limited.map(|route| (route.source.kind(), route.source.name())).collect();
        let arguments_of = |resource: &ResourceRef| {
            let mut arguments = self.arguments_to_export(resource);
            if limited.contains(&(resource.kind(), resource.name())) {
                arguments.retain(|key, _| !ROUTE_ARGUMENTS.contains(&key.as_str()));
            }
            arguments
        };

        let mut resources = self.broker().resources(namespace);
        resources.retain(|resource| !resource.name().is_empty() && !resource.name().starts_with(RESERVED_PREFIX));
        resources.sort_by(|a, b| a.name().cmp(b.name()));
        let mut shown: HashSet<_> = BUILT_IN_EXCHANGES.iter().map(|name| (Kind::Exchanges, *name)).collect();
        for resource in &resources {
            let Ok(permit) = self.access().check_quietly::<op::Get, _>(who, resource.clone()) else { continue };
            let (vhost, name) = (vhost.clone(), resource.name().into());
            if let Some(queue) = self.broker().queue_info(&permit).filter(|queue| !queue.exclusive) {
                let (durable, auto_delete, arguments) = (queue.durable, queue.auto_delete, arguments_of(resource));
                file.queues.push(QueueEntry { vhost, name, durable, auto_delete, arguments });
            } else if let Some(exchange) = self.broker().exchange_info(&permit) {
                let (durable, auto_delete, internal) = (exchange.durable, exchange.auto_delete, exchange.internal);
                let (kind, arguments) = (exchange.kind, arguments_of(resource));
                file.exchanges.push(ExchangeEntry { vhost, name, kind, durable, auto_delete, internal, arguments });
            } else {
                continue;
            }
            shown.insert((resource.kind(), resource.name()));
        }

        let is_shown = |end: &ResourceRef| shown.contains(&(end.kind(), end.name()));
        let has_shown_target = |route: &RouteInfo| is_shown(&route.target) && self.may_get(who, &route.target);
        let mut bindings: Vec<_> = routes
            .iter()
            .filter(|route| route.kind == RouteKind::Binding && route.reach == Reach::All)
            .filter(|route| is_shown(&route.source) && has_shown_target(route))
            .map(|route| BindingEntry {
                vhost: vhost.clone(),
                source: route.source.name().into(),
                destination: route.target.name().into(),
                destination_type: route.target.kind().singular().into(),
                routing_key: route.key.clone().unwrap_or_default(),
                arguments: table::to_json(route.arguments.view()),
            })
            .collect();
        bindings.sort_by_cached_key(|binding| json!([binding.source, binding.destination, binding]).to_string());
        file.bindings.extend(bindings);
        let left_out = routes
            .iter()
            .filter(is_limited)
            .filter(|route| is_shown(&route.source) && (is_argument(route) || has_shown_target(route)));
        omitted.extend(
            left_out.map(|route| format!("the route from {} to {:?}", describe(&route.source), route.target.name())),
        );

        let policies = Visibility::of(self, who).policies(namespace);
        let cut_off: HashSet<_> =
            routes.iter().filter(|route| !route.is_live()).flat_map(|route| &route.policy).collect();
        let (policies, suspended): (Vec<_>, Vec<_>) =
            policies.partition(|policy| policy.suspended_on == 0 && !cut_off.contains(&policy.spec.name));
        let named = suspended.iter().map(|policy| format!("policy {:?} in namespace {namespace:?}", policy.spec.name));
        omitted.extend(named);
        file.policies.extend(policies.into_iter().map(|policy| PolicyEntry::of(policy.spec, vhost.clone())));
        let caps = Visibility::of(self, who).operator_policies(namespace);
        file.operator_policies.extend(caps.map(|spec| PolicyEntry::of(spec, vhost.clone())));
        (file, omitted)
    }
}
