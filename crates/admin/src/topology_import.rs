//! Declaring whole topologies as part of a change.

use std::collections::HashSet;

use serde_json::json;
use wardmq_access::{Access, Action, Actor, Authority, DEFAULT_NAMESPACE, Kind, Resource, Rule, Scope, SubjectName};
use wardmq_broker::{Broker, Declaration, RouteKind};

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::service::Admin;
use crate::table;
use crate::topology::{BindingEntry, Topology};

impl Admin {
    /// Whether it is worth reading the actor's file at all.
    pub fn may_import(&self, who: &Actor, namespace: Option<&str>) -> Result<()> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        if !directory.namespaces().any(|each| authority.allows(Kind::Scopes, Action::Update, each.name(), who.name())) {
            authority.may(Kind::Scopes, Action::Update, namespace.unwrap_or(DEFAULT_NAMESPACE), who.name())?;
        }
        Ok(())
    }
}

impl Change<'_> {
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
        if !topology.is_empty() {
            if !self.admin.broker().store().has_room_to_move() {
                let full =
                    Error::new(Problem::Unavailable, "the broker's disk is full, which would stop the import half way");
                return Err(full.hint("consume, purge or delete to make room"));
            }
            self.note("definitions.import", ("namespace", namespace), rule, json!(topology)).namespace =
                Some(namespace.into());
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
    /// Fails on the first declaration that the broker would refuse, and counts the rest.
    /// If all is there already it empties itself, so that nothing is declared or recorded.
    fn dry_run(
        &mut self,
        broker: &Broker,
        namespace: &str,
        max_queues: Option<u32>,
        count: &mut dyn FnMut(&'static str, bool),
    ) -> Result<()> {
        let (declarations, labels) = self.declarations()?;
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
        let policies = broker.policies(namespace);
        self.policies
            .iter()
            .for_each(|entry| count("policies", policies.iter().all(|old| old.spec.name != entry.name)));
        let changes_a_policy = declarations.iter().any(|declaration| {
            matches!(declaration, Declaration::Policy(new) if policies.iter().all(|old| old.spec != *new))
        });
        if names.len() == existing.len() && bound.len() == bound_before && !changes_a_policy {
            *self = Self::default();
        }
        Ok(())
    }
}
