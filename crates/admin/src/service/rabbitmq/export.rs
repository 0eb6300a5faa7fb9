//! What an actor may see, as a definitions file. It holds no password hashes.

use std::collections::HashSet;

use serde_json::json;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Resource, op};
use wardmq_broker::{Reach, ResourceRef, RouteInfo, RouteKind, Totals};
use wardmq_protocol::Table;
use wardmq_user_store::Namespace;

use super::accounts::is_dev_guest;
use super::definitions::{
    BindingEntry, Definitions, ExchangeEntry, Named, Parameter, PermissionEntry, PolicyEntry, QueueEntry,
    TopicPermissionEntry, UserEntry, VhostEntry, limits_to_json,
};
use super::topology::{BUILT_IN_EXCHANGES, RESERVED_PREFIX};
use crate::error::{Error, Problem, Result};
use crate::rabbit::table;
use crate::service::Admin;
use crate::service::resources::describe;

const ROUTE_ARGUMENTS: [&str; 3] = ["x-dead-letter-exchange", "x-dead-letter-routing-key", "alternate-exchange"];

impl Admin {
    /// The namespaces that `who` may inspect, or holds any right to a resource in.
    pub(crate) fn vhosts(&self, who: &Actor) -> Vec<Namespace> {
        self.user_store()
            .directory()
            .namespaces()
            .filter(|namespace| self.shows_vhost(who, namespace.name()))
            .cloned()
            .collect()
    }

    /// One that may not be seen is missing.
    pub(crate) fn vhost(&self, who: &Actor, name: &str) -> Result<Namespace> {
        let found = self.user_store().directory().namespace(name).ok().filter(|_| self.shows_vhost(who, name)).cloned();
        found.ok_or_else(|| Error::new(Problem::NotFound, format_args!("there is no namespace {name:?}")))
    }

    fn shows_vhost(&self, who: &Actor, name: &str) -> bool {
        let holds_any = |resource: &ResourceRef| self.access().check_quietly::<op::Touch, _>(who, resource).is_ok();
        self.access().authority(who).allows(Kind::Namespaces, Action::Get, ALL_NAMESPACES, name)
            || self.broker().resources(name).iter().any(holds_any)
    }

    /// Only for someone who may see every queue that goes into them.
    pub(crate) fn vhost_totals(&self, who: &Actor, name: &str) -> Option<Totals> {
        let is_hidden = |resource: &ResourceRef| {
            resource.kind() == Kind::Queues && self.access().check_quietly::<op::Get, _>(who, resource).is_err()
        };
        (!self.broker().resources(name).iter().any(is_hidden)).then(|| self.broker().totals(name))
    }

    pub(crate) fn definitions(&self, who: &Actor) -> Result<Definitions> {
        self.may_export(who)?;
        let (mut file, directory) = (Definitions::default(), self.user_store().directory());
        for account in self.accounts(who).into_iter().filter(|account| !is_dev_guest(who, &account.name, &directory)) {
            let name = account.name;
            file.permissions.extend(account.permissions.into_iter().map(|given| PermissionEntry::of(&name, given)));
            file.topic_permissions
                .extend(account.topic_permissions.into_iter().map(|given| TopicPermissionEntry::of(&name, given)));
            let entry = UserEntry {
                tags: Some(account.tags),
                limits: Some(limits_to_json(account.limits)),
                ..UserEntry::default()
            };
            file.users.push(Named { name, entry });
        }
        for namespace in self.vhosts(who) {
            self.add_contents(who, &namespace, Some(namespace.name().into()), &mut file);
            let name = namespace.name().into();
            let entry = VhostEntry {
                description: Some(namespace.description),
                tags: Some(namespace.tags),
                ..VhostEntry::default()
            };
            file.vhosts.push(Named { name, entry });
        }
        Ok(file)
    }

    /// Its entries name no namespace, so it can be imported into another.
    pub(crate) fn vhost_definitions(&self, who: &Actor, name: &str) -> Result<Definitions> {
        let mut file = Definitions::default();
        self.add_contents(who, &self.vhost(who, name)?, None, &mut file);
        Ok(file)
    }

    fn add_contents(&self, who: &Actor, namespace: &Namespace, vhost: Option<String>, file: &mut Definitions) {
        let limits = limits_to_json(namespace.settings.limits);
        if !limits.is_empty() {
            let (component, name) = ("vhost-limits".into(), "limits".into());
            file.parameters.push(Parameter { component, name, vhost: vhost.clone(), value: limits.into() });
        }

        // An import gives each route the importer's rights, so only those that carry every message are exported.
        let routes = self.broker().routes(namespace.name());
        let is_limited = |route: &&RouteInfo| route.reach != Reach::All && route.policy.is_none();
        let is_argument = |route: &&RouteInfo| route.kind != RouteKind::Binding;
        let limited: HashSet<_> = routes
            .iter()
            .filter(is_limited)
            .filter(is_argument)
            .map(|route| (route.source.kind(), route.source.name()))
            .collect();
        let arguments_of = |resource: &ResourceRef, arguments: &Table| {
            let mut arguments = table::to_json(arguments.view());
            if limited.contains(&(resource.kind(), resource.name())) {
                arguments.retain(|key, _| !ROUTE_ARGUMENTS.contains(&key.as_str()));
            }
            arguments
        };

        let mut resources = self.broker().resources(namespace.name());
        resources.retain(|resource| !resource.name().is_empty() && !resource.name().starts_with(RESERVED_PREFIX));
        resources.sort_by(|a, b| a.name().cmp(b.name()));
        let mut shown: HashSet<_> = BUILT_IN_EXCHANGES.iter().map(|name| (Kind::Exchanges, *name)).collect();
        for resource in &resources {
            let Ok(permit) = self.access().check_quietly::<op::Get, _>(who, resource.clone()) else { continue };
            let (vhost, name) = (vhost.clone(), resource.name().into());
            if let Some(queue) = self.broker().queue_info(&permit).filter(|queue| !queue.exclusive) {
                let (durable, auto_delete, arguments) =
                    (queue.durable, queue.auto_delete, arguments_of(resource, &queue.arguments));
                file.queues.push(QueueEntry { vhost, name, durable, auto_delete, arguments });
            } else if let Some(exchange) = self.broker().exchange_info(&permit) {
                let (durable, auto_delete, internal) = (exchange.durable, exchange.auto_delete, exchange.internal);
                let arguments = arguments_of(resource, &exchange.arguments);
                file.exchanges.push(ExchangeEntry {
                    vhost,
                    name,
                    kind: exchange.kind,
                    durable,
                    auto_delete,
                    internal,
                    arguments,
                });
            } else {
                continue;
            }
            shown.insert((resource.kind(), resource.name()));
        }

        let is_shown = |end: &ResourceRef| shown.contains(&(end.kind(), end.name()));
        let may_get = |end: &ResourceRef| self.access().check_quietly::<op::Get, _>(who, end).is_ok();
        let mut bindings: Vec<_> = routes
            .iter()
            .filter(|route| route.kind == RouteKind::Binding && route.reach == Reach::All)
            .filter(|route| is_shown(&route.source) && is_shown(&route.target) && may_get(&route.target))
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
        let left_out = routes.iter().filter(is_limited).filter(|route| {
            is_shown(&route.source) && (is_argument(route) || is_shown(&route.target) && may_get(&route.target))
        });
        file.left_out.extend(
            left_out.map(|route| format!("the route from {} to {:?}", describe(&route.source), route.target.name())),
        );

        let authority = self.access().authority(who);
        let policies = self.broker().policies(namespace.name()).into_iter();
        let policies = policies
            .filter(|policy| authority.allows(Kind::Policies, Action::Get, namespace.name(), &policy.spec.name));
        let cut_off: HashSet<_> =
            routes.iter().filter(|route| !route.is_live()).flat_map(|route| &route.policy).collect();
        let (policies, suspended): (Vec<_>, Vec<_>) =
            policies.partition(|policy| policy.suspended_on == 0 && !cut_off.contains(&policy.spec.name));
        let named =
            suspended.iter().map(|policy| format!("policy {:?} in namespace {:?}", policy.spec.name, namespace.name()));
        file.left_out.extend(named);
        file.policies.extend(policies.into_iter().map(|policy| PolicyEntry {
            vhost: vhost.clone(),
            apply_to: json!(policy.spec.apply_to).as_str().map(Into::into),
            definition: table::to_json(policy.spec.definition.view()),
            priority: policy.spec.priority,
            name: policy.spec.name,
            pattern: policy.spec.pattern,
        }));
    }
}
