//! Declaring whole topologies as part of a change.

use std::collections::HashSet;

use serde_json::{Value, json};
use wardmq_access::{Access, Action, Actor, Authority, DEFAULT_NAMESPACE, Kind, Resource, Rule, Scope, SubjectName};
use wardmq_broker::{Broker, Declaration, FEDERATION_KEYS, ParameterSpec, RouteKind};
use wardmq_shovel::shown_value;

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::service::Admin;
use crate::table;
use crate::topology::{BindingEntry, PolicyEntry, Topology};

impl Admin {
    /// Whether it is worth reading the actor's file at all.
    pub fn may_import(&self, who: &Actor, namespace: Option<&str>) -> Result<()> {
        if !self.could_import(who) {
            let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE);
            self.access().authority(who).may(Kind::Scopes, Action::Update, namespace, who.name())?;
        }
        Ok(())
    }

    pub(crate) fn could_import(&self, who: &Actor) -> bool {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        directory.namespaces().any(|each| authority.allows(Kind::Scopes, Action::Update, each.name(), who.name()))
    }
}

impl Change<'_> {
    /// Checks the definition of a shovel or an upstream, for a [`Topology`].
    pub fn read_parameter(&self, at: (&str, &str, &str), value: Value) -> Result<ParameterSpec> {
        let spec = self.admin.read_parameter(self.who, at, value)?;
        spec.source
            .iter()
            .chain(&spec.destination)
            .try_for_each(|end| self.draft.namespace(&end.namespace).map(drop))?;
        Ok(spec)
    }

    /// Whether the broker has a queue or an exchange that an import can bind, which an exclusive queue is not.
    /// It asks for no right, so the answer must stay with the caller unless [`Self::declare_all`] succeeds.
    pub fn can_bind(&self, kind: Kind, namespace: &str, name: &str) -> bool {
        match self.admin.broker().resource(kind, namespace, name).declaration() {
            Some(Declaration::Queue(_, options)) => !options.exclusive,
            other => other.is_some(),
        }
    }

    /// Checks that all of it can be declared when the change commits, so it comes after the edits to users.
    /// `count` is told of each entry's list, and whether the entry is new.
    pub fn declare_all(
        &mut self,
        namespace: &str,
        mut topology: Topology,
        count: &mut dyn FnMut(&'static str, bool),
    ) -> Result<()> {
        let hint = "import it as another user, or on the broker's own machine";
        let rule = holds_everything(&self.authority, self.who, namespace)?;
        // The topology is declared after the users have changed, and the importer may be one of them.
        if self.draft.user(self.who.name()).ok() != self.admin.user_store().directory().user(self.who.name()).ok() {
            let (after, author) = (Access::new(self.draft.policy().clone()), self.who.as_author());
            holds_everything(&after.authority(&author), &author, namespace).map_err(|_| {
                Error::invalid("this file would take away rights that you need to finish importing it").hint(hint)
            })?;
        }
        let max_queues = self.draft.namespace(namespace)?.settings.limits.queues;
        let own_limit = self.who.subject().and_then(|own| self.draft.policy().limits_of(own).queues);
        if own_limit.is_some() && !topology.queues.is_empty() {
            return Err(Error::invalid("you have a limit on queues, which could stop the import half way").hint(hint));
        }
        topology.dry_run(self.admin.broker(), namespace, max_queues, count)?;
        if topology.takes_an_admin(self.admin.broker(), namespace) {
            self.admin.require_admin(self.who, "import shovels, federation or operator policies")?;
        }
        if !topology.is_empty() {
            if !self.admin.broker().store().has_room_to_move() {
                let full =
                    Error::new(Problem::Unavailable, "the broker's disk is full, which would stop the import half way");
                return Err(full.hint("consume, purge or delete to make room"));
            }
            let mut details = json!(topology);
            if let Some(parameters) = details.get_mut("parameters") {
                let shown =
                    |it: &ParameterSpec| json!({"component": it.component, "name": it.name, "value": shown_value(it)});
                *parameters = topology.parameters.iter().map(shown).collect();
            }
            self.note("definitions.import", ("namespace", namespace), rule, details).namespace = Some(namespace.into());
            self.topologies.insert(namespace.into(), topology);
        }
        Ok(())
    }
}

/// An import is not judged piece by piece: it could then be refused half way. It takes every right to the
/// namespace's resources, which is what it would take to hand those rights out.
fn holds_everything(authority: &Authority<'_>, who: &Actor, namespace: &str) -> Result<Rule> {
    let mut rule = Rule::Nothing;
    for kind in [Kind::Queues, Kind::Exchanges, Kind::Policies] {
        rule = authority.may_add_scope(&SubjectName::user(who.name()), &Scope::new(kind, None, namespace)?)?;
    }
    Ok(rule)
}

impl Topology {
    fn takes_an_admin(&self, broker: &Broker, namespace: &str) -> bool {
        let mut federating =
            self.policies.iter().filter(|it| FEDERATION_KEYS.iter().any(|key| it.definition.contains_key(*key)));
        let is_there = |entry: &PolicyEntry| {
            broker
                .policy(namespace, &entry.name)
                .is_some_and(|(old, _)| entry.declaration().ok() == Some(Declaration::Policy(old)))
        };
        !self.operator_policies.is_empty() || !self.parameters.is_empty() || !federating.all(is_there)
    }

    /// Fails on the first declaration that the broker would refuse, and counts the rest.
    /// If all is there already it empties itself, so that nothing is declared or recorded.
    fn dry_run(
        &mut self,
        broker: &Broker,
        namespace: &str,
        max_queues: Option<u32>,
        count: &mut dyn FnMut(&'static str, bool),
    ) -> Result<()> {
        let ((mut declarations, mut labels), (more, more_labels)) =
            (self.declarations()?, self.parameter_declarations());
        declarations.extend(more);
        labels.extend(more_labels);
        if let Some((position, refusal)) = broker.check_declarations(namespace, &declarations).into_iter().next() {
            return Err(Error::invalid(Error::from(refusal)).within(&labels[position]));
        }
        let existing = broker.resources(namespace);
        let mut names: HashSet<_> = existing.iter().map(|resource| (resource.kind(), resource.name())).collect();
        self.exchanges.iter().for_each(|entry| count("exchanges", names.insert((Kind::Exchanges, &entry.name))));
        let queue_count =
            |names: &HashSet<(Kind, &str)>| names.iter().filter(|(kind, _)| *kind == Kind::Queues).count();
        let before = queue_count(&names);
        self.queues.iter().for_each(|entry| count("queues", names.insert((Kind::Queues, &entry.name))));
        let after = queue_count(&names);
        if let Some(limit) = max_queues.filter(|&limit| after > before && after > limit as usize) {
            return Err(Error::invalid(format_args!("it would have {after} queues, and its limit is {limit}")));
        }

        let routes = broker.routes(namespace).into_iter().filter(|route| route.kind == RouteKind::Binding);
        let mut bound: HashSet<_> = routes
            .map(|route| {
                let (source, target, arguments) =
                    (route.source.name(), &route.target, table::to_json(route.arguments.view()));
                json!([source, target.kind().singular(), target.name(), route.key, arguments]).to_string()
            })
            .collect();
        let bound_before = bound.len();
        for BindingEntry { source, destination_type, destination, routing_key, arguments, .. } in &self.bindings {
            let key = json!([source, destination_type, destination, routing_key, arguments]).to_string();
            count("bindings", bound.insert(key));
        }
        let policies = broker.policies(namespace, None);
        self.policies
            .iter()
            .for_each(|entry| count("policies", policies.iter().all(|old| old.spec.name != entry.name)));
        let changes_a_policy = declarations.iter().any(|declaration| {
            matches!(declaration, Declaration::Policy(new) if !new.is_operator && policies.iter().all(|old| old.spec != *new))
        });
        let is_there = names.len() == existing.len() && bound.len() == bound_before && !changes_a_policy;

        // Those that stay as they are drop out, so that they take no right.
        let caps: Vec<_> =
            broker.operator_policies(namespace).into_iter().map(|spec| PolicyEntry::of(spec, None)).collect();
        self.operator_policies.retain(|entry| {
            count("operator_policies", caps.iter().all(|old| old.name != entry.name));
            !caps.contains(entry)
        });
        self.parameters.retain(|spec| {
            let old = broker.parameter(namespace, &spec.component, &spec.name);
            count("parameters", old.is_none());
            old.is_none_or(|old| *old.spec != *spec)
        });
        if is_there && self.operator_policies.is_empty() && self.parameters.is_empty() {
            *self = Self::default();
        }
        Ok(())
    }
}
