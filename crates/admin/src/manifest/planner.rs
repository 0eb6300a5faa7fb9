//! Judges a manifest's queues, exchanges, bindings and policies one by one, as their commands would be judged, and
//! gathers the edit that makes them so. It goes by the users and rights that the same file leaves.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use wardmq_access::{
    Access, Acl, Action, Actor, Denied, Kind, Operation, Resource, Rule, SubjectId, SubjectName, Target, op,
};
use wardmq_broker::{Declaration, ResourceRef, check_acl_change};

use super::authors::Ends;
use super::diff::{DiffLine, Op};
use super::entries::{BindingEntry, ExchangeEntry, PolicyEntry, QueueEntry};
use super::holdings::binding_entry;
use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::resources::describe;
use crate::table::{self, Object};
use crate::topology::BUILT_IN_EXCHANGES;
use crate::topology_edit::{AclEdit, RouteAuthor, TopologyEdit};
use crate::transfer::acl_failure;

pub(super) struct Planner<'c, 'a> {
    pub(super) change: &'c mut Change<'a>,
    pub(super) namespace: &'c str,
    /// The rights that the file leaves. It reports nothing.
    pub(super) after: Arc<Access>,
    pub(super) edit: TopologyEdit,
    pub(super) lines: Vec<DiffLine>,
    /// What the file lists, or changes the grants of.
    known: BTreeMap<(Kind, String), Known>,
    bound: Option<HashSet<String>>,
    /// All that has to be checked against the topology, with each one's entry.
    declarations: Vec<(Declaration, Entry)>,
    policies: HashSet<String>,
    pub(super) is_admin: bool,
}

pub(super) struct Known {
    before: Arc<Acl>,
    pub(super) after: Arc<Acl>,
    pub(super) edit: AclEdit,
}

pub(super) struct Planned {
    pub(super) lines: Vec<DiffLine>,
    /// The lists that it changes.
    pub(super) acls: Vec<(ResourceRef, Acl)>,
}

/// A list of the file, and a place in it.
pub(super) type Entry = (&'static str, usize);

impl<'c, 'a> Planner<'c, 'a> {
    pub(super) fn new(change: &'c mut Change<'a>, namespace: &'c str) -> Result<Self> {
        let after = Arc::new(change.admin.access().supposing(change.draft.policy().clone()));
        if !change.admin.broker().may_open(&after, change.who, namespace) {
            change.admin.client(change.who, namespace)?;
            return Err(Error::invalid(format_args!("the file would leave you no right in namespace {namespace:?}")));
        }
        let is_admin = after.is_admin(change.who) && change.admin.access().is_admin(change.who);
        let (edit, lines, known, declarations, policies) = Default::default();
        Ok(Self { change, namespace, after, edit, lines, known, bound: None, declarations, policies, is_admin })
    }

    pub(super) fn exchange(&mut self, entry: &ExchangeEntry, at: Entry) -> Result<()> {
        let (plain, onward) = (entry.plain(), entry.onward());
        let details = json!({"type": plain.kind, "durable": plain.durable, "arguments": plain.arguments});
        if self.resource((Kind::Exchanges, &entry.name), (plain.declaration()?, at), onward, details)? {
            self.edit.resources.exchanges.push(plain);
        }
        self.set_owner(Kind::Exchanges, &entry.name, entry.owner.as_ref())
    }

    pub(super) fn queue(&mut self, entry: &QueueEntry, at: Entry) -> Result<()> {
        let (plain, onward) = (entry.plain(), entry.onward());
        let details = json!({"durable": plain.durable, "arguments": plain.arguments});
        if self.resource((Kind::Queues, &entry.name), (plain.declaration()?, at), onward, details)? {
            self.edit.resources.queues.push(plain);
        }
        self.set_owner(Kind::Queues, &entry.name, entry.owner.as_ref())
    }

    /// Returns whether it is new. `onward` is the exchange and the key of the route in its arguments.
    fn resource(
        &mut self,
        (kind, name): (Kind, &str),
        declaration: (Declaration, Entry),
        onward: Option<(&str, Option<&str>)>,
        details: Value,
    ) -> Result<bool> {
        let (found, who) = (self.find(kind, name), self.change.who);
        if self.known.contains_key(&(kind, name.into())) {
            return Err(Error::invalid(format_args!("{} is listed twice", describe(&found))));
        }
        wardmq_access::check_name_ends(name).or_else(|error| if found.exists() { Ok(()) } else { Err(error) })?;
        let create = || self.after.check::<op::Create, _>(who, Target::new(kind, self.namespace, name));
        let acl = match found.acl() {
            // Whoever could not have created it either is told only that.
            Some(_) if self.after.check::<op::Get, _>(who, &found).is_err() => {
                create().map_err(|denied| self.refuse(denied))?;
                return self.require::<op::Get>(who, &found).map(|()| false);
            }
            Some(acl) if found.exists() => acl,
            Some(acl) => self.after.check_return(who, &found).map(|_| acl).map_err(|denied| self.refuse(denied))?,
            None => Acl::owned_by(create().map_err(|denied| self.refuse(denied))?.owner()).into(),
        };
        self.remember(kind, name, acl);
        if found.declaration().is_none_or(|held| !are_alike(&held, &declaration.0)) {
            self.declarations.push(declaration);
        }
        if found.exists() {
            return Ok(false);
        }
        if let Some(onward) = onward {
            self.check_onward(kind, name, onward)?;
        }
        self.record(Op::Add, &format!("{}.create", kind.singular()), (kind, name), None, details);
        Ok(true)
    }

    fn check_onward(&self, kind: Kind, name: &str, (exchange, key): (&str, Option<&str>)) -> Result<()> {
        let (who, source) = (self.change.who, self.as_it_is(kind, name));
        match kind {
            Kind::Queues => self.require::<op::Consume>(who, &source)?,
            _ => self.require::<op::Bind>(who, &source)?,
        }
        let (kind, name) = destination_of((exchange, key));
        let target = self.as_it_is(kind, name);
        if target.acl().is_none() {
            return Ok(());
        }
        let permit = self.after.check::<op::Publish, _>(who, &target).map_err(|denied| self.refuse(denied))?;
        key.map_or(Ok(()), |key| self.after.check_key(who, &permit, key.as_bytes())).map_err(|it| self.refuse(it))
    }

    /// For a resource that the file lists, once its owners and grants are planned.
    pub(super) fn route_in_arguments(
        &mut self,
        (kind, name): (Kind, &str),
        onward: Option<(&str, Option<&str>)>,
        author: Option<&str>,
    ) -> Result<()> {
        let Some(onward) = onward.filter(|_| !self.find(kind, name).exists()) else { return Ok(()) };
        let (source, (to_kind, to)) = (self.as_it_will_be(kind, name), destination_of(onward));
        let ends = Ends { is_binding: false, source, destination: self.as_it_will_be(to_kind, to), key: onward.1 };
        let author = self.author_of(&ends, author)?;
        self.edit.authors.extend(author.map(|author| (kind, name.to_owned(), author)));
        Ok(())
    }

    fn set_owner(&mut self, kind: Kind, name: &str, owner: Option<&SubjectName>) -> Result<()> {
        let (Some(owner), target) = (owner, self.as_it_is(kind, name)) else { return Ok(()) };
        let was = target.acl().map(|acl| self.after.policy().name_of(acl.owner()));
        if was.as_ref() == Some(owner) {
            return Ok(());
        }
        let rule =
            self.after.authority(self.change.who).may_transfer_to(&target, owner).map_err(|it| self.refuse(it))?;
        let id = self.change.resolve_owner(owner)?;
        if let Some(known) = self.known.get_mut(&(kind, name.into())) {
            Arc::make_mut(&mut known.after).transfer(id.clone());
            known.edit.owner = id;
        }
        let details = json!({"subject": owner, "was": was});
        self.record(Op::Set, "transfer", (kind, name), Some((rule, format!("owner = {owner}"))), details);
        Ok(())
    }

    pub(super) fn binding(&mut self, entry: &BindingEntry, at: Entry) -> Result<()> {
        let ((kind, name), who, broker) = (entry.destination()?, self.change.who, self.change.admin.broker());
        let (source, destination) =
            (self.as_it_will_be(Kind::Exchanges, &entry.source), self.as_it_will_be(kind, name));
        let listed = |route| binding_entry(&route).identity();
        let bound = self.bound.get_or_insert_with(|| broker.bindings(self.namespace).flatten().map(listed).collect());
        if !bound.insert(entry.identity()) && self.after.check::<op::Touch, _>(who, &destination).is_ok() {
            return Ok(());
        }
        let mut missing = [&destination, &source].into_iter().filter(|end| end.acl().is_none());
        if let Some(end) = missing.find(|end| self.after.check::<op::Probe, _>(who, *end).is_ok() && !is_built_in(end))
        {
            return Err(Error::new(Problem::NotFound, format_args!("there is no {}", describe(end))));
        }
        let may_bind = |author: &Actor| {
            match kind {
                Kind::Queues => drop(self.after.check::<op::Bind, _>(author, &destination)?),
                _ => drop(self.after.check::<op::Publish, _>(author, &destination)?),
            }
            self.after.check::<op::Bind, _>(author, &source).map(drop)
        };
        may_bind(who).map_err(|denied| self.refuse(denied))?;
        let author = self.author_of(
            &Ends { is_binding: true, source: source.clone(), destination: destination.clone(), key: None },
            entry.author.as_deref(),
        )?;
        let detail = format!("binding from {} with key {:?}", entry.source, entry.key);
        let plain = entry.plain()?;
        self.declarations.push((plain.declaration()?, at));
        self.edit.routes_of(author).bindings.push(plain);
        self.record_binding(Op::Add, "binding.create", entry, detail)
    }

    pub(super) fn record_binding(&mut self, op: Op, action: &str, entry: &BindingEntry, detail: String) -> Result<()> {
        let details = json!({"source": entry.source, "routing_key": entry.key, "arguments": entry.arguments});
        self.lines.push(DiffLine::on(op, entry.destination()?, self.namespace, Some(detail)));
        self.change.note_in_topology(self.namespace, action, entry.destination()?, None, details);
        Ok(())
    }

    pub(super) fn policy(&mut self, entry: &PolicyEntry, at: Entry) -> Result<()> {
        let (plain, who, name) = (entry.plain(), self.change.who, &entry.name);
        let declaration = plain.declaration()?;
        if !self.policies.insert(name.clone()) {
            return Err(Error::invalid(format_args!("the policy {name:?} is listed twice")));
        }
        let held = self.change.admin.broker().policy(self.namespace, name).map(|(spec, _)| Declaration::Policy(spec));
        let authority = self.after.authority(who);
        let is_held = held.as_ref().is_some_and(|held| are_alike(held, &declaration));
        if is_held && authority.allows(Kind::Policies, Action::Get, self.namespace, name) {
            return Ok(());
        }
        let rule = authority.may(Kind::Policies, Action::Update, self.namespace, name).map_err(|it| self.refuse(it))?;
        let author = entry.author.as_deref().map(|text| self.policy_author(text, name)).transpose()?.flatten();
        let details = json!({
            "pattern": plain.pattern, "apply-to": plain.apply_to, "priority": plain.priority,
            "definition": plain.definition, "as": entry.author,
        });
        let (op, detail) = (
            if held.is_some() { Op::Set } else { Op::Add },
            format!("{} on {}", json!(plain.definition), plain.pattern),
        );
        self.record(op, "policy.set", (Kind::Policies, name), Some((rule, detail)), details);
        self.declarations.push((declaration, at));
        self.edit.routes_of(author.map(|subject| RouteAuthor { subject, as_owner: true })).policies.push(plain);
        Ok(())
    }

    /// `None` if the caller sets it, as a member or as that very user.
    fn policy_author(&self, named: &str, policy: &str) -> Result<Option<SubjectId>> {
        let name = self.change.giving_as(Some(named))?;
        let id = self.change.resolve(&name);
        if !self.is_admin {
            let stranger =
                || Error::new(Problem::Forbidden, format_args!("only members of admins set a policy as {name}"));
            return id.is_ok_and(|id| self.after.owns(self.change.who, &id)).then_some(None).ok_or_else(stranger);
        }
        let id = id?;
        if !self.after.authority(&self.after.owner_as_author(&id)).allows(
            Kind::Policies,
            Action::Update,
            self.namespace,
            policy,
        ) {
            return Err(Error::invalid(format_args!("{name} may not set the policy {policy:?}"))
                .hint("a team's policies are named under its names; without `as`, it acts with your rights"));
        }
        Ok(Some(id).filter(|id| *id != SubjectId::ADMINS))
    }

    /// Checks the whole against the topology and the limits.
    pub(super) fn finish(mut self) -> Result<Planned, (Option<Entry>, Error)> {
        let broker = self.change.admin.broker();
        let (declarations, entries): (Vec<_>, Vec<_>) = std::mem::take(&mut self.declarations).into_iter().unzip();
        if let Some((place, refusal)) = broker.check_declarations(self.namespace, &declarations).into_iter().next() {
            let error = Error::invalid(Error::from(refusal));
            let hint = "what exists cannot be declared in another way; set a policy, or delete it first";
            return Err((
                Some(entries[place]),
                if error.reason.starts_with("inequivalent") { error.hint(hint) } else { error },
            ));
        }
        self.check_room().map_err(|error| (None, error))?;
        let mut acls = Vec::new();
        for Known { before, after, edit } in std::mem::take(&mut self.known).into_values() {
            let (found, after) = (self.find(edit.kind, &edit.name), Arc::unwrap_or_clone(after));
            check_acl_change(&found, &before, &after).map_err(|it| (None, acl_failure(it).within(describe(&found))))?;
            if after != *before {
                self.edit.acls.push(edit);
                acls.push((found, after));
            }
        }
        if !self.edit.is_empty() {
            self.change.edits.insert(self.namespace.into(), self.edit);
        }
        Ok(Planned { lines: self.lines, acls })
    }

    fn check_room(&self) -> Result<()> {
        let (broker, policy, added) =
            (self.change.admin.broker(), self.after.policy(), self.edit.resources.queues.len());
        let of_namespace = policy.namespace(self.namespace).and_then(|settings| settings.limits.queues);
        let of_namespace = of_namespace
            .map(|limit| ("the namespace", broker.each_of_kind(Kind::Queues, self.namespace).count(), limit));
        let own = self.change.who.subject().and_then(|own| {
            let elsewhere: usize = self.change.edits.values().map(|edit| edit.resources.queues.len()).sum();
            Some(("you", broker.queues_made_by(own) as usize + elsewhere, policy.limits_of(own).queues?))
        });
        let mut limits = of_namespace.into_iter().chain(own);
        if let Some((who, held, limit)) = limits.find(|(_, held, limit)| added > 0 && held + added > *limit as usize) {
            return Err(Error::invalid(format_args!(
                "{who} would have {} queues, and the limit is {limit}",
                held + added
            )));
        }
        if !(self.edit.resources.is_empty() && self.edit.routes.is_empty() || broker.store().has_room_to_move()) {
            return Err(Error::new(Problem::Unavailable, "the broker's disk is full, which would stop this half way")
                .hint("consume, purge or delete to make room"));
        }
        Ok(())
    }

    pub(super) fn find(&self, kind: Kind, name: &str) -> ResourceRef {
        self.change.admin.broker().resource_or_remembered(kind, self.namespace, name)
    }

    pub(super) fn remember(&mut self, kind: Kind, name: &str, acl: Arc<Acl>) -> &mut Known {
        let (was, owner) = (acl.owner().clone(), acl.owner().clone());
        let edit = AclEdit { kind, name: name.into(), was, owner, grants: Vec::new() };
        self.known.entry((kind, name.into())).or_insert(Known { before: acl.clone(), after: acl, edit })
    }

    /// Once it is declared, and before the file's owners and grants are set.
    pub(super) fn as_it_is<'n>(&self, kind: Kind, name: &'n str) -> Target<'n>
    where
        'c: 'n,
    {
        let acl = self
            .known
            .get(&(kind, name.into()))
            .map(|known| known.before.clone())
            .or_else(|| self.find(kind, name).acl());
        acl.into_iter().fold(Target::new(kind, self.namespace, name), Target::with_acl)
    }

    pub(super) fn as_it_will_be<'n>(&self, kind: Kind, name: &'n str) -> Target<'n>
    where
        'c: 'n,
    {
        match self.known.get(&(kind, name.into())) {
            Some(known) => Target::new(kind, self.namespace, name).with_acl(known.after.clone()),
            None => self.as_it_is(kind, name),
        }
    }

    pub(super) fn require<A: Operation>(&self, who: &Actor, target: &impl Resource) -> Result<()> {
        self.after.check::<A, _>(who, target).map(drop).map_err(|denied| self.refuse(denied))
    }

    pub(super) fn refuse(&self, denied: Denied) -> Error {
        self.change.admin.access().report(denied).into()
    }

    /// Notes an edit for the diff and for the audit log.
    pub(super) fn record(
        &mut self,
        op: Op,
        action: &str,
        target: (Kind, &str),
        why: Option<(Rule, String)>,
        details: Value,
    ) {
        let (rule, detail) = why.unzip();
        self.lines.push(DiffLine::on(op, target, self.namespace, detail));
        self.change.note_in_topology(self.namespace, action, target, rule, details);
    }
}

/// In a namespace that the file adds, these are yet to come.
fn is_built_in(end: &Target) -> bool {
    end.kind() == Kind::Exchanges && BUILT_IN_EXCHANGES.contains(&end.name())
}

/// The default exchange has no owner, so a route to it without a key leads to nothing that could be judged.
fn destination_of<'a>((exchange, key): (&'a str, Option<&'a str>)) -> (Kind, &'a str) {
    key.filter(|_| exchange.is_empty()).map_or((Kind::Exchanges, exchange), |queue| (Kind::Queues, queue))
}

/// As far as a file can tell, which does not say which of AMQP's types a value has.
fn are_alike(held: &Declaration, wanted: &Declaration) -> bool {
    fn split(declaration: &Declaration) -> (Declaration, Object) {
        let mut bare = declaration.clone();
        let table = match &mut bare {
            Declaration::Queue(_, options) => std::mem::take(&mut options.arguments),
            Declaration::Exchange(_, options) => std::mem::take(&mut options.arguments),
            Declaration::Policy(policy) => std::mem::take(&mut policy.definition),
            _ => Default::default(),
        };
        (bare, table::to_json(table.view()))
    }
    split(held) == split(wanted)
}
