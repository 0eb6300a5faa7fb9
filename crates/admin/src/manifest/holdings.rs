//! The queues, exchanges, bindings, policies and grants that are in force, as a manifest's entries.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};
use wardmq_access::{Acl, ActionSet, Actor, Kind, Policy, Resource, SubjectId, SubjectName};
use wardmq_broker::{ApplyTo, Declaration, PolicyInfo, Reach, ResourceRef, RouteInfo, RouteKind};

use super::entries::{BindingEntry, ExchangeEntry, GrantEntry, PolicyEntry, QueueEntry};
use super::file::Manifest;
use crate::pattern_grants::{GrantOn, visible_to};
use crate::resources::{ResourceKind, by_name, describe};
use crate::service::Admin;
use crate::table::{self, Object};
use crate::topology::RESERVED_PREFIX;
use crate::visibility::Visibility;

impl Admin {
    /// Adds to `file` what lasts in a namespace, as far as the caller owns it or has a scope for seeing it. Returns what
    /// it leaves out because applying it could give a route more reach than it has.
    pub(super) fn export_holdings(&self, who: &Actor, namespace: &str, file: &mut Manifest) -> Vec<String> {
        let (policy, routes) = (self.access().policy(), self.broker().routes(namespace));
        let is_callers = |resource: &ResourceRef| {
            let owns = resource.acl().is_some_and(|acl| self.access().owns(who, acl.owner()));
            self.may_get(who, resource) && (owns || self.may_get(who, &by_name(resource)))
        };
        let declared = routes.iter().filter(|route| route.kind != RouteKind::Binding && route.policy.is_none());
        let limited: HashSet<_> =
            declared.filter(|route| !can_be_remade(route)).map(|route| key(&route.source)).collect();

        let mut resources = self.broker().resources(namespace);
        resources.retain(|resource| resource.is_lasting() && is_callers(resource));
        resources.sort_by(|a, b| key(a).cmp(&key(b)));
        let (mut left_out, mut listed) = (Vec::new(), HashSet::new());
        for (resource, acl) in resources.iter().filter_map(|resource| Some((resource, resource.acl()?))) {
            let is_built_in = resource.name().starts_with(RESERVED_PREFIX);
            if is_built_in && resource.kind() == Kind::Queues {
                continue;
            }
            if !is_built_in && (limited.contains(&key(resource)) || !add_resource(resource, &acl, &policy, file)) {
                left_out.push(describe(resource));
                continue;
            }
            listed.insert(key(resource));
            file.grants.extend(grant_entries(resource, &acl, &policy));
        }

        let is_wanted = |route: &&RouteInfo| {
            route.kind == RouteKind::Binding && route.source.is_lasting() && listed.contains(&key(&route.target))
        };
        let mut bindings = Vec::new();
        for route in routes.iter().filter(is_wanted) {
            let is_missing = limited.contains(&key(&route.source));
            match Some(binding_entry(route))
                .filter(|it| can_be_remade(route) && !is_missing && fits_toml(&it.arguments))
            {
                Some(entry) => bindings.push(entry),
                None => {
                    left_out.push(format!("the binding from {:?} to {}", route.source.name(), describe(&route.target)))
                }
            }
        }
        bindings.sort_by_cached_key(|entry| json!([entry.source, entry]).to_string());
        file.bindings.extend(bindings);

        let mut policies: Vec<_> = Visibility::of(self, who).policies(namespace).collect();
        policies.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
        for found in policies {
            match self.policy_entry(namespace, &found).filter(|entry| fits_toml(&entry.definition)) {
                Some(entry) => file.policies.push(entry),
                None => left_out.push(format!("policy {:?} in namespace {namespace:?}", found.spec.name)),
            }
        }
        left_out
    }

    /// Those that the caller gives, or has a scope for seeing. What they only hold belongs in its owner's file.
    pub(super) fn export_pattern_grants(&self, who: &Actor) -> Vec<GrantEntry> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let is_callers = |grant: &&wardmq_access::PatternGrant| {
            let holder = directory.policy().name_of(&grant.subject);
            self.access().owns(who, &grant.owner)
                || crate::scopes::is_visible(grant.scope.namespace(), &holder, &authority)
        };
        let grants = directory.pattern_grants().filter(is_callers).filter(visible_to(self.access(), who));
        let entry = |(on, actions): (GrantOn, ActionSet)| GrantEntry {
            namespace: on.namespace,
            subject: on.subject,
            actions: GrantEntry::words(actions),
            kind: ResourceKind::of(on.kind),
            name: None,
            on: Some(on.names),
            owner: Some(on.owner.to_string()),
            key: on.keys,
        };
        GrantOn::gather(grants, directory.policy()).into_iter().map(entry).collect()
    }

    /// `None` if none of its authors can be named.
    fn policy_entry(&self, namespace: &str, PolicyInfo { spec, authors, .. }: &PolicyInfo) -> Option<PolicyEntry> {
        let policy = self.access().policy();
        let is_plain = |author: &&Actor| {
            !author.is_pinned() && !author.is_bounded() && author.subject().is_none_or(|it| policy.contains(it))
        };
        let rank = |subject: &Option<&SubjectId>| match subject {
            None | Some(SubjectId::Group(SubjectId::ADMINS_ID)) => 0,
            Some(SubjectId::Group(_)) => 1,
            Some(_) => 2,
        };
        let widest = authors.iter().filter(is_plain).map(Actor::subject).min_by_key(rank)?;
        Some(PolicyEntry {
            namespace: namespace.into(),
            name: spec.name.clone(),
            pattern: spec.pattern.clone(),
            author: widest.filter(|subject| **subject != SubjectId::ADMINS).map(|it| policy.name_of(it).to_string()),
            apply_to: json!(spec.apply_to).as_str().filter(|_| spec.apply_to != ApplyTo::All).map(Into::into),
            priority: spec.priority,
            definition: table::to_json(spec.definition.view()),
        })
    }
}

fn key(resource: &ResourceRef) -> (Kind, &str) {
    (resource.kind(), resource.name())
}

/// An applied route acts for the owner of where it leads, or else with all the rights of whoever applies it.
fn can_be_remade(route: &RouteInfo) -> bool {
    let acl = route.target.acl().or_else(|| route.source.acl());
    let is_owners = |author: &Actor| {
        author.is_root()
            || acl.as_ref().is_some_and(|acl| author.subject() == Some(acl.owner()) && !author.is_bounded())
    };
    route.reach == Reach::All || (route.reach == Reach::Some && route.authors.iter().any(is_owners))
}

/// TOML has no null.
fn fits_toml(fields: &Object) -> bool {
    fn fits(value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::Array(items) => items.iter().all(fits),
            Value::Object(fields) => fits_toml(fields),
            _ => true,
        }
    }
    fields.values().all(fits)
}

/// Returns whether a file can say how it was declared.
fn add_resource(resource: &ResourceRef, acl: &Acl, policy: &Policy, file: &mut Manifest) -> bool {
    let (namespace, owner) = (resource.namespace().to_owned(), Some(policy.name_of(acl.owner())));
    let written = |arguments: &wardmq_protocol::Table| Some(table::to_json(arguments.view())).filter(fits_toml);
    let (durable, auto_delete) = (None, false);
    match resource.declaration() {
        Some(Declaration::Queue(name, options)) => written(&options.arguments)
            .map(|arguments| file.queues.push(QueueEntry { namespace, name, owner, durable, auto_delete, arguments })),
        Some(Declaration::Exchange(name, options)) => written(&options.arguments).map(|arguments| {
            let (kind, internal) = (options.kind, options.internal);
            file.exchanges.push(ExchangeEntry {
                namespace,
                name,
                kind,
                owner,
                durable,
                auto_delete,
                internal,
                arguments,
            });
        }),
        _ => None,
    }
    .is_some()
}

pub(super) fn binding_entry(route: &RouteInfo) -> BindingEntry {
    let leads_to = |kind| (route.target.kind() == kind).then(|| route.target.name().to_owned());
    BindingEntry {
        namespace: route.source.namespace().into(),
        source: route.source.name().into(),
        queue: leads_to(Kind::Queues),
        exchange: leads_to(Kind::Exchanges),
        key: route.key.clone().unwrap_or_default(),
        arguments: table::to_json(route.arguments.view()),
    }
}

fn grant_entries(resource: &ResourceRef, acl: &Acl, policy: &Policy) -> impl Iterator<Item = GrantEntry> {
    let plain = acl.grants().map(|(subject, _)| (subject, None));
    let keyed = acl.keyed_grants().iter().map(|grant| (&grant.subject, Some(&grant.keys)));
    let named = plain.chain(keyed).map(|(id, keys)| ((policy.name_of(id), keys), acl.granted_for(id, keys)));
    #[allow(clippy::mutable_key_type, reason = "a pattern is compared by its text, which never changes")]
    let grants: BTreeMap<(SubjectName, _), _> = named.collect();
    grants.into_iter().map(|((subject, keys), actions)| GrantEntry {
        namespace: resource.namespace().into(),
        subject,
        actions: GrantEntry::words(actions),
        kind: ResourceKind::of(resource.kind()),
        name: Some(resource.name().into()),
        on: None,
        owner: None,
        key: keys.cloned(),
    })
}
