//! The queues, exchanges, bindings, policies and grants that are in force, as a manifest's entries.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};
use wardmq_access::{Access, Acl, ActionSet, Actor, Kind, Policy, Resource, SubjectId, SubjectName, check_name_ends};
use wardmq_broker::{ApplyTo, Declaration, ExchangeOptions, PolicyInfo, Reach, ResourceRef, RouteInfo, RouteKind};

use super::authors::Ends;
use super::entries::{BindingEntry, ExchangeEntry, GrantEntry, PolicyEntry, QueueEntry};
use super::file::Manifest;
use crate::pattern_grants::{GrantOn, visible_to};
use crate::resources::{ResourceKind, by_name, describe};
use crate::service::Admin;
use crate::table::{self, Object};
use crate::topology::RESERVED_PREFIX;
use crate::topology_edit::RouteAuthor;
use crate::visibility::Visibility;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Export,
    /// Nothing is left out.
    Pruning,
}

impl Admin {
    /// Adds to `file` what lasts in a namespace, as far as the caller owns it or has a scope for seeing it. Returns what
    /// an export leaves out because it could not be applied, or not without giving a route more reach than it has.
    pub(super) fn holdings(&self, who: &Actor, namespace: &str, purpose: Purpose, file: &mut Manifest) -> Vec<String> {
        let (policy, routes) = (self.access().policy(), self.broker().routes(namespace));
        let (quiet, takes_all) = (self.access().supposing(Policy::clone(&policy)), purpose == Purpose::Pruning);
        let author_of = |route: &RouteInfo| if takes_all { Some(None) } else { author_to_name(&quiet, route) };
        let is_callers = |resource: &ResourceRef| {
            let owns = resource.acl().is_some_and(|acl| self.access().owns(who, acl.owner()));
            self.may_get(who, resource) && (owns || self.may_get(who, &by_name(resource)))
        };
        let declared = routes.iter().filter(|route| route.kind != RouteKind::Binding && route.policy.is_none());
        let authors: HashMap<_, _> = declared.map(|route| (key(&route.source), author_of(route))).collect();
        let is_limited = |resource: &ResourceRef| authors.get(&key(resource)) == Some(&None);

        let mut resources = self.broker().resources(namespace);
        resources.retain(|resource| resource.is_lasting() && is_callers(resource));
        resources.sort_by(|a, b| key(a).cmp(&key(b)));
        let (mut left_out, mut listed, mut unfit) = (Vec::new(), HashSet::new(), HashSet::new());
        for (resource, acl) in resources.iter().filter_map(|resource| Some((resource, resource.acl()?))) {
            let is_built_in = resource.name().starts_with(RESERVED_PREFIX);
            if is_built_in && resource.kind() == Kind::Queues {
                continue;
            }
            if !is_built_in {
                let arguments = self.arguments_to_export(resource);
                let can_be_applied = fits_toml(&arguments) && check_name_ends(resource.name()).is_ok();
                if !takes_all && (is_limited(resource) || !can_be_applied) {
                    left_out.push(describe(resource));
                    unfit.insert(key(resource));
                    continue;
                }
                let author = authors.get(&key(resource)).cloned().flatten().flatten();
                add_resource(resource, (policy.name_of(acl.owner()), author), arguments, file);
            }
            listed.insert(key(resource));
            file.grants.extend(grant_entries(resource, &acl, &policy));
        }

        let is_wanted = |route: &&RouteInfo| {
            route.kind == RouteKind::Binding && route.source.is_lasting() && listed.contains(&key(&route.target))
        };
        let mut bindings = Vec::new();
        for route in routes.iter().filter(is_wanted) {
            let entry = author_of(route).map(|author| BindingEntry { author, ..binding_entry(route) });
            match entry.filter(|it| takes_all || (!unfit.contains(&key(&route.source)) && fits_toml(&it.arguments))) {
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
            match self.policy_entry(namespace, &found).filter(|entry| takes_all || fits_toml(&entry.definition)) {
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
        let widest = widest_of(&policy, authors.iter())?;
        Some(PolicyEntry {
            namespace: namespace.into(),
            name: spec.name.clone(),
            pattern: spec.pattern.clone(),
            author: (widest != SubjectId::ADMINS).then(|| policy.name_of(&widest).to_string()),
            apply_to: json!(spec.apply_to).as_str().filter(|_| spec.apply_to != ApplyTo::All).map(Into::into),
            priority: spec.priority,
            definition: table::to_json(spec.definition.view()),
        })
    }
}

fn key(resource: &ResourceRef) -> (Kind, &str) {
    (resource.kind(), resource.name())
}

/// Of the authors who can be named. Root counts as `admins`.
fn widest_of<'a>(policy: &Policy, authors: impl Iterator<Item = &'a Actor>) -> Option<SubjectId> {
    let plain = authors.filter(|author| !author.is_pinned() && !author.is_bounded());
    let subjects = plain.map(|author| author.subject().cloned().unwrap_or(SubjectId::ADMINS));
    subjects
        .filter(|it| policy.contains(it))
        .min_by_key(|it| (*it != SubjectId::ADMINS, !matches!(it, SubjectId::Group(_))))
}

/// The `as` with which an applied route carries what it does now, or `None` if there is no such.
fn author_to_name(access: &Access, route: &RouteInfo) -> Option<Option<String>> {
    let (ends, policy) = (Ends::of(route), access.policy());
    let is_named =
        |subject: &SubjectId| route.authors.iter().any(|it| it.subject() == Some(subject) && !it.is_bounded());
    let is_no_wider = |usual: &Option<RouteAuthor>| match usual {
        Some(author) => route.reach == Reach::All || (route.is_live() && is_named(&author.subject)),
        None => route.reach == Reach::All || route.authors.iter().any(Actor::is_root) || is_named(&SubjectId::ADMINS),
    };
    if ends.usual_author(access).is_some_and(|usual| is_no_wider(&usual)) {
        return Some(None);
    }
    let holding = route.authors.iter().filter(|author| route.is_live() && ends.are_open_to(access, author));
    widest_of(&policy, holding).map(|author| Some(policy.name_of(&author).to_string()))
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

fn add_resource(
    resource: &ResourceRef,
    (owner, author): (SubjectName, Option<String>),
    arguments: Object,
    file: &mut Manifest,
) {
    let (namespace, owner, durable, auto_delete) = (resource.namespace().to_owned(), Some(owner), None, false);
    match resource.declaration() {
        Some(Declaration::Queue(name, _)) => {
            file.queues.push(QueueEntry { namespace, name, owner, durable, auto_delete, arguments, author });
        }
        Some(Declaration::Exchange(name, ExchangeOptions { kind, internal, .. })) => {
            file.exchanges.push(ExchangeEntry {
                namespace,
                name,
                kind,
                owner,
                durable,
                auto_delete,
                internal,
                arguments,
                author,
            });
        }
        _ => {}
    }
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
        author: None,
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
