//! The queues, exchanges, bindings, policies and grants that a manifest leaves out.
//!
//! A file speaks only for the owners of the queues and exchanges that it lists, and only in the namespaces that it names.
//! So each team can have a file of its own, and one that lists only users and teams leaves everything here alone.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;
use wardmq_access::{Action, ActionSet, Kind, Resource, SubjectName, Target, op};

use super::diff::{DiffLine, Op};
use super::entries::{BindingEntry, GrantEntry};
use super::file::Manifest;
use super::holdings::Purpose;
use super::planner::Planner;
use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::resources::describe;

impl Change<'_> {
    /// What is in force, belongs to someone whom `wanted` speaks for, and is not in it. Users and rights must have been
    /// changed already, since they decide whom a new queue belongs to.
    pub(super) fn unlisted(&self, wanted: &Manifest) -> Manifest {
        let mut held = Manifest::default();
        let lists_resources = !(wanted.queues.is_empty() && wanted.exchanges.is_empty());
        if !lists_resources && wanted.grants.is_empty() {
            return held;
        }
        let namespaces = wanted.namespaces_named();
        namespaces
            .iter()
            .for_each(|namespace| _ = self.admin.holdings(self.who, namespace, Purpose::Pruning, &mut held));
        held.grants.extend(self.admin.export_pattern_grants(self.who));

        let owners = self.owners_named(wanted);
        let is_named = |namespace: &String, kind, name: &str| {
            self.owner_of(namespace, kind, name).is_some_and(|it| owners.contains(&it))
        };
        let listed: HashSet<_> = wanted.resources().collect();
        let goes = |namespace: &String, kind, name: &str| {
            lists_resources && !listed.contains(&(&**namespace, kind, name)) && is_named(namespace, kind, name)
        };
        held.queues.retain(|it| goes(&it.namespace, Kind::Queues, &it.name));
        held.exchanges.retain(|it| goes(&it.namespace, Kind::Exchanges, &it.name));
        let gone: HashSet<_> =
            held.resources().map(|(namespace, kind, name)| (namespace.to_owned(), kind, name.to_owned())).collect();
        let stays = |namespace: &String, kind, name: &str| !gone.contains(&(namespace.clone(), kind, name.into()));

        let bound: HashSet<_> = wanted.bindings.iter().map(BindingEntry::identity).collect();
        held.bindings.retain(|it| {
            let leads_to_theirs = it
                .destination()
                .is_ok_and(|(kind, name)| is_named(&it.namespace, kind, name) && stays(&it.namespace, kind, name));
            lists_resources
                && leads_to_theirs
                && stays(&it.namespace, Kind::Exchanges, &it.source)
                && !bound.contains(&it.identity())
        });
        let policies: HashSet<_> = wanted.policies.iter().map(|it| (&it.namespace, &it.name)).collect();
        held.policies.retain(|it| {
            let author = self.giving_as(it.author.as_deref().or(Some("group:admins")));
            lists_resources
                && author.is_ok_and(|it| owners.contains(&it))
                && !policies.contains(&(&it.namespace, &it.name))
        });
        let granted: HashSet<_> = wanted.grants.iter().map(|it| self.identity_of(it)).collect();
        let giver = |entry: &GrantEntry| entry.on.as_ref().and_then(|_| self.giving_as(entry.owner.as_deref()).ok());
        let givers: BTreeSet<_> = wanted.grants.iter().filter_map(giver).chain(owners.iter().cloned()).collect();
        let shared: HashSet<_> = wanted.shared_resources().chain(wanted.resources()).collect();
        held.grants.retain(|it| {
            let is_theirs = match it.name.as_deref().map(|name| (Kind::from(it.kind), name)) {
                Some((kind, name)) => {
                    (is_named(&it.namespace, kind, name) || shared.contains(&(&*it.namespace, kind, name)))
                        && stays(&it.namespace, kind, name)
                }
                None => namespaces.contains(&*it.namespace) && giver(it).is_some_and(|it| givers.contains(&it)),
            };
            is_theirs && !granted.contains(&self.identity_of(it))
        });
        held
    }

    /// All of a grant but its actions.
    pub(super) fn identity_of(&self, entry: &GrantEntry) -> String {
        let owner = entry.on.as_ref().and_then(|_| self.giving_as(entry.owner.as_deref()).ok());
        json!([entry.namespace, entry.subject, entry.kind, entry.name, entry.on, owner, entry.key]).to_string()
    }

    fn owner_of(&self, namespace: &str, kind: Kind, name: &str) -> Option<SubjectName> {
        Some(self.admin.access().policy().name_of(self.admin.broker().resource(kind, namespace, name).acl()?.owner()))
    }

    /// Those whom its queues and exchanges would belong to if they were new. Whose they are now does not count: anyone
    /// can give a queue to a team, and the answer must not change once the file is applied.
    fn owners_named(&self, wanted: &Manifest) -> BTreeSet<SubjectName> {
        let after = self.admin.access().supposing(self.draft.policy().clone());
        let queues = wanted.queues.iter().map(|it| (&it.namespace, Kind::Queues, &it.name, &it.owner));
        let exchanges = wanted.exchanges.iter().map(|it| (&it.namespace, Kind::Exchanges, &it.name, &it.owner));
        let owners = queues.chain(exchanges).filter_map(|(namespace, kind, name, owner)| {
            let permit = || after.check::<op::Create, _>(self.who, Target::new(kind, namespace, name)).ok();
            owner.clone().or_else(|| Some(self.draft.policy().name_of(&permit()?.owner())))
        });
        owners.collect()
    }

    /// Takes out of `unlisted` the keyed grants that an entry with no key and no actions revokes too.
    pub(super) fn revoked_for_all_keys(&self, wanted: &Manifest, unlisted: &mut Manifest) -> Vec<GrantEntry> {
        let revoking = wanted.grants.iter().filter(|it| it.actions.is_empty() && it.key.is_none());
        let revoked: HashSet<_> = revoking.map(|it| self.identity_of(it)).collect();
        let is_revoked =
            |it: &mut GrantEntry| revoked.contains(&self.identity_of(&GrantEntry { key: None, ..it.clone() }));
        unlisted.grants.extract_if(.., is_revoked).collect()
    }
}

impl Manifest {
    /// Each of its queues, exchanges, bindings, policies and grants, in words.
    pub(super) fn holdings_in_words(&self) -> impl Iterator<Item = String> {
        let named = |namespace: &str, kind, name: &str| DiffLine::on(Op::Delete, (kind, name), namespace, None).target;
        let resources = self.resources().map(move |(namespace, kind, name)| named(namespace, kind, name));
        let bindings = self.bindings.iter().filter_map(move |it| {
            let (kind, name) = it.destination().ok()?;
            Some(format!("binding from {} to {}", it.source, named(&it.namespace, kind, name)))
        });
        let policies = self.policies.iter().map(move |it| named(&it.namespace, Kind::Policies, &it.name));
        let grants = self.grants.iter().map(move |it| {
            let name = it.name.clone().or(it.on.as_ref().map(ToString::to_string)).unwrap_or_default();
            let keys = it.key.as_ref().map(|keys| format!(" for the keys {keys}")).unwrap_or_default();
            format!("grant to {} on {}{keys}", it.subject, named(&it.namespace, it.kind.into(), &name))
        });
        resources.chain(bindings).chain(policies).chain(grants)
    }
}

impl Planner<'_, '_> {
    pub(super) fn prune(&mut self, unlisted: &Manifest, wanted: &Manifest, deletes_messages: bool) -> Result<()> {
        let (who, namespace) = (self.change.who, self.namespace);
        self.edit.deletes_messages = deletes_messages;
        for entry in unlisted.grants.iter().filter(|it| it.namespace == namespace) {
            // A grant goes with its holder.
            if let Some(name) = entry.name.as_ref().filter(|_| self.change.resolve(&entry.subject).is_ok()) {
                self.grant(entry, name, ActionSet::NONE)?;
            }
        }
        for entry in unlisted.bindings.iter().filter(|it| it.namespace == namespace) {
            match entry.destination()? {
                (Kind::Queues, name) => self.require::<op::Bind>(who, &self.as_it_will_be(Kind::Queues, name))?,
                (kind, name) => self.require::<op::Publish>(who, &self.as_it_will_be(kind, name))?,
            }
            self.edit.removals.bindings.push(entry.plain()?);
            let detail = format!("binding from {} with key {:?}", entry.source, entry.key);
            self.record_binding(Op::Remove, "binding.delete", entry, detail)?;
        }
        for entry in unlisted.policies.iter().filter(|it| it.namespace == namespace) {
            let rule = self.after.authority(who).may(Kind::Policies, Action::Update, namespace, &entry.name);
            let why = (rule.map_err(|denied| self.refuse(denied))?, "deleted".into());
            self.record(Op::Delete, "policy.delete", (Kind::Policies, &entry.name), Some(why), json!({}));
            self.edit.removals.policies.push(entry.plain());
        }
        let used: HashSet<_> = wanted.resources_used().collect();
        for (_, kind, name) in unlisted.resources().filter(|(place, ..)| *place == namespace) {
            let found = self.find(kind, name);
            self.require::<op::Delete>(who, &found)?;
            if used.contains(&(namespace, kind, name)) {
                let found = describe(&found);
                return Err(Error::invalid(format_args!(
                    "the file uses {found} without listing it, so --prune would delete it"
                )));
            }
            let holds_messages = self.change.admin.broker().holds_messages(&found);
            if holds_messages && !deletes_messages {
                return Err(Error::new(
                    Problem::Conflict,
                    format_args!("{} is not in the file, and holds messages", describe(&found)),
                )
                .hint("list it, empty it, or add --delete-messages"));
            }
            let line =
                DiffLine::on(Op::Delete, (kind, name), namespace, holds_messages.then(|| "with its messages".into()));
            self.lines.push(line);
            let (action, details) = (format!("{}.delete", kind.singular()), json!({"with_messages": holds_messages}));
            self.change.note_in_topology(namespace, &action, (kind, name), None, details);
        }
        let removals = &mut self.edit.removals;
        removals.queues.extend(unlisted.queues.iter().filter(|it| it.namespace == namespace).map(|it| it.plain()));
        removals
            .exchanges
            .extend(unlisted.exchanges.iter().filter(|it| it.namespace == namespace).map(|it| it.plain()));
        Ok(())
    }
}
